"""NumPy. An array that the program holds is guarded by its bytes, as far as the call read them."""

from typing import Any

import numpy as np

from .contract import Adapter, words

_FUNCTIONS = """
    all allclose amax amin any append arange argmax argmin argsort around array array_equal asarray
    atleast_1d atleast_2d broadcast_to clip concatenate cumprod cumsum diag diff dot dtype einsum
    expand_dims eye finfo flip full full_like hstack identity iinfo indices isclose isscalar
    linspace logspace max mean meshgrid min ndim ones ones_like outer pad prod ravel repeat reshape
    roll round shape size sort split squeeze stack std sum swapaxes take tile transpose tri tril
    triu unique var vstack where zeros zeros_like"""
# The methods that leave an array as it was, and touch nothing else.
ARRAY_METHODS = words(
    """all any argmax argmin argsort astype clip copy cumprod cumsum dot flatten item max mean min
    prod ravel repeat reshape round squeeze std sum swapaxes take tolist transpose var"""
)
# Reading these does not read the array's values.
ARRAY_LAYOUT = words("shape ndim size dtype itemsize nbytes")


def _random_state() -> Any:
    state: Any = np.random.get_state(legacy=False)
    keys = state.pop("state")
    return state, {name: np.asarray(each).tobytes() for name, each in keys.items()}


def _names() -> frozenset[str]:
    """NumPy's functions have moved between its private modules, so each is asked for its own."""
    found = [getattr(np, name) for name in _FUNCTIONS.split()] + [np.linalg.norm, np.linalg.inv]
    found += np.sctypeDict.values()
    return frozenset(f"{each.__module__}.{each.__name__}" for each in found)


ADAPTER = Adapter(
    entry_points=_names() | {"numpy.ufunc"},
    value_types=(np.generic, np.dtype, np.finfo, np.iinfo),
    function_types=(np.ufunc, type(np.concatenate)),
    counters={"it draws from NumPy's random stream": _random_state},
)
