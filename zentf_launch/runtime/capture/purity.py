"""Proves that the user's Python in a call only computes, so that a trace can stand in for it.

The lines that ran may store nothing, and all that they can reach must be plain data or a function
that is known to be pure. The guards then cover the data, and a second call shows that it stays.
"""

import builtins
import dis
import enum
import re
import types
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..ownership import MODELLING, is_library, package_of_module, package_of_value
from .attributes import ROOT, SCALARS, Attributes, is_python_class, is_transparent
from .reads import Ran, Reads, chains, instructions, place_of

_STORES = frozenset(
    "STORE_ATTR DELETE_ATTR STORE_GLOBAL DELETE_GLOBAL STORE_NAME IMPORT_NAME PRINT_EXPR".split()
)
# These edit a container. That is harmless if it is local, which only a comparison can show.
_EDITS = frozenset(
    """STORE_SUBSCR DELETE_SUBSCR STORE_SLICE append appendleft extend insert pop popleft popitem
    remove clear update setdefault discard sort reverse fill""".split()
)
_PURE_BUILTINS = frozenset(
    """abs all any bool callable complex dict divmod enumerate filter float frozenset getattr
    hasattr int isinstance issubclass len list map max min object pow range reversed round set
    slice sorted str sum super tuple type zip""".split()
)
_PURE_MODULES = re.compile(
    r"""_?(c?math|operator|functools|itertools|collections|typing|numbers|abc|enum|ml_dtypes)\b
    | numpy($|\.(?!random|lib\.(_?npyio|format)|testing))
    | tensorflow\.python\.(
        ops\.(?!(gen_)?(summary|logging|script|io|resource_variable)_
            | custom_gradient | gradients | variable)
        | framework\.(dtypes|constant_op|tensor$|tensor_(shape|spec|conversion)
            | sparse_tensor | errors)
        | util\.nest)""",
    re.VERBOSE,
)
_PURE_IN_TENSORFLOW = frozenset({"is_tf_type", "name_scope_v2", "Variable"})
_IMPURE_IN_NUMPY = re.compile("save|load|set|err|empty|memmap|datetime|(gen)?from(file|txt)|print")
# Keras's own code that reaches outside the model.
_IMPURE_FILES = re.compile(r"saving|callbacks|(io|rng|summary|file)_utils|logging")
# Parts of a function or a partial, which a call reads without naming them.
_IMPLIED = frozenset(
    "cell_contents func args keywords __defaults__ __kwdefaults__ __func__".split()
)
_NEVER_IN_A_CALL = ("__init__", "build", "get_config", "from_config", "train_step", "test_step")
_VALUES = (
    *(np.generic, np.dtype, np.ufunc, range, slice, enum.Enum, types.EllipsisType, types.CodeType),
    *(tf.Tensor, tf.Variable, tf.DType, tf.TensorShape, tf.TensorSpec, tf.SparseTensor),
    *(tf.lookup.StaticHashTable, tf.types.experimental.Callable),
    *(types.GetSetDescriptorType, types.MemberDescriptorType),
)


def _is_pure_callable(value: Any) -> bool:
    """The user's own functions are judged when they run."""
    name, module = str(getattr(value, "__name__", "")), str(getattr(value, "__module__", ""))
    is_python = isinstance(value, type | types.FunctionType)
    if package_of_module(module) in MODELLING or (
        is_python and not is_library(package_of_value(value))
    ):
        return not isinstance(value, type) or is_python_class(value)
    if module == "builtins":
        return name in _PURE_BUILTINS or (isinstance(value, type) and issubclass(value, Exception))
    if not isinstance(getattr(value, "__self__", None), types.ModuleType | None):
        return False
    if module.startswith("numpy") and _IMPURE_IN_NUMPY.match(name):
        return False
    in_tensorflow = module.startswith("tensorflow.") and name in _PURE_IN_TENSORFLOW
    return in_tensorflow or bool(_PURE_MODULES.match(module))


def _is_known(value: Any) -> bool:
    """Whether reading or calling it can do nothing that the guards miss."""
    if type(value) in SCALARS or isinstance(value, _VALUES):
        return True
    if isinstance(value, types.ModuleType):
        # A chain such as `tf.nn.relu` is followed, but not a module that is passed around.
        return package_of_module(value.__name__) in MODELLING
    if isinstance(value, types.MethodType):
        return _is_known(value.__func__) and _is_known(value.__self__)
    is_function = isinstance(value, type | types.FunctionType | types.BuiltinFunctionType)
    if is_function or (type(value).__module__.startswith("numpy") and callable(value)):
        return _is_pure_callable(value)
    return is_transparent(value)


