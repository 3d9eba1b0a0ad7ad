"""Folds batch norm, and other per-channel arithmetic, into the convolution before it.

Keras 3 spells batch norm as a multiply and an add. TensorFlow does not fuse those, so each is a
pass over the activations. The result here is a pattern that TensorFlow and zentf do fuse.
"""

from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from ....kernels.shapes import volume
from ...compat import core
from .. import eager_origin
from ..editable import Graph, Node, Ref
from .onednn import has_kernel

OPS = ("Conv2D", "DepthwiseConv2dNative")
_ONEDNN_DEPTHWISE = "_MklNativeFusedDepthwiseConv2dNative"
_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
_F32 = tf.float32


@dataclass
class _Chain:
    """The nodes after a convolution that amount to `conv * scale + shift`."""

    graph: Graph
    conv: Node
    channels: int
    scale: Ref | None = None
    shift: Ref | None = None
    nodes: list[Node] = field(default_factory=list)

    def op(self, name: str, *inputs: Ref) -> Ref:
        return self.graph.add(self.conv, name, inputs, T=_F32)

    def filled(self, value: float) -> Ref:
        return self.graph.constant(self.conv, [value] * self.channels, _F32)

    def reshaped(self, ref: Ref, *shape: int) -> Ref:
        return self.op("Reshape", ref, self.graph.constant(self.conv, shape, tf.int32))

    def vector(self, ref: Ref) -> Ref | None:
        shape = self.graph.spec(ref).shape
        if not shape.rank or shape.rank > 4 or not volume(shape) == shape[-1] == self.channels:
            return None
        return ref if shape.rank == 1 else self.reshaped(ref, self.channels)

    def multiply(self, factor: Ref) -> None:
        self.scale = self.op("Mul", self.scale, factor) if self.scale else factor
        self.shift = self.op("Mul", self.shift, factor) if self.shift else None

    def add(self, term: Ref) -> None:
        self.shift = self.op("AddV2", self.shift, term) if self.shift else term

    def absorb(self, node: Node, source: Ref) -> bool:
        others = [ref for ref in node.inputs if ref != source]
        if len(others) != len(node.inputs) - 1 or node.attr("data_format").s == b"NCHW":
            return False
        if node.op in _BATCH_NORMS and not node.attr("is_training").b:
            gamma, beta, mean, variance = others
            epsilon = self.graph.constant(node, node.attr("epsilon").f, _F32)
            self.add(self.op("Neg", mean))
            self.multiply(
                self.op("Mul", gamma, self.op("Rsqrt", self.op("AddV2", variance, epsilon)))
            )
            self.add(beta)
        elif node.op in ("BiasAdd", "AddV2", "Add", "Mul") or (
            node.op == "Sub" and node.inputs[0] == source
        ):
            if (vector := self.vector(others[0])) is None:
                return False
            if node.op == "Mul":
                self.multiply(vector)
            else:
                self.add(self.op("Neg", vector) if node.op == "Sub" else vector)
        elif node.op != "Identity":
            return False
        self.nodes.append(node)
        return True


def _uses_only_first_output(
    graph: Graph, node: Node, consumers: dict[str, list[Node | None]]
) -> bool:
    refs = [*graph.outputs, *(ref for use in consumers[node.name] if use for ref in use.inputs)]
    return all(index == 0 for name, index in refs if name == node.name)


