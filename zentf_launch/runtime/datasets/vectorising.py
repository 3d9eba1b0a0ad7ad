"""Turns a map's function of one element into a function of a whole batch, op by op.

A value is *batched* if it differs between elements, and then has one more axis in front. All
elements of a batch have one shape, so a function that fits one batch's shapes fits every batch's.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from ..compat import core
from ..graph.analysis import names
from ..graph.editable import Graph, Node, Ref
from .refusals import Stays


class Column(NamedTuple):
    """One tensor of an element: for a batch of elements, or the one that they all share."""

    tensor: Any
    is_batched: bool

    @property
    def rank(self) -> int:
        """Of one element."""
        return int(len(self.tensor.shape) - self.is_batched)

    def for_each(self, rows: Any) -> Any:
        """Batched, for so many rows."""
        if self.is_batched:
            return self.tensor
        return tf.tile(self.tensor[None], [rows, *[1] * self.rank])


# These take their first operand's leading axes as a batch already.
_ELEMENTWISE = names("""
    Identity StopGradient Cast Neg Abs Sign Floor Ceil Round Rint Sqrt Rsqrt Square Exp Expm1 Log
    Log1p Sin Cos Tanh Sigmoid Relu IsNan IsFinite LogicalNot ZerosLike OnesLike Bucketize AsString
    StringLower StringUpper StringStrip StringLength StringToHashBucketFast StaticRegexReplace
    StaticRegexFullMatch""")
_PARSING = names("StringToNumber DecodeCSV DecodeRaw ParseExampleV2 Substr")
_BROADCASTING = names("""
    Add AddV2 Sub Mul RealDiv DivNoNan FloorDiv FloorMod Pow Maximum Minimum SquaredDifference
    Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr SelectV2""")
_DIVIDING = names("RealDiv FloorDiv FloorMod Pow")
# Each takes its first operand's axes by number, in its second.
_ALONG_AXES = names("Sum Mean Max Min Prod Any All ExpandDims ReverseV2")
_RESIZING = names("ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea")
_SHAPES = names("Shape Size Rank")
_MASKS = "begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"


class _Unmodelled(Exception):
    """The op has no rule for these operands."""


def _without_a_rule(node: Node) -> Stays:
    cure = "write it for a batch, and move it after batch()"
    return Stays(f"has an op that takes one element at a time ({node.op})", cure)


def _need(condition: Any) -> None:
    if not condition:
        raise _Unmodelled


def _emit(node: Node, inputs: Sequence[Any], **changes: Any) -> list[Any]:
    """The node's op on other inputs. `changes` are attributes, each an integer or a list."""
    attrs = {name: value for name, value in node.proto.attr.items() if name[0] != "_"}
    for name, value in changes.items():
        given = {"i": value} if type(value) is int else {"list": {"i": value}}
        attrs[name] = tf.compat.v1.AttrValue(**given)
    return list(core.default_graph().create_op(node.op, list(inputs), attrs=attrs).outputs)


def _shifted(axis: Any) -> Any:
    if type(axis) is int:
        return axis + (axis >= 0)
    _need((known := tf.get_static_value(axis)) is not None)
    return tf.constant(known + (known >= 0), axis.dtype)


def _after(first: Any, rest: Any) -> Any:
    return tf.concat([tf.cast([first], rest.dtype), tf.reshape(rest, [-1])], 0)


