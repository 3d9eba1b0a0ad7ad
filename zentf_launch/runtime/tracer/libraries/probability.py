"""TensorFlow Probability. Its distributions and kernels keep their parameters in attributes."""

from types import FrameType
from typing import Any

from .contract import Adapter, under, words

_PACKAGE = "tensorflow_probability"


def _asks_a_cache(recorder: Any, frame: FrameType) -> None:
    """A bijector remembers which tensor it made from which, and gradients follow that."""
    if frame.f_globals["__name__"].startswith(_PACKAGE):
        recorder.refuse("callable", "it uses a bijector, which remembers earlier calls")


ADAPTER = Adapter(
    entry_points=under(f"{_PACKAGE}.python", "distributions math mcmc stats random"),
    plain_classes=frozenset({_PACKAGE}),
    steps=words("one_step"),
    watchers={"_lookup": _asks_a_cache},
)
