"""Tells whoever has built on a variable's value that it has been written."""

import weakref
from collections.abc import Iterable
from typing import Any

from . import compat


class Watch:
    """`tripped` once any of the variables has been written."""

    def __init__(self, handles: Iterable[Any]) -> None:
        self.tripped = False
        self._audiences = [_audience(handle) for handle in handles]
        for audience in self._audiences:
            audience.watches.add(self)
        _watches.add(self)


class _Audience:
    """Who watches one variable."""

    def __init__(self, identity: str) -> None:
        self.identity = identity
        self.watches: weakref.WeakSet[Watch] = weakref.WeakSet()


_watches: "weakref.WeakSet[Watch]" = weakref.WeakSet()
_audiences: "weakref.WeakValueDictionary[str, _Audience]" = weakref.WeakValueDictionary()
_escaped: set[str] = set()
# Off until the hook that sees writes is in, and again after a function that it cannot read.
_trusted = False


def _audience(handle: Any) -> _Audience:
    known = vars(handle)
    if "zentf_audience" not in known:
        # Several tensors can hold one variable's handle. Their text is the same.
        identity = str(compat.text_of(handle))
        known["zentf_audience"] = _audiences.setdefault(identity, _Audience(identity))
    found: _Audience = known["zentf_audience"]
    return found


def trust(trusted: bool) -> None:
    global _trusted
    _trusted = trusted
    for watch in list(_watches):
        watch.tripped = True


def watchable(handles: dict[int, Any], written: Iterable[Any]) -> dict[int, Any]:
    """Those of `handles` whose every write will be seen, and that are not in `written` too."""
    unsafe = {_audience(handle).identity for handle in written}
    identities = {at: _audience(handle).identity for at, handle in handles.items() if _trusted}
    return {
        at: handles[at]
        for at, identity in identities.items()
        if identity not in unsafe and identity not in _escaped
    }


def written(handles: Iterable[Any]) -> None:
    for handle in handles if _watches else ():
        watches = _audience(handle).watches
        while watches:
            try:
                watches.pop().tripped = True
            except KeyError:  # Another thread was first.
                break


def escaped(handles: Iterable[Any]) -> None:
    """They were handed to something that may write them at any time, such as a dataset."""
    for handle in handles:
        if "tensorflow::Var" in (identity := _audience(handle).identity):
            _escaped.add(identity)
            written([handle])
