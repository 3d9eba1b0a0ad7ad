"""OpenVINO, inside the process: inference with packed weights and fused layers."""

import weakref
from collections.abc import Collection, Sequence
from typing import Any

import tensorflow as tf

from ... import compat
from ...config import Config
from ...events import NOT_INSTALLED
from ...graph import analysis, split
from ...graph.editable import Graph
from ...threads import compute_threads
from ..contract import Executable, Refusal
from ..partial import PartialEngine, build_around, main_obstacle
from . import library, lowering, vetting
from .executable import Compiled, is_narrow

# Each build packs its own copy of the weights. This much may go on further builds.
_SPARE_BYTES = 150_000_000
_TINY_WORK = 300_000


def _weight_bytes(graph: Graph) -> int:
    specs = (graph.variables[name] for name in graph.fixed)
    return sum((spec.shape.num_elements() or 0) * spec.dtype.size for spec in specs)


def _is_tiny(graph: Graph) -> bool:
    """Waking a second thread would take longer than the work."""
    specs = [graph.spec((name, 0)) for name in vetting.inputs_of(graph)]
    if not all(x.shape.is_fully_defined() for x in specs) or graph.find(*analysis.CONVOLUTIONS):
        return False
    products = sum(analysis.multiplications(graph, node) for node in graph.find(*analysis.PRODUCTS))
    return products + 10 * sum(x.shape.num_elements() for x in specs) < _TINY_WORK


class OpenVino(PartialEngine):
    name = "openvino"
    any_shape, one_shape, holds_weights, gains_on_products = True, True, True, True

    def __init__(self, config: Config, precision: str) -> None:
        self._config, self.precision = config, precision
        self._builds: weakref.WeakSet[Compiled] = weakref.WeakSet()

    def body(self, graph: Graph, wide_inputs: Collection[str] = ()) -> set[str]:
        if not library.is_installed() or library.forked:
            raise Refusal("the process has forked" if library.forked else NOT_INSTALLED)
        if not graph.find(*analysis.HEAVY):
            raise Refusal("it has no products or convolutions outside loops")
        obstacles = vetting.obstacles(graph, wide_inputs, self.precision == "bf16")
        work = analysis.work(graph)
        body = split.heaviest_body(graph, graph.nodes.keys() - obstacles.keys(), work)
        heavy = [node.name for node in graph.find(*analysis.HEAVY) if node.name in body]
        needed = graph.ancestors(graph.descendants(heavy, lambda node: node.name not in body))
        # Side work is left out: it might hold a learning rate, which will change.
        side = graph.descendants(graph.fixed - needed, lambda node: False)
        body -= side
        if not heavy or 5 * sum(work.get(name, 0) for name in body) < sum(work.values()):
            trained = graph.descendants(graph.written, lambda node: False)
            if any(node.name in trained for node in graph.find(*analysis.HEAVY)):
                raise Refusal("it is for inference, and most of this is training")
            raise Refusal(main_obstacle(graph, obstacles) if obstacles else "little would gain")
        graph.fixed &= graph.ancestors(body)
        return body

    def build_seconds(self, graph: Graph) -> float:
        return 0.15 + 0.0005 * len(graph.nodes) + _weight_bytes(graph) / 5e8

    def _settings(self, body: Graph) -> dict[str, Any]:
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": 1 if _is_tiny(body) else compute_threads(),
            "ENABLE_HYPER_THREADING": True,
            # Pinned, every process would start on the same core.
            "ENABLE_CPU_PINNING": False,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        }
        if self.precision == "bf16":
            return settings | {"INFERENCE_PRECISION_HINT": "bf16"}
        return settings | {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}

    def _build_body(self, body: Graph, args: Sequence[Any]) -> Executable:
        if sum(each.weight_bytes for each in self._builds) > _SPARE_BYTES:
            raise Refusal("one more copy of the weights would take too much memory")
        try:
            settings = self._settings(body)
            compiled = Compiled(body.name, lowering.lowered(body, args), settings)
        except library.errors() as error:
            raise Refusal(" ".join(str(error).split())[-200:]) from None
        used = compiled.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        if self.precision == "bf16" != used:
            raise Refusal("it has no bf16 for this CPU")
        self._builds.add(compiled)
        return compiled

    def build(self, graph: Graph, args: Sequence[Any]) -> Executable:
        wide = [
            name
            for name, arg in zip(graph.args, args, strict=True)
            if arg.dtype in (tf.int32, tf.int64) and not is_narrow(compat.array_of(arg))
        ]
        body = self.body(graph, wide)
        return build_around(graph, args, body, self._build_body, self._config, self.precision)
