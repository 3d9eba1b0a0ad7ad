"""Rounds weights to 8-bit integers, with one scale for each output channel."""

from typing import Any

import numpy as np

_LARGEST = 127
_MOST_FLIPS = 3


def _tops(weights: Any, *, saturates: bool) -> Any:
    """Without VNNI, a kernel adds the products of two neighbouring input channels in 16 bits.

    That sum saturates if the two weights together are beyond one weight's range. Counting such
    pairs costs less than the whole bit that halving every weight would.
    """
    values = [weights]
    if saturates and (paired := weights.shape[1] // 2 * 2):
        values.append(weights[:, 0:paired:2] + weights[:, 1:paired:2])
    return np.max([np.maximum(x.max((1, 2)), -x.min((1, 2))) for x in values], 0)


def _balance(exact: Any, rounded: Any) -> None:
    """Neighbouring pixels are alike, so the errors within a window should cancel."""
    exact, rounded = (x.reshape(-1, x.shape[-1]) for x in (exact, rounded))
    for _ in range(_MOST_FLIPS):
        total = (errors := exact - rounded).sum(1)
        step = np.sign(total) * (np.abs(total) > 0.6)
        rounded[np.arange(len(step)), (errors * step[:, None]).argmax(1)] += step


def rounded(weights: Any, *, saturates: bool) -> tuple[Any, Any]:
    """The integers and the scales. The axes are outputs, inputs and the places of a window."""
    scales = np.maximum(_tops(weights, saturates=saturates) / _LARGEST, 1e-20)[:, None, None]
    integers = weights / scales
    if weights.shape[-1] > 1:
        exact = np.ascontiguousarray(integers)
        _balance(exact, integers := np.rint(exact))
        integers = integers.clip(-_LARGEST, _LARGEST)
    return np.rint(integers, out=integers).astype(np.int8), scales.astype(np.float32)
