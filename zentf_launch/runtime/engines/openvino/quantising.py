"""Puts 8-bit weights and activations into a converted model, whose kernels OpenVINO then picks."""

import copy
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ...compat import core
from ..contract import Executable, Layer, Postponed, Refusal
from . import folding, library, rounding
from .executable import Compiled
from .lowering import Model

_STEPS = 255
# What it takes to write one value of a result, in multiplications.
_WORK_OF_A_VALUE = 20
# A depthwise layer's channel gets a range of its own: this many times what it showed, but no less
# than this share of the whole tensor's. In other layers, channels peak too rarely for that.
_HEADROOM, _NARROWEST_CHANNEL = 2, 1 / 16
# Up to so many input channels, and one in so many, keep their weights in fp32 if they hold this
# share of the input's square. A few calls show them.
_MOST_OUTLIERS, _CHANNELS_FOR_AN_OUTLIER, _SHARE_OF_OUTLIERS, _CALLS_FOR_OUTLIERS = 8, 64, 0.95, 4


def _op(kind: str, *inputs: Any, **attributes: Any) -> Any:
    constant = library.module().op.Constant
    given = [constant(x).output(0) if isinstance(x, np.ndarray) else x for x in inputs]
    return library.factory().create(kind, given, attributes).output(0)


def _entrance(node: Any, axis: int) -> tuple[Any, int]:
    """The input at which a layer's values become integers, and its channels' axis there.

    It lies ahead of padding and transposes, so that the op before can write the integers itself.
    """
    edge = node.input(0)
    while len((source := edge.get_source_output()).get_target_inputs()) == 1:
        before = source.get_node()
        if before.get_type_name() == "Transpose":
            axis = int(folding.value_of(before.input_value(1))[axis])
        elif before.get_type_name() != "Pad" or not _keeps_size(before, axis):
            break
        edge = before.input(0)
    return edge, axis


def _keeps_size(node: Any, axis: int) -> bool:
    return bool(node.get_input_partial_shape(0)[axis] == node.get_output_partial_shape(0)[axis])


def _along(values: Any, axis: int, rank: int) -> Any:
    return np.reshape(np.array(values, np.float32), [-1 if at == axis else 1 for at in range(rank)])


def _rough(values: Any, digits: int) -> list[float]:
    """A calibration is stored, and should not hold the program's own values to the digit."""
    return [float(f"{x:.{digits}g}") for x in np.ravel(values).tolist()]


class _Layer:
    """A convolution or a matmul whose weights are a constant."""

    def __init__(self, node: Any, data: Any) -> None:
        self.node, self.source, self._data = node, node.input_value(0), data
        self.convolves = node.get_type_name() != "MatMul"
        self._is_transposed = not (self.convolves or node.get_attributes()["transpose_b"])
        self._groups = len(data) if node.get_type_name() == "GroupConvolution" else 0
        # The axes of the weights that index output channels, when they come first.
        self._outer = 1 + bool(self._groups)
        data = data.T if self._is_transposed else data
        self.weights = data.reshape(
            math.prod(data.shape[: self._outer]), data.shape[self._outer], -1
        )
        self.is_depthwise = self._groups > 1 and self.weights.shape[1] == 1
        self.rank = self.source.get_partial_shape().rank.get_length()
        self.channel_axis = 1 if self.convolves else self.rank - 1

    def on(self, node: Any) -> "_Layer":
        """The same layer in a clone of the model."""
        twin = copy.copy(self)
        twin.node, twin.source = node, node.input_value(0)
        return twin

    def described(self, names: Mapping[str, str]) -> Layer:
        shape = self.node.get_output_partial_shape(0)
        results = math.prod(size.get_length() for size in shape if size.is_static)
        weights = self.node.input_value(1).get_node()
        while weights.get_input_size():
            weights = weights.input_value(0).get_node()
        name = names.get(weights.get_friendly_name()) or self.node.get_friendly_name()
        return Layer(name, results * (self.weights[0].size + _WORK_OF_A_VALUE))

    def statistics(self) -> list[Any]:
        """The least, the greatest and the mean value in each channel of the layer's input."""
        axes = np.array([at for at in range(self.rank) if at != self.channel_axis])
        kinds = ("ReduceMin", "ReduceMax", "ReduceMean")
        return [_op(kind, self.source, axes, keep_dims=False) for kind in kinds]

    def shifts(self, errors: Any, means: Any) -> Any:
        """What rounding the weights takes from the mean of each output channel."""
        by_group = errors.sum(-1).reshape(self._groups or 1, -1, errors.shape[1])
        return np.einsum("goi,gi->go", by_group, means.reshape(len(by_group), -1))

    def take(self, integers: Any, scales: Any) -> None:
        if self._is_transposed:
            integers, scales = integers[..., 0].T, scales[..., 0].T
        else:
            outer = self._data.shape[: self._outer]
            integers = integers.reshape(self._data.shape)
            scales = scales.reshape(*outer, *[1] * (self._data.ndim - self._outer))
        floats = _op("Convert", np.ascontiguousarray(integers), destination_type="f32")
        self.node.input(1).replace_source_output(_op("Multiply", floats, scales))

    def add_to_result(self, term: Any) -> None:
        readers = (result := self.node.output(0)).get_target_inputs()
        total = _op("Add", result, term)
        for reader in readers:
            reader.replace_source_output(total)

    def keep_exact(self, channels: list[int], integers: Any, scales: Any) -> None:
        """A small matmul in fp32 adds what rounding took from these input channels."""
        errors = np.ascontiguousarray(
            (self.weights[:, channels] - integers[:, channels] * scales)[..., 0]
        )
        values = _op("Gather", self.source, np.array(channels), np.array(-1))
        self.add_to_result(_op("MatMul", values, errors, transpose_b=True))


