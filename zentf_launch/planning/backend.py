"""Which library computes, and in what precision."""

from typing import NamedTuple

from ..errors import LaunchError
from ..machine import Machine
from ..shared.engine_table import ENGINES, choosable
from . import faults
from .plans import Plan
from .request import Request
from .settings import Settings, is_true
from .stack import Stack

_SLOW_CONVOLUTION = (
    "oneDNN's convolutions can be 500 times slower on this TensorFlow without AVX-512"
)


class Choice(NamedTuple):
    """A decision with its reason."""

    value: str
    reason: str
    warnings: tuple[str, ...] = ()


def _stock_backend(machine: Machine, stack: Stack, settings: Settings) -> Choice:
    slow = faults.has_slow_onednn_convolution(machine, stack)
    theirs = is_true(settings.inherited("TF_ENABLE_ONEDNN_OPTS"))
    if theirs is not None:
        warning = f"TF_ENABLE_ONEDNN_OPTS is on, but {_SLOW_CONVOLUTION}; unset it"
        warnings = (warning,) if theirs and slow else ()
        return Choice("onednn" if theirs else "eigen", "you set TF_ENABLE_ONEDNN_OPTS", warnings)
    if slow:
        return Choice("eigen", _SLOW_CONVOLUTION)
    on_windows_x86 = machine.system == "win32" and machine.cpu.arch == "x86_64"
    onednn = on_windows_x86 or (machine.system == "linux" and machine.cpu.tensorflow_picks_onednn)
    return Choice("onednn" if onednn else "eigen", "TensorFlow's own choice for this CPU")


def plugin_fault(machine: Machine, stack: Stack) -> str | None:
    cpu = machine.cpu
    if cpu.arch and (cpu.arch != "x86_64" or (cpu.flags and "avx2" not in cpu.flags)):
        return "zentf needs an x86-64 CPU with AVX2; use --backend auto"
    return faults.plugin_fault(stack)


def choose_backend(machine: Machine, stack: Stack, request: Request, settings: Settings) -> Choice:
    if request.backend in ("onednn", "eigen"):
        slow = request.backend == "onednn" and faults.has_slow_onednn_convolution(machine, stack)
        warnings = (f"{_SLOW_CONVOLUTION}; prefer --backend eigen",) if slow else ()
        return Choice(request.backend, f"--backend {request.backend}", warnings)
    if request.language != "python":
        return Choice("zentf", f"a {request.language} program loads the plugin itself")
    fault = plugin_fault(machine, stack)
    if request.backend == "zentf":
        if fault:
            raise LaunchError(f"--backend zentf: {fault}")
        return Choice("zentf", "--backend zentf")
    stock = _stock_backend(machine, stack, settings)
    wanted = is_true(settings.inherited("TF_ENABLE_ZENDNN_OPTS"))
    if wanted and not fault:
        return Choice("zentf", "you set TF_ENABLE_ZENDNN_OPTS")
    if stack.plugin is None or stack.tensorflow is None or wanted is False:
        return stock
    if fault:
        return stock._replace(warnings=(*stock.warnings, f"not using the plugin: {fault}"))
    if machine.cpu.zen_generation and not is_true(settings.inherited("TF_ENABLE_ONEDNN_OPTS")):
        return Choice("zentf", "zentf is installed, matches TensorFlow, and the CPU is AMD Zen")
    return stock


def without_plugin(backend: Choice, machine: Machine, stack: Stack, settings: Settings) -> Choice:
    """For a Python program that loads no hook, and so none of the plugin's workarounds."""
    return _stock_backend(machine, stack, settings) if backend.value == "zentf" else backend


def with_plugin_for_all(plan: Plan) -> Plan:
    """For the drop-in script, which like AMD's turns zentf on for whatever the shell starts."""
    if plan.backend != "zentf":
        return plan
    instances = tuple(
        each._replace(
            env=each.env | {"TF_ENABLE_ZENDNN_OPTS": "1"},
            unset=tuple(name for name in each.unset if name != "TF_ENABLE_ZENDNN_OPTS"),
        )
        for each in plan.instances
    )
    warnings = (*plan.warnings, faults.OF_THE_PLUGIN_ALONE)
    return plan._replace(instances=instances, warnings=warnings)


