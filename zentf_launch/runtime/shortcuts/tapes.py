"""Shortens the usual `tape.gradient(loss, variables)`, and times tapes for the report.

TensorFlow's own takes both lists apart several times, which is a tenth of a small traced step.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ...shared.patching import Patch
from ..compat import core
from ..compat.lookup import require
from ..config import Config
from ..reporting import program, taped
from ..state import here, runtime


def _shortened(original: Callable[..., Any]) -> Callable[..., Any]:
    # The classes whose objects have been seen to be variables.
    known: set[type] = set()

    def are_variables(sources: list[Any]) -> bool:
        if not known.issuperset(map(type, sources)):
            known.update(type(each) for each in sources if core.is_variable(each))
        return bool(sources) and known.issuperset(map(type, sources))

    @functools.wraps(original)
    def gradient(self: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 2 and not kwargs and runtime.is_on and not here.plain:
            target, sources = args
            is_usual = type(target) is core.EagerTensor and type(sources) is list
            if is_usual and core.has_stopped(self) and are_variables(sources):
                handles = [each.handle for each in sources]
                if all(type(x) is core.EagerTensor and not x.is_packed for x in handles):
                    return core.gradients_from(self, target, handles, sources)
        return original(self, *args, **kwargs)

    return gradient


def patches(config: Config) -> list[Patch]:
    require(core.is_variable, core.tape_gradients)
    core.has_stopped(tf.GradientTape())
    program.gauges[:] = [taped.gauge]
    return [
        Patch(tf.GradientTape, "gradient", lambda x: taped.differentiating(_shortened(x))),
        Patch(tf.GradientTape, "__enter__", taped.entering),
        Patch(tf.GradientTape, "__exit__", taped.leaving),
    ]
