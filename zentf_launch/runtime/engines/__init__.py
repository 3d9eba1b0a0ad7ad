"""The engines, and which of them a plan lets race."""

from collections.abc import Sequence
from typing import NamedTuple

from ..config import Config
from .contract import Engine
from .openvino import OpenVino
from .tensorflow import AsTraced, TensorFlow
from .xla import Xla
from .zentf import Zentf


class Lineup(NamedTuple):
    # The first of these that does not refuse a function runs it from the first call.
    starters: list[Engine]
    # The user asked for these: they are verified, but neither wait nor race.
    forced: Sequence[Engine] = ()
    # In the order of what they usually gain.
    challengers: Sequence[Engine] = ()
    races: bool = False


def lineup(config: Config) -> Lineup:
    """New engines for one function."""
    precisions = {None: ["fp32"], "force": ["bf16"]}.get(config.amp, ["bf16", "fp32"])
    starters: list[Engine] = [TensorFlow(config, precisions[0])]
    forced: list[Engine] = []
    challengers: list[Engine] = [TensorFlow(config, each) for each in precisions[1:]]
    if config.plugin_active:
        starters.insert(0, Zentf(config, precisions[0]))
        if config.kernels != "off":
            challengers.insert(0, TensorFlow(config, precisions[0]))
    if config.engine == "openvino":
        forced += [OpenVino(config, each) for each in precisions]
    elif config.engine == "auto":
        challengers += [OpenVino(config, each) for each in precisions]
    if config.jit == "on":
        forced.append(Xla(config, precisions[0]))
    elif config.jit == "auto":
        challengers += [Xla(config, each) for each in precisions]
    if config.kernels == "auto" and not config.amp:
        challengers.append(AsTraced(config))
    return Lineup(starters, forced, challengers, races=True)