def tuned_backend(
    name: str, origin: str, machine: Machine, stack: Stack, request: Request, settings: Settings
) -> Choice | None:
    """A table's backend, unless the user chose one or it is not safe here."""
    switches = map(settings.inherited, ("TF_ENABLE_ZENDNN_OPTS", "TF_ENABLE_ONEDNN_OPTS"))
    if name == "auto" or request.backend not in (None, "auto") or any(switches):
        return None
    unsafe = name == "zentf" and plugin_fault(machine, stack)
    return None if unsafe or request.language != "python" else Choice(name, origin)


def choose_precision(machine: Machine, request: Request, settings: Settings) -> Choice:
    if request.force_amp:
        if request.precision in ("fp32", "bf16", "int8"):
            raise LaunchError(f"--force-amp contradicts --precision {request.precision}; drop one")
        return Choice("amp", "--force-amp")
    wanted, origin = request.precision, f"--precision {request.precision}"
    if wanted is None and is_true(settings.environ.get("TF_ZENDNN_PLUGIN_BF16")):
        wanted, origin = "amp", "TF_ZENDNN_PLUGIN_BF16"
    if wanted in (None, "fp32", "bf16", "int8"):
        return Choice(wanted or "fp32", origin if wanted else "fp32 unless asked")
    if machine.cpu.fast_bf16:
        return Choice("amp", f"{origin}, and bf16 is native")
    warning = "this CPU has no native bf16, so AMP stays fp32; --force-amp computes in bf16 anyway"
    return Choice("fp32", "no native bf16", (warning,) if wanted == "amp" else ())


def with_int8_checked(precision: Choice, request: Request, stack: Stack) -> Choice:
    if precision.value != "int8":
        unused = "--int8-tolerance does nothing without --int8; add that"
        return (
            precision._replace(warnings=(*precision.warnings, unused))
            if request.int8_tolerance
            else precision
        )
    engine = next(row for row in ENGINES if row.has_int8)
    needs = f"--int8 needs {engine.title}"
    if request.engine not in (None, "auto", engine.name):
        raise LaunchError(f"{needs}, which --engine {request.engine} forbids; drop one")
    if engine.name not in stack.engines():
        step = faults.pip(stack, "install", str(engine.package))
        warning = f"{needs}, which is not installed, so this runs in fp32; run {step}"
        return Choice("fp32", f"no {engine.title}", (warning,))
    return precision


def check_engine(request: Request, stack: Stack) -> None:
    for row in choosable():
        if request.engine == row.name and row.name not in stack.engines():
            raise LaunchError(
                f"--engine {row.name}: {row.title} is not installed; "
                f"run {faults.pip(stack, 'install', str(row.package))}"
            )


def set_backend(
    settings: Settings, backend: Choice, precision: Choice, hooked: bool = False
) -> None:
    for name, variable in (("zentf", "TF_ENABLE_ZENDNN_OPTS"), ("onednn", "TF_ENABLE_ONEDNN_OPTS")):
        on, theirs = backend.value == name, settings.inherited(variable)
        if on and hooked and name == "zentf":
            reason = "the hook turns the plugin on, so that no child has it without its workarounds"
            settings.force(variable, None, f"backend zentf: {backend.reason}; {reason}")
            continue
        if theirs and is_true(theirs) == on:
            settings.offer(variable, theirs, "")
            continue
        settings.force(variable, int(on), f"backend {backend.value}: {backend.reason}")
        if theirs and not backend.reason.startswith("--"):
            settings.warnings.append(
                f"{variable}={theirs} does not fit backend {backend.value}; using {int(on)}"
            )
    if backend.value == "zentf" or "TF_ZENDNN_PLUGIN_BF16" in settings.environ:
        reason = f"precision {precision.value}: {precision.reason}"
        if hooked and precision.value == "amp":
            reason = "the hook chooses what to lower; the plugin would round ids too"
        by_plugin = precision.value == "amp" and backend.value == "zentf" and not hooked
        settings.force("TF_ZENDNN_PLUGIN_BF16", int(by_plugin), reason)
