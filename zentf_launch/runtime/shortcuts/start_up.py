"""Lets full garbage collections wait while a program builds its first graphs."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ...bootstrap.collector import delays
from ...shared.patching import Patch
from ..compat import autograph, core
from ..config import Config


def _delaying(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def delaying(*args: Any, **kwargs: Any) -> Any:
        delays.consider()
        return original(*args, **kwargs)

    return delaying


def patches(config: Config) -> list[Patch]:
    """These run for each new op, each loaded op and each piece of code, but take no stack trace."""
    return [
        Patch(tf.Graph, "unique_name", _delaying),
        Patch(tf.Graph, core.ADOPT_OP, _delaying),
        Patch(autograph.syntax_trees, "copy_clean", _delaying),
    ]
