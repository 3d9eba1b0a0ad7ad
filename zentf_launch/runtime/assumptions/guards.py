"""What an executable assumes. Each guard is tested before each call, and can say why it failed."""

import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol

from ..compat import core
from ..state import runtime
from .sizes import Pattern, Sizes, fits, is_exact

# An engine keeps kernels and buffers for each size that it has run.
MOST_CHECKED_SIZES = 512


class Guard(Protocol):
    """An assumption. Once it fails, the entry that made it is dropped."""

    def holds(self, call: Any, /) -> bool: ...

    def why(self) -> str: ...


class TimingAllowed:
    """Guards whatever the clock chose: the moment of a switch shows in the last bits."""

    def __init__(self) -> None:
        self._is_deterministic = core.is_deterministic

    def holds(self, call: Any) -> bool:
        return runtime.config.repeatable or not self._is_deterministic()

    def why(self) -> str:
        return "the program asks for determinism"


class NotForked:
    """Guards whatever needs threads that a forked child does not have."""

    def holds(self, call: Any) -> bool:
        return not runtime.forked

    def why(self) -> str:
        return "the process has forked"


class FrozenWeights:
    """Guards variables whose values are built in. `handles` are by place among the arguments."""

    def __init__(self, handles: Mapping[int, Any]) -> None:
        self._places, self._handles = list(handles), list(handles.values())
        self._watch = runtime.weights.watch(self._handles)

    def holds(self, call: Sequence[Any]) -> bool:
        # A function that takes variables as arguments may also be given other ones.
        given = map(call.__getitem__, self._places)
        return not self._watch.tripped and all(map(operator.is_, given, self._handles))

    def why(self) -> str:
        return "a weight changed"


class SizeGuard:
    """The sizes that an entry may run. Other sizes pass it by, and the entry stays.

    A build for open sizes is a claim about each of them, so a size is admitted only once a call of
    it has been compared with TensorFlow. Where the claim is proven, one comparison stands for all
    sizes that have their zeros and ones in the same places, as libraries treat those apart.
    """

    def __init__(self, pattern: Pattern, *, is_proven: bool) -> None:
        self.pattern, self.is_proven = pattern, is_proven
        self._is_right: dict[Hashable, bool] = {}

    def _key(self, sizes: Sizes) -> Hashable:
        if self.is_proven:
            return tuple(min(size or 0, 2) for shape in sizes for size in shape)
        return sizes

    def holds(self, sizes: Sizes) -> bool:
        if self.is_proven and self.pattern is None:
            return True
        return fits(sizes, self.pattern) and self._is_right.get(self._key(sizes), False)

    def could_admit(self, sizes: Sizes) -> bool:
        """Whether a comparison at these sizes is all that is missing."""
        is_new = self._key(sizes) not in self._is_right and not self.holds(sizes)
        has_room = len(self._is_right) < MOST_CHECKED_SIZES and not is_exact(self.pattern)
        return is_new and has_room and fits(sizes, self.pattern)

    def record(self, sizes: Sizes, *, is_right: bool) -> None:
        self._is_right[self._key(sizes)] = is_right

    def why(self) -> str:
        return "these sizes have not been checked"
