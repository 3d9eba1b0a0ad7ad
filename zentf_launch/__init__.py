"""Run TensorFlow well on a CPU. `probe` gives the `Machine`, `plan` the `Plan` for a program."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import LaunchError, Machine, Plan, Request, plan, probe
    from .enabling import disable, enable, report

__version__ = "0.3.0"
__all__ = ["LaunchError", "Machine", "Plan", "Request"]
__all__ += ["disable", "enable", "plan", "probe", "report"]


def __getattr__(name: str) -> Any:
    # Lazy, so that importing `zentf_launch.kernels` does not load the launcher too.
    if name in __all__:
        from . import api, enabling

        return getattr(enabling if name in ("disable", "enable", "report") else api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
