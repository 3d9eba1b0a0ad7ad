"""Python numbers and NumPy arrays that differ from call to call, while a step is traced.

A `HostValue` stands in for each. Arithmetic on it is noted in a `HostProgram`, which does the same
arithmetic again, in Python, for each call of the trace. So `lr * math.sqrt(1 - 0.99**t)` stays
Python's own sum, and only its result enters the graph.

An *early* value is known before the graph runs. Python may look at one, as in `if t % 100 == 0`,
and the trace then serves only calls in which it would see the same. A *late* value comes out of
the graph, as `float(loss)` does. It can be returned, stored and added up, but never looked at.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
import tensorflow as tf

from ...compat import core
from ...compat.tensors import tensor_of
from ...engines.contract import Refusal
from ..libraries.numpy import ARRAY_LAYOUT, ARRAY_METHODS
from ..refusals import Kind

_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor".split()
_OTHERS = "lt le gt ge eq ne neg pos abs invert getitem".split()
# A late step runs after the graph has written its variables, so it must not be able to fail.
_SAFE_WHEN_LATE = (operator.add, operator.sub, operator.mul, operator.neg, np.asarray, np.array)
_VARIES = "it computes in NumPy on an array whose size varies"


class Unsuited(Exception):
    """With these numbers, the step's Python would have gone another way or raised an error."""


def is_host_data(value: Any) -> bool:
    kind = type(value)
    if kind is np.ndarray or issubclass(kind, np.generic):
        return bool(value.dtype.kind in "fiub")
    return kind in (int, float, bool)


def is_operand(value: Any) -> bool:
    """Whether a program can keep it, and compute on it without running any code of the user's."""
    is_constant = value is None or value is ... or issubclass(type(value), np.dtype)
    is_dtype = type(value) is type and value.__module__ in ("numpy", "builtins")
    return type(value) in (HostValue, str) or is_host_data(value) or is_constant or is_dtype


def _form(value: Any) -> Any:
    """All that Python can learn of a value without reading its numbers."""
    return (value.dtype, value.shape) if type(value) is np.ndarray else type(value)


def _mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    kind = type(value)
    if kind is slice:
        return slice(*map(convert, (value.start, value.stop, value.step)))
    if kind is dict:
        return {key: _mapped(convert, each) for key, each in value.items()}
    return kind([_mapped(convert, x) for x in value]) if kind in (list, tuple) else convert(value)


def leaves_of(value: Any) -> list[Any]:
    found = list[Any]()
    _mapped(found.append, value)
    return found


