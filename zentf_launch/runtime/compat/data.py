"""The private parts of tf.data's datasets: what a stage was made of, and how to make it again."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

import tensorflow as tf

from . import core
from .lookup import lazy_names

_DATA = "tensorflow.python.data."

ShuffleDataset: Annotated[Any, _DATA + "ops.shuffle_op:_ShuffleDataset"]
MapDataset: Annotated[Any, _DATA + "ops.map_op:_MapDataset"]
debug_mode: Annotated[Any, _DATA + "ops.debug_mode"]
flat_specs: Annotated[Any, _DATA + "util.structure:get_flat_tensor_specs"]
leaves_of: Annotated[Any, _DATA + "util.nest:flatten"]
packed_as: Annotated[Any, _DATA + "util.nest:pack_sequence_as"]

CREATE_TABLE = "_create_resource"
_SYNONYMS = {"ParallelMap": "Map", "ParallelBatch": "Batch"}

_find = lazy_names(globals())


def kind_of(stage: Any) -> str:
    """Such as Map or TensorSlice. Empty for a class of any other package."""
    kind = type(stage)
    name = kind.__name__.strip("_").removesuffix("V2").removesuffix("Dataset")
    return _SYNONYMS.get(name, name) if kind.__module__.startswith(_DATA) else ""


def setting(stage: Any, name: str) -> Any:
    """One of the values that a stage was made with, or None."""
    return vars(stage).get(f"_{name}")


def number(stage: Any, name: str) -> int:
    return int(setting(stage, name))


def inputs_of(stage: Any) -> list[Any]:
    """A reader of files is a shell around the stage that does its work."""
    inner = setting(stage, "impl")
    return list(core.sources_of(stage)()) if inner is None else [inner]


def stages_of(last: Any) -> Iterator[Any]:
    """Each once, the last first."""
    pending, seen = [last], {id(last)}
    while pending:
        yield (stage := pending.pop())
        pending += (new := [each for each in inputs_of(stage) if id(each) not in seen])
        seen.update(map(id, new))


def functions_of(stage: Any) -> list[Any]:
    return [each.function for each in core.functions_in(stage)()]


def python_of(stage: Any) -> Any:
    """What the program gave to a stage such as a map."""
    return next((each._func for each in core.functions_in(stage)()), None)


def has_usual_options(dataset: Any) -> bool:
    """Permission to give elements in any order changes nothing for one who keeps their order."""
    given, usual = dataset._options_attr._to_proto(), tf.data.Options()._to_proto()
    given.ClearField("deterministic")
    return bool(given == usual) and not _find("debug_mode").DEBUG_MODE


def untuned(dataset: Any) -> Any:
    """Freeing an iterator may wait for its autotuning thread for as long as that has lived."""
    (options := tf.data.Options()).autotune.enabled = False
    return dataset.with_options(options)


def retyped(dataset: Any, spec: Any) -> Any:
    """The same elements under another structure, with no reference to `dataset`."""
    return tf.data.experimental.from_variant(tf.data.experimental.to_variant(dataset), spec)


def made_by(op: Callable[..., Any], source: Any, spec: Any = None, **given: Any) -> Any:
    """The dataset that a raw op makes of `source`. It has `spec`, or else that of `source`."""
    spec = source.element_spec if spec is None else spec
    flat = _find("flat_specs")(spec)
    variant = op(
        input_dataset=tf.data.experimental.to_variant(source),
        output_types=[each.dtype for each in flat],
        output_shapes=[each.shape for each in flat],
        **given,
    )
    return tf.data.experimental.from_variant(variant, spec)


def _probe_generator() -> Any:
    """The handle of a new seed generator, as a proto. Its name ends in a serial number."""
    types = {"output_types": [tf.int64], "output_shapes": [[]]}
    empty = tf.raw_ops.RangeDataset(start=0, stop=0, step=1, **types)
    given = {"seed": 1, "seed2": 1, "seed_generator": tf.raw_ops.DummySeedGenerator()}
    shuffled = tf.raw_ops.ShuffleDatasetV3(input_dataset=empty, buffer_size=1, **given, **types)
    text = tf.raw_ops.DatasetToGraphV2(input_dataset=shuffled).numpy()
    values = (x.attr["value"].tensor for x in tf.compat.v1.GraphDef.FromString(text).node)
    return next(each for each in values if each.resource_handle_val)


class GeneratorFinder:
    """Finds the seed generator of the one shuffle that is made between its two uses.

    Only a dataset's serialised graph names its generator, and that graph holds all its data.
    """

    def __init__(self) -> None:
        self._before = _probe_generator().resource_handle_val[0].name

    def handle(self) -> Any:
        """None if another thread has made a shuffle too."""
        after, (stem, _, serial) = _probe_generator(), self._before.rpartition("_")
        if after.resource_handle_val[0].name != f"{stem}_{int(serial) + 2}":
            return None
        after.resource_handle_val[0].name = f"{stem}_{int(serial) + 1}"
        return tf.io.parse_tensor(after.SerializeToString(), tf.resource)
