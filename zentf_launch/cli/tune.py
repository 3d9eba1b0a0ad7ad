"""`zentf-tune`."""

import argparse
import functools
import os
import shlex
import tempfile
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..bench.cases import Case, cases_for, suite_name
from ..errors import LaunchError
from ..launching.family import Family
from ..planning.program import is_model_file
from ..planning.request import Request
from ..table.parameters import PARAMETERS
from ..table.reading import read_table, user_table
from ..table.writing import check_storable, store
from ..tuner.entries import Tunable
from ..tuner.journal import Journal
from ..tuner.objectives import ModelObjective, ScriptObjective
from ..tuner.search import Objective, Search, Settings, Trial, describe
from ..tuner.shapes import tune_shapes
from ..tuner.space import dimensions, narrowed
from . import arguments
from .boundary import guarded, say

COMMAND = "zentf-tune"


def _arguments(argv: list[str]) -> argparse.Namespace:
    parser = arguments.Parser(
        COMMAND, "Finds the best settings for a program, and stores them for zentf-run."
    )
    add = parser.add_argument
    add("program", metavar="SCRIPT|MODEL", help="a script, a suite model or a model file")
    add("args", nargs=argparse.REMAINDER, metavar="ARGS", help="the script's own arguments")
    add("--budget", type=arguments.positive, default=600, metavar="SECONDS", help="default 600")
    add(
        "--table",
        metavar="FILE",
        default=os.environ.get("ZENTF_RUN_TABLE"),
        help="where to store the result",
    )
    add("--metric", type=arguments.pattern, metavar="REGEX", help="minimise group 1, not wall time")
    add("--maximize", action="store_true", help="a higher --metric is better")
    add("--shapes", action="store_true", help="also tune the matmul variant for each product")
    add("--instances", action="store_true", help="also search the number of instances")
    add("--search", metavar="LIST", help="search only these parameters")
    add(
        "--precision",
        type=arguments.typed(PARAMETERS["precision"].parse),
        metavar="NAME",
        help="tune at this precision",
    )
    add("--amp", dest="precision", action="store_const", const="amp", help="--precision amp")
    parser.add_model_options()
    args = parser.parse_args(argv)
    if args.args and (suite_name(args.program) or is_model_file(args.program)):
        # A model takes no arguments, so what follows it is ours.
        args = parser.parse_args([*args.args, *argv[: len(argv) - len(args.args)]])
    if args.maximize and not args.metric:
        raise LaunchError("--maximize needs --metric REGEX")
    if args.metric and not args.metric.groups:
        raise LaunchError("--metric needs a group around the number, as in 'loop: ([0-9.]+)'")
    return args


def _case(args: argparse.Namespace) -> Case:
    if (
        not suite_name(args.program)
        and os.path.isfile(args.program)
        and os.access(args.program, os.X_OK)
        and not is_model_file(args.program)
    ):
        return Case(args.program, script=(args.program, *args.args))
    case = cases_for(args.program, args.batch, args.input_shape, args.args)[0]
    if not case.script and (args.metric or args.check):
        raise LaunchError("--metric and --check read a script's output; a model needs neither")
    return case


def _outcome(trial: Trial) -> str:
    return f"{trial.gain:.2f}" if trial.gain else f"{trial.status}: {trial.detail}"


def _show(trials: Sequence[Trial]) -> None:
    table = Table("settings", "gain over the default", box=box.SIMPLE_HEAD, pad_edge=False)
    for trial in sorted([Trial({}, "ok", 1.0), *trials], key=lambda trial: -(trial.gain or 0)):
        table.add_row(Text(describe(trial.settings)), Text(_outcome(trial)))
    Console().print(table)


