"""The measure behind `--int8-tolerance`, and the agreement of top labels."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..compat import core
from ..graph import analysis
from ..graph.editable import Graph
from ..selection.verify import Wrong, finite_parts
from .channels import Channels

_RECENT_CALLS = 32
# One call may be this many times further off than the calls together.
_WORST_CALL = 4
# Smaller probabilities count as this one.
_LEAST_PROBABILITY = 1e-9
_BEFORE_SCORES = analysis.names("Identity IdentityN Reshape Squeeze BiasAdd Add AddV2")


class FarOff(Wrong):
    """One call is too far off by itself."""

    def __init__(self, error: float) -> None:
        super().__init__(f"a call was off by {error:.2g}", error)


def scores_of(graph: Graph) -> dict[int, bool]:
    """The results that rank labels, by place, and whether each holds probabilities."""

    def origin(name: str, index: int) -> str:
        while (node := graph.nodes[name]).op in _BEFORE_SCORES:
            name, index = node.inputs[index]
        return node.op

    origins = {at: origin(*ref) for at, ref in enumerate(graph.outputs)}
    ranking = ("Softmax", "LogSoftmax", *analysis.MATMULS)
    return {at: op == "Softmax" for at, op in origins.items() if op in ranking}


def _logarithms(probabilities: Any) -> Any:
    """A sure label would hide the error, which a doubtful one then shows in full."""
    return np.log(np.abs(probabilities) + _LEAST_PROBABILITY)


def _mean_squares(found: Any, wanted: Any) -> list[list[float]]:
    """The mean squares of the error and of the result: raw, and less each row's mean."""
    pairs = [(found - wanted, wanted)] * 2
    if wanted.ndim > 1 and wanted.shape[-1] > 1:
        pairs[1] = (
            pairs[0][0] - pairs[0][0].mean(-1, keepdims=True),
            wanted - wanted.mean(-1, keepdims=True),
        )
    return [
        [float(np.square(x, dtype=float).sum() / max(x.size, 1)) for x in pair] for pair in pairs
    ]


def _relative(error: Any, size: Any) -> float:
    return math.sqrt((error / np.maximum(size, 1e-60)).max(initial=0))


def _leads(scores: Any, best: Any) -> Any:
    """How far the last of the two labels in each row of `best` is ahead of the first."""
    return np.diff(np.take_along_axis(scores, best, -1))


def _best_two(scores: Any) -> Any:
    return np.argpartition(scores, -2)[..., -2:]


class Accuracy:
    """How far a build's results have been from TensorFlow's, in the calls that were compared."""

    def __init__(self, scores: Mapping[int, bool], earlier: Sequence[Any] = ()) -> None:
        """`earlier` is what `recent` was for the same calibration."""
        self._scores, self._channels = scores, Channels()
        # For each call: its mean squares, the share of its integers that differed, and the mean
        # square of the error in its top label's lead.
        self.recent = collections.deque(earlier, _RECENT_CALLS)
        self.calls = self.labels = self.agreeing_labels = 0
        self._note_lead_error()

    def _note_lead_error(self) -> None:
        self._lead_error = math.sqrt(np.mean([each[2] for each in list(self.recent)] or [0]))

    def _ranked(self, results: Sequence[Any]) -> Any:
        """The first result that ranks labels, if there is one."""
        for at, are_probabilities in self._scores.items():
            scores = np.asarray(core.array_of(results[at]))
            if scores.ndim > 1 and scores.shape[-1] > 1 and scores.size:
                return _logarithms(scores) if are_probabilities else scores
        return None

    def add(self, found: Sequence[Any], wanted: Sequence[Any], tolerance: float) -> None:
        """Raises `Wrong` for a call that is far off by itself, which then does not count."""
        squares, differing, lead_error, floats = [], 0.0, 0.0, {}
        for at, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
            if parts := finite_parts(ours, theirs, label_tolerance=1):
                floats[at] = list(map(_logarithms, parts)) if self._scores.get(at) else list(parts)
                squares += _mean_squares(*floats[at])
            elif theirs.shape.num_elements():
                differing = max(differing, float(np.mean(ours.numpy() != theirs.numpy())))
        # A result that happens to be near zero is judged beside the usual ones.
        own = np.reshape(squares, (-1, 2))
        usual = np.mean([np.reshape(each[0], (-1, 2)) for each in self.recent] or [own], 0)
        if (
            error := _relative(own[:, 0], np.maximum(own[:, 1], usual[:, 1]))
        ) > _WORST_CALL * tolerance:
            raise FarOff(error)
        if (theirs := self._ranked(wanted)) is not None:
            ours, best = self._ranked(found), _best_two(theirs)
            lead_error = float(np.mean(np.square(_leads(ours, best) - _leads(theirs, best))))
            self.labels += best.size // 2
            self.agreeing_labels += int((ours.argmax(-1) == theirs.argmax(-1)).sum())
        for at, pair in floats.items():
            self._channels.add(at, *pair)
        self.calls += 1
        self.recent.append([squares, differing, lead_error])
        self._note_lead_error()

    @property
    def error(self) -> float:
        """The error over all recent calls, in the result or channels that are furthest off."""
        squares, differing, _ = zip(*list(self.recent), strict=True)
        sums = np.sum([np.reshape(each, (-1, 2)) for each in squares], 0)
        return max(
            _relative(sums[:, 0], sums[:, 1]), float(np.mean(differing)), self._channels.error
        )

    def is_close_call(self, found: Sequence[Any], margin: float) -> bool:
        """Whether a top label leads by less than `margin` times int8's usual error in a lead.

        Among more than two rows there is nearly always one, so such a call is never close.
        """
        for at, are_probabilities in self._scores.items():
            if (scores := core.array_of(found[at])).ndim > 1 and scores.shape[-1] > 1:
                if not 0 < scores.size <= 2 * scores.shape[-1]:
                    return False
                rows = scores.reshape(-1, scores.shape[-1]).copy()
                rows.partition(-2)
                pairs = _logarithms(rows[:, -2:]) if are_probabilities else rows[:, -2:]
                return any(
                    best - second < margin * self._lead_error for second, best in pairs.tolist()
                )
        return False
