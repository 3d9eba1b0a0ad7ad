"""A plan as text: for people, or for a shell."""

import re
import shlex
from collections.abc import Mapping

from ..errors import LaunchError
from ..machine.cpulist import format_list
from ..planning.plans import OFF, Plan
from ..planning.settings import RECORD


def explanation(plan: Plan) -> str:
    first = plan.instances[0]
    lines = [f"plan:    {plan}"]
    if first.argv:
        lines.append(f"command: {shlex.join(first.argv)}")
    if plan.backend == OFF:
        return "\n".join(lines)
    lines.append(f"table:   {', '.join(plan.table) if plan.table else 'no entry matched'}")
    for index, instance in enumerate(plan.instances):
        threads = instance.env.get("OMP_NUM_THREADS")
        memory = (
            f", memory from node {format_list(instance.memory_nodes)}"
            if instance.memory_nodes
            else ""
        )
        where = f"{'pinned to' if instance.pinned else 'free on'} CPUs {format_list(instance.cpus)}"
        lines.append(f"instance {index}: {threads} thread(s), {where}{memory}")
    lines.append("")
    for name, reason in plan.reasons.items():
        setting = (
            f"{name}={shlex.quote(first.env[name])}" if name in first.env else f"{name} (unset)"
        )
        lines.append(f"{setting:42} # {reason}")
    return "\n".join(lines)


def exports(plan: Plan, environ: Mapping[str, str]) -> str:
    if len(plan.instances) > 1:
        raise LaunchError("--print-env describes one process; use --dry-run --json for several")
    instance = plan.instances[0]
    wanted = instance.environment(environ)
    # Names come from the environment too, where they can be any text.
    safe = re.compile(r"[A-Za-z_]\w*", re.ASCII).fullmatch
    lines = [f"unset {name}" for name in environ if name not in wanted and safe(name)]
    restored = [name for name in wanted if wanted[name] != environ.get(name) and safe(name)]
    names = dict.fromkeys([*instance.env, *restored, *[RECORD] * bool(instance.record)])
    return "\n".join(lines + [f"export {name}={shlex.quote(wanted[name])}" for name in names])