def _resolved(ran: Ran, names: tuple[str, ...]) -> tuple[Any, str]:
    value, used = ran.namespace.get(names[0], getattr(builtins, names[0], None)), 1
    while isinstance(value, types.ModuleType) and used < len(names):
        value, used = getattr(value, names[used], None), used + 1
    return value, ".".join(names[:used])


def _executed(ran: Ran) -> Iterator[tuple[int, dis.Instruction]]:
    return (each for each in instructions(ran.code) if each[0] in ran.lines)


def _obstacles_in(ran: Ran) -> Iterator[tuple[int, str]]:
    for line, each in _executed(ran):
        is_outer = each.opname.endswith("E_DEREF") and each.argval in ran.code.co_freevars
        if each.opname in _STORES or is_outer:
            yield line, f"it {'imports' if 'IMPORT' in each.opname else 'sets'} `{each.argval}`"
    for line, names in chains(ran.code):
        if line in ran.lines and not _is_known((found := _resolved(ran, names))[0]):
            yield line, f"it uses `{found[1]}`"


def _reachable(attributes: Attributes, reads: Reads) -> Iterator[int]:
    """The places of the entries that the user's code could get at, by the names that it has."""
    entries, edges = attributes.entries, defaultdict(list)
    for at, (holder, _, _) in enumerate(entries):
        edges[id(entries[holder][2]) if holder >= 0 else holder].append(at)
    holders = [x for _, _, x in entries if not is_library(package_of_value(x))]
    pending = [ROOT, *map(id, holders), *(id(x) for _, _, x in entries[: len(reads.deep)])]
    seen = set(pending)
    for holder in pending:
        for at in edges[holder]:
            _, key, value = entries[at]
            is_named = key in reads.users_names or key in reads.cells or reads.is_reflective
            is_implied = not isinstance(key, str) or key in _IMPLIED
            if (is_named or is_implied) and key not in ("__class__", "__base__"):
                yield at
                if id(value) not in seen:
                    seen.add(id(value))
                    pending.append(id(value))


def _line_naming(reads: Reads, words: Any) -> str | None:
    for ran in reads.users.values():
        for line, each in _executed(ran):
            if each.opname in words or (isinstance(each.argval, str) and each.argval in words):
                return place_of(ran.code, line)
    return None


def place_of_edit(reads: Reads) -> str | None:
    """The first line that may edit a container."""
    return _line_naming(reads, _EDITS)


def obstacle(reads: Reads, attributes: Attributes) -> str | None:
    """Why the user's code is not proven, with the line."""
    first = place_of(next(iter(reads.users.values())).code)
    for ran in reads.users.values():
        for line, why in _obstacles_in(ran):
            return f"{place_of(ran.code, line)}: {why}"
    for ran in reads.libraries.values():
        if _IMPURE_FILES.search(ran.code.co_filename.rpartition("site-packages")[2]):
            return f"{first}: it calls `{ran.code.co_name}`"
    for at in _reachable(attributes, reads):
        if not _is_known(attributes.entries[at][2]):
            path = attributes.path(at)
            place = _line_naming(reads, re.findall(r"\w+", path.removeprefix("self.")))
            return f"{place or first}: it uses `{path}`"
    # A function's cells are guarded if the function was found, or was made by one that ran.
    found = {id(x) for x in attributes.values() if isinstance(x, types.CodeType)}
    found |= {id(x) for ran in reads.users.values() for x in ran.code.co_consts}
    for key, ran in reads.users.items():
        if set(ran.code.co_freevars) - {"__class__"} and key not in found:
            return f"{place_of(ran.code)}: its closure cannot be watched"
    return None


def is_pure_by_reading(model: Any) -> bool:
    """Without a call, and so for every line of all the user's functions that the model leads to."""
    users: dict[int, Ran] = {}
    while True:
        reads = Reads({}, dict(users))
        attributes = Attributes(model, reads if users else None)
        for _, key, value in attributes.entries:
            is_users = isinstance(value, types.FunctionType) and not is_library(
                package_of_value(value)
            )
            if is_users and key not in _NEVER_IN_A_CALL:
                pending = [value.__code__]
                for code in pending:
                    users[id(code)] = Ran(
                        code, value.__globals__, {x for x, _ in instructions(code)}
                    )
                    pending += [each for each in code.co_consts if isinstance(each, types.CodeType)]
        if reads.covers(users):
            return not users or not (obstacle(reads, attributes) or place_of_edit(reads))