class Vectoriser:
    """Adds the ops for a batch to the graph that is being traced. Raises `Stays`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        # Whether some values make it fail. If it `needs_like_rows`, it also fails for a batch whose
        # elements would each pass alone, but with other shapes.
        self.may_fail = self.needs_like_rows = False
        # The most bytes that one tensor takes for one element, of those whose shape is known.
        self.largest = 0

    def require_rules(self, arguments: int) -> None:
        """A first look, which needs no data: for each op that the first `arguments` reach."""
        graph, known = self._graph, self._rules().keys() | _SHAPES
        reached = graph.descendants(graph.args[:arguments], lambda node: node.op in _SHAPES)
        for node in graph.nodes.values():
            if node.name in reached and node.name not in graph.args and node.op not in known:
                raise _without_a_rule(node)

    def __call__(self, given: Sequence[Column]) -> list[Column]:
        graph = self._graph
        values: dict[Ref, Column] = {(x, 0): y for x, y in zip(graph.args, given, strict=True)}
        for node in (each for each in graph.in_order() if each.name not in graph.args):
            try:
                _need(not any(node.function_attrs()))
                outputs = self._outputs(node, [values[ref] for ref in node.inputs])
                _need(all(each.tensor.shape.rank is not None for each in outputs))
            except _Unmodelled:
                raise _without_a_rule(node) from None
            values.update(((node.name, at), each) for at, each in enumerate(outputs))
        return [values[ref] for ref in graph.outputs]

    def _outputs(self, node: Node, given: list[Column]) -> list[Column]:
        if not any(each.is_batched for each in given):
            return [Column(x, False) for x in _emit(node, [each.tensor for each in given])]
        if node.op in _SHAPES:
            return [Column(_emit(node, [given[0].tensor[0]])[0], False)]
        _need(node.op in (rules := self._rules()))
        outputs = rules[node.op](node, given)
        for tensor, traced in zip(outputs, node.tensors, strict=True):
            tensor.set_shape(tf.TensorShape([None]).concatenate(traced.shape))
            size = (tensor.shape[1:].num_elements() or 0) * tensor.dtype.size
            self.largest = max(self.largest, size)
        return [Column(each, True) for each in outputs]

    def _rules(self) -> dict[str, Callable[[Node, list[Column]], list[Any]]]:
        return {
            **dict.fromkeys(_ELEMENTWISE | _PARSING, self._elementwise),
            **dict.fromkeys(_BROADCASTING, self._broadcasting),
            **dict.fromkeys(_ALONG_AXES, self._along_axes),
            **dict.fromkeys(_RESIZING, self._resizing),
            "Reshape": self._reshape,
            "EnsureShape": self._ensure_shape,
            "Squeeze": self._squeeze,
            "Transpose": self._transpose,
            "Pack": self._stacking,
            "Unpack": self._stacking,
            "ConcatV2": self._concat,
            "StringJoin": self._join,
            "Pad": self._pad,
            "PadV2": self._pad,
            "Tile": self._tile,
            "Slice": self._slice,
            "OneHot": self._one_hot,
            "LookupTableFindV2": self._look_up,
            "Assert": self._assert,
            "GatherV2": self._gather,
            "Range": self._range,
            "StridedSlice": self._strided_slice,
        }

    @staticmethod
    def _operands(given: list[Column], batched: int = 0) -> list[Any]:
        """Of which just one may be batched."""
        _need([x.is_batched for x in given] == [at == batched for at in range(len(given))])
        return [each.tensor for each in given]

    @staticmethod
    def _all_batched(given: list[Column]) -> list[Any]:
        rows = tf.shape(next(each.tensor for each in given if each.is_batched))[0]
        return [each.for_each(rows) for each in given]

    def _elementwise(self, node: Node, given: list[Column]) -> list[Any]:
        self.may_fail |= node.op in _PARSING
        if node.op == "ParseExampleV2":
            shapes = map(tf.TensorShape, node.attr("dense_shapes").list.shape)
            _need(len(node.tensors) == len(node.attr("Tdense").list.type) and not given[0].rank)
            _need(all(x.is_fully_defined() for x in shapes) and not given[1].tensor.shape[0])
        elif node.op == "Substr":
            _need(not given[1].rank)
        elif node.op == "DecodeRaw":
            takers = self._graph.consumers()[node.name]
            is_fixed = (x and x.op == "Reshape" and x.tensors[0].shape for x in takers)
            self.needs_like_rows |= not all(x and x.is_fully_defined() for x in is_fixed)
        return _emit(node, self._operands(given))

    def _broadcasting(self, node: Node, given: list[Column]) -> list[Any]:
        is_whole = given[0].tensor.dtype.is_integer
        self.may_fail |= node.op in _DIVIDING and is_whole and given[1].is_batched
        _need(node.proto.attr.get("incompatible_shape_error", tf.compat.v1.AttrValue(b=True)).b)
        rank, operands = max(each.rank for each in given), []
        for each in given:
            tensor = each.tensor
            for _ in range((rank - each.rank) * each.is_batched):
                tensor = tf.expand_dims(tensor, 1)
            operands.append(tensor)
        return _emit(node, operands)

    def _along_axes(self, node: Node, given: list[Column]) -> list[Any]:
        x, axes = self._operands(given)
        return _emit(node, [x, _shifted(axes)])

    def _resizing(self, node: Node, given: list[Column]) -> list[Any]:
        images, size = self._operands(given)
        shape = tf.shape(images)
        (resized,) = _emit(node, [tf.reshape(images, _after(-1, shape[2:])), size])
        return [tf.reshape(resized, tf.concat([shape[:2], tf.shape(resized)[1:]], 0))]

    def _reshape(self, node: Node, given: list[Column]) -> list[Any]:
        x, shape = self._operands(given)
        return _emit(node, [x, _after(tf.shape(x)[0], shape)])

    def _ensure_shape(self, node: Node, given: list[Column]) -> list[Any]:
        shape = tf.TensorShape([None]).concatenate(tf.TensorShape(node.attr("shape").shape))
        return [tf.ensure_shape(given[0].tensor, shape)]

    def _squeeze(self, node: Node, given: list[Column]) -> list[Any]:
        x, axes = given[0].tensor, list(node.attr("squeeze_dims").list.i)
        _need(axes or x.shape[1:].is_fully_defined())
        axes = axes or [at for at, size in enumerate(x.shape[1:]) if size == 1]
        return _emit(node, [x], squeeze_dims=list(map(_shifted, axes))) if axes else [x]

    def _transpose(self, node: Node, given: list[Column]) -> list[Any]:
        x, order = self._operands(given)
        return _emit(node, [x, _after(0, _shifted(order))])

    def _stacking(self, node: Node, given: list[Column]) -> list[Any]:
        return _emit(node, self._all_batched(given), axis=_shifted(node.attr("axis").i))

    def _concat(self, node: Node, given: list[Column]) -> list[Any]:
        _need(not given[-1].is_batched)
        return _emit(node, [*self._all_batched(given[:-1]), _shifted(given[-1].tensor)])

    def _join(self, node: Node, given: list[Column]) -> list[Any]:
        _need(len({each.rank for each in given}) == 1)
        return _emit(node, self._all_batched(given))

    def _pad(self, node: Node, given: list[Column]) -> list[Any]:
        x, paddings, *value = self._operands(given)
        return _emit(node, [x, tf.pad(paddings, [[1, 0], [0, 0]]), *value])

    def _tile(self, node: Node, given: list[Column]) -> list[Any]:
        x, times = self._operands(given)
        return _emit(node, [x, _after(1, times)])

    def _slice(self, node: Node, given: list[Column]) -> list[Any]:
        x, begin, size = self._operands(given)
        return _emit(node, [x, _after(0, begin), _after(-1, size)])

    def _one_hot(self, node: Node, given: list[Column]) -> list[Any]:
        return _emit(node, self._operands(given), axis=_shifted(node.attr("axis").i))

    def _look_up(self, node: Node, given: list[Column]) -> list[Any]:
        _need(not given[2].rank)
        return _emit(node, self._operands(given, 1))

    def _assert(self, node: Node, given: list[Column]) -> list[Any]:
        self.may_fail = True
        return _emit(node, [tf.reduce_all(given[0].tensor), *(x.tensor for x in given[1:])])

    def _gather(self, node: Node, given: list[Column]) -> list[Any]:
        _need(not node.attr("batch_dims").i)
        if given[0].is_batched:
            x, indices, axis = self._operands(given)
            return _emit(node, [x, indices, _shifted(axis)])
        _need(tf.get_static_value(given[2].tensor) == 0)
        self.may_fail = True
        return _emit(node, self._operands(given, 1))

    def _ranges(self, starts: Any, ends: Any, step: Any) -> Any:
        """One for each row."""
        _need(starts.dtype.is_integer)
        self.may_fail = self.needs_like_rows = True
        lengths = ends - starts
        with tf.control_dependencies([tf.Assert(tf.reduce_all(lengths == lengths[0]), [lengths])]):
            return starts[:, None] + tf.range(tf.zeros_like(step), lengths[0], step)

    def _range(self, node: Node, given: list[Column]) -> list[Any]:
        _need(not given[2].is_batched)
        starts, ends = self._all_batched(given[:2])
        return [self._ranges(starts, ends, given[2].tensor)]

    def _strided_slice(self, node: Node, given: list[Column]) -> list[Any]:
        masks = {name: node.attr(name).i for name in _MASKS}
        if not given[0].is_batched:
            return [self._rows_of_shared(given, masks)]
        x, begin, end, strides = self._operands(given)
        masks = {name: mask << 1 | (name in _MASKS[:2]) for name, mask in masks.items()}
        return _emit(node, [x, _after(0, begin), _after(0, end), _after(1, strides)], **masks)

    def _rows_of_shared(self, given: list[Column], masks: dict[str, int]) -> Any:
        """`x[i]` or `x[i:j]`. Python's wrapping and clipping of indices make the gather fail."""
        self.may_fail = self.needs_like_rows = True
        strides, is_one = tf.get_static_value(given[3].tensor), masks.pop("shrink_axis_mask")
        _need(strides is not None and strides.tolist() == [1] and not any(masks.values()))
        begin, end = (each[:, 0] for each in self._all_batched(given[1:3]))
        rows = begin if is_one else self._ranges(begin, end, tf.ones((), begin.dtype))
        return tf.gather(given[0].tensor, rows)
