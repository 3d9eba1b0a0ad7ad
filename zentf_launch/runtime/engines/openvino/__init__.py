"""OpenVINO, inside the process: inference with packed weights and fused layers."""

import contextlib
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ...assumptions.precision import FP32, INT8, Precision
from ...compat import core
from ...events import FOR_INFERENCE, NOT_INSTALLED
from ...graph import analysis, costs, split
from ...graph.editable import Graph
from ...process.memory import Memory
from ...process.threads import compute_threads
from ..contract import Executable, Offer, Quantiser, Refusal, Terms
from ..partial import PartialEngine, main_obstacle
from . import int8, library, lowering, masks, vetting
from .executable import Compiled, is_narrow
from .quantising import OpenVinoQuantiser

_TINY_WORK = 300_000
# OpenVINO's libraries, and the stacks of its threads.
_FIRST_MEMORY = Memory(70e6, 200e6)
_BYTES_FOR_EACH_NODE = 20e3
# OpenVINO keeps a kernel for each op and size, and a convolution's takes about 150 kB.
_KERNELS_KEPT, _KERNELS_KEPT_WITH_CONVOLUTIONS = 1500, 300


def _is_tiny(graph: Graph) -> bool:
    """Waking a second thread would take longer than the work."""
    specs = [graph.spec((name, 0)) for name in vetting.inputs_of(graph)]
    if not all(x.shape.is_fully_defined() for x in specs) or graph.find(*analysis.CONVOLUTIONS):
        return False
    matmuls = sum(analysis.multiplications(graph, node) for node in graph.find(*analysis.MATMULS))
    return matmuls + 10 * sum(x.shape.num_elements() for x in specs) < _TINY_WORK


class OpenVino(PartialEngine):
    """Takes inference outside loops, and packs its own copy of the weights."""

    name = "openvino"
    freezes = True

    def body(self, graph: Graph, precision: Precision, args: Sequence[Any] = ()) -> set[str]:
        if not library.is_installed() or library.forked:
            raise Refusal("the process has forked" if library.forked else NOT_INSTALLED)
        if not graph.find(*analysis.HEAVY):
            raise Refusal("it has no matmuls or convolutions outside loops")
        wide = [
            name
            for name, arg in zip(graph.args, args, strict=False)
            if arg.dtype in (tf.int32, tf.int64) and not is_narrow(core.array_of(arg))
        ]
        obstacles = vetting.obstacles(graph, wide, precision.is_bf16)
        work = analysis.work(graph)
        body = split.heaviest_body(graph, graph.nodes.keys() - obstacles.keys(), work)
        heavy = [node.name for node in graph.find(*analysis.HEAVY) if node.name in body]
        needed = graph.ancestors(graph.descendants(heavy, lambda node: node.name not in body))
        # Side work is left out: it might hold a learning rate, which will change.
        side = graph.descendants(graph.frozen - needed, lambda node: False)
        body -= side
        if not heavy or 5 * sum(work.get(name, 0) for name in body) < sum(work.values()):
            trained = graph.descendants(graph.written, lambda node: False)
            if any(node.name in trained for node in graph.find(*analysis.HEAVY)):
                raise Refusal(FOR_INFERENCE)
            raise Refusal(main_obstacle(graph, obstacles) if obstacles else "little would gain")
        return body

    def offer(self, graph: Graph, terms: Terms) -> Offer | Refusal:
        offer = super().offer(graph, terms)
        if isinstance(offer, Refusal) or not terms.precision.is_int8:
            return offer
        return int8.estimate(graph.freezing(offer.frozen), offer, terms, self._config)

    def estimate(self, graph: Graph, terms: Terms) -> Offer:
        weights = costs.bytes_of(graph, graph.frozen)
        size = 1.1 * weights + _BYTES_FOR_EACH_NODE * len(graph.nodes)
        return Offer(
            self.name,
            terms.precision,
            seconds=0.15 + 0.0005 * len(graph.nodes) + weights / 5e8,
            chance=0.9,
            share=0.5,
            memory=Memory(size, size),
            first_memory=_FIRST_MEMORY,
            frozen=frozenset(graph.frozen),
            seconds_for_open_sizes=0.002,
            takes_streams=True,
            takes_merged_calls=not terms.precision.is_int8,
        )

    def _settings(self, body: Graph, offer: Offer) -> dict[str, Any]:
        threads, streams = 1 if _is_tiny(body) else compute_threads(), offer.sharing.streams
        convolves = body.find(*analysis.CONVOLUTIONS)
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": max(threads, streams),
            "NUM_STREAMS": streams,
            "ENABLE_HYPER_THREADING": True,
            # Pinned, every process would start on the same core.
            "ENABLE_CPU_PINNING": False,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
            "CPU_RUNTIME_CACHE_CAPACITY": _KERNELS_KEPT_WITH_CONVOLUTIONS
            if convolves
            else _KERNELS_KEPT,
        }
        if offer.precision.is_bf16:
            return settings | {"INFERENCE_PRECISION_HINT": "bf16"}
        return settings | {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}

    def build_body(self, body: Graph, offer: Offer, args: Sequence[Any]) -> Executable:
        settings = self._settings(body, offer)
        if offer.precision.is_bf16:
            masks.shield(body)
        with library.errors_as_refusals():
            compiled = Compiled(body.name, lowering.lowered(body, args), settings)
        used = compiled.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        if offer.precision.is_bf16 and used != offer.precision.name:
            raise Refusal("it has no bf16 for this CPU")
        return compiled

    def build_prologue(self, part: Graph, offer: Offer, args: Sequence[Any]) -> Executable | None:
        """What only had to stay in fp32, such as scaling a picture, is a model of its own."""
        inputs = vetting.inputs_of(part)
        if not offer.precision.is_bf16 or vetting.obstacles(part, (), bf16=False):
            return None
        if analysis.deciding_sizes(part).intersection(inputs):
            return None
        with contextlib.suppress(Refusal):
            return self.build_body(part, offer._replace(precision=FP32), args)
        return None

    def quantiser(self, body: Graph, offer: Offer, args: Sequence[Any]) -> Quantiser:
        settings, has_activations = self._settings(body, offer), offer.precision == INT8
        names = int8.layer_names(body)
        int8.einsums_as_matmuls(body)
        with library.errors_as_refusals():
            model = lowering.lowered(body, args)
        saturates = has_activations and not self._config.fast_int8
        return OpenVinoQuantiser(body.name, model, names, settings, has_activations, saturates)


ENGINE = OpenVino
