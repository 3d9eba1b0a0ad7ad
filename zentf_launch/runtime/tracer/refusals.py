"""Why a call is not traced: a kind, the user's line, and a hint. The report prints all three."""

from types import CodeType
from typing import Literal, NamedTuple

from ..engines.contract import Postponed

Kind = Literal[
    "write", "callable", "object", "source", "syntax", "divergence", "size", "random", "state",
    "value", "length", "gradient",
]  # fmt: skip
_PROMISE = "or pass --trace-models all if skipping it does no harm"
_HINTS: dict[Kind, str] = {
    "write": "move the write out of the call, or keep the value in a tf.Variable",
    "callable": f"move that out of the call, {_PROMISE}",
    "object": f"copy what the call needs into a plain attribute, {_PROMISE}",
    "source": f"define the function in a file that is not edited during the run, {_PROMISE}",
    "syntax": f"move that statement out of the call, {_PROMISE}",
    "divergence": f"choose between tensors with tf.where, {_PROMISE}",
    "size": f"take the size from tf.shape and choose with tf.where, {_PROMISE}",
    "random": "draw with a keras.random.SeedGenerator or a tf.random.Generator",
    "value": "compute on the tensor with TensorFlow's ops, or return it and look at it afterwards",
    "gradient": "choose between tensors with tf.where, or write the loop in Python",
    "length": "make the body of its loop a function",
    "state": "keep that state in a tf.Variable, and read it with TensorFlow's ops",
}


class Untraceable(Postponed):
    """The call cannot be traced as it is. That may be bad luck, such as another thread's write."""


class Unmodelled(NamedTuple):
    """Something that a call did, and that a trace would not repeat."""

    kind: Kind
    what: str
    # The function, file and line of the user's that did it. None if only libraries were running.
    where: str | None = None
    # The user's functions that were running.
    within: tuple[CodeType, ...] = ()

    @property
    def hint(self) -> str:
        return _HINTS[self.kind]

    @property
    def can_be_waived(self) -> bool:
        """Whether `--trace-models all`, the promise that a call only computes, covers it."""
        return self.hint.endswith(_PROMISE)

    def __str__(self) -> str:
        if self.where is None:
            return f"{self.what} ({self.kind})"
        return f"a trace would skip Python of yours ({self.kind} at {self.where}: {self.what})"


class Refused(Untraceable):
    """Carries an `Unmodelled` to the controller."""

    def __init__(self, cause: Unmodelled, *, may_pass: bool = True) -> None:
        super().__init__(str(cause))
        self.cause, self.may_pass = cause, may_pass
