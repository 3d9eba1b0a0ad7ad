"""Hugging Face's TensorFlow models, which are built on Keras 2."""

import random
from types import FrameType
from typing import Any

from ...process.ownership import package_of_code
from .contract import Adapter, under


def is_idle_draw(frame: FrameType) -> bool:
    """Layer drop draws from Python's stream for each layer, and uses the number only in training.

    A trace makes as many draws, so that the program's later numbers stay the same.
    """
    caller: Any = frame.f_back
    if frame.f_code is not random.Random.uniform.__code__ or caller is None:
        return False
    is_ours = package_of_code(caller.f_code, caller.f_globals) == "transformers"
    is_layer_drop = is_ours and "layerdrop" in caller.f_code.co_names
    return is_layer_drop and not caller.f_locals.get("training", True)


def _draws(recorder: Any, frame: FrameType) -> None:
    recorder.record.idle_draws += is_idle_draw(frame)


ADAPTER = Adapter(
    entry_points=under(
        "transformers",
        "activations_tf modeling_tf_outputs models tf_utils utils.generic.ModelOutput",
    ),
    plain_classes=frozenset({"transformers"}),
    watchers={"uniform": _draws},
)
