"""Which stages give the same elements whenever they run, and which files they read."""

import functools
import os
import stat
import sys
from typing import Any

import tensorflow as tf

from ..compat import core, data
from ..graph import effects
from ..graph.analysis import names
from .refusals import Stays

# A stateless op of these modules of TensorFlow's depends on nothing but its inputs.
_COMPUTING = names("""
    array bitwise image linalg list manip math nn parsing ragged_array ragged_conversion ragged_math
    sparse spectral stateless_random string""") | {"stateless_random_ops_v2"}
_HARMLESS = effects.CONTROL_FLOW | names("NoOp Assert CheckNumerics LookupTableFindV2")
_READERS = names("""
    TFRecordDataset TFRecordDatasetV2 TextLineDataset FixedLengthRecordDatasetV2 CSVDataset
    CSVDatasetV2""")
_ARRANGING = names("""
    TensorSliceDataset TensorDataset RangeDataset BatchDatasetV2 ZipDataset TakeDataset
    SkipDataset""")
# What may lie between the name of a file and its reader.
_PASSING = names("""
    Const Identity NoOp Reshape TensorSliceDataset FlatMapDataset SkipDataset
    IgnoreErrorsDataset""")
SHELLS = names("TFRecord TextLine FixedLengthRecord")
FLATTENING = names("FlatMap Interleave ParallelInterleave")
_IN_ORDER = names("""
    TensorSlice Tensor Range Map Filter Zip Concatenate Take Skip Shard Batch PaddedBatch Unbatch
    Window Prefetch Options""")
# The mark of a lookup table's handle, if that table cannot change.
STATIC = "zentf_is_static"
Stamp = tuple[int, ...]


@functools.cache
def only_computes(op: str) -> bool:
    stems = (f"tensorflow.python.ops.gen_{each}" for each in _COMPUTING)
    modules = (sys.modules.get(each) or sys.modules.get(f"{each}_ops") for each in stems)
    is_known = any(hasattr(each, op) for each in modules) and op != "ImmutableConst"
    return op in _HARMLESS or (is_known and not core.op_definition(op).is_stateful)


def ops_of(stage: Any) -> set[str]:
    return effects.op_types(map(core.atomic_of, data.functions_of(stage)))


def require_pure(stage: Any, also: frozenset[str] = frozenset()) -> None:
    """Of a stage's own function. Raises `Stays`."""
    if others := sorted(op for op in ops_of(stage) - also if not only_computes(op)):
        if any("PyFunc" in op for op in others):
            raise Stays("runs Python", "write it with TensorFlow's ops")
        is_random = any("Random" in op or "Rng" in op for op in others)
        cure = "move it after batch()" if is_random else "add cache() after it, if that fits"
        raise Stays(f"keeps state or reads from outside ({others[0]})", cure)
    for capture in (x for each in data.functions_of(stage) for x in each.captured_inputs):
        if capture.dtype in (tf.resource, tf.variant) and not getattr(capture, STATIC, False):
            raise Stays("reads something that can change", "move it after batch()")


def reads_files(stage: Any) -> bool:
    """Whether it turns each of its input's names into the records of that file, and no other."""
    if data.kind_of(stage) not in FLATTENING or _READERS.isdisjoint(ops := ops_of(stage)):
        return False
    (function,) = data.functions_of(stage)
    graphs = (each.graph for each in effects.with_callees([core.atomic_of(function)]))
    readers = (op for graph in graphs for op in graph.get_operations() if op.type in _READERS)
    is_given = (_source_of(op.inputs[0]).op.type == "Placeholder" for op in readers)
    slices = (x for x in function.graph.get_operations() if x.type == "TensorSliceDataset")
    captures = function.graph.internal_captures
    named = [x for x in function.graph.get_operations() if x.type in _READERS] + list(slices)
    is_own = (_source_of(op.inputs[0]) is function.graph.inputs[0] for op in named)
    has_one_name = len(function.graph.inputs) == len(captures) + 1
    return ops <= _READERS | _PASSING and has_one_name and all(is_given) and all(is_own)


def _source_of(tensor: Any) -> Any:
    while tensor.op.type in ("Identity", "Reshape"):
        tensor = tensor.op.inputs[0]
    return tensor


def stamp_of(path: bytes) -> Stamp | None:
    """None unless it is an ordinary file."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    times = found.st_mtime_ns, found.st_ctime_ns
    return (found.st_size, found.st_ino, *times) if stat.S_ISREG(found.st_mode) else None


def stamps_of(paths: Any) -> dict[bytes, Stamp]:
    found = {path: stamp_of(path) for path in tf.reshape(paths, [-1]).numpy()}
    stamps = {path: stamp for path, stamp in found.items() if stamp}
    if not stamps or len(stamps) < len(found):
        raise Stays("reads something other than local files")
    return stamps


def files_behind(last: Any) -> dict[bytes, Stamp]:
    """Raises `Stays` unless `last` ends, and its elements depend on nothing but these files."""
    kind, files = data.kind_of(last), dict[bytes, Stamp]()
    if kind == "Csv":
        return stamps_of(data.setting(last, "filenames"))
    if reads_files(last):
        (listing,) = data.inputs_of(last)
        return files_behind(listing) | stamps_of(tf.stack(list(iter(listing))))
    is_memory = kind == "Cache" and data.setting(last, "filename") == ""
    ends = kind == "Repeat" and data.number(last, "count") >= 0
    if not (kind in _IN_ORDER | SHELLS | FLATTENING or is_memory or ends):
        raise Stays("may give other elements each time", stage=last)
    try:
        require_pure(last, _ARRANGING)
    except Stays as stays:
        raise stays.at(last) from None
    for each in data.inputs_of(last):
        files |= files_behind(each)
    return files
