"""Why a pipeline stays as it is."""

import inspect
import os
from typing import Any

import tensorflow as tf

from ..compat import data
from ..process.ownership import users_line

# TensorFlow raises the second for an error whose text quotes a record that is no UTF-8.
OP_ERRORS = tf.errors.OpError, UnicodeDecodeError


class Stays(Exception):
    """`why` follows the name of the stage. `cure` is what the user could do about it."""

    def __init__(self, why: str, cure: str = "", stage: Any = None) -> None:
        super().__init__(why)
        self.why, self.cure, self.stage = why, cure, "" if stage is None else name_of(stage)

    def at(self, stage: Any) -> "Stays":
        """A new one, which holds no frames. The first stage to be named is the one that counts."""
        found = Stays(self.why, self.cure, None if self.stage else stage)
        found.stage = self.stage or found.stage
        return found

    def __str__(self) -> str:
        return f"{self.stage} {self.why}".strip()


def name_of(stage: Any) -> str:
    """Such as `map (train.py:12)`."""
    code = getattr(inspect.unwrap(data.python_of(stage)), "__code__", None)
    line = code and users_line([(code.co_filename, code.co_firstlineno)])
    kind = data.kind_of(stage) or type(stage).__name__
    return f"its {kind} stage" + (f" ({os.path.basename(line)})" if line else "")
