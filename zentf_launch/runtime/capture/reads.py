"""What a piece of Python reads by name: globals, modules' attributes, and attributes in general."""

import dis
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from .. import compat
from ..ownership import MODELLING, is_library, package_of_module

Namespace = dict[str, Any]
_LOADS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
# With these, any attribute may be read.
_REFLECTION = frozenset({"getattr", "vars", "__dict__", "__getattribute__", "attrgetter", "dir"})


class Chain(NamedTuple):
    """A global and the attributes that are read from it at once, as in `tf.nn.relu`."""

    line: int
    names: tuple[str, ...]


def instructions(code: CodeType) -> Iterator[tuple[int, dis.Instruction]]:
    """Each with its line."""
    line, starts = code.co_firstlineno, dict(dis.findlinestarts(code))
    for each in dis.get_instructions(code):
        line = starts.get(each.offset) or line
        if each.opname != "EXTENDED_ARG":
            yield line, each


@lru_cache(maxsize=1024)
def _chains(code: CodeType, file: str) -> list[Chain]:
    found, is_open = list[Chain](), False
    for line, each in instructions(code):
        if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            found.append(Chain(line, (each.argval,)))
            is_open = True
        elif is_open := is_open and each.opname in _LOADS_ATTRIBUTE:
            found[-1] = found[-1]._replace(names=(*found[-1].names, each.argval))
    return found


def chains(code: CodeType) -> list[Chain]:
    return _chains(code, code.co_filename)


class Ran(NamedTuple):
    """A function that ran during an observed call. `lines` are kept only for the user's."""

    code: CodeType
    namespace: Namespace
    lines: set[int]


def place_of(code: CodeType, line: int | None = None) -> str:
    name = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
    return f"{name}, {code.co_filename}:{line or code.co_firstlineno}"


def _is_followed(value: Any, *, for_user: bool) -> bool:
    """Whether a module's attributes are guarded. TensorFlow's fill in as they are used."""
    if not isinstance(value, ModuleType):
        return False
    package = package_of_module(vars(value).get("__name__"))
    return package in MODELLING or (for_user and not is_library(package))


class Reads:
    """All that the functions of one call could have read, beyond their arguments."""

    def __init__(self, libraries: Mapping[int, Ran], users: Mapping[int, Ran]) -> None:
        self.libraries, self.users = libraries, users
        self.cells = {name for ran in users.values() for name in ran.code.co_freevars}
        # A library's globals are guarded by identity, and the user's with all that they hold.
        self.shallow = dict[tuple[int, str], Namespace]()
        self.deep = dict[tuple[int, str], Namespace]()
        for namespace, name in compat.mode_globals():
            self.shallow[id(namespace), name] = namespace
        for ran in libraries.values():
            self._add(self.shallow, ran.namespace, ran.code.co_names, ran.code, for_user=False)
        for ran in users.values():
            names = [chain.names[0] for chain in chains(ran.code)]
            self._add(self.deep, ran.namespace, names, ran.code, for_user=True)
            # A builtin can be hidden by a new global.
            self.deep |= {(id(ran.namespace), name): ran.namespace for name in names}
        self.users_names = self._names_in(users)
        self.is_reflective = not _REFLECTION.isdisjoint(self.users_names)
        self.names = self.users_names | self._names_in(libraries) if users else frozenset()

    @staticmethod
    def _names_in(functions: Mapping[int, Ran]) -> frozenset[str]:
        codes = (ran.code for ran in functions.values())
        words = (each for code in codes for each in (*code.co_names, *code.co_consts))
        return frozenset(sys.intern(each) for each in words if type(each) is str)

    def _add(
        self,
        found: dict[tuple[int, str], Namespace],
        namespace: Namespace,
        names: Any,
        code: CodeType,
        *,
        for_user: bool,
    ) -> None:
        pending, seen = [(namespace, names)], {id(namespace)}
        while pending:
            namespace, names = pending.pop()
            for name in namespace.keys() & names:
                found[id(namespace), name] = namespace
                value = namespace[name]
                if _is_followed(value, for_user=for_user) and id(vars(value)) not in seen:
                    seen.add(id(vars(value)))
                    pending.append((value.__dict__, code.co_names))

    def covers(self, users: Mapping[int, Ran]) -> bool:
        return users.keys() <= self.users.keys()
