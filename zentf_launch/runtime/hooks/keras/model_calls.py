"""Steps in where a Keras model is called eagerly."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ... import compat, usage
from ...config import Config
from ...usage import Site
from ..arguments import signature
from .hot_model import Call, HotModel

_UNDER_TAPE = "it is called under a gradient tape"
_WRAP_THE_STEP = "trains eagerly: put the whole step in a tf.function"
# Hugging Face's dictionaries of inputs.
_ENCODINGS = ("BatchEncoding", "BatchFeature")


def _is_special(model: Any) -> bool:
    """Modes in which the program counts on each op running by itself."""
    return bool(
        tf.config.functions_run_eagerly()
        or compat.strategies_of(compat.default_graph())
        or compat.context.context().op_callbacks
        or compat.asks_to_run_eagerly(model)
    )


def _described(args: Any) -> Any:
    return [[type(x).__name__, dict(x)] if type(x).__name__ in _ENCODINGS else x for x in args]


def _run(
    hot: HotModel, eager: Callable[..., Any], args: Any, kwargs: Any, surroundings: Any
) -> Any:
    tensors: list[Any] = []
    reason, advice, key = "", "", None
    if compat.record.could_possibly_record():
        reason, advice = _UNDER_TAPE, _WRAP_THE_STEP
    elif _is_special(hot.model) or surroundings.special:
        reason = "the program asks for eager execution, or is inside a strategy or a scope"
    elif kwargs.get("training") is True or surroundings.training is True:
        reason = "it is called in training mode"
    else:
        try:
            described = _described(args), kwargs, surroundings.training, surroundings.autocast
            key = signature(described, tensors)
        except TypeError:
            reason = "its arguments are not all tensors, arrays, integers or flags"
        if any(compat.mask_of(each) is not None for each in tensors):
            reason = "its inputs carry masks"
    if reason:
        hot.ran_eagerly = True
        if not hot.site.outcomes:
            hot.explain(reason, advice)
        return hot.site.run(functools.partial(eager, *args, **kwargs))
    call = Call(eager, args, kwargs, described, tensors, key)
    return hot.site.run(hot, call, surroundings.nested, shapes=key if Site.measuring else None)


def install(config: Config, keras: Any) -> None:
    own, surroundings_of = vars(keras.Model).get("__call__"), compat.call_surroundings(keras)
    symbolic = compat.symbolic_tensor_type(keras)

    def original(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if own:
            return own(model, *args, **kwargs)
        return super(keras.Model, model).__call__(*args, **kwargs)

    @functools.wraps(keras.Model.__call__)
    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        holder = compat.hideout_of(self) if tf.executing_eagerly() else None
        if holder is None or (args and type(args[0]) is symbolic):
            return original(self, *args, **kwargs)
        hot = vars(holder).get("zentf_model")
        if hot is None or hot.model is not self:
            hot = holder.zentf_model = HotModel(self, config, usage.site("model", self.name))
        return _run(hot, functools.partial(original, self), args, kwargs, surroundings_of())

    keras.Model.__call__ = __call__