def _absorb_padding(graph: Graph, conv: Node, window: list[int]) -> None:
    """An explicit Pad that equals SAME padding is a needless copy of the input."""
    pad = graph.nodes[conv.inputs[0][0]]
    if pad.op != "Pad" or pad.controls or conv.attr("padding").s != b"VALID":
        return
    amounts, shape = graph.nodes[pad.inputs[1][0]], graph.spec(pad.inputs[0]).shape
    if amounts.op != "Const" or shape.rank != 4 or not shape[1:3].is_fully_defined():
        return
    strides = conv.attr("strides").list.i[1:3]
    totals = [
        max(k - (size % step or step), 0)
        for size, k, step in zip(shape[1:3], window, strides, strict=True)
    ]
    same = [[0, 0], *([total // 2, total - total // 2] for total in totals), [0, 0]]
    if tf.make_ndarray(amounts.attr("value").tensor).tolist() == same:
        conv.inputs[0] = pad.inputs[0]
        conv.proto.attr["padding"].s = b"SAME"


def _rebuild(chain: _Chain, last: Node, frozen: bool, onednn: bool) -> None:
    """A ReLU after it stays a kernel of its own, as oneDNN's fused one turns a NaN into zero."""
    graph, conv = chain.graph, chain.conv
    x, weights = conv.inputs
    kernel = graph.spec(weights).shape.as_list()
    outputs = volume([size or 1 for size in conv.tensors[0].shape.as_list()])
    depthwise, shift = conv.op != "Conv2D", chain.shift or chain.filled(0.0)
    # Scaling the weights on each call pays only while they are small beside the output.
    into_weights = frozen or depthwise or 4 * volume(kernel) <= outputs
    if chain.scale and into_weights:
        factor = chain.reshaped(chain.scale, *kernel[2:]) if depthwise else chain.scale
        weights = graph.add_like(conv, graph.spec(weights), "Mul", [weights, factor], T=_F32)
    last.controls += [
        name for node in (conv, *chain.nodes) if node is not last for name in node.controls
    ]
    if onednn:
        attrs: dict[str, Any] = {name: conv.attr(name) for name in ("T", "strides", "padding")}
        result = graph.add(
            conv,
            _ONEDNN_DEPTHWISE,
            [x, weights, shift],
            num_args=1,
            fused_ops=["BiasAdd"],
            _kernel="MklNameChangeOp",
            **attrs,
        )
    else:
        raw = graph.add_like(conv, conv.tensors[0], conv.op, [x, weights], **conv.proto.attr)
        if chain.scale and not into_weights:
            inputs = [raw, chain.scale, shift, chain.filled(0.0), chain.filled(0.75)]
            result = graph.add(
                conv, "FusedBatchNormV3", inputs, T=_F32, U=_F32, epsilon=0.25, is_training=False
            )
        else:
            result = chain.op("BiasAdd", raw, shift)
    if core.is_onednn_enabled():
        graph.nodes[result[0]].proto.attr[core.UNFUSED].b = True
    graph.become(last, "Identity", [result], T=_F32)


def _is_fused_by_tensorflow(chain: _Chain) -> bool:
    """With oneDNN, it puts a batch norm and the activation after it into one kernel itself."""
    is_usual = core.is_onednn_enabled() and not eager_origin.is_marked(chain.graph.name)
    return is_usual and any(node.op in _BATCH_NORMS for node in chain.nodes)


def fold(graph: Graph, *, frozen: bool, onednn_depthwise: bool) -> list[str]:
    done, consumers = [], graph.consumers()

    def only_use(node: Node) -> Node | None:
        uses = consumers[node.name]
        return uses[0] if len(uses) == 1 else None

    for conv in graph.find(*OPS):
        kernel, output = graph.spec(conv.inputs[1]), conv.tensors[0].shape
        usual = conv.attr("data_format").s != b"NCHW" and set(conv.attr("dilations").list.i) <= {1}
        if not (
            usual and kernel.dtype == _F32 and kernel.shape.is_fully_defined() and output.rank == 4
        ):
            continue
        depthwise = conv.op != "Conv2D"
        # Fused kernels have no grouped convolution.
        if graph.spec(conv.inputs[0]).shape.with_rank(4)[-1] != kernel.shape[2]:
            continue
        chain = _Chain(graph, conv, kernel.shape[3] * (kernel.shape[2] if depthwise else 1))
        last = conv
        while (node := only_use(last)) and _uses_only_first_output(graph, node, consumers):
            if not chain.absorb(node, (last.name, 0)):
                break
            last = node
        # oneDNN's depthwise kernel is fast even where its other convolutions are not.
        onednn = (
            onednn_depthwise
            and depthwise
            and kernel.shape[3] == 1
            and conv.attr("padding").s != b"EXPLICIT"
            and has_kernel(_ONEDNN_DEPTHWISE)
        )
        is_activated = (after := only_use(last)) and after.op in ("Relu", "Relu6")
        if (chain.scale or onednn) and not (is_activated and _is_fused_by_tensorflow(chain)):
            _absorb_padding(graph, conv, kernel.shape.as_list()[:2])
            _rebuild(chain, last, frozen, onednn)
            done.append(f"{conv.op} {'by oneDNN' if onednn else 'with batch norm folded'}")
    return done
