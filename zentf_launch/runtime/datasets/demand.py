"""How much of each stage a loop is expected to take."""

import math
import weakref
from typing import Any, NamedTuple

from ..compat import data
from .purity import stamp_of

# Where files have not been read yet, their elements are taken to be this large.
_BYTES_OF_A_RECORD = 200
# How many passes over each stage have come to their end.
_passes: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()


def note_pass(stages: list[Any]) -> None:
    for stage in stages:
        _passes[stage] = _passes.get(stage, 0) + 1


class Demand(NamedTuple):
    """Any other loop than Keras's may stop at its first batch, and so promises no passes."""

    promised_passes: int = 0
    # The elements of one pass.
    limit: float = math.inf
    # Whether a later stage reads this one again and again within a pass.
    is_repeated: bool = False
    # Whether a later stage changes the batch in which an element comes, or may drop it.
    is_reordered: bool = False

    def passes_over(self, stage: Any) -> int:
        """A program is taken to go on for as long as it has run."""
        return self.promised_passes + _passes.get(stage, 0)

    def on_input_of(self, stage: Any) -> "Demand":
        kind, limit = data.kind_of(stage), self.limit
        if kind == "Take" and data.number(stage, "count") >= 0:
            limit = min(limit, data.number(stage, "count"))
        elif kind in ("Skip", "Shuffle"):
            limit += max(data.number(stage, "count" if kind == "Skip" else "buffer_size"), 0)
        elif kind in ("Batch", "Shard"):
            limit *= data.number(stage, "batch_size" if kind == "Batch" else "num_shards")
        drops = kind == "Batch" and bool(data.number(stage, "drop_remainder"))
        is_reordered = self.is_reordered or drops or kind in ("Shuffle", "Skip", "Shard")
        return Demand(
            self.promised_passes, limit, self.is_repeated or kind == "Repeat", is_reordered
        )

    def elements(self, stage: Any) -> float:
        """A guess at all that the loop will have read from the sources of `stage`."""
        if inputs := data.inputs_of(stage):
            return max(self.on_input_of(stage).elements(each) for each in inputs)
        size = math.inf
        if data.kind_of(stage) in ("TensorSlice", "Range") and not self.is_repeated:
            size = int(stage.cardinality())
            tensors = data.setting(stage, "tensors")
            if tensors and len(tensors) == 1 and tensors[0].dtype.name == "string":
                size = max(size, _records_in(tensors[0]))
        elif data.kind_of(stage) == "Tensor":
            size = 1
        return min(size, self.limit) * max(self.passes_over(stage), 1)


def _records_in(names: Any) -> float:
    """If these strings are the names of files, and otherwise nothing."""
    first = names[(0,) * len(names.shape)].numpy() if names.shape.num_elements() else b""
    stamp = None if b"\0" in first else stamp_of(first)
    return len(names) * stamp[0] / _BYTES_OF_A_RECORD if stamp else 0
