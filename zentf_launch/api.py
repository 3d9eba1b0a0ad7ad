"""The public Python interface: the same `Machine` and `Plan` that the commands use."""

import os
from collections.abc import Mapping, Sequence

from .errors import LaunchError
from .machine import Machine, probe
from .planning.planner import make_plan
from .planning.plans import Plan
from .planning.program import resolve
from .planning.request import Request
from .planning.settings import users_environment
from .planning.stack import inspect
from .shared.store import Store, folder_for
from .table.reading import BUILT_IN, read_table, read_tables

__all__ = ["LaunchError", "Machine", "Plan", "Request", "plan", "probe"]


def plan(
    command: Sequence[str] = (),
    request: Request | None = None,
    *,
    machine: Machine | None = None,
    environ: Mapping[str, str] | None = None,
) -> Plan:
    """What `zentf-run` would do with `command`. Raises `LaunchError` for what it would refuse."""
    request = request or Request()
    environ = os.environ if environ is None else environ
    theirs = users_environment(environ)
    program = resolve(command, request.python, theirs)
    if request.off:
        return Plan.unchanged(program.argv)
    stack = inspect(program.python, theirs)
    table = []
    if not (request.no_table or request.vendor_settings):
        store = Store(folder_for(request.cache, theirs))
        table = read_tables(request.table, program.script, theirs, store)
        # Every built-in entry is about zentf, and the TOML parser is a tenth of a launch.
        if stack.plugin or request.language != "python":
            table += read_table(BUILT_IN)
    machine = machine or probe(request.sysroot, theirs)
    found = make_plan(machine, stack, program, request, environ, table)
    return found._replace(audits_all=request.audit == "all")
