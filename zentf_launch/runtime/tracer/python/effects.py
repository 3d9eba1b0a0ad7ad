"""What a step does besides computing: its writes to Python objects, and its random draws.

A place that the step reads and that changes between calls is *state*. Its value is an argument of
the trace, and has no guard. What the step writes is a result of the trace, and is put in its place
after the graph has run.
"""

import operator
import types
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np

from ...compat import core
from .guards import Guards, Read
from .host_values import Hosts, is_host_data
from .values import ABSENT, contents_of

# The id of a dictionary, a list or a cell, and a key in it.
Address = tuple[int, Hashable]
_LARGEST_GUARDED = 1 << 20


class Place(NamedTuple):
    """A global, a cell, an attribute or an item. `storage` is the built-in object that holds it."""

    storage: Any
    key: Any = None

    @property
    def address(self) -> Address:
        return id(self.storage), self.key

    def read(self) -> Any:
        if type(self.storage) is types.CellType:
            return contents_of(self.storage)
        if issubclass(type(self.storage), dict):
            return dict.get(self.storage, self.key, ABSENT)
        return self.storage[self.key] if self.key < len(self.storage) else ABSENT


class Appended(NamedTuple):
    """The key of a step's first, second or later addition to one list."""

    at: int


class Write(NamedTuple):
    """`store(*target, value)` is what the user's statement does."""

    place: Place
    name: str
    store: Any
    target: tuple[Any, ...]

    def __call__(self, value: Any) -> None:
        self.store(*self.target, value)


def read_back(writes: list[Write]) -> list[Any]:
    """What a call that made these writes has left."""
    found = []
    for place in (each.place for each in writes):
        if type(place.key) is Appended:
            count = sum(each.place.storage is place.storage for each in writes)
            found.append(place.storage[place.key.at - count])
        else:
            found.append(place.read())
    return found


def is_dataset(value: Any) -> bool:
    """An array this large is never guarded or copied. Python takes from it what each call needs."""
    return type(value) is np.ndarray and value.nbytes > _LARGEST_GUARDED and is_host_data(value)


def is_data(value: Any) -> bool:
    """Whether it can be a trace's argument, with no part that is told by its identity."""
    if type(plain := core.storage_of(value)) in (list, tuple, dict):
        return all(map(is_data, plain.values() if type(plain) is dict else plain))
    return type(value) is core.EagerTensor or (is_host_data(value) and type(value) is not bool)


def _place_of(read: Read) -> Place | None:
    is_item = read.probe is operator.getitem and read.arguments[1] >= 0
    is_place = is_item or read.probe in (dict.get, contents_of)
    return Place(*read.arguments[:2]) if is_place else None


def changed_places(guards: Guards, written: Collection[int]) -> list[Place]:
    """The places that held data when they were read, and hold other data now.

    `written` has the ids of the containers that the step changes, which are no mere data.
    """
    reads = (x for x in list(guards.reads.values()) if is_data(x.expected))
    reads = (x for x in reads if id(core.storage_of(x.expected)) not in written)
    return [
        x for read in reads if (x := _place_of(read)) and is_data(x.read()) and not read.holds()
    ]


class Effects:
    """Of one recording. `hosts` is there while the step is traced."""

    def __init__(self, state: dict[Address, Any]) -> None:
        self.state = state
        self.hosts: Hosts | None = None
        # The last write to each place, with its value.
        self.writes: dict[Address, tuple[Write, Any]] = {}
        # The places that it read before it wrote them, and that are not state yet.
        self.new_state: list[Place] = []
        # The generators of random numbers that it drew from, and its draws from TensorFlow's.
        self.generators: dict[int, Any] = {}
        self.draws = 0
        # The number of the eager op after which Python first saw a tensor's value.
        self.first_look = 0

    def knows(self, place: Place) -> bool:
        """Whether a read of it needs no guard."""
        is_known = place.address in self.writes or place.address in self.state
        if not (is_known or self.hosts) and is_dataset(value := place.read()):
            self.new_state.append(place)
            self.state[place.address], is_known = value, True
        return is_known

    def value_at(self, place: Place) -> Any:
        written = self.writes.get(place.address)
        return written[1] if written else self.state[place.address]

    def write(self, write: Write, value: Any) -> None:
        self.writes[write.place.address] = write, value

    def next_addition(self, storage: Any) -> Place:
        return Place(storage, Appended(sum(at == id(storage) for at, _ in self.writes)))

    def unseen_read(self, guards: Guards) -> str | None:
        """Names a place that was written, and was also read in a way that a trace would miss.

        Any other guard on a written place is taken out, and that place becomes new state.
        """
        written: dict[int, list[Write]] = {}
        for write, _ in self.writes.values():
            written.setdefault(id(write.place.storage), []).append(write)
        for at in written.keys() & guards.contents.keys():
            return written[at][0].name
        for key, read in list(guards.reads.items()):
            for write in written.get(id(read.arguments[0]), ()):
                place = _place_of(read)
                if type(write.place.key) is not Appended:
                    is_other = place.key != write.place.key if place else read.probe is len
                    if is_other:
                        continue
                    if place and place.address not in self.state:
                        self.new_state.append(place)
                        del guards.reads[key]
                        continue
                return write.name
        return None