def _method(name: str, receiver: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(receiver, name)(*args, **kwargs)


def _converted(dtype: Any, value: Any) -> Any:
    array = np.asarray(value).astype(dtype, copy=False)
    if array.dtype.kind != "f" and not np.array_equal(array, value):
        raise OverflowError
    return tensor_of(array)


class _Slot(int):
    """The place of a value among those of one run of a program."""


class _Step(NamedTuple):
    """One operation. `expected` is what `test` must make of its result."""

    slot: _Slot
    function: Callable[..., Any]
    args: Any
    kwargs: dict[str, Any]
    test: Callable[[Any], Any] = type
    expected: Any = None
    is_draw: bool = False

    def run(self, values: list[Any]) -> Any:
        def filled(each: Any) -> Any:
            return values[each] if type(each) is _Slot else each

        kwargs = self.kwargs and _mapped(filled, self.kwargs)
        values[self.slot] = result = self.function(*_mapped(filled, self.args), **kwargs)
        return result


class HostProgram:
    """The Python arithmetic around one trace. It keeps no value of the call that was traced."""

    def __init__(self) -> None:
        self.size = 0
        self.early, self.late = list[_Step](), list[_Step]()
        # The slots of the call's own numbers, each with its place among those.
        self.given: dict[int, int] = {}
        # The slots that the graph takes, and those that it gives.
        self.inputs, self.outputs = list[int](), list[int]()

    def before(self, given: Sequence[Any]) -> list[Any]:
        """The early values. Raises `Unsuited`, perhaps after it has drawn random numbers."""
        values = [None] * self.size
        for slot, at in self.given.items():
            values[slot] = given[at]
        if not self.early:
            return values
        try:
            with np.errstate(divide="raise", over="raise", invalid="raise"):
                if all(each.test(each.run(values)) == each.expected for each in self.early):
                    return values
        except (ArithmeticError, LookupError, TypeError, ValueError):
            pass
        raise Unsuited

    def update(self, values: list[Any], given: Sequence[Any]) -> None:
        """Computes the early values again from newer numbers, with the same random draws."""
        for slot, at in self.given.items():
            values[slot] = given[at]
        for step in (each for each in self.early if not each.is_draw):
            step.run(values)

    def after(self, values: list[Any], tensors: Sequence[Any]) -> None:
        for slot, tensor in zip(self.outputs, tensors, strict=True):
            values[slot] = tensor.numpy()
        for step in self.late:
            step.run(values)


class Hosts:
    """Writes a `HostProgram` while `graph` is traced. `refuse` ends that trace."""

    def __init__(self, graph: Any, refuse: Callable[[Kind, str], None]) -> None:
        self.program, self._graph, self._refuse = HostProgram(), graph, refuse
        # The captured tensors that stand for the program's inputs, and the tensors of its outputs.
        self.captures, self.tensors = list[Any](), list[Any]()
        self._placeholders: dict[tuple[int, Any], Any] = {}

    def refuse(self, kind: Kind, what: str) -> NoReturn:
        self._refuse(kind, what)
        raise TypeError(what)

    def _slot(self) -> _Slot:
        self.program.size += 1
        return _Slot(self.program.size - 1)

    def given(self, at: int, example: Any, placeholder: Any = None) -> "HostValue":
        """One of the call's own. An array is among the graph's arguments as well."""
        is_open = placeholder is not None and not placeholder.shape.is_fully_defined()
        value = HostValue(self, self._slot(), example, is_open=is_open)
        self.program.given[value.slot] = at
        if placeholder is not None:
            self._placeholders[value.slot, None] = placeholder
        return value

    def from_tensor(self, tensor: Any) -> "HostValue":
        if core.default_graph() is not self._graph or not is_host_data(
            example := np.ones([x or 1 for x in tensor.shape], tensor.dtype.as_numpy_dtype)[()]
        ):
            self.refuse("value", "it looks at a tensor's value")
        is_open = not tensor.shape.is_fully_defined() or not tensor.shape.num_elements()
        value = HostValue(self, self._slot(), example, is_late=True, is_open=is_open)
        self.program.outputs.append(value.slot)
        self.tensors.append(tensor)
        return value

    @staticmethod
    def _cannot_fail(function: Any, args: Sequence[Any]) -> bool:
        first, *others = args
        if function in (operator.truediv, operator.getitem):
            return not any(type(x) is HostValue for x in leaves_of(others))
        is_item = type(function) is partial and function.args in (("item",), ("tolist",))
        is_whole = function is int and first.example.dtype.kind in "iub"
        return function is float or is_item or is_whole or function in _SAFE_WHEN_LATE

    def apply(
        self, function: Any, args: Sequence[Any], kwargs: Any = None, *, is_draw: bool = False
    ) -> Any:
        """A result that is no number or array, such as a tuple, is built into the trace."""
        given = tuple(args), kwargs or {}
        hosts = [each for each in leaves_of(given) if type(each) is HostValue]
        is_late = any(each.is_late for each in hosts)
        if not all(map(is_operand, leaves_of(given))):
            self.refuse("value", "it gives a changing number to code that cannot be repeated")
        if is_late and not self._cannot_fail(function, args):
            self.refuse("value", "it looks at a tensor's value")
        if any(each.is_open for each in hosts):
            raise Refusal(_VARIES)
        own_args, own_kwargs = _mapped(_read_only, given)
        example = function(*own_args, **own_kwargs)
        slots = _mapped(_operand, given)
        if is_late:
            self.program.late.append(step := _Step(self._slot(), function, *slots))
            return HostValue(self, step.slot, example, is_late=True)
        if not is_host_data(example):
            return self.looked_at(function, given, example)
        step = _Step(self._slot(), function, *slots, _form, _form(example), is_draw)  # type: ignore[call-arg]
        self.program.early.append(step)
        return HostValue(self, step.slot, example)

    def looked_at(self, function: Any, given: Any, found: Any) -> Any:
        """Python has learnt `found`, so the trace serves only calls in which it would again."""
        if any(type(x) is np.ndarray for x in leaves_of(found)):
            self.refuse("value", "it builds in an array that differs from call to call")
        args, kwargs = _mapped(_operand, given)
        self.program.early.append(_Step(self._slot(), function, args, kwargs, repr, repr(found)))
        return found

    def as_tensor(self, value: "HostValue", dtype: Any) -> Any:
        """A new one each time, as an eager conversion gives. A tape tells them apart."""
        if value.is_late:
            self.refuse("value", "it computes on a tensor's value in Python")
        with tf.init_scope():
            example = tf.convert_to_tensor(value.example, dtype)
        if (whole := self._placeholders.get((value.slot, None))) is not None:
            is_narrowed = example.dtype != whole.dtype and not example.dtype.is_floating
            if not is_narrowed:
                return tf.stop_gradient(tf.cast(whole, example.dtype))
        if (key := (value.slot, example.dtype)) not in self._placeholders:
            convert = partial(_converted, example.dtype.as_numpy_dtype)
            if value.is_open:
                raise Refusal(_VARIES)
            step = _Step(self._slot(), convert, (value.slot,), {}, type, core.EagerTensor)
            self.program.early.append(step)
            self.program.inputs.append(step.slot)
            self.captures.append(capture := convert(value.example))
            with self._graph.as_default(), tf.control_dependencies(None):
                self._placeholders[key] = tf.compat.v1.placeholder(example.dtype, example.shape)
            self._graph.add_capture(capture, self._placeholders[key])
        return tf.stop_gradient(self._placeholders[key])


def _read_only(value: Any) -> Any:
    """Its example, in a form that a function which writes to its arguments fails on."""
    example = value.example if type(value) is HostValue else value
    return np.broadcast_to(example, example.shape) if type(example) is np.ndarray else example


def _operand(value: Any) -> Any:
    """An array is copied, as the step may go on to change it."""
    if type(value) is HostValue:
        return value.slot
    return value.copy() if type(value) is np.ndarray else value


class HostMethod(partial):  # type: ignore[type-arg]
    """A method of a `HostValue`, which the recorder lets the user's code call."""


class HostValue:
    """Answers `isinstance` as its example would. Whatever else Python asks of it is noted."""

    __slots__ = ("example", "hosts", "is_late", "is_open", "slot")
    __array_ufunc__ = None

    def __init__(
        self,
        hosts: Hosts,
        slot: _Slot,
        example: Any,
        *,
        is_late: bool = False,
        is_open: bool = False,
    ) -> None:
        self.hosts, self.slot, self.example = hosts, slot, example
        self.is_late, self.is_open = is_late, is_open

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self.example)

    def __getattr__(self, name: str) -> Any:
        if name[:2] == "__" or not hasattr(self.example, name):
            raise AttributeError(name)
        if name in ARRAY_METHODS:
            method = partial(_method, name)
            return HostMethod(lambda *args, **kw: self.hosts.apply(method, (self, *args), kw))
        if name == "T":
            return self.hosts.apply(np.transpose, [self])
        if name in ARRAY_LAYOUT:
            if self.is_open and name not in ("dtype", "ndim"):
                raise Refusal(_VARIES)
            return getattr(self.example, name)
        self.hosts.refuse("value", f"it uses an array's `{name}`")

    def __len__(self) -> int:
        return self.shape[0] if type(self.example) is np.ndarray else len(self.example)

    def _look(self, function: Any, *others: Any) -> Any:
        if self.is_late or self.is_open:
            self.hosts.refuse("value", "it looks at a tensor's value")
        found = function(self.example, *others)
        return self.hosts.looked_at(function, ((self, *others), {}), found)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        if type(self.example) is np.ndarray:
            self.hosts.refuse("value", "it builds in an array that differs from call to call")
        return np.array(self._look(lambda same: same), *args[:1])

    def __iter__(self) -> Any:
        return iter([self[at] for at in range(len(self))])  # type: ignore[index]


