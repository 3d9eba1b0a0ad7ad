"""Shortens the read of a batch by a Keras loop, which asks its iterator for an optional value.

TensorFlow works out the batch's types and shapes three times for each, which a small step notices.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ...shared.patching import Patch
from ..compat import core, data
from ..compat.lookup import require
from ..config import Config
from ..feeding.feed import Present
from ..state import here
from ..targets.arguments import packer


def _reader(iterator: Any) -> Callable[[Any], Any] | None:
    """For elements that are plain containers of tensors."""
    spec, specs = iterator.element_spec, data.leaves_of(iterator.element_spec)
    if not all(type(each) is tf.TensorSpec and each.shape.rank is not None for each in specs):
        return None
    pack = packer(spec, lambda each: type(each) is tf.TensorSpec) or functools.partial(
        data.packed_as, spec
    )
    types = "output_types", [each.dtype.as_datatype_enum for each in specs]
    attrs = *types, "output_shapes", [each.shape.as_list() for each in specs]

    def read(handle: Any) -> Any:
        run = functools.partial(core.pywrap_tfe.TFE_Py_FastPathExecute, core.context.context())
        try:
            optional = run("IteratorGetNextAsOptional", None, handle, *attrs)
        except core.NotOkStatus as status:
            core.raise_status(status, None)
        if not core.array_of(run("OptionalHasValue", None, optional)):
            return tf.experimental.Optional.empty(spec)
        return Present(pack(run("OptionalGetValue", None, optional, *attrs)))

    return read


def _shortened(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(original)
    def get_next_as_optional(iterator: Any) -> Any:
        known = vars(iterator)
        # Only an iterator that stays with a loop has the first of these.
        if "zentf_dataset" in known and not here.plain and tf.executing_eagerly():
            if "zentf_reader" not in known:
                known["zentf_reader"] = _reader(iterator)
            if read := known["zentf_reader"]:
                return read(core.resource_of(iterator))
        return original(iterator)

    return get_next_as_optional


def patches(config: Config) -> list[Patch]:
    require(core.NotOkStatus, core.raise_status, data.packed_as)
    return [Patch(core.OwnedIterator, "get_next_as_optional", _shortened)]