def _layers(nodes: list[Any], kinds: Collection[str]) -> dict[int, _Layer]:
    """By their places among the nodes."""
    found, fixed = {}, folding.fixed_nodes(nodes)
    for at, node in enumerate(nodes):
        if (kind := node.get_type_name()) not in kinds:
            continue
        given, weights = (x.get_node().get_instance_id() for x in node.input_values())
        ranks = [x.get_partial_shape().rank for x in node.input_values()]
        if given in fixed or weights not in fixed or not all(x.is_static for x in ranks):
            continue
        if (data := folding.value_of(node.input_value(1))) is None:
            continue
        # A tied embedding often comes as a batch of one matrix.
        is_matrix = 1 < data.ndim <= ranks[0].get_length() and set(data.shape[:-2]) <= {1}
        if kind != "MatMul":
            found[at] = _Layer(node, data)
        elif is_matrix and not node.get_attributes()["transpose_a"]:
            found[at] = _Layer(node, data.reshape(data.shape[-2:]))
    return found


def _range(lows: Any, highs: Any) -> tuple[float, float]:
    """From each call's extremes. Where they vary, later calls will go further still."""
    low = min(lows.min() + (lows.min() - lows.mean()) / 2, 0)
    high = max(highs.max() + (highs.max() - highs.mean()) / 2, 1e-20)
    return low, high


