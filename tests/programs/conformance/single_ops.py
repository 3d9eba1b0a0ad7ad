"""Every op in an engine's table, in every listed dtype, on every kind of value."""

import tensorflow as tf
from cases import CASES, LIST_CASES, Variable
from harness import Trial
from operands import KINDS

from zentf_launch.runtime.engines.tables import dtype_of
from zentf_launch.runtime.graph.analysis import HEAVY

# A constant or a weight is built in, so each kind of value costs a build.
BUILT_IN_KINDS = ("multiples and ties", "nan", "infinite", "beyond 32 bits", "index too large")
# Whether they overflow depends on the order of their terms, which TensorFlow does not fix either.
OVERFLOW_BY_ORDER = HEAVY | {"SigmoidGrad", "SoftmaxCrossEntropyWithLogits"}


def _trials(engine, function, operands, dtype):
    """Each a description, a trial, and the inputs to run it on."""

    def arrays(kind, shapes=operands):
        return [operand.array(dtype, kind, at) for at, operand in enumerate(shapes)]

    def inputs(kind, fixed, shapes=operands):
        return [tf.constant(x) for at, x in enumerate(arrays(kind, shapes)) if at not in fixed]

    def trial(fixed, kind="ordinary", shapes=operands):
        def call(*given):
            rest = iter(given)
            return function(
                *(fixed[at]() if at in fixed else next(rest) for at in range(len(shapes)))
            )

        return Trial(engine, call, inputs(kind, fixed, shapes))

    variables = [at for at, operand in enumerate(operands) if isinstance(operand, Variable)]
    held = [tf.Variable(arrays("positive")[at]) for at in variables]
    fixed = {at: (lambda v=v: v.handle) for at, v in zip(variables, held, strict=True)}
    usual = trial(fixed)
    for kind in KINDS:
        yield kind, usual, inputs(kind, fixed)
        if len(operands) - len(fixed) > 1:
            first, *_ = inputs(kind, fixed)
            yield f"{kind} beside ordinary", usual, [first, *inputs("ordinary", fixed)[1:]]
    if dtype not in ("float32", "int64") or variables:
        return
    for kind in BUILT_IN_KINDS if len(operands) > 1 else ():
        array = arrays(kind)[1]
        if kind != BUILT_IN_KINDS[0] and (array == arrays("ordinary")[1]).all():
            continue
        weight = tf.Variable(array)
        forms = {"constant": lambda array=array: tf.constant(array)}
        forms |= {"weight": weight.read_value} if engine.freezes else {}
        for form, make in forms.items():
            try:
                built_in = trial({1: make})
            except ValueError:  # TensorFlow rejects the constant as it traces.
                continue
            for other in ("ordinary", "multiples and ties", "zeros", "nan"):
                yield f"{other} with a {form} of {kind}", built_in, inputs(other, {1})
    if dtype == "float32" and len({operand.shape for operand in operands}) == 1:
        empty = [operand._replace(shape=(0, *operand.shape[1:])) for operand in operands]
        try:
            yield "empty", trial({}, shapes=empty), inputs("ordinary", {}, empty)
        except ValueError:  # The case's own sizes do not fit, and TensorFlow says so as it traces.
            return


def check(engine, table, only):
    """Yields a line for each fault."""
    proven, done = set(), set()
    for op, dtypes in table.items():
        for dtype in sorted(dtypes):
            for function, operands in LIST_CASES if dtype == "variant" else CASES.get(op, ()):
                if (function, dtype) in done:
                    continue
                done.add((function, dtype))
                for kind, trial, inputs in _trials(
                    engine, function, operands, "float32" if dtype == "variant" else dtype
                ):
                    answered, difference = trial.run(inputs)
                    if answered:
                        proven |= {(node.op, dtype_of(node) or dtype) for node in trial.taken}
                    if difference and not (kind.startswith("huge") and op in OVERFLOW_BY_ORDER):
                        yield f"{op} {dtype}, {kind}: {difference}"
            if op not in CASES or (op, dtype) not in proven:
                yield f"{op} {dtype}: no case ran on the engine"
