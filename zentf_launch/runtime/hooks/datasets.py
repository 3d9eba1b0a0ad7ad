"""Steps in where a loop starts on a dataset, if nothing but that loop can reach the iterator.

An iterator that the program holds could go into a checkpoint, so it is always the dataset's own.
"""

import dis
import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import tensorflow as tf

from ...shared.patching import Patch, definer
from ..assumptions.exclusions import exclusions
from ..compat import core, data, keras_parts
from ..compat.lookup import require
from ..config import Config
from ..datasets import pipelines, purity, stages
from ..datasets.demand import Demand, note_pass
from ..process.interrupts import contained
from ..process.ownership import KERAS, frames_from, package_of
from ..reporting import usage
from ..state import here, runtime
from ..targets.stages import cpu_only
from ..tracer.exclusive import tracing
from .keras import loops

_GET_ITER, _CACHE = dis.opmap["GET_ITER"], dis.opmap.get("CACHE")


def _starts_a_loop(frame: FrameType) -> bool:
    """As in `for x in dataset`, and in `for at, x in enumerate(dataset)`."""
    ops = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 32 : 2]
    ops = bytes(each for each in ops if each != _CACHE)
    if dis.opname[ops[0]] == "PRECALL":
        ops = ops[1:]
    return ops[0] == _GET_ITER or (dis.opname[ops[0]].startswith("CALL") and ops[1] == _GET_ITER)


def _demand_of(frame: FrameType) -> Demand | None:
    """None unless the iterator that this frame asks for stays with a loop."""
    code = frame.f_code
    package = package_of(code.co_filename)
    if package in KERAS and code.co_name in (*keras_parts.EPOCH_STEPS, keras_parts.LEGACY_EPOCHS):
        if here.loop:
            epochs, steps = here.loop_length
            return Demand(epochs, steps or math.inf) if loops.is_usual() else None
        return Demand(1) if any(x.f_code.co_name == "adapt" for x in frames_from(frame)) else None
    if package in ("tensorflow", "zentf_launch"):
        outer = frame.f_back
        is_numpy = outer and outer.f_code.co_name == "as_numpy_iterator"
        return _demand_of(outer.f_back) if outer and is_numpy and outer.f_back else None
    return (
        Demand(int(package in KERAS and code.co_name == "adapt")) if _starts_a_loop(frame) else None
    )


def _is_excluded(all_stages: list[Any]) -> bool:
    graphs = (x.graph for stage in all_stages for x in data.functions_of(stage))
    is_covered = exclusions.covers(None, usage.DATASET) or any(map(exclusions.has, all_stages))
    return is_covered or any(map(exclusions.covers_graph, graphs))


def _noting_its_end(all_stages: list[Any]) -> Iterator[Any]:
    note_pass(all_stages)
    yield from ()


def _iterating(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(original)
    def iterate(dataset: Any) -> Any:
        is_busy = here.plain or here.caller_may_be_traced or tracing.locked() or runtime.forked
        if is_busy or not (runtime.is_on and tf.executing_eagerly()):
            return original(dataset)
        demand = None
        with contained():
            if cpu_only() and not (tf.distribute.has_strategy() or core.context.is_async()):
                wanted = _demand_of(sys._getframe(1))
                all_stages, demand = list(data.stages_of(dataset) if wanted else ()), wanted
        if demand is None or (exclusions.any and _is_excluded(all_stages)):
            return original(dataset)
        pipeline = pipelines.pipeline_of(dataset)
        twin = usage.waiting_for(pipeline.site, pipeline.twin_for, dataset, demand)
        iterator = original(dataset if twin is None else twin)
        # The dataset owns the seed generators that its twin draws from.
        iterator.zentf_dataset = dataset
        usage.note_iterator(iterator, pipeline.site)
        if not demand.promised_passes:
            return itertools.chain(iterator, _noting_its_end(all_stages))
        note_pass(all_stages)
        return iterator

    return iterate


def _finding_generator(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def initialise(
        self: Any,
        input_dataset: Any,
        buffer_size: Any,
        seed: Any = None,
        reshuffle_each_iteration: Any = True,
        **others: Any,
    ) -> None:
        finder, is_seeded = None, seed is not None or core.context.global_seed() is not None
        with contained():
            if tf.executing_eagerly() and is_seeded == (reshuffle_each_iteration is not False):
                finder = data.GeneratorFinder()
        original(self, input_dataset, buffer_size, seed, reshuffle_each_iteration, **others)
        with contained():
            stages.generators[self] = finder and finder.handle()

    return initialise


def _marking_static(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(original)
    def create(table: Any) -> Any:
        handle = original(table)
        setattr(handle, purity.STATIC, True)
        return handle

    return create


def patches(config: Config) -> list[Patch]:
    require(core.sources_of, core.functions_in, data.MapDataset, data.flat_specs, data.leaves_of)
    runtime.on_turning_off["datasets"] = pipelines.forget_all
    table = definer(tf.lookup.StaticHashTable, data.CREATE_TABLE)
    return [
        Patch(core.Dataset, "__iter__", _iterating),
        Patch(data.ShuffleDataset, "__init__", _finding_generator),
        Patch(table, data.CREATE_TABLE, _marking_static),
    ]
