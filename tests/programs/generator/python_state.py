"""Places in which a generated program keeps a number, with the ways to read and to change each."""

from typing import NamedTuple

PRELUDE = """
import collections, configparser, dataclasses, enum, functools, io, itertools, logging, math
import operator, queue, threading, types, weakref
import numpy as np
import tensorflow as tf
import {package} as keras
custom_gradient = getattr(keras, "ops", tf).custom_gradient

class Plain:
    def __init__(self, v): self.v = v
class Slotted:
    __slots__ = ("v",)
    def __init__(self, v): self.v = v
class Hidden:
    def __init__(self, v): self.__v = v
    @property
    def v(self): return self.__v
    @v.setter
    def v(self, v): self.__v = v
class Forwarding:
    def __init__(self, v): self.known = {{"v": v}}
    def __getattr__(self, name):
        if name not in ("v",): raise AttributeError(name)
        return self.known[name]
class Indexed:
    def __init__(self, v): self.held = [v]
    def __getitem__(self, at): return self.held[at]
    def __call__(self): return self.held[0]
class Fields(dict):
    __getattr__ = dict.get
    __setattr__ = dict.__setitem__
class Settings(collections.UserDict): pass
class Ini(configparser.ConfigParser): pass
class Tagged(logging.LoggerAdapter): pass
class Events(queue.Queue): pass
@dataclasses.dataclass
class Data:
    v: object
    other: int = 0
Pair = collections.namedtuple("Pair", "v other")

def local(v):
    found = threading.local()
    found.v = v
    return found
def module(v):
    found = types.ModuleType("settings")
    found.v = v
    return found
def closure(v):
    def put(new):
        nonlocal v
        v = new
    return types.SimpleNamespace(get=lambda: v, put=put)
def with_default(v):
    def get(found=v): return found
    return get
def same(v=None): return v
def ini(v):
    found = Ini()
    found["net"] = {{"v": str(v)}}
    return found
def matched(subject):
    match subject:
        case Data(v=found) | Plain(v=found) | {{"k": found}} | [found, *_]: return found
def first(items):
    for each in items: return each
def yielded(items):
    yield from items
def unpacked(items):
    found, *_ = items
    return found
def keyword(k, **others): return k
def caught(holder):
    try: return holder["missing"]
    except KeyError: return holder["k"]
def class_with(v): return type("Holder", (), {{"v": v}})
"""


class Holder(NamedTuple):
    """`{}` stands for the value in `make`, and elsewhere for the holder. `{new}` is a new value."""

    make: str
    reads: list[str]
    # None if the holder cannot change.
    change: str | None
    # Whether it can hold only a number.
    is_leaf: bool = False


def _words(text):
    return text.split(" ; ")


