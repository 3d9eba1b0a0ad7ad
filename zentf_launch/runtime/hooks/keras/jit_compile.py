"""Keras turns its default, jit_compile="auto", into False, which looks like a refusal."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from ....shared.patching import Patch, definer
from ...config import Config
from ...process.ownership import MODELLING, frames, package_of_code

# By id, as a model may define its own equality.
_refusing: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def is_refused_by_calling_model() -> bool:
    """Only Keras's frames are read, as reading a frame's locals keeps them alive."""
    own = (x for x in frames() if package_of_code(x.f_code, x.f_globals) in MODELLING)
    methods = (frame for frame in own if frame.f_code.co_varnames[:1] == ("self",))
    return bool(_refusing) and any(id(frame.f_locals.get("self")) in _refusing for frame in methods)


def _noting_refusal(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def compile(self: Any, *args: Any, **kwargs: Any) -> Any:
        _refusing.pop(id(self), None)
        # A saved model holds False whether or not its maker said so.
        if kwargs.get("jit_compile") is False and not any(
            frame.f_code.co_name == "compile_from_config" for frame in frames()
        ):
            _refusing[id(self)] = self
        return original(self, *args, **kwargs)

    return compile


def patches(config: Config, keras: Any) -> list[Patch]:
    # On the class that defines it: Keras does not recompile a loaded model that overrides it.
    return [Patch(definer(keras.Model, "compile"), "compile", _noting_refusal)]
