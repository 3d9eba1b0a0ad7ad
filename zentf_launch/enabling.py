"""The runtime for a process that `zentf-run` did not start, such as a notebook's kernel."""

import contextlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Mapping
from typing import Any

from .api import plan
from .cli.boundary import say
from .cli.options import from_keywords
from .errors import LaunchError
from .planning import hook
from .planning.request import Request
from .planning.settings import RECORD, is_true

_PACKAGE, _IMPORT_HOOK = "_zentf_launch", "_zentf_launch_import_hook"
_NEED_A_LAUNCH = set("instances mode log_dir python language sysroot vendor_settings".split())
_READ_AT_START = {"GLIBC_TUNABLES": "the allocator", "LD_PRELOAD": "preloaded libraries"}
_undo = contextlib.ExitStack()


def _import_hook() -> Any:
    if _IMPORT_HOOK not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(
            _IMPORT_HOOK, f"{hook.BOOTSTRAP}/{_IMPORT_HOOK}.py"
        )
        sys.modules[_IMPORT_HOOK] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[_IMPORT_HOOK])
    return sys.modules[_IMPORT_HOOK]


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _restore_variable(name: str, ours: str | None, before: str | None) -> None:
    """A value that the program has set since is its own."""
    if os.environ.get(name) == ours:
        _set_variable(name, before)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        _undo.callback(_restore_variable, name, value, os.environ.get(name))
        _set_variable(name, value)


def _say(text: str, request: Request) -> None:
    if request.quiet < 2:
        say("zentf-run", text)


def enable(**options: Any) -> None:
    """Turns the runtime on. Options are named as in `Request`; a bad one raises `LaunchError`."""
    if unfit := sorted(_NEED_A_LAUNCH & options.keys()):
        raise LaunchError(f"enable() cannot apply {unfit[0]}; start the program with zentf-run")
    request = from_keywords(options, os.environ)._replace(
        python=sys.executable, instances=None, mode=None
    )
    if request.off:
        return
    if _import_hook().is_armed():
        _import_hook().runtime().measure_gains()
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
        _set_variables(dict.fromkeys(instance.unset) | instance.env | {RECORD: instance.record})
        environ = dict(os.environ)
        if instance.pinned:
            _undo.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, instance.cpus)
    # TensorFlow has loaded the plugin by itself, which acts if the user's variable says so.
    plugin_active = imported and bool(
        is_true(os.environ.get("TF_ENABLE_ZENDNN_OPTS")) and importlib.util.find_spec("zentf")
    )
    _import_hook().arm()
    _import_hook().runtime().enable(environ, plugin_active=plugin_active)
    for warning in planned.warnings:
        _say(f"warning: {warning}", request)
    if late and not request.quiet:
        step = "call enable() before importing TensorFlow, or use" if imported else "use"
        _say(f"on, but too late for {', '.join(late)}; for those, {step} zentf-run", request)


def disable() -> None:
    """Undoes `enable()`, or the hook of `zentf-run`: every patch comes off, and every build goes.

    Threads that TensorFlow has started, and a plugin that it has loaded, stay as they are.
    """
    if _IMPORT_HOOK in sys.modules:
        _import_hook().disarm()
    _undo.close()


def report() -> Any:
    """The report so far. It prints as a table, and renders in a notebook."""
    if f"{_PACKAGE}.runtime" in sys.modules or _import_hook().is_armed():
        return _import_hook().runtime().report()
    from .runtime.reporting.report import Report

    return Report(hints=["the runtime is off: use zentf-run, or call zentf_launch.enable() first"])
