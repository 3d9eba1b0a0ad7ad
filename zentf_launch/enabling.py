"""The runtime for a process that `zentf-run` did not start, such as a notebook's kernel."""

import importlib
import importlib.util
import os
import sys
from typing import Any

from .api import plan
from .cli.options import from_keywords
from .errors import LaunchError
from .planning import hook
from .planning.request import Request
from .planning.settings import RECORD, is_true

_ALARM = "_zentf_launch_alarm"
_NEED_A_LAUNCH = {
    "instances",
    "mode",
    "log_dir",
    "python",
    "language",
    "sysroot",
    "vendor_settings",
}
_READ_AT_START = {"GLIBC_TUNABLES": "the allocator", "LD_PRELOAD": "preloaded libraries"}


def _alarm() -> Any:
    if _ALARM not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(_ALARM, f"{hook.BOOTSTRAP}/{_ALARM}.py")
        sys.modules[_ALARM] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[_ALARM])
    return sys.modules[_ALARM]


def _say(text: str, request: Request) -> None:
    if request.quiet < 2:
        print(f"zentf-run: {text}", file=sys.stderr)


def enable(**options: Any) -> None:
    """Turns the runtime on. Options are named as in `Request`; a bad one raises `LaunchError`."""
    if unfit := sorted(_NEED_A_LAUNCH & options.keys()):
        raise LaunchError(f"enable() cannot apply {unfit[0]}; start the program with zentf-run")
    request = from_keywords(options, os.environ)._replace(
        python=sys.executable, instances=None, mode=None
    )
    if _ALARM in sys.modules:
        _alarm().runtime().measure_gains()
        if late := [name for name in options if name not in ("quiet", "verbose")]:
            _say(f"the runtime is on already; too late for {', '.join(late)}", request)
        return
    planned = plan((), request)
    (instance,) = planned.instances
    late = [
        what
        for name, what in _READ_AT_START.items()
        if instance.env.get(name) != os.environ.get(name)
    ]
    imported = "tensorflow" in sys.modules
    if imported:
        late = ["the backend", "threads", *["CPUs"] * instance.pinned, *late]
        environ = os.environ | {hook.VARIABLE: instance.env[hook.VARIABLE]}
    else:
        for name in instance.unset:
            os.environ.pop(name, None)
        os.environ.update(instance.env | {RECORD: instance.record})
        environ = dict(os.environ)
        if instance.pinned:
            os.sched_setaffinity(0, instance.cpus)
    # TensorFlow has loaded the plugin by itself, which acts if the user's variable says so.
    plugin_active = imported and bool(
        is_true(os.environ.get("TF_ENABLE_ZENDNN_OPTS")) and importlib.util.find_spec("zentf")
    )
    _alarm().runtime().enable(environ, plugin_active=plugin_active)
    for warning in planned.warnings:
        _say(f"warning: {warning}", request)
    if late and not request.quiet:
        step = "call enable() before importing TensorFlow, or use" if imported else "use"
        _say(f"on, but too late for {', '.join(late)}; for those, {step} zentf-run", request)


def report() -> Any:
    """The report so far. It prints as a table, and renders in a notebook."""
    if _ALARM in sys.modules:
        return _alarm().runtime().report()
    from .runtime.reporting.report import Report

    return Report(hints=["the runtime is off: use zentf-run, or call zentf_launch.enable() first"])
