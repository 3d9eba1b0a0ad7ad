"""The one registry of attributes that the runtime replaces in the user's process."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

_INHERITED = object()


class Patch(NamedTuple):
    """An attribute of a class or module, and how to make its replacement from its value."""

    owner: Any
    name: str
    wrap: Callable[[Any], Any]
    # Whether the owner may lack it. Otherwise an attribute that is missing means another release.
    may_add: bool = False


def definer(kind: type, name: str) -> type:
    """The class from which `kind` has that attribute."""
    return next(each for each in kind.__mro__ if name in vars(each))


class Applied(NamedTuple):
    """A patch that is on, with what it takes to undo it."""

    hook: str
    owner: Any
    name: str
    before: Any
    replacement: Any


class Registry:
    """Applies each hook's patches all or not at all, lists them, and takes them off."""

    def __init__(self) -> None:
        self.applied: list[Applied] = []

    def apply(self, hook: str, patches: Iterable[Patch]) -> None:
        try:
            for owner, name, wrap, may_add in patches:
                current = getattr(owner, name, None) if may_add else getattr(owner, name)
                before, replacement = vars(owner).get(name, _INHERITED), wrap(current)
                setattr(owner, name, replacement)
                self.applied.append(Applied(hook, owner, name, before, replacement))
        except BaseException:
            self.undo(hook)
            raise

    def undo(self, hook: str | None = None) -> None:
        """Of one hook, or of all. An attribute that others have replaced since stays theirs."""
        for each in [each for each in reversed(self.applied) if hook in (None, each.hook)]:
            self.applied = [other for other in self.applied if other is not each]
            if vars(each.owner).get(each.name) is not each.replacement:
                continue
            if each.before is _INHERITED:
                delattr(each.owner, each.name)
            else:
                setattr(each.owner, each.name, each.before)

    @contextlib.contextmanager
    def during(self, hook: str, patches: Iterable[Patch]) -> Iterator[None]:
        self.apply(hook, patches)
        try:
            yield
        finally:
            self.undo(hook)


registry = Registry()
