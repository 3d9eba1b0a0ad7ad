"""Watches one eager call, for anything that a trace would leave out."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from .. import compat
from ..ownership import MODELLING, is_library, package_of_code, package_of_value
from .attributes import Attributes
from .reads import Ran, Reads, place_of
from .shortcuts import collector_paused

_UNIFORM = random.Random.uniform.__code__


def is_library_alone(model: Any) -> bool:
    """By a look at its parts, losses and metrics, without a call."""
    values = Attributes([model, compat.compiled_parts_of(model)]).values()
    kinds = {id(each): each for x in values for each in [x if callable(x) else type(x)]}
    return all(is_library(package_of_value(each)) for each in kinds.values())


def _random_states() -> Any:
    numpy: Any = np.random.get_state()
    return random.getstate(), numpy[1].tobytes(), numpy[2:]


def _is_idle_draw(frame: FrameType) -> bool:
    """Hugging Face's layer drop draws a number for each layer, and uses it only in training."""
    caller = frame.f_back
    if not caller or package_of_code(caller.f_code, caller.f_globals) != "transformers":
        return False
    return "layerdrop" in caller.f_code.co_names and not caller.f_locals.get("training", True)


@contextlib.contextmanager
def _reporting_to(entered: Callable[..., Any]) -> Iterator[None]:
    # The collector's callbacks, such as the one that JAX adds, are no part of the call.
    with collector_paused():
        sys.settrace(entered)
        try:
            yield
        finally:
            sys.settrace(None)


class Diverged(BaseException):
    """Tracing was about to run a line of the user's that the eager call did not run."""


class Observation:
    """The functions and lines that one call ran, and whether it changed anything but variables.

    `earlier` is what another call of this kind read. Only that can be compared before and after.
    """

    def __init__(self, owner: Any, earlier: Reads | None) -> None:
        self._owner, self._libraries = owner, dict[int, Ran]()
        self.users: dict[int, Ran] = {}
        self.before, self._states = Attributes(owner, earlier or Reads({}, {})), _random_states()
        self._draws = False
        # Numbers that it drew from Python's stream and did not use. A trace draws as many.
        self.idle_draws = 0
        # What the user's code did that no trace repeats, with the line.
        self.oddity: str | None = None

    def watching(self) -> contextlib.AbstractContextManager[None]:
        """The interpreter reports each function that runs, so no patch or callback is missed."""
        seen: dict[int, Any] = {}

        def in_users(frame: FrameType, event: str, argument: Any) -> Any:
            self.users[id(frame.f_code)].lines.add(frame.f_lineno)
            if event == "exception" and argument[0] not in (StopIteration, GeneratorExit):
                self.oddity = f"{place_of(frame.f_code, frame.f_lineno)}: it catches an exception"
            return in_users

        def entered(frame: FrameType, event: str, argument: Any) -> Any:
            if (key := id(code := frame.f_code)) not in seen:
                seen[key], package = code, package_of_code(code, frame.f_globals)
                if package in MODELLING or not is_library(package):
                    found = self._libraries if package in MODELLING else self.users
                    found[key] = Ran(code, frame.f_globals, set())
                self._draws |= package == "tensorflow" and code.co_name == compat.SEEDS_AN_OP
            if code is _UNIFORM:
                self.idle_draws += _is_idle_draw(frame)
            return in_users if key in self.users else None

        return _reporting_to(entered)

    def retracing_its_steps(self) -> contextlib.AbstractContextManager[None]:
        """While the call is traced, only the lines that were proven may run."""

        def in_users(frame: FrameType, event: str, argument: Any) -> Any:
            ran = self.users.get(id(frame.f_code))
            if event == "line" and not (ran and frame.f_lineno in ran.lines):
                raise Diverged(place_of(frame.f_code, frame.f_lineno))
            return in_users

        def entered(frame: FrameType, event: str, argument: Any) -> Any:
            return None if is_library(package_of_code(frame.f_code, frame.f_globals)) else in_users

        return _reporting_to(entered)

    def reads(self) -> Reads:
        return Reads(self._libraries, self.users)

    def change(self) -> str | None:
        """The path of something that the call has changed."""
        return self.before.first_change(Attributes(self._owner, self.before.reads))

    def obstacle(self) -> str | None:
        if any(map(compat.losses_of_call, compat.layers_of(self._owner))):
            return "each call adds to model.losses"
        stream = random.Random(0)
        stream.setstate(self._states[0])
        for _ in range(self.idle_draws):
            stream.random()
        if (stream.getstate(), *self._states[1:]) != _random_states():
            return "it draws from Python's or NumPy's random stream"
        return "it draws from a stateful random stream" if self._draws else None
