"""Makes one of the program's stages again, over another input."""

import weakref
from typing import Any

import tensorflow as tf

from ..compat import data
from ..graph.analysis import names
from .refusals import Stays

ORDERING = names("Shuffle Repeat Take Skip Shard")
# For each shuffle whose draws depend on its earlier ones, the handle of its seed generator.
generators: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


def _settings(stage: Any, *names: str) -> dict[str, Any]:
    return {name: data.setting(stage, name) for name in names}


def _shuffled(stage: Any, source: Any) -> Any:
    """It shares the stage's generator, so each draws on where the other has stopped."""
    given = _settings(stage, "buffer_size", "seed", "seed2")
    is_seeded = bool(int(given["seed"]) or int(given["seed2"]))
    reshuffles = data.setting(stage, "reshuffle_each_iteration") is not False
    handle = generators.get(stage) if is_seeded == reshuffles else tf.raw_ops.DummySeedGenerator()
    if handle is None:
        raise Stays("was made before the runtime was on, or beside another thread's")
    given |= {"seed_generator": handle, "reshuffle_each_iteration": reshuffles}
    return data.made_by(tf.raw_ops.ShuffleDatasetV3, source, **given)


def _with_function(stage: Any, source: Any, op: Any, **given: Any) -> Any:
    (function,) = data.functions_of(stage)
    given |= {"f": function, "other_arguments": function.captured_inputs}
    return data.made_by(op, source, stage.element_spec, **given)


def flat_mapped(stage: Any, source: Any) -> Any:
    """With the stage's function, one input after another."""
    return _with_function(stage, source, tf.raw_ops.FlatMapDataset)


def interleaving(stage: Any) -> dict[str, Any]:
    """The arguments of `interleave` that give the order of a stage that flattens."""
    given = _settings(stage, "cycle_length", "block_length", "num_parallel_calls")
    if given["cycle_length"] is None or int(given["cycle_length"]) == 1:
        return {"cycle_length": 1}
    if data.kind_of(stage) == "ParallelInterleave" and given["num_parallel_calls"] is None:
        raise Stays("reads several shuffled files at once")
    return given


def again(stage: Any, source: Any) -> Any:
    """Raises `Stays` for a kind that is not modelled."""
    kind, raw = data.kind_of(stage), tf.raw_ops
    if kind == "Shuffle":
        return _shuffled(stage, source)
    if kind in ("Repeat", "Take", "Skip"):
        return data.made_by(getattr(raw, f"{kind}Dataset"), source, **_settings(stage, "count"))
    if kind == "Shard":
        return data.made_by(raw.ShardDataset, source, **_settings(stage, "num_shards", "index"))
    if kind == "Prefetch":
        return source.prefetch(data.number(stage, "buffer_size"))
    if kind == "Options":
        return source
    if kind != "Map":
        raise Stays("comes after the batches are made, and is not modelled there")
    given = _settings(stage, "preserve_cardinality", "use_inter_op_parallelism")
    if (calls := data.setting(stage, "num_parallel_calls")) is not None:
        given |= {"num_parallel_calls": calls, **_settings(stage, "deterministic")}
        return _with_function(stage, source, raw.ParallelMapDatasetV2, **given)
    given |= {"force_synchronous": True} if data.setting(stage, "force_synchronous") else {}
    return _with_function(stage, source, raw.MapDataset, **given)
