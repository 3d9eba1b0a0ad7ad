"""`zentf-info`."""

import json
import os
from collections.abc import Sequence

from rich.console import Console

from .. import api
from ..doctor.checks import PROBES, run_checks
from ..doctor.drawing import draw, draw_checks
from ..errors import LaunchError
from ..machine.capture import write_capture
from ..planning.request import Request
from ..shared.store import FORMAT, MOST_BYTES, Store, folder_for
from ..table.parameters import PARAMETERS
from . import arguments, options
from .boundary import guarded, say

COMMAND = "zentf-info"


def _show_store(store: Store, clears: bool, as_json: bool) -> int:
    if clears:
        store.clear()
    kinds = store.summary()
    entries, size = (sum(column) for column in zip(*kinds.values(), strict=True))
    if clears and entries:
        raise LaunchError(f"cannot remove {entries} entries of {store.folder}; check who owns it")
    if as_json:
        counts = {kind: {"entries": count, "bytes": used} for kind, (count, used) in kinds.items()}
        totals = {"entries": entries, "bytes": size, "limit_bytes": MOST_BYTES, "kinds": counts}
        print(json.dumps({"format": FORMAT, "folder": store.folder, **totals}, indent=2))
    elif store.folder:
        print(f"{store.folder}: {entries} entries, {size / 1e3:.1f} kB of {MOST_BYTES >> 20} MiB")
        print(*(f"  {kind}: {count}" for kind, (count, _) in kinds.items()), sep="\n")
    else:
        print("the store is off")
    return 0


def _info(argv: list[str]) -> int:
    parser = arguments.Parser(COMMAND, "Shows the machine and what zentf-run would do on it.")
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON")
    add("--sysroot", metavar="DIR|FILE", help="describe a captured machine")
    add("--capture", metavar="FILE", help="write an archive for a bug report")
    add("--check", action="store_true", help="run short real probes under the plan")
    add(
        "--backend",
        metavar="NAME",
        type=arguments.typed(PARAMETERS["backend"].parse),
        help="as for zentf-run",
    )
    add("--cache", nargs="?", const="", metavar="DIR", help="show what is stored, and its size")
    add("--clear-cache", action="store_true", help="remove all that is stored")
    args = parser.parse_args(argv)
    if args.clear_cache or args.cache is not None:
        named = args.cache or options.from_environment(os.environ).get("cache")
        return _show_store(Store(folder_for(named, os.environ)), args.clear_cache, args.json)
    if args.check and args.sysroot:
        raise LaunchError("--check runs on this machine; drop --sysroot")
    values = options.from_environment(os.environ) | {
        name: value for name, value in vars(args).items() if value
    }
    request = Request(**{name: value for name, value in values.items() if name in Request._fields})
    machine = api.probe(args.sysroot, cpuid=True)
    if args.capture:
        write_capture(args.capture, machine, args.sysroot)
        say(COMMAND, f"wrote {args.capture}; read it with --sysroot")
    stack = arguments.make_testbed(request, needs_tensorflow=False, machine=machine).stack
    plan = api.plan([PROBES] if args.check else [], request, machine=machine)
    checks = run_checks(plan, stack) if args.check else []
    if args.json:
        found = {
            "software": stack.versions(),
            "plan": plan.as_json(),
            "checks": [each._asdict() for each in checks],
        }
        print(json.dumps(machine.as_json() | found, indent=2))
    elif args.check or not args.capture:
        draw(Console(), machine, stack, plan)
        draw_checks(Console(), checks)
    return 0 if all(check.passed for check in checks) else 1


def main(argv: Sequence[str] | None = None) -> int:
    return guarded(COMMAND, _info, argv)
