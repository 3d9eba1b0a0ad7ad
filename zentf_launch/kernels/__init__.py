"""`matmul`, `batch_matmul` and `dense`: TensorFlow's semantics, by the fastest known route."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .ops import VARIANTS, batch_matmul, dense, matmul

__all__ = ["VARIANTS", "batch_matmul", "dense", "matmul"]


def __getattr__(name: str) -> Any:
    # Lazy, because the launcher reads `conditions` and must not import TensorFlow.
    if name in __all__:
        from . import ops

        return getattr(ops, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
