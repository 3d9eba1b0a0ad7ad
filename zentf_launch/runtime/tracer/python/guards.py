"""The guards of a trace. Each repeats one read of the recorded call, and expects the same answer.

A model makes thousands of reads, so the guards are first tested together, by identity and with no
Python loop. Only if that test fails are they tested one by one, where equal numbers pass too.
"""

import collections
import contextlib
import itertools
import operator
import struct
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from .sources import OWNER, Source
from .values import ABSENT, SCALARS, attributes_of

Probe = Callable[..., Any]
# What a probe raises once the thing that it reads is gone, or while another thread changes it.
_GONE = (LookupError, AttributeError, ValueError, RuntimeError, TypeError)
# Keeps the end of one container from passing for the start of the next.
_END = (ABSENT,)


def is_same(a: Any, b: Any) -> bool:
    """Whether a call could tell the two apart, other than by `is`."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and all(map(is_same, a, b))
    if type(a) is float:
        return struct.pack("d", a) == struct.pack("d", b)
    return type(a) in SCALARS and bool(a == b)


class Read(NamedTuple):
    """`probe(*arguments)` gave `expected`."""

    source: Source
    probe: Probe
    arguments: tuple[Any, ...]
    expected: Any
    # Whether the probe makes a new object each time, such as a length or an array's bytes.
    is_computed: bool

    def holds(self) -> bool:
        return is_same(self.probe(*self.arguments), self.expected)


class Contents(NamedTuple):
    """A container was read as a whole, and held `expected`, in that order."""

    source: Source
    views: list[Iterable[Any]]
    expected: tuple[Any, ...]

    def holds(self) -> bool:
        found = itertools.islice(itertools.chain(*self.views), len(self.expected) + 1)
        return is_same(tuple(found), self.expected)


class Members(NamedTuple):
    """Attributes were looked up in a class, whose members were `expected`."""

    source: Source
    kind: type
    expected: dict[str, Any]

    def changed(self, names: set[str]) -> str | None:
        """Python looks up special methods by itself, so they count as read."""
        now = self.kind.__dict__
        special = [x for x in self.expected if x[:2] == "__" and x != "__slotnames__"]
        special += [x for x, member in now.items() if x[:2] == "__" and callable(member)]
        for name in itertools.chain(special, names.intersection([*now, *self.expected])):
            if not is_same(now.get(name, ABSENT), self.expected.get(name, ABSENT)):
                return name
        return None


def _batches(reads: Iterable[Read]) -> list[tuple[Any, ...]]:
    """For each probe, the arguments with which `map` runs all of its reads."""
    by_probe = collections.defaultdict[tuple[Probe, int], list[Any]](list)
    for read in reads:
        by_probe[read.probe, len(read.arguments)].append(read.arguments)
    return [(probe, *zip(*rows, strict=True)) for (probe, _), rows in by_probe.items()]


class Guards:
    """All that one call read. It holds no reference to the object that was called."""

    def __init__(self) -> None:
        self.reads: dict[Hashable, Read] = {}
        self.contents: dict[int, Contents] = {}
        self.classes: dict[int, Members] = {}
        # The attributes that were looked up, on any object.
        self.names: set[str] = set()
        self._owner: tuple[weakref.ref[type], Any] | None = None
        self._quick: tuple[Any, Any, Any, tuple[list[Any], list[Any]]] | None = None
        self._change = ""

    def expect(
        self, source: Source, value: Any, probe: Probe, *arguments: Any, is_computed: bool = False
    ) -> None:
        """The first read of a place counts, so that the call's own change to it shows."""
        key = probe, *[x if type(x) in (str, int) else (id(x),) for x in arguments]
        if key not in self.reads:
            self.reads[key] = Read(source, probe, arguments, value, is_computed)

    def read(self, source: Source, probe: Probe, *arguments: Any) -> Any:
        """Makes a read that gives an existing object, guards it, and returns that object."""
        self.expect(source, value := probe(*arguments), probe, *arguments)
        return value

    def measure(self, source: Source, probe: Probe, *arguments: Any) -> None:
        """Guards a read that gives a number, a string, bytes or a tuple of those."""
        self.expect(source, probe(*arguments), probe, *arguments, is_computed=True)

    def expect_contents(self, source: Source, container: Any, views: list[Iterable[Any]]) -> None:
        if id(container) not in self.contents:
            self.contents[id(container)] = Contents(source, views, (*itertools.chain(*views),))

    def expect_class(self, kind: type, members: dict[str, Any]) -> None:
        self.classes.setdefault(id(kind), Members(Source(kind.__name__), kind, members))

    def expect_owner(self, owner: Any) -> None:
        self._owner = weakref.ref(type(owner)), attributes_of(owner)

    def _changes(self, owner: Any) -> Iterator[Source]:
        if not self._is_owner(owner):
            yield OWNER
        guards: list[Read | Contents] = [*self.reads.values(), *self.contents.values()]
        for guard in guards:
            holds = False
            with contextlib.suppress(*_GONE):
                holds = guard.holds()
            if not holds:
                yield guard.source
        for members in self.classes.values():
            if name := members.changed(self.names):
                yield members.source.attribute(name)

    def first_change(self, owner: Any) -> Source | None:
        return next(self._changes(owner), None)

    def _is_owner(self, owner: Any) -> bool:
        if self._owner is None:
            return True
        return type(owner) is self._owner[0]() and attributes_of(owner) is self._owner[1]

    @staticmethod
    def _answers(existing: Any, views: Any, computed: Any) -> tuple[list[Any], list[Any]]:
        chained, probed = itertools.chain.from_iterable, itertools.starmap
        objects = [*chained(probed(map, existing)), *chained(views)]
        return objects, [*chained(probed(map, computed))]

    def _prepare_quick_test(self) -> None:
        reads = self.reads.values()
        views = [x for each in self.contents.values() for x in (*each.views, _END)]
        views += [x for each in self.classes.values() for x in (vars(each.kind).values(), _END)]
        existing = _batches(each for each in reads if not each.is_computed)
        computed = _batches(each for each in reads if each.is_computed)
        self._quick = existing, views, computed, self._answers(existing, views, computed)

    def _are_untouched(self) -> bool:
        """False also after a change that does not matter."""
        if (quick := self._quick) is None:
            return False
        wanted, wanted_measures = quick[3]
        try:
            found, measures = self._answers(*quick[:3])
        except _GONE:
            return False
        is_alike = len(found) == len(wanted) and measures == wanted_measures
        return is_alike and all(map(operator.is_, found, wanted))

    def holds(self, call: Any) -> bool:
        """`call.owner` is the layer, loss or optimizer that is called."""
        if self._are_untouched() and self._is_owner(call.owner):
            return True
        # The quick test is made first, so that it cannot take in another thread's later change.
        with contextlib.suppress(*_GONE):
            self._prepare_quick_test()
        if (change := self.first_change(call.owner)) is None:
            return True
        self._quick, self._change = None, str(change)
        return False

    def why(self) -> str:
        return f"`{self._change}` changed"
