"""Guards sizes that a call's arguments do not show, as they follow from values.

A mask, a tokeniser or a shape that is passed as a tensor can give an engine's body new sizes while
the function's own arguments keep theirs. The body then runs only sizes that have been verified.
"""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from ..compat import core
from ..graph import analysis
from ..graph.split import Split
from ..state import here


@contextlib.contextmanager
def admitted_on_success() -> Iterator[None]:
    """Bodies take any size inside. If no exception leaves, they take those sizes from then on."""
    seen = here.sizes_met = []
    try:
        yield
    finally:
        here.sizes_met = None
    for admitted, key in seen:
        admitted.add(key)


class InnerSizes:
    """A guard on a body's inputs: the shapes of some, and the values of those that are sizes."""

    def __init__(self, shaped: list[int], valued: list[int]) -> None:
        self._shaped, self._valued, self._admitted = shaped, valued, set[Hashable]()

    def holds(self, args: Sequence[Any]) -> bool:
        key = (
            *[core.shape_of(args[at]) for at in self._shaped],
            *[core.array_of(args[at]).tobytes() for at in self._valued],
        )
        if here.sizes_met is not None:
            here.sizes_met.append((self._admitted, key))
            return True
        return key in self._admitted

    def why(self) -> str:
        return "a size that follows from values has not been checked"


def guard_for(cut: Split, arguments: int) -> InnerSizes | None:
    """`arguments` is how many the whole function takes."""
    body = cut.body.graph
    shaped = [
        at
        for at, name in enumerate(body.args)
        if cut.body.takes[at] >= arguments and not body.spec((name, 0)).shape.is_fully_defined()
    ]
    deciding = analysis.deciding_sizes(body) - body.variables.keys()
    valued = [at for at, name in enumerate(body.args) if name in deciding]
    return InnerSizes(shaped, valued) if shaped or valued else None
