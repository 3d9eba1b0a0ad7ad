"""Watches one eager call, for anything that a trace would leave out."""

import contextlib
import random
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from .. import compat
from ..ownership import MODELLING, is_library, package_of_code, package_of_value
from .attributes import Attributes
from .reads import Ran, Reads
from .shortcuts import collector_paused

YOUR_PYTHON = "a trace would skip Python of yours"


def is_library_alone(model: Any) -> bool:
    """By a look at its parts, losses and metrics, without a call."""
    values = Attributes([model, compat.compiled_parts_of(model)]).values()
    kinds = {id(each): each for x in values for each in [x if callable(x) else type(x)]}
    return all(is_library(package_of_value(each)) for each in kinds.values())


def _random_states() -> Any:
    numpy: Any = np.random.get_state()
    return random.getstate(), numpy[1].tobytes(), numpy[2:]


def place_of(code: Any, line: int | None = None) -> str:
    name = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
    return f"{name}, {code.co_filename}:{line or code.co_firstlineno}"


class Observation:
    """The functions that one call ran, and whether it changed anything but variables.

    `earlier` is what another call of this kind read. Only that can be compared before and after.
    """

    def __init__(self, owner: Any, earlier: Reads | None) -> None:
        self._owner, self._libraries = owner, dict[int, Ran]()
        self.users: dict[int, Ran] = {}
        self.before, self._states = Attributes(owner, earlier or Reads({}, {})), _random_states()
        self._draws = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """The interpreter reports each function that runs, so no patch or callback is missed."""
        seen: dict[int, Any] = {}

        def entered(frame: FrameType, event: str, argument: Any) -> Any:
            if (key := id(code := frame.f_code)) not in seen:
                seen[key], package = code, package_of_code(code, frame.f_globals)
                if package in MODELLING or not is_library(package):
                    found = self._libraries if package in MODELLING else self.users
                    found[key] = Ran(code, frame.f_globals, set())
                self._draws |= package == "tensorflow" and code.co_name == compat.SEEDS_AN_OP
            return None

        # The collector's callbacks, such as the one that JAX adds, are no part of the call.
        with collector_paused():
            sys.settrace(entered)
            try:
                yield
            finally:
                sys.settrace(None)

    def reads(self) -> Reads:
        return Reads(self._libraries, self.users)

    def obstacle(self) -> str | None:
        after = Attributes(self._owner, self.before.reads)
        if any(map(compat.losses_of_call, compat.layers_of(self._owner))):
            return "each call adds to model.losses"
        if self._states != _random_states():
            return "it draws from Python's or NumPy's random stream"
        if self._draws:
            return "it draws from a stateful random stream"
        change = self.before.first_change(after)
        return change and f"each call changes `{change}`"
