"""DeepMind's Sonnet. Its modules are `tf.Module`s, and its one setting is a plain global."""

import sys
import threading
from collections.abc import Callable

import tensorflow as tf

from ....shared.patching import Patch
from .contract import Adapter, under, words


def _without_autograph() -> list[Patch]:
    """In a graph, some modules would convert their Python. A trace must run what eager calls do."""
    thread = threading.get_ident()

    def answering(is_eager: Callable[[], bool]) -> Callable[[], bool]:
        def executing_eagerly() -> bool:
            is_asked = sys._getframe(1).f_code.co_name == "smart_autograph_wrapper"
            return (is_asked and threading.get_ident() == thread) or is_eager()

        return executing_eagerly

    return [Patch(tf, "executing_eagerly", answering)]


ADAPTER = Adapter(
    entry_points=under(
        "sonnet.src",
        """axis_norm base batch_apply batch_norm bias conv conv_transpose depthwise_conv dropout
        embed group_norm leaky_clip_by_value linear metrics moving_averages nets optimizers pad
        recurrent regularizers reshape scale_gradient sequential utils""",
    ),
    plain_classes=frozenset({"sonnet"}),
    steps=words("__call__ apply"),
    labels=words("_auto_repr"),
    while_tracing=_without_autograph,
)
