"""Tells whoever has built on a variable's value that it has been written."""

import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from ..compat import core


class Watch:
    """`tripped` once any of its variables has been written, or could be written unseen."""

    def __init__(self, variables: list["_Variable"]) -> None:
        self.tripped, self._variables = False, variables


class _Variable:
    """One variable, however many tensors hold its handle, with the watches on it."""

    def __init__(self, identity: str) -> None:
        self.identity = identity
        self.watches: weakref.WeakSet[Watch] = weakref.WeakSet()


class Weights:
    """Hears of every write, and trips the watches on what was written."""

    def __init__(self) -> None:
        self._watches: weakref.WeakSet[Watch] = weakref.WeakSet()
        self._variables: weakref.WeakValueDictionary[str, _Variable] = weakref.WeakValueDictionary()
        self._escaped: set[str] = set()
        # Off until the hook that sees writes is in, and again after a function that it cannot read.
        self._trusted = False

    def _variable(self, handle: Any) -> _Variable:
        known = vars(handle)
        if "zentf_variable" not in known:
            # Several tensors can hold one variable's handle. Their text is the same.
            identity = str(core.text_of(handle))
            known["zentf_variable"] = self._variables.setdefault(identity, _Variable(identity))
        found: _Variable = known["zentf_variable"]
        return found

    def _is_watchable(self, handle: Any) -> bool:
        return self._trusted and self._variable(handle).identity not in self._escaped

    def trust(self, trusted: bool) -> None:
        self._trusted = trusted
        for watch in list(self._watches):
            watch.tripped = True

    def watchable(self, handles: Mapping[int, Any], written: Iterable[Any]) -> dict[int, Any]:
        """Picks the handles whose every write will be seen, and that are not in `written`."""
        unsafe = set(map(self._variable, written))
        return {
            at: handle
            for at, handle in handles.items()
            if self._is_watchable(handle) and self._variable(handle) not in unsafe
        }

    def watch(self, handles: list[Any]) -> Watch:
        variables = list(map(self._variable, handles))
        self._watches.add(watch := Watch(variables))
        for variable in variables:
            variable.watches.add(watch)
        if not all(map(self._is_watchable, handles)):
            watch.tripped = True
        return watch

    def written(self, handles: Iterable[Any]) -> None:
        for handle in handles if self._watches else ():
            watches = self._variable(handle).watches
            while watches:
                try:
                    watches.pop().tripped = True
                except KeyError:  # Another thread was first.
                    break

    def escaped(self, handles: Iterable[Any]) -> None:
        """Notes variables that something, such as a dataset, may now write at any time."""
        for handle in handles:
            if "tensorflow::Var" in (identity := self._variable(handle).identity):
                self._escaped.add(identity)
                self.written([handle])
