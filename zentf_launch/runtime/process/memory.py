"""How much memory a build may take without putting the program at risk."""

import math
import weakref
from typing import Any, NamedTuple

# A program's peak may be yet to come. If it fits a limit with a tenth to spare, this share is free.
_SHARE_OF_A_LIMIT = 0.08
# Of what is free at this moment.
_SHARE_OF_FREE = 0.5
_NEGLIGIBLE_BYTES = 1e7


class Memory(NamedTuple):
    """Bytes of resident memory, and of address space, which thread stacks and libraries add to."""

    resident: float = 0
    virtual: float = 0

    def plus(self, other: "Memory") -> "Memory":
        return Memory(self.resident + other.resident, self.virtual + other.virtual)

    def fits(self, room: "Memory") -> bool:
        return self.resident <= room.resident and self.virtual <= room.virtual


UNLIMITED = Memory(math.inf, math.inf)


class Room(NamedTuple):
    """What the next build may take: unasked, and if the user asked for its engine."""

    spare: Memory = UNLIMITED
    free: Memory = UNLIMITED
    # The process's resident memory, beside which a build's is judged.
    in_use: float = math.inf


def room_in(usage: Any, taken: Memory) -> Room:
    """`usage` is a `machine.memory.Usage`, and `taken` what earlier builds hold."""
    free = [_SHARE_OF_FREE * (usage.available or math.inf), math.inf]
    spare = list(free)
    for limit in usage.limits:
        at = int(limit.is_virtual)
        free[at] = min(free[at], _SHARE_OF_FREE * (limit.size - limit.used))
        # The workers in one container divide its share.
        share = _SHARE_OF_A_LIMIT * limit.size * limit.own / max(limit.used, 1)
        spare[at] = min(spare[at], free[at], share - taken[at])
    return Room(Memory(*spare), Memory(*free), usage.resident or math.inf)


def room_by_limits(usage: Any, taken: Memory) -> Room:
    """The same whatever else the machine is running."""
    sizes = ([x.size for x in usage.limits if x.is_virtual == bool(at)] for at in range(2))
    least = [min(each, default=math.inf) for each in sizes]
    spare = (_SHARE_OF_A_LIMIT * size - used for size, used in zip(least, taken, strict=True))
    return Room(room := Memory(*spare), room)


class MemoryAccount:
    """Counts the memory of the builds that are alive, and of the engines that have been loaded."""

    def __init__(self) -> None:
        self._builds: weakref.WeakKeyDictionary[Any, Memory] = weakref.WeakKeyDictionary()
        self.loaded: dict[str, Memory] = {}
        self.goes_by_limits = False

    def charge(self, build: Any, memory: Memory) -> None:
        self._builds[build] = memory

    def has_room_for(self, size: float) -> bool:
        """For a moment. Reading the memory's state takes a millisecond, so a little always fits."""
        return size < _NEGLIGIBLE_BYTES or size < self.room().spare.resident

    def room(self) -> Room:
        from ...machine.memory import read_usage
        from ...machine.root import Root

        taken = Memory()
        for each in (*self._builds.values(), *self.loaded.values()):
            taken = taken.plus(each)
        return (room_by_limits if self.goes_by_limits else room_in)(read_usage(Root()), taken)
