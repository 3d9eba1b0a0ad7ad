"""Hears a step's instrumented code. Beyond what a layer may do, it models the step's `Effects`."""

import collections
import operator
import types
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from ...compat import core
from ...selection.policy import MOST_OPS_OF_A_STEP
from ...state import runtime
from . import streams
from .effects import Effects, Place, Write
from .host_values import HostMethod, HostValue, is_operand, leaves_of
from .outside import is_plain_key
from .users_code import Instead, UsersCode, is_global, is_in_a_body, listens
from .values import ABSENT, Sort, attributes_of, is_users, lookup_in_class, sort_of

if TYPE_CHECKING:
    from .recorder import Recorder

# A longer call is a loop that would be unrolled, and recording it would slow it down.
_MOST_NOTES = 200_000
_ARITHMETIC = (float, int, abs, round, min, max, pow, sum)
_CONVERSIONS = (float, int, np.asarray, np.array)


def _is_tensor(value: Any) -> bool:
    return issubclass(type(value), tf.Tensor | tf.Variable)


def _is_arithmetic(callee: Any) -> bool:
    is_listed = type(callee) is np.ufunc or any(callee is each for each in _ARITHMETIC)
    module = sort_of(callee) in (Sort.FUNCTION, Sort.CLASS) and getattr(callee, "__module__", None)
    return is_listed or str(module).partition(".")[0] in ("math", "numpy")


def _attribute_place(holder: Any, name: str) -> Place | None:
    """None if any Python of the user's, or a descriptor, stands between the name and its value."""
    classes, attributes = type(holder).__mro__, attributes_of(holder)
    if sort_of(holder) not in (Sort.INSTANCE, Sort.MODULE) or attributes is None:
        return None
    is_own = any(is_users(x) and "__setattr__" in vars(x) for x in classes)
    is_descriptor = hasattr(type(lookup_in_class(classes, name)), "__set__")
    return None if is_own or is_descriptor else Place(attributes, name)


def _item_place(holder: Any, key: Any) -> Place | None:
    if sort_of(holder) is not Sort.CONTAINER or is_users(type(holder)):
        return None
    plain = core.storage_of(holder)
    is_index = issubclass(type(plain), list) and type(key) is int and 0 <= key < len(plain)
    is_key = issubclass(type(plain), dict) and is_plain_key(key)
    return Place(plain, key) if is_index or is_key else None


class _Target:
    """Takes the place of the object that a statement assigns to."""

    def __init__(self, act: Callable[..., Any]) -> None:
        object.__setattr__(self, "act", act)


def _acting(operation: Any) -> Any:
    return lambda self, *args: object.__getattribute__(self, "act")(operation, *args)


for _name, _operation in {
    **{"getattribute": getattr, "setattr": setattr, "delattr": delattr},
    **{x: getattr(operator, x) for x in ("getitem", "setitem", "delitem")},
}.items():
    setattr(_Target, f"__{_name}__", _acting(_operation))


