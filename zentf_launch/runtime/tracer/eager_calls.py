"""The eager calls of one Keras object, each kind of them under a controller of its own."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from ..compat import core, keras_parts
from ..events import log
from ..reporting import usage
from ..reporting.usage import Site
from ..selection.controller import Controller
from ..state import here, runtime
from .call import Call, run_plainly
from .exclusive import is_debugged
from .refusals import Refused
from .target import EagerTarget

_MOST_KINDS, _MOST_WITHOUT_SIDECAR = 16, 64
_SIDECAR_KEY = "zentf_eager_calls"


def eager_mode(call: Call) -> str | None:
    """A mode in which the program counts on each op running by itself."""
    if (
        call.surroundings.special
        or tf.config.functions_run_eagerly()
        or core.strategies_of(core.default_graph())
        or core.context.context().op_callbacks
        or keras_parts.asks_to_run_eagerly(call.owner)
        or here.runs_eagerly
    ):
        return "the program asks for eager execution, or is inside a strategy or a scope"
    return "a debugger is watching" if is_debugged() else None


class EagerCalls:
    """Runs one object's calls. It has no reference to the object, and is never copied with it."""

    target_type: Callable[[Any, Any], EagerTarget] = EagerTarget

    def __init__(self, name: str, kind: str, owner_id: int = 0) -> None:
        self.name, self.owner_id, self.generation = name, owner_id, runtime.generation
        self.may_share, self.site = kind == "layer", usage.site(kind, self.name)
        self.site.reason = self.site.reason or "it has not run for long enough to pay for a trace"
        self._reason: str | None = None
        self._controllers: dict[Any, Controller] = {}
        # What the user could do about each refusal, by its text.
        self._hints: dict[str, str] = {}

    def __reduce__(self) -> Any:
        """After `disable()`, nothing else keeps it out of a copy of its object."""
        return type(None), ()

    def note_refusal(self, refused: Refused) -> None:
        self._hints[str(refused)] = refused.cause.hint

    def explain(self, reason: str) -> None:
        if self._reason != reason:
            self._reason = self.site.reason = reason
            hint = self._hints.get(reason)
            self.site.advice = f"runs eagerly, as {reason}: {hint}" if hint else ""
            if reason:
                log.add("refused", self.name, f"not traced: {reason}" + f"; {hint}" * bool(hint))

    def _controller(self, call: Call) -> Controller:
        if len(self._controllers) >= _MOST_KINDS:
            known = list(self._controllers.items())
            least = min(known, key=lambda x: (bool(x[1].ledger.kept), x[1].ledger.history.seconds))
            self._controllers.pop(least[0], None)
        return self._controllers.setdefault(
            call.kind, Controller(self.target_type(self, call), call)
        )

    def _run(self, call: Call) -> Any:
        if here.plain:
            return run_plainly(call.eager, holds_parts_back=True)
        return (self._controllers.get(call.kind) or self._controller(call))(call)[0]

    def run(self, call: Call) -> Any:
        shapes = (call.kind, call.sizes) if Site.measuring else None
        return self.site.run(self._run, call, shapes=shapes)

    def __call__(
        self,
        owner: Any,
        method: Callable[..., Any],
        args: Any,
        kwargs: Any,
        keras: keras_parts.Keras,
    ) -> Any:
        try:
            call = Call(owner, method, args, kwargs, keras)
        except TypeError:
            call = None
        if call and not (mode := eager_mode(call)):
            return self.run(call)
        if not self.site.standings:
            self.explain((call and mode) or "its arguments are not all tensors, arrays or literals")
        eager = partial(method, owner, *args, **kwargs)
        return self.site.run(partial(run_plainly, eager, holds_parts_back=bool(call)))


# By the id of objects, such as losses, that have nowhere to keep theirs.
_without_sidecar: dict[int, tuple[Any, EagerCalls]] = {}


def state_without_calls(sidecar: Any) -> dict[str, Any]:
    """What `copy` and `pickle` take from the object on which an `EagerCalls` is kept."""
    return {name: value for name, value in vars(sidecar).items() if name != _SIDECAR_KEY}


def eager_calls_of(owner: Any, kind: str) -> EagerCalls:
    holder, key = keras_parts.sidecar_of(owner), id(owner)
    if holder is None:
        reference, found = _without_sidecar.get(key, (None, None))
        found = found if reference and reference() is owner else None
    else:
        found = vars(holder).get(_SIDECAR_KEY)
    if found and found.owner_id == key and found.generation == runtime.generation:
        return found
    found = EagerCalls(str(getattr(owner, "name", None) or type(owner).__name__), kind, key)
    if holder is not None:
        vars(holder)[_SIDECAR_KEY] = found
        return found
    # A trace that leads back to its object would keep it for ever, so their number is bounded.
    for oldest in list(_without_sidecar)[:-_MOST_WITHOUT_SIDECAR]:
        _without_sidecar.pop(oldest, None)
    forget = partial(_without_sidecar.pop, key)
    _without_sidecar[key] = weakref.ref(owner, forget), found
    return found
