"""Run TensorFlow well on a CPU. `probe` gives the `Machine`, `plan` the `Plan` for a program."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import LaunchError, Machine, Plan, Request, plan, probe

__version__ = "0.1.0"
__all__ = ["LaunchError", "Machine", "Plan", "Request", "plan", "probe"]


def __getattr__(name: str) -> Any:
    # Lazy, so that importing `zentf_launch.kernels` does not load the launcher too.
    if name in __all__:
        from . import api

        return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