def _arithmetic(function: Any, is_reflected: bool = False) -> Any:
    def method(self: HostValue, *others: Any) -> Any:
        if not all(map(is_operand, leaves_of(others))):
            if function is operator.getitem:
                self.hosts.refuse("value", "it looks at a tensor's value")
            return NotImplemented
        return self.hosts.apply(function, (*others, self) if is_reflected else (self, *others))

    return method


def _in_place(method: Any) -> Any:
    def refusing(self: HostValue, other: Any) -> Any:
        if type(self.example) is np.ndarray:
            self.hosts.refuse("write", "it changes an array that differs from call to call")
        return method(self, other)

    return refusing


def _looking(function: Any) -> Any:
    return lambda self, *others: self._look(function, *others)


for _name in _BINARY + _OTHERS:
    _function = getattr(operator, f"__{_name}__")
    setattr(HostValue, f"__{_name}__", _arithmetic(_function))
    if _name in _BINARY:
        setattr(HostValue, f"__r{_name}__", _arithmetic(_function, is_reflected=True))
        setattr(HostValue, f"__i{_name}__", _in_place(_arithmetic(_function)))
for _function in (bool, int, float, str, repr, format, hash, round, operator.index):
    setattr(HostValue, f"__{_function.__name__}__", _looking(_function))
tf.register_tensor_conversion_function(
    HostValue,
    lambda value, dtype=None, name=None, as_ref=False: value.hosts.as_tensor(value, dtype),
)
