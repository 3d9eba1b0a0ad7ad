"""The engines that can take a function from TensorFlow's own kernels.

The launcher, the tuner, the runtime, the report and the conformance test all read this table.
"""

from typing import NamedTuple


class EngineRow(NamedTuple):
    """One engine. Its code is the class `ENGINE` of the folder `runtime/engines/<name>`."""

    name: str
    title: str
    # "engine" if `--engine NAME` chooses it, or its own option that takes auto, on or off.
    option: str
    # What pip must install for it, if TensorFlow does not bring it.
    package: str | None = None
    # Whether its class can make a `Quantiser`.
    has_int8: bool = False


# In the order of what they usually gain.
ENGINES = [
    EngineRow("openvino", "OpenVINO", "engine", "openvino", has_int8=True),
    EngineRow("xla", "XLA", "jit"),
]


def choosable() -> list[EngineRow]:
    """The engines that `--engine` can name."""
    return [row for row in ENGINES if row.option == "engine"]
