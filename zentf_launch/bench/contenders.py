"""The ways of running a case that are compared. Each is a real `Plan`."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import api
from ..errors import LaunchError, nearest
from ..machine import Machine
from ..planning.hook import IDLE, set_hook
from ..planning.plans import Instance, Plan
from ..planning.program import resolve
from ..planning.request import Request
from ..planning.settings import Settings, users_environment
from ..planning.stack import Stack

BASELINE, BF16_PEER, EXPERT, WARM = "plain", "openvino-bf16", "expert", "warm"
TORCH = "torch"
# These contenders convert the model, and run it without TensorFlow.
NNCF_PEERS = ("nncf", "nncf-weights")
PEERS = ("openvino", BF16_PEER, *NNCF_PEERS)
# Name: (what it is, its options).
CONTENDERS: dict[str, tuple[str, dict[str, Any]]] = {
    BASELINE: ("plain python, without any installed plugin", {}),
    "launcher": ("zentf-run with no flags", {}),
    **{name: (f"--backend {name}", {"backend": name}) for name in ("zentf", "onednn", "eigen")},
    "amp": ("--amp", {"precision": "amp"}),
    "force-amp": ("--force-amp", {"force_amp": True}),
    "int8": ("--int8", {"precision": "int8"}),
    "tensorflow": ("--engine tensorflow", {"engine": "tensorflow"}),
    "repeatable": ("--repeatable", {"repeatable": True}),
    "frozen": ("--frozen-weights", {"frozen_weights": True}),
    WARM: ("zentf-run on a script that it has run before, with what it stored then", {}),
    "amd": ("AMD's script as it is", {"vendor_settings": True}),
    "amd-threads": ("AMD's script with its thread count corrected", {"vendor_settings": True}),
    "openvino": ("OpenVINO in fp32", {}),
    BF16_PEER: ("OpenVINO in bf16, where the CPU has it", {}),
    "nncf": ("OpenVINO, with weights and activations in int8 by NNCF", {}),
    "nncf-weights": ("OpenVINO, with weights alone in int8 by NNCF", {}),
    EXPERT: ("plain python, with the eager code of a case put into a tf.function", {}),
    TORCH: ("the same Keras code on its PyTorch back end, for the three heavy fits", {}),
    "plain-again": ("the baseline a second time, which shows the noise", {}),
}


class Contender(NamedTuple):
    """One way of running a case."""

    name: str
    plan: Plan


class Testbed(NamedTuple):
    """What all the contenders share."""

    machine: Machine
    stack: Stack
    request: Request

    def _plain(self, command: Sequence[str], *, on_torch: bool = False) -> Plan:
        environ = users_environment(os.environ)
        settings = Settings(environ, override=True)
        if self.stack.plugin:
            # An installed plugin turns off op fusion. The hook does nothing here but skip it.
            settings.force("TF_ENABLE_ZENDNN_OPTS", 0, "the baseline")
            set_hook(settings, IDLE)
        if on_torch:
            settings.force("KERAS_BACKEND", TORCH, "the contender")
        env = {name: value for name, value in settings.values.items() if value is not None}
        argv = resolve(command, self.request.python, environ).argv
        return Plan(
            BASELINE,
            "fp32",
            (Instance(argv, self.machine.budget.cpus, env, record=settings.record()),),
            {},
        )

    def contender(self, name: str, command: Sequence[str], **options: Any) -> Contender:
        if name in (*PEERS, "int8") and not self.stack.openvino:
            raise LaunchError("OpenVINO is not installed; run pip install openvino")
        if name == BF16_PEER and not self.machine.cpu.fast_bf16:
            raise LaunchError(f"{name} needs a CPU with bf16; compare with openvino")
        if name in (BASELINE, "plain-again", EXPERT, TORCH, *PEERS):
            return Contender(name, self._plain(command, on_torch=name == TORCH))
        options |= CONTENDERS[name][1] if name in CONTENDERS else {}
        if name == WARM:
            options["cache"] = tempfile.mkdtemp(prefix="zentf-bench-")
            atexit.register(shutil.rmtree, options["cache"], ignore_errors=True)
        if name == "amd-threads":
            options["threads"] = self.machine.threads
        return Contender(
            name, api.plan(command, self.request._replace(**options), machine=self.machine)
        )


def chosen(text: str, testbed: Testbed) -> list[str]:
    """The default pair and those named. `all` leaves out what cannot run here."""
    names = [BASELINE, "launcher"]
    for name in text.lower().replace(",", " ").split():
        if name == "all":
            absent = {"plain-again", EXPERT, WARM, TORCH, *NNCF_PEERS}
            absent |= set() if testbed.stack.openvino else {*PEERS, "int8"}
            absent |= set() if testbed.machine.cpu.fast_bf16 else {BF16_PEER}
            absent |= set() if testbed.stack.plugin else {"zentf", "amd", "amd-threads"}
            names += [each for each in CONTENDERS if each not in absent]
        elif name in CONTENDERS:
            testbed.contender(name, ())
            names.append(name)
        else:
            raise LaunchError(
                f"unknown contender {name!r}; did you mean {nearest(name, CONTENDERS)}? See --list"
            )
    return list(dict.fromkeys(names))
