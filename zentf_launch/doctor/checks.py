"""Runs the probes in a child, and names the cause and the remedy of each failure."""

import json
import os
import re
from typing import NamedTuple

from ..bench.scripts import run_once
from ..bench.workers import Failure
from ..launching.family import Family
from ..planning import faults
from ..planning.plans import Plan
from ..planning.stack import Stack

PROBES = os.path.join(os.path.dirname(__file__), "probes.py")
_CACHES = ("ZENDNNL_MATMUL_WEIGHT_CACHE", "ZENDNNL_CONV_WEIGHT_CACHE", "ZENDNN_WEIGHT_CACHING")
_SLOWEST_CONVOLUTION = 30


class Check(NamedTuple):
    """The outcome of one probe."""

    name: str
    passed: bool
    detail: str


def _stale_remedy(plan: Plan, stack: Stack) -> str:
    env = plan.instances[0].env
    causes = [
        f"{name}={env[name]}"
        for name in (*_CACHES, "ZENDNNL_CONFIG_FILE")
        if env.get(name, "0") != "0"
    ]
    if causes:
        return f"ZenDNN caches weights because of {' and '.join(causes)}; unset that"
    return (
        f"this zentf keeps old weights; use --backend eigen, or run {faults.install_plugin(stack)}"
    )


def _judged(outcomes: dict[str, float | str], plan: Plan, stack: Stack) -> list[Check]:
    tolerance = 0.05 if plan.precision == "amp" else 1e-4
    saving = next(
        iter(faults.stack_warnings(stack)),
        f"run {faults.pip(stack, 'install', '--upgrade', 'keras', 'h5py')}",
    )
    slow = "oneDNN's reference code is running; unset TF_ENABLE_ONEDNN_OPTS, or use --backend eigen"
    error, ratio = "relative error {:.1e}", "{:.1f} times a matmul of the same work"
    expectations = [
        ("weights", "updated weights are used", tolerance, error, _stale_remedy(plan, stack)),
        (
            "broadcasting",
            "products broadcast",
            tolerance,
            error,
            "zentf rejects them and the hook did not step in; use --backend eigen",
        ),
        ("convolution", "convolutions are fast", _SLOWEST_CONVOLUTION, ratio, slow),
        ("saving", "a Keras model can be saved", tolerance, error, saving),
    ]
    if stack.openvino:
        mend = f"run {faults.pip(stack, 'install', '--force-reinstall', 'openvino')}"
        expectations.append(("openvino", "OpenVINO runs", 1e-4, error, mend))
    checks = []
    for probe, name, limit, form, remedy in expectations:
        outcome = outcomes.get(probe, "no result")
        passed = not isinstance(outcome, str) and outcome < limit
        seen = outcome if isinstance(outcome, str) else form.format(outcome)
        checks.append(Check(name, passed, seen if passed else f"{seen}: {remedy}"))
    return checks


def _zen_kernels(output: str, plan: Plan, stack: Stack) -> Check:
    name, kernels = "Zen kernels run", sorted(set(re.findall(r"Executing (_Zen\w+)", output)))
    if plan.backend != "zentf":
        return Check(name, True, f"not expected: the backend is {plan.backend}")
    remedy = (
        f"ZenDNN's log shows none, so the plugin did not load; run {faults.install_plugin(stack)}"
    )
    return Check(name, bool(kernels), ", ".join(kernels) or remedy)


def run_checks(plan: Plan, stack: Stack) -> list[Check]:
    """`plan` is for the program `PROBES`."""
    if not stack.tensorflow:
        return [Check("TensorFlow runs", False, faults.stack_warnings(stack)[0])]
    first = plan.instances[0]
    logging = first._replace(env=first.env | {"ZENDNNL_API_LOG_LEVEL": "3"})
    try:
        with Family() as family:
            output = run_once(family, plan._replace(instances=(logging,)), timeout=300).stdout[0]
    except Failure as failure:
        mend = faults.pip(
            stack,
            "install",
            "--force-reinstall",
            f"{stack.tensorflow_distribution}=={stack.tensorflow}",
        )
        return [Check("TensorFlow runs", False, f"{failure}; run {mend}")]
    outcomes = dict(map(json.loads, re.findall(r"^zentf-probe (\[.*\])", output, re.MULTILINE)))
    slow = [Check("TensorFlow loads", True, why)] if (why := faults.slow_import(stack)) else []
    return [*_judged(outcomes, plan, stack), _zen_kernels(output, plan, stack), *slow]
