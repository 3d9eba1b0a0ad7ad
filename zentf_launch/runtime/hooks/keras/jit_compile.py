"""Keras turns its default, jit_compile="auto", into False, which looks like a refusal."""

import functools
import weakref
from typing import Any

from ...callsite import frames
from ...config import Config

# By id, as a model may define its own equality.
_refusing: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def is_refused_by_calling_model() -> bool:
    methods = (frame for frame in frames() if frame.f_code.co_varnames[:1] == ("self",))
    return bool(_refusing) and any(id(frame.f_locals.get("self")) in _refusing for frame in methods)


def install(config: Config, keras: Any) -> None:
    # On the class that defines it: Keras does not recompile a loaded model that overrides it.
    owner = next(each for each in keras.Model.__mro__ if "compile" in vars(each))
    original = owner.compile

    @functools.wraps(original)
    def compile(self: Any, *args: Any, **kwargs: Any) -> Any:
        _refusing.pop(id(self), None)
        # A saved model holds False whether or not its maker said so.
        if kwargs.get("jit_compile") is False and not any(
            frame.f_code.co_name == "compile_from_config" for frame in frames()
        ):
            _refusing[id(self)] = self
        return original(self, *args, **kwargs)

    owner.compile = compile
