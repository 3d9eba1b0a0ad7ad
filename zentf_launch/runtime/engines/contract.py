"""What the selection asks of an engine."""

from collections.abc import Sequence
from typing import Any, Protocol

from ..graph.editable import Graph


class Refusal(Exception):
    """Raised by a build that finds only then why it must not go on."""


class Executable(Protocol):
    def __call__(self, args: Sequence[Any], /) -> list[Any] | None:
        """None means that nothing has changed and TensorFlow must run this call."""


class Engine(Protocol):
    name: str
    # "fp32" or "bf16".
    precision: str
    # Whether one build serves arguments of every shape, and whether a build for one shape gains.
    any_shape: bool
    one_shape: bool
    # Whether a build holds the present values of the variables in `graph.fixed`.
    holds_weights: bool
    # Whether it can gain on a function that is nearly all products.
    gains_on_products: bool

    def refusal(self, graph: Graph) -> str | None:
        """Why it must not run this graph. May narrow `graph.fixed` to what it would hold."""

    def build_seconds(self, graph: Graph) -> float:
        """An estimate, for the wait."""

    def build(self, graph: Graph, args: Sequence[Any]) -> Executable:
        """May edit the graph, and write the variables in `args` that the graph writes."""