class StepCode(UsersCode):
    """The listener of a thread that records a step."""

    def __init__(self, recorder: "Recorder", effects: Effects) -> None:
        super().__init__(recorder)
        self._effects, self._notes, self._first_op = effects, 0, runtime.recent_op

    def take_note(self, *note: Any) -> Instead | None:
        self._notes += 1
        ops = runtime.recent_op - self._first_op
        is_long = self._notes > _MOST_NOTES or ops > MOST_OPS_OF_A_STEP
        if is_long and not self._effects.hosts and self._recorder.is_listening():
            self._refuse("length", "one call runs too long for one graph")
        return super().take_note(*note)

    def _unguarded(self, place: Place, wrap: Callable[[Any], Any]) -> Instead | None:
        """For a read of state, or of what the step has written. A trace has written nothing."""
        return Instead(wrap(self._effects.value_at(place))) if self._effects.hosts else None

    def _place_of_name(self, frame: FrameType, name: str, value: Any) -> Place | None:
        code = frame.f_code
        if name not in code.co_freevars:
            return Place(frame.f_globals, name) if is_global(code, name) else None
        places = [Place(each) for each in self._callees.cells_in(code, name)]
        if len(places) > 1 and any(map(self._effects.knows, places)):
            self._refuse("state", f"several of its closures have a `{name}`, and one changes")
        return places[0] if places and places[0].read() is value else None

    @listens
    def name(self, frame: FrameType, value: Any, name: str) -> Instead | None:
        if (place := self._place_of_name(frame, name, value)) and self._effects.knows(place):
            return self._unguarded(place, lambda same: same)
        return super().name.__wrapped__(self, frame, value, name)  # type: ignore[no-any-return]

    @listens
    def attribute(self, frame: FrameType, holder: Any, name: str) -> Instead | None:
        hosts = self._effects.hosts
        if (place := _attribute_place(holder, name)) and self._effects.knows(place):
            self.announced = id(holder), name
            return self._unguarded(place, lambda value: types.SimpleNamespace(**{name: value}))
        if name == "numpy" and hosts and _is_tensor(holder):
            method = HostMethod(lambda: hosts.from_tensor(tf.convert_to_tensor(holder)))
            return Instead(types.SimpleNamespace(numpy=method))
        if type(holder) in streams.GENERATORS and name in streams.DRAWS:
            return None
        return super().attribute.__wrapped__(self, frame, holder, name)  # type: ignore[no-any-return]

    @listens
    def item(self, frame: FrameType, holder: Any, key: Any) -> Instead | None:
        if (place := _item_place(holder, key)) and self._effects.knows(place):
            return self._unguarded(place, lambda value: lambda: value)
        if (hosts := self._effects.hosts) and HostValue in map(type, leaves_of(key)):
            if type(holder) is np.ndarray:
                self._callees.use(holder)
                return Instead(partial(hosts.apply, operator.getitem, (holder, key)))
            if _is_tensor(holder) and type(key) is HostValue and type(key.example) is int:
                return Instead(lambda: holder[tf.convert_to_tensor(key)])
        return super().item.__wrapped__(self, frame, holder, key)  # type: ignore[no-any-return]

    def _note_look(self) -> None:
        self._effects.first_look = self._effects.first_look or next(runtime.eager_ops)

    @listens
    def tested(self, frame: FrameType, value: Any) -> None:
        if _is_tensor(value):
            self._note_look()
        super().tested.__wrapped__(self, frame, value)

    @listens
    def identical(self, frame: FrameType, left: Any, right: Any) -> None:
        kinds = {type(left), type(right)}
        if HostValue in kinds and not kinds & {bool, type(None)}:
            self._refuse("value", "it asks whether a changing value is a certain object")
        super().identical.__wrapped__(self, frame, left, right)

    # Writes.

    def _write(self, write: Write, value: Any) -> None:
        if not self._recorder.is_listening():
            return write(value)
        if is_in_a_body():
            self._refuse("write", f"it sets `{write.name}` inside a graph's loop or branch")
        self._effects.write(write, value)
        if not self._effects.hosts:
            with self._recorder.paused():
                write(value)

    def _updated(self, place: Place, name: str, guard: Callable[[], Any]) -> Any:
        """The value that `+=` starts from."""
        if not self._effects.knows(place):
            guard()
        is_pending = self._effects.hosts and self._effects.knows(place)
        value = self._effects.value_at(place) if is_pending else place.read()
        if sort_of(value) is not Sort.VALUE or issubclass(type(value), tf.Variable):
            self._refuse("write", f"it changes `{name}` in place")
        return value

    def _on_target(self, holder: Any, operation: Any, key: Any, *value: Any) -> Any:
        if self._recorder.is_listening():
            outside, source = self._outside, self._outside.source_of(holder)
            is_attribute = operation in (getattr, setattr, delattr)
            place = (_attribute_place if is_attribute else _item_place)(holder, key)
            name = str(source and (source.attribute if is_attribute else source.item)(key))
            if place and value:
                return self._write(Write(place, name, operation, (holder, key)), *value)
            if place and operation in (getattr, operator.getitem):
                guard = partial(outside.attribute if is_attribute else outside.item, holder, key)
                if (found := self._updated(place, name, guard)) is not ABSENT:
                    return found
            self._refuse("write", f"it changes `{name}`")
        return operation(holder, key, *value)

    @listens
    def store(self, frame: FrameType, holder: Any, name: str | None) -> Instead | None:
        if self._outside.source_of(holder):
            return Instead(_Target(partial(self._on_target, holder)))
        return super().store.__wrapped__(self, frame, holder, name)  # type: ignore[no-any-return]

    @listens
    def variable(self, frame: FrameType, reader: Any, name: str) -> Instead | None:
        cells = reader.__closure__
        if cells and not self._callees.is_outside(name, *cells):
            return super().variable.__wrapped__(self, frame, reader, name)  # type: ignore[no-any-return]
        place = Place(*cells) if cells else Place(frame.f_globals, name)
        store, key = (setattr, "cell_contents") if cells else (operator.setitem, name)
        write = Write(place, name, store, (place.storage, key))

        def guard() -> None:
            self._outside.read_variable(name, place.storage)

        def act(operation: Any, _: str, *value: Any) -> Any:
            if value:
                return self._write(write, *value)
            found = self._updated(place, name, guard) if self._recorder.is_listening() else ABSENT
            return reader() if found is ABSENT else found

        return Instead(_Target(act))

    # Calls.

    def _appended(self, callee: Any, receiver: Any, value: Any) -> None:
        name = str(self._outside.source_of(receiver))
        place = self._effects.next_addition(core.storage_of(receiver))
        self._callees.use(value)
        self._write(Write(place, name, callee, ()), value)

    def _drawn(self, callee: Any, args: Any, kwargs: Any) -> Any:
        self._effects.generators[id(callee.__self__)] = callee.__self__
        if is_in_a_body() or not all(map(is_operand, leaves_of((args, kwargs)))) or "out" in kwargs:
            self._refuse("random", "it draws in a way that cannot be repeated")
        with self._recorder.drawing():
            hosts = self._effects.hosts
            return (
                hosts.apply(callee, args, kwargs, is_draw=True)
                if hosts
                else callee(*args, **kwargs)
            )

    def _on_host(self, callee: Any, args: Any, kwargs: Any) -> Callable[[], Any] | None:
        """While tracing: what to call in place of arithmetic on numbers that change."""
        hosts, first = self._effects.hosts, args[0] if args else None
        if hosts is None:
            return None
        if _is_tensor(first) and any(callee is each for each in _CONVERSIONS):
            late = hosts.from_tensor(tf.convert_to_tensor(first))
            return partial(hosts.apply, callee, (late, *args[1:]), kwargs)
        if type(first) is HostValue and callee is type:
            return partial(type, first.example)
        if type(first) is HostValue and callee is tf.constant and len(args) < 3:
            return (
                None
                if kwargs.keys() - {"dtype"}
                else partial(tf.convert_to_tensor, *args, **kwargs)
            )
        leaves = leaves_of((args, kwargs))
        if (
            HostValue in map(type, leaves)
            and _is_arithmetic(callee)
            and all(map(is_operand, leaves))
        ):
            return partial(hosts.apply, callee, args, kwargs)
        return None

    @listens
    def call(self, frame: FrameType, callee: Any, /, *args: Any, **kwargs: Any) -> Instead | None:
        if type(callee) is HostMethod:
            return None
        if type(callee) in (types.MethodType, types.BuiltinMethodType):
            receiver, name = callee.__self__, callee.__name__
            if name == "numpy" and _is_tensor(receiver):
                self._note_look()
                return None
            if type(receiver) in streams.GENERATORS and name in streams.DRAWS:
                self._callees.use_all([*args, *kwargs.values()], by_library=False)
                return Instead(partial(self._drawn, callee, args, kwargs))
            is_list = issubclass(type(core.storage_of(receiver)), list | collections.deque)
            is_addition = name == "append" and is_list and len(args) == 1 and not kwargs
            if is_addition and self._outside.source_of(receiver) and not is_users(type(receiver)):
                return Instead(partial(self._appended, callee, receiver, *args))
        if args and _is_tensor(args[0]) and any(callee is each for each in (bool, *_CONVERSIONS)):
            self._note_look()
        super().call.__wrapped__(self, frame, callee, *args, **kwargs)
        found = self._on_host(callee, args, kwargs)
        return Instead(found) if found else None
