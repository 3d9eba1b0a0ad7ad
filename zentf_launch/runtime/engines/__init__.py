"""Which engines a configuration lets run a function."""

from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

from ...shared.engine_table import ENGINES, EngineRow
from ..assumptions.precision import FP32, INT8, INT8_WEIGHTS, Precision, allowed_by
from ..config import Config
from .contract import Engine
from .tensorflow import AsTraced, TensorFlow
from .zentf import Zentf

Choice = tuple[str, Precision]
_OWN: dict[str, type[Engine]] = {each.name: each for each in (TensorFlow, Zentf, AsTraced)}


class Lineup(NamedTuple):
    """The engines for one function, each by name and with a precision."""

    # The first of these that does not refuse a function runs it from the first call.
    defaults: Sequence[Choice]
    # The user asked for these.
    forced: Sequence[Choice] = ()
    # In the order of what they usually gain.
    challengers: Sequence[Choice] = ()


def mode_of(row: EngineRow, config: Config) -> str:
    """auto, on or off."""
    value: str = getattr(config, row.option)
    return {"auto": "auto", row.name: "on"}.get(value, "off") if row.option == "engine" else value


def lineup(config: Config) -> Lineup:
    precisions = allowed_by(config)
    defaults = [(TensorFlow.name, precisions[0])]
    challengers = [(TensorFlow.name, each) for each in precisions[1:]]
    if config.plugin_active:
        challengers = defaults * (config.kernels != "off") + challengers
        defaults = [(Zentf.name, precisions[0]), *defaults]
    by_mode: dict[str, list[Choice]] = {"on": [], "auto": challengers, "off": []}
    for row in ENGINES:
        lowest = [INT8, INT8_WEIGHTS] if row.has_int8 and config.int8_tolerance else []
        by_mode[mode_of(row, config)] += [(row.name, each) for each in (*lowest, *precisions)]
    if config.kernels == "auto" and not config.amp:
        challengers.append((AsTraced.name, FP32))
    return Lineup(defaults, by_mode["on"], challengers)


def load(name: str, config: Config) -> Engine:
    """An engine's code is imported only when a function is hot."""
    kind = _OWN.get(name) or import_module(f".{name}", __package__).ENGINE
    return kind(config)
