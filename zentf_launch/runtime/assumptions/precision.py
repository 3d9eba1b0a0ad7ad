"""The precisions that a build can have, and how close to TensorFlow each must come."""

from typing import NamedTuple

from ..config import Config


class Precision(NamedTuple):
    """A number format for matmuls and convolutions, with the terms of its verification."""

    name: str
    # The error allowed in a result, as a share of its largest value.
    tolerance: float
    # The error allowed in a variable's update, as a share of the update's norm.
    update_tolerance: float
    # The share of an integer result, such as labels, that may differ.
    label_tolerance: float
    # The relative size of one rounding.
    epsilon: float
    # A build is wrong once it has failed on this many calls. Coarse rounding flips a close label.
    samples: int

    @property
    def is_lowered(self) -> bool:
        return self != FP32

    @property
    def is_bf16(self) -> bool:
        return self == BF16

    @property
    def is_int8(self) -> bool:
        return self in (INT8, INT8_WEIGHTS)


FP32 = Precision("fp32", 2e-4, 0.02, 0, 2**-22, 1)
BF16 = Precision("bf16", 0.15, 0.3, 0.25, 2**-8, 4)
# int8 builds never update a variable, and `int8/accuracy.py` judges their results.
INT8 = Precision("int8", 0, 0, 0, 2**-7, 4)
INT8_WEIGHTS = INT8._replace(name="int8 weights")
BY_NAME = {each.name: each for each in (FP32, BF16, INT8, INT8_WEIGHTS)}


def allowed_by(config: Config) -> list[Precision]:
    """For any engine and function. The one that was asked for comes first."""
    return {None: [FP32], "force": [BF16]}.get(config.amp, [BF16, FP32])