_SET, _OF_OBJECTS = "{}.v = {new}", _words("{}.v ; getattr({}, 'v') ; getattr({}, 'v', None)")
_OF_DICTS = _words(
    "{}['k'] ; {}.get('k') ; ({}.get('absent', 0) or {}['k']) ; list({}.values())[0] ; matched({})"
    " ; keyword(**{}) ; dict({})['k'] ; next(iter({}.items()))[1] ; {{**{}}}['k'] ; caught({})"
)
_OF_LISTS = _words(
    "{}[0] ; {}[-2] ; first({}) ; unpacked({}) ; [each for each in {}][0] ; next(yielded({}))"
    " ; list(reversed({}))[-1] ; next(zip({}, 'ab'))[0] ; same(*list({})[:1]) ; {}[len({}) - 2]"
)
HOLDERS = [
    Holder("Plain({})", [*_OF_OBJECTS, "matched({})", "vars({})['v']", "{}.__dict__['v']"], _SET),
    Holder("Data({})", [*_OF_OBJECTS, "matched({})", "operator.attrgetter('v')({})"], _SET),
    Holder("Slotted({})", _OF_OBJECTS, _SET),
    Holder("Hidden({})", _OF_OBJECTS, _SET),
    Holder("types.SimpleNamespace(v={})", _OF_OBJECTS, _SET),
    Holder("module({})", _OF_OBJECTS, _SET),
    Holder("local({})", _OF_OBJECTS, _SET),
    Holder("class_with({})", _OF_OBJECTS, _SET),
    Holder("class_with({})()", _OF_OBJECTS, "type({}).v = {new}"),
    Holder("class_with({})()", _OF_OBJECTS, _SET),
    Holder("Fields(v={})", [*_OF_OBJECTS, "{}['v']"], _SET),
    Holder("Forwarding({})", _OF_OBJECTS, "{}.known['v'] = {new}"),
    Holder("Indexed({})", _words("{}[0] ; {}() ; first({})"), "{}.held[0] = {new}"),
    Holder("Pair({}, 0)", _words("{}.v ; {}[0] ; unpacked({})"), None),
    Holder("{{'k': {}}}", _OF_DICTS, "{}['k'] = {new}"),
    Holder("collections.OrderedDict(k={})", _OF_DICTS, "{}.update({{'k': {new}}})"),
    Holder("collections.defaultdict(float, k={})", _OF_DICTS[:-1], "{}['k'] = {new}"),
    Holder("Settings(k={})", _OF_DICTS, "{}['k'] = {new}"),
    Holder("[{}, 0]", [*_OF_LISTS, "matched({})", "{}[:1][0]"], "{}[0] = {new}"),
    Holder("({}, 0)", [*_OF_LISTS, "matched({})"], None),
    Holder("collections.deque([{}, 0])", _OF_LISTS, "{}[0] = {new}"),
    Holder("closure({})", ["{}.get()"], "{}.put({new})"),
    Holder("with_default({})", ["{}()"], "{}.__defaults__ = ({new},)"),
    Holder("functools.partial(same, v={})", ["{}()"], "{}.keywords['v'] = {new}"),
    Holder("ini({})", ["{}.getfloat('net', 'v')"], "{}.set('net', 'v', str({new}))", True),
    Holder(
        "np.full((2, 2), {}, 'float32')",
        _words(
            "float({}[0, 1]) ; float({}.sum()) / 4 ; float(np.mean({})) ; {}[1].tolist()[0]"
            " ; float({}.T[0][0]) ; float(({} * 1)[0, 0]) ; tf.reduce_max({})"
        ),
        "{}.fill({new})",
        True,
    ),
    Holder(
        "[0] * int({})",
        _words("len({}) ; sum(1 for _ in {}) ; {}.count(0) ; (len({}) if {} else 0)"),
        "{}[:] = [0] * int({new})",
        True,
    ),
    Holder(
        "{{int({})}}",
        _words("max({}) ; (1 if 1 in {} else 3) ; sorted({})[-1]"),
        "{}.clear(); {}.add(int({new}))",
        True,
    ),
    Holder("str({})", _words("float({}) ; float(f'{{{}}}'[:3])"), None, True),
    Holder("tf.constant({})", ["{}"], None, True),
    Holder("tf.Variable({}, trainable=False)", ["({} + 0)"], "{}.assign({new})", True),
]
_HOLDS_ANYTHING = [each for each in HOLDERS if not each.is_leaf]


def _filled(template, holder, **more):
    return template.format(*[holder] * 3, **more)


class Place(NamedTuple):
    """A number inside some holders. `ROOT` stands for the name or attribute of the outermost."""

    make: str
    read: str
    # Statements, each of which changes the number at another depth.
    changes: list[str]


def place(rng, others):
    """`others` gives the numbers that the changes put there."""
    holders = rng.choices(_HOLDS_ANYTHING, k=rng.choice([0, 0, 1, 1, 2]))
    holders += rng.choices(HOLDERS, k=rng.random() < 0.8)

    def made(depth, value):
        for holder in reversed(holders[depth:]):
            value = holder.make.format(value)
        return value

    read, path, changes = "ROOT", "ROOT", []
    for depth, holder in enumerate(holders):
        if holder.change:
            changes.append(_filled(holder.change, path, new=made(depth + 1, next(others))))
        choices = [x for x in holder.reads if "f'" not in x or "'" not in read]
        read, path = _filled(rng.choice(choices), read), _filled(holder.reads[0], path)
    return Place(made(0, 1.0), read, [*reversed(changes), f"ROOT = {made(0, next(others))}"])
