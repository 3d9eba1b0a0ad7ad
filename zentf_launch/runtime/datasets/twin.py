"""Builds the twin of a pipeline around its last `batch`."""

from typing import Any, NamedTuple

import tensorflow as tf

from ..compat import data
from . import purity, stages
from .demand import Demand
from .maps import BatchedMap
from .reading import Reader
from .refusals import Stays
from .rows import Rows
from .vectorising import Column

_BATCHES_AHEAD = 2


class Twin(NamedTuple):
    """A dataset with the elements of the program's, and the rows that it makes them from."""

    dataset: Any
    rows: Rows


def _inline_map(dataset: Any, function: Any) -> Any:
    """The ops of a batch are too quick to be worth handing to other threads."""
    function = tf.autograph.experimental.do_not_convert(function)
    return data.MapDataset(dataset, function, use_inter_op_parallelism=False)


def _applying(batched: BatchedMap, are_batched: list[bool]) -> Any:
    """A shared column goes from one stage to the next as if it were batched."""

    def apply(*tensors: Any) -> tuple[Any, ...]:
        pairs = zip(tensors, are_batched, strict=True)
        outputs = batched([Column(x if y else x[0], y) for x, y in pairs])
        return tuple(each.for_each(tf.shape(tensors[0])[0]) for each in outputs)

    return apply


def _batches(rows: Rows, batch: Any) -> Any:
    size, drops = (data.setting(batch, name) for name in ("batch_size", "drop_remainder"))
    if rows.fallible and drops:
        raise Stays("drops elements that a map may fail on", "move the map after batch()", batch)
    batches = _inline_map(rows.tokens().batch(size, drops), rows.batch_of)
    for at, batched in enumerate(rows.fallible):
        given = rows._replace(fallible=rows.fallible[:at]).sample(0)[0]
        batches = _inline_map(batches, _applying(batched, [each.is_batched for each in given]))
    return data.retyped(batches, batch.element_spec)


def twin_of(dataset: Any, demand: Demand, reader: Reader) -> Twin:
    """Raises `Stays`, `Wrong` or an op's error."""
    if not data.has_usual_options(dataset):
        raise Stays("it has options of its own")
    later, batch = [], dataset
    while data.kind_of(batch) != "Batch":
        if data.kind_of(batch) not in (*stages.ORDERING, "Map", "Prefetch", "Options"):
            is_batched = any(data.kind_of(each) == "Batch" for each in data.stages_of(batch))
            if is_batched:
                raise Stays("is not modelled after batch()", stage=batch)
            raise Stays("it has no batch() of tensors")
        later.append(batch)
        demand, (batch,) = demand.on_input_of(batch), data.inputs_of(batch)
    rows = reader.rows(data.inputs_of(batch)[0], demand.on_input_of(batch))
    if not reader.done:
        raise reader.obstacle or Stays("it has nothing to do for each element")
    twin = _batches(rows, batch)
    for stage in reversed(later):
        try:
            twin = stages.again(stage, twin)
        except Stays as stays:
            raise stays.at(stage) from None
    maps = [each for each in later if data.kind_of(each) == "Map"]
    if rows.size is not None and all(purity.ops_of(each) <= {"Identity"} for each in maps):
        # TensorFlow's tuning times every token, and has nothing to tune here.
        twin = data.untuned(twin.prefetch(_BATCHES_AHEAD))
    return Twin(twin, rows)
