"""Chooses a function's engine from its graph alone, for a repeatable run.

A function that only computes keeps one engine from its first call, so that its answer does not
depend on the calls before. One that writes variables changes engine at a count of calls.
"""

from collections.abc import Generator, Iterable, Sequence
from typing import Any

from ..assumptions.precision import allowed_by
from ..config import Config
from ..engines import Lineup
from ..engines.contract import Offer
from ..graph import analysis, costs, eager_origin, effects
from ..graph.traced import Traced

# Below both of these, a call is mostly Python, and would never earn back a build.
_FLOPS_FOR_A_BUILD, _BYTES_FOR_A_BUILD = 1e6, 1e5
_FOR_INFERENCE, _FOR_SMALL_OPS = "openvino", "xla"


def _is_heavy(traced: Traced, args: Sequence[Any]) -> bool:
    if analysis.HEAVY.isdisjoint(traced.ops):
        return False
    graph = traced.graph()
    has_weights = costs.bytes_of(graph, graph.variables) >= _BYTES_FOR_A_BUILD
    return has_weights or costs.matmul_flops(graph, args) >= _FLOPS_FOR_A_BUILD


def narrowed(lineup: Lineup, traced: Traced, args: Sequence[Any], config: Config) -> Lineup:
    precision = allowed_by(config)[0]
    others = [each for each in lineup.challengers if each[1] == precision]
    if not effects.is_pure(traced.ops):
        has_convolutions = not analysis.CONVOLUTIONS.isdisjoint(traced.ops)
        names = (_FOR_INFERENCE,) if has_convolutions else (_FOR_INFERENCE, _FOR_SMALL_OPS)
        return lineup._replace(challengers=[each for each in others if each[0] in names])
    # Eager code answers its first calls with TensorFlow's own kernels, and so must its trace.
    if eager_origin.is_marked(traced.name) and not config.amp:
        return Lineup([])
    first = [each for each in others if each[0] == _FOR_INFERENCE and _is_heavy(traced, args)]
    return Lineup(lineup.defaults, lineup.forced or first)


def chosen(offers: Iterable[Offer | None], is_pure: bool) -> Generator[Offer | None, None, None]:
    """The first. A second build, for exact sizes, would round in its own way."""
    if offer := next(filter(None, offers), None):
        yield (
            offer._replace(takes_exact_sizes=False) if is_pure and offer.takes_open_sizes else offer
        )