def _conclude(
    search: Search,
    objective: Objective,
    best: Settings,
    target: Tunable,
    precision: str,
    table: str,
) -> None:
    if best:
        say(COMMAND, f"confirming {describe(best)} against the default in fresh runs")
    found = search.confirm(objective, best) if best else None
    if search.cut_short:
        print("The budget ended the search early; a larger --budget may find more.")
    named = table if table != user_table(os.environ) else None
    if found is None or found.verdict != "faster":
        print("Nothing clearly beats the default, so nothing was stored.")
        if (not named or os.path.exists(named)) and (
            earlier := target.entry_in_use(named, precision)
        ):
            file, name = earlier
            programs = (
                each.match.get("program", "*") for each in read_table(file) if each.name == name
            )
            shared = any("*" in each for each in programs)
            advice = "it serves other programs too" if shared else "you can delete it"
            print(f"The entry {name!r} in {file} still applies; {advice}.")
        return
    gain = (
        f"{found.ratio:.2f} ({found.low:.2f}-{found.high:.2f}) times the default in "
        f"{found.rounds} pairs"
    )
    store(
        table,
        target.entries(best, precision, table, f"zentf-tune: {gain} on {target.testbed.machine}"),
    )
    print(f"Stored {describe(best)}: {gain}, in {table}")
    in_use = target.entry_in_use(named, precision)
    if in_use and in_use[0] != table:
        print(
            f"The entry {in_use[1]!r} in {in_use[0]} goes before it; delete that, or use --table."
        )
        named = table
    flags = [
        *(["--table", named] if named else []),
        *(["--mode", "throughput"] if "instances" in best else []),
    ]
    flags += ["--precision", precision] if precision != "fp32" else []
    print(f"It applies to: {shlex.join(['zentf-run', *flags, *target.case.command])}")


def _tune(argv: list[str]) -> int:
    args = _arguments(argv)
    case, table = _case(args), args.table or user_table(os.environ)
    if not table:
        raise LaunchError("there is no home folder to keep the result in; pass --table FILE")
    check_storable(table)
    testbed = arguments.make_testbed(
        Request(python=args.python, precision=args.precision), needs_tensorflow=not case.script
    )
    target, python = Tunable(testbed, case), testbed.stack.python
    default = target.contender({})
    contender = functools.partial(target.contender, precision=default.plan.precision)
    space = narrowed(dimensions(testbed, default.plan, args.instances), args.search)
    say(
        COMMAND,
        f"{case.model} will be run many times, for up to {args.budget:g} s; "
        "whatever it writes, it writes each time",
    )
    for warning in default.plan.warnings:
        say(COMMAND, f"warning: {warning}")
    changed = os.path.getmtime(case.model) if os.path.exists(case.model) else None
    journal = Journal(
        (
            case,
            os.getcwd(),
            changed,
            str(testbed.machine),
            testbed.stack,
            args.metric,
            args.maximize,
            args.check,
            args.precision,
        )
    )

    def finished(trial: Trial) -> None:
        journal.add(trial)
        say(COMMAND, f"{describe(trial.settings)}: {_outcome(trial)}")

    search = Search(args.budget, finished, journal.read())
    if search.known:
        say(COMMAND, f"going on from {len(search.known)} finished trial(s)")
    try:
        with Family() as family, tempfile.TemporaryDirectory() as folder:
            objective: Objective
            if case.script:
                objective = ScriptObjective(
                    family, case, contender, args.budget, args.metric, args.maximize, args.check
                )
            else:
                objective = ModelObjective(family, case, contender, python, folder)
            if args.shapes:
                timed, rules = tune_shapes(family, case, default, python, folder, args.budget)
                say(
                    COMMAND,
                    f"{timed} product(s) with static shapes; "
                    f"another variant is faster for {len(rules)}",
                )
                space.insert(0, lambda best: [{"rules": rules}] if rules else [])
            try:
                best = search.best(objective, space)
            finally:
                _show(search.trials)
            _conclude(search, objective, best, target, default.plan.precision, table)
    except KeyboardInterrupt:
        say(COMMAND, f"interrupted; the same command goes on from the trials in {journal.path}")
        raise
    journal.discard()
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return guarded(COMMAND, _tune, argv)