def _outliers(statistics: Any) -> list[int]:
    """A language model has a few huge channels, which would multiply their weights' errors."""
    lows, highs, means = statistics.astype(float)
    squares = np.square(np.abs(means) + (highs - lows) / 4).mean(0)
    largest = np.argsort(-squares)[: min(_MOST_OUTLIERS, len(squares) // _CHANNELS_FOR_AN_OUTLIER)]
    are_dominant = squares[largest].sum() > _SHARE_OF_OUTLIERS * squares.sum()
    return sorted(largest.tolist()) if are_dominant else []


class OpenVinoQuantiser:
    """Calibrates one converted model, and builds it with any choice of layers left in fp32."""

    def __init__(
        self,
        name: str,
        model: Model,
        names: Mapping[str, str],
        settings: dict[str, Any],
        has_activations: bool,
        saturates: bool,
    ) -> None:
        self._name, self._model, self._settings = name, model, settings
        self.has_activations = has_activations
        # OpenVINO widens a convolution's weights again unless its activations are integers too.
        kinds = ("MatMul", "Convolution", "GroupConvolution") if has_activations else ("MatMul",)
        found = _layers(model.model.get_ordered_ops(), kinds)
        self._places, self._layers = list(found), list(found.values())
        if not self._layers:
            raise Refusal("none of its layers has weights that int8 would help")
        self._rounded = [rounding.rounded(x.weights, saturates=saturates) for x in self._layers]
        self.layers = [each.described(names) for each in self._layers]

    def _statistics(
        self, model: Any, layers: Sequence[_Layer], calls: Sequence[Sequence[Any]]
    ) -> list[Any]:
        """For each of a model's layers, an array by statistic, call and channel."""
        results = [x for each in layers for x in each.statistics()]
        model = library.module().Model(results, model.get_parameters())
        probe = Compiled(self._name, self._model._replace(model=model, failures=[]), self._settings)
        seen = [list(map(core.array_of, found)) for call in calls if (found := probe(call))]
        if not (seen := [call for call in seen if all(np.isfinite(x).all() for x in call)]):
            raise Postponed("it declined each call that was to calibrate it")
        columns = list(zip(*seen, strict=True))
        return [np.array(columns[at : at + 3]) for at in range(0, len(columns), 3)]

    def _scales(self, at: int, statistics: Any) -> Any:
        layer, (integers, scales) = self._layers[at], self._rounded[at]
        lows, highs, means = statistics
        low, high = _range(lows.min(1), highs.max(1))
        shown = np.maximum(highs.max(0) / high, lows.min(0) / (low or -1))
        widths = (_HEADROOM * shown).clip(_NARROWEST_CHANNEL, 1) if layer.is_depthwise else 1
        shifts = layer.shifts(layer.weights - integers * scales, means.mean(0))
        return [*_rough([low, high], 3), _rough(widths, 2), _rough(shifts, 2)]

    def calibrate(self, calls: Sequence[Sequence[Any]]) -> list[Any]:
        """With weights alone, a layer's scales are the channels that stay exact."""
        if self.has_activations:
            statistics = self._statistics(self._model.model, self._layers, calls)
            return list(itertools.starmap(self._scales, enumerate(statistics)))
        # Integer weights show the same outliers, and are quicker to compile.
        rounded = self._edited([[]] * len(self._layers), ())
        return list(map(_outliers, self._statistics(*rounded, calls[:_CALLS_FOR_OUTLIERS])))

    def _take_integers(self, layer: _Layer, scales: Any, made: dict[Any, Any]) -> None:
        """`made` has the inputs that are integers already, as layers may share one."""
        low, high, widths, shifts = scales
        edge, axis = _entrance(layer.node, layer.channel_axis)
        source = edge.get_source_output()
        key = source.get_node().get_instance_id(), source.get_index(), *widths
        if key not in made:
            # Zero must be one of the steps, as padding and ReLU make so much of it.
            step = (high - low) / _STEPS
            ends = (step * (round(low / step) + end) for end in (0, _STEPS))
            limits = [_along(np.multiply(widths, end), axis, layer.rank) for end in ends]
            made[key] = _op("FakeQuantize", source, *limits, *limits, levels=_STEPS + 1)
            # A residual sum reads the integers too, so that the floats are never written.
            for reader in source.get_target_inputs() if layer.convolves else ():
                if reader.get_node().get_type_name() == "Add":
                    reader.replace_source_output(made[key])
        edge.replace_source_output(made[key])
        layer.add_to_result(_along(shifts, layer.channel_axis, layer.rank))

    def _edited(self, scales: Sequence[Any], in_fp32: Collection[int]) -> tuple[Any, list[_Layer]]:
        """A clone of the model, and its layers."""
        model, made = self._model.model.clone(), dict[Any, Any]()
        nodes = model.get_ordered_ops()
        twins = [x.on(nodes[at]) for at, x in zip(self._places, self._layers, strict=True)]
        layers = zip(twins, scales, strict=True)
        # From the last, so that no layer's input has been replaced before its turn.
        for at, (layer, own) in reversed(list(enumerate(layers))):
            if at not in in_fp32:
                layer.take(*self._rounded[at])
                if self.has_activations:
                    self._take_integers(layer, own, made)
                elif own:
                    layer.keep_exact(own, *self._rounded[at])
        return model, twins

    def build(self, scales: Sequence[Any], in_fp32: Collection[int]) -> Executable:
        model, _ = self._edited(scales, in_fp32)
        with library.errors_as_refusals():
            model.validate_nodes_and_infer_types()
            return Compiled(self._name, self._model._replace(model=model), self._settings)
