"""Each elementwise op across its whole range, where every element is judged by its own size."""

import itertools

import numpy as np
import tensorflow as tf
from cases import by_position
from harness import Trial, outcome
from numpy.lib.stride_tricks import sliding_window_view

UNARY = """Abs Neg Square Reciprocal Sqrt Rsqrt Exp Expm1 Log Log1p Sin Cos Atan Erf Erfc Tanh
Sigmoid Relu Relu6 LeakyRelu Elu Selu Softplus Softsign Softmax LogSoftmax"""
BINARY = """Add AddV2 Sub Mul RealDiv DivNoNan MulNoNan Pow Atan2 SquaredDifference Maximum Minimum
ReciprocalGrad SqrtGrad RsqrtGrad TanhGrad SigmoidGrad ReluGrad Relu6Grad LeakyReluGrad EluGrad
SeluGrad"""
TOLERANCE, SHAPE = 2e-4, (16, 4)
# Near the smallest normal number, libraries differ in what they flush to zero.
NEGLIGIBLE = 1e-35
ELU_SCALES, NEIGHBOURS = {"Elu": 1.0, "Selu": 1.7580993408473766}, 8
EDGES = [
    1e-30,
    1e-20,
    1e-12,
    1e-8,
    1e-6,
    1e-4,
    1e-2,
    0.5,
    2,
    4,
    6,
    9,
    14,
    26,
    60,
    86,
    1e3,
    9e3,
    1e9,
]


def _ranges():
    """A check declines a whole call, so each stretch of the axis is a call of its own."""
    for low, high in itertools.pairwise(EDGES):
        values = np.geomspace(low, high, np.prod(SHAPE)).reshape(SHAPE)
        yield from (values, -values)
        if high < 1:
            yield from (1 + values, 1 - values)
        # Within one row, as a softmax compares its values with each other.
        yield values * [0, -1, -0.5, -0.9]


def _own_error(op, x, result):
    """TensorFlow's ELU takes exp(x) - 1, which cancels. This is its largest error nearby."""
    if op not in ELU_SCALES:
        return 0
    exact = ELU_SCALES[op] * np.expm1(np.minimum(x, 0), dtype=float)
    errors = np.pad(np.where(x < 0, np.abs(result - exact), 0).ravel(), NEIGHBOURS, "edge")
    return sliding_window_view(errors, 2 * NEIGHBOURS + 1).max(-1).reshape(result.shape)


def _worst(op, trial, inputs):
    snapshot = trial.snapshot(inputs)
    if (found := outcome(snapshot, trial.executable, [])) is None:
        return None
    a, b = (x[1].numpy() for x in (found, outcome(snapshot, trial.traced.original, [])))
    allowed = NEGLIGIBLE + 4 * _own_error(op, inputs[0].numpy(), b)
    differs = ~np.isclose(a, b, TOLERANCE, allowed, equal_nan=True)
    given = [x.numpy()[differs][0] for x in inputs] if differs.any() else None
    return given and f"{a[differs][0]} for {b[differs][0]} at {given}"


def check(engine, table, only):
    for op in (each for each in (UNARY + " " + BINARY).split() if "float32" in table.get(each, ())):
        count = 1 if op in UNARY.split() else 2
        trial = Trial(engine, by_position(op), [tf.ones(SHAPE)] * count)
        others = [[]] if count == 1 else [[x] for x in (0.7, -3.0, 1e-9, 11.5)]
        pairs = [(x, *y) for x in _ranges() for y in others]
        pairs += [each[::-1] for each in pairs if count == 2]
        calls = (
            [tf.constant(np.broadcast_to(x, SHAPE), "float32") for x in each] for each in pairs
        )
        faults = list(filter(None, (_worst(op, trial, each) for each in calls)))
        if faults:
            yield f"{op}, in {len(faults)} ranges: {faults[0]}; ...; {faults[-1]}"
