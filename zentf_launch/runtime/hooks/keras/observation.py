"""Watches one eager call of a model, for anything that a trace would leave out."""

import contextlib
import random
import sys
from collections.abc import Iterator
from types import FrameType, FunctionType, MethodType
from typing import Any

import numpy as np

from ... import compat
from .attributes import Attributes
from .shortcuts import collector_paused

_LIBRARIES = frozenset(
    """keras tf_keras tensorflow transformers numpy optree tree ml_dtypes wrapt six absl google
    packaging
    typing_extensions opt_einsum _zentf_launch zentf_launch""".split()
) | (sys.stdlib_module_names - {"__main__"})
YOUR_PYTHON = "a trace would skip Python of yours"


def is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES or str(module).startswith("namedtuple_")


def is_library_alone(model: Any) -> bool:
    """By a look at its parts, losses and metrics, without a call."""
    parts = [model, compat.compiled_parts_of(model)]
    values = Attributes(parts).essence
    code = (x if isinstance(x, FunctionType | MethodType) else type(x) for x in values)
    return all(is_library(x.__module__) and x.__name__ != "Lambda" for x in code)


def _random_states() -> Any:
    numpy: Any = np.random.get_state()
    return random.getstate(), numpy[1].tobytes(), numpy[2:]


class Observation:
    def __init__(self, model: Any, trusts_user: bool) -> None:
        self._model, self._trusts_user = model, trusts_user
        self._users: list[str] = []
        self._before, self._states = Attributes(model), _random_states()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """The interpreter reports each function that runs, so no patch or callback is missed."""
        known: set[Any] = set()

        def entered(frame: FrameType, event: str, argument: Any) -> None:
            if (module := frame.f_globals.get("__name__")) not in known:
                known.add(module)
                if not is_library(module):
                    self._users.append(f"{frame.f_code.co_name} in {module}")

        if self._trusts_user:
            yield
            return
        # The collector's callbacks, such as the one that JAX adds, are no part of the call.
        with collector_paused():
            sys.settrace(entered)
            try:
                yield
            finally:
                sys.settrace(None)

    def obstacle(self) -> str | None:
        after = Attributes(self._model)
        # A Lambda that was loaded from a file runs under one of Keras's module names.
        lambdas = (each for each in after.objects if type(each).__name__ == "Lambda")
        if not self._trusts_user and (users := self._users or ["a Lambda" for _ in lambdas]):
            return f"{YOUR_PYTHON} ({users[0]})"
        if any(map(compat.losses_of_call, after.objects)):
            return "each call adds to model.losses"
        if self._states != _random_states():
            return "it draws from Python's or NumPy's random stream"
        return None if self._before.match(after) else "each call changes its attributes"
