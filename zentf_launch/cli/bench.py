"""`zentf-bench`."""

import argparse
import datetime
import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from .. import __version__
from ..bench import corpus, report
from ..bench.cases import Case, cases_for, catalog, default_cases, programs
from ..bench.contenders import CONTENDERS, EXPERT, PEERS, TORCH, Contender, Testbed, chosen
from ..bench.pairing import Method, measure_models
from ..bench.results import Measurement
from ..bench.scripts import Reading, measure_script
from ..bench.workers import BadModel
from ..errors import LaunchError
from ..planning.request import Request
from . import arguments
from .boundary import guarded, say

COMMAND = "zentf-bench"
_OF_SCRIPTS = ("time", "tolerance")
_LOOP = "loop: "


def _parser() -> arguments.Parser:
    parser = arguments.Parser(COMMAND, "Compares ways of running models with plain python.")
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="a suite name, a model file, or SCRIPT -- ARGS")
    add("--contenders", default="", metavar="LIST", help="more to compare, or all")
    add(
        "--instances",
        type=arguments.count,
        metavar="N",
        help="add N instances, by summed throughput",
    )
    add("--quick", action="store_true", help="fewer models and shorter rounds")
    add("--rounds", type=arguments.count, metavar="N", help="turns for each contender")
    add(
        "--timeout",
        type=arguments.positive,
        default=300,
        metavar="SECONDS",
        help="for one step or run",
    )
    add("--time", type=arguments.pattern, metavar="REGEX", help="captures a script's own seconds")
    add("--tolerance", type=arguments.positive, metavar="X", help="for the numbers in its answers")
    add("--table", metavar="FILE", help="the tuned table for the launcher")
    add("--no-table", action="store_true", help="use no table")
    add("--cache", metavar="DIR", help="a store for the launcher, which otherwise has none")
    add("--json", action="store_true", help="print JSON")
    add("--csv", nargs="?", const="-", metavar="FILE", help="write CSV, or print it")
    add("--list", action="store_true", help="show the models and contenders")
    add("--corpus", action="store_true", help="time whole programs on other people's packages")
    add(
        "--corpus-dir",
        type=Path,
        default=Path("zentf-corpus"),
        metavar="DIR",
        help="for the corpus's environment, results and chart",
    )
    parser.add_model_options()
    return parser


def _list(as_json: bool, of_corpus: bool) -> int:
    listing = {
        "models": {name: entry["about"] for name, entry in catalog().items()},
        "programs": {
            x: path.read_text().split("\n")[0].strip('"') for x, path in programs().items()
        },
        "contenders": {name: about for name, (about, _) in CONTENDERS.items()},
    }
    if of_corpus:
        about = "{field}: {package}, {kind}".format_map
        listing = {"workloads": {name: about(entry) for name, entry in corpus.catalog().items()}}
    if as_json:
        print(json.dumps(listing, indent=2))
        return 0
    for title, entries in listing.items():
        print(f"{title}:", *(f"  {name:24}{text}" for name, text in entries.items()), sep="\n")
    return 0


def _contenders(
    case: Case, names: list[str], testbed: Testbed, instances: int | None
) -> list[Contender]:
    converts = not (case.script or case.has("training") or case.has("keras") or case.kind == "bf16")
    names = [name for name in names if name != EXPERT] + [EXPERT] * case.has("own_code")
    names = [name for name in names if name != TORCH or case.has("portable")]
    found = [
        testbed.contender(name, case.command) for name in names if converts or name not in PEERS
    ]
    if instances:
        found.append(testbed.contender(f"instances-{instances}", case.command, instances=instances))
    return found


def _reading(case: Case, args: argparse.Namespace) -> Reading:
    if case.model not in programs():
        return Reading(args.check, args.time, args.tolerance)
    # A program that prints its loop's time is compared by that, and any other as a whole.
    prints_time = _LOOP in programs()[case.model].read_text()
    loop = re.compile(_LOOP + r"(\S+)") if prints_time else None
    return Reading(args.check or corpus.ANSWER, args.time or loop, args.tolerance)


def _measured(
    cases: list[Case],
    names: list[str],
    testbed: Testbed,
    args: argparse.Namespace,
    step: Callable[[str], None],
) -> Iterator[list[Measurement]]:
    method = Method(6, 0.15, 1.5) if args.quick else Method()
    method = method._replace(rounds=args.rounds or method.rounds, timeout=args.timeout)
    # The products of a sweep share their processes; every model gets fresh ones.
    for _, group in itertools.groupby(cases, lambda case: "sweep" if case.kind else case):
        own = list(group)
        contenders = _contenders(own[0], names, testbed, args.instances)
        if own[0].script:
            slow = method._replace(rounds=args.rounds or 6)
            yield measure_script(own[0], contenders, slow, _reading(own[0], args), step)
        else:
            brisk = method._replace(turn_seconds=0.1, warm_seconds=1) if own[0].kind else method
            try:
                yield from measure_models(own, contenders, testbed.stack.python, brisk, step)
            except BadModel as error:
                args.problems.append(error)
                yield [Measurement(own[0], each, "crash", str(error)) for each in contenders]


def _versions(testbed: Testbed) -> dict[str, Any]:
    versions = testbed.stack.versions() | {"zentf_launch": __version__}
    return {name: version for name, version in versions.items() if name != "python"}


def _json(rows: list[report.Row], testbed: Testbed) -> str:
    head = {"format": 1, "date": datetime.date.today().isoformat()}
    head |= {"machine": testbed.machine.as_json(), "versions": _versions(testbed)}
    means = report.geometric_means(rows)
    return json.dumps(head | {"results": rows, "geometric_means": means}, indent=2)


def _write(rows: list[report.Row], testbed: Testbed, args: argparse.Namespace) -> None:
    versions = _versions(testbed)
    if args.json:
        print(_json(rows, testbed))
    elif args.csv != "-":
        software = ", ".join(f"{name} {version}" for name, version in versions.items() if version)
        report.draw(Console(), rows, f"{testbed.machine}\n{software}")
    context: dict[str, Any] = {"machine": str(testbed.machine), **versions}
    if args.csv == "-":
        report.write_csv(sys.stdout, rows, context)
    elif args.csv:
        with open(args.csv, "w", newline="", encoding="utf-8", errors="backslashreplace") as file:
            report.write_csv(file, rows, context)


def _check_outputs(args: argparse.Namespace) -> None:
    """Before the run, which is long."""
    if args.csv and args.csv != "-" and not args.csv.lower().endswith((".csv", ".txt")):
        # In `--csv model.keras` the word is a model, and must not be overwritten.
        args.models.insert(0, args.csv)
        args.csv = "-"
    if args.csv == "-" and args.json:
        raise LaunchError("--json and --csv would both print; give --csv a FILE.csv")
    if args.csv and args.csv != "-":
        target = args.csv if os.path.exists(args.csv) else os.path.dirname(args.csv) or "."
        if os.path.isdir(args.csv) or not os.access(target, os.W_OK):
            raise LaunchError(f"cannot write {args.csv}; name another file")


def _bench_corpus(args: argparse.Namespace) -> int:
    for option in (*"contenders instances cache batch input_shape check".split(), *_OF_SCRIPTS):
        if getattr(args, option):
            raise LaunchError(f"--corpus takes no --{option.replace('_', '-')}; drop one")
    names, folder = corpus.chosen(args.models, args.quick), args.corpus_dir
    try:
        (folder / "results").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        step = "name another --corpus-dir"
        raise LaunchError(f"cannot make {folder}: {error.strerror}; {step}") from None
    python = args.python or corpus.environment(folder, partial(say, COMMAND))
    testbed = arguments.make_testbed(Request(python=python, no_table=True), needs_tensorflow=True)
    method = Method(rounds=args.rounds or (1 if args.quick else 3), timeout=args.timeout)
    context = {"machine": str(testbed.machine), "rounds": method.rounds, **_versions(testbed)}
    rows: list[report.Row] = []
    try:
        for at, name in enumerate(names, 1):
            path = folder / "results" / f"{name}.json"
            if earlier := corpus.finished(path, context):
                say(COMMAND, f"{name} was done earlier; delete {path} to time it again")
                rows += earlier
                continue
            say(COMMAND, f"{name}, {at} of {len(names)}")
            rows += (found := corpus.measure(name, testbed, method))
            path.write_text(json.dumps({"context": context, "results": found}, indent=2))
    finally:
        if rows:
            (folder / "corpus.json").write_text(_json(rows, testbed))
            (folder / "corpus.svg").write_text(
                corpus.chart_of(rows, testbed.machine.cpu.brand or "")
            )
            _write(rows, testbed, args)
    return int(any(row["status"] != "ok" for row in rows))


def _bench(argv: list[str]) -> int:
    end = argv.index("--") if "--" in argv else len(argv)
    args = _parser().parse_intermixed_args(argv[:end], argparse.Namespace(problems=[]))
    if args.list:
        return _list(args.json, args.corpus)
    _check_outputs(args)
    if args.corpus:
        return _bench_corpus(args)
    named = [
        case
        for name in args.models
        for case in cases_for(name, args.batch, args.input_shape, argv[end + 1 :])
    ]
    cases = list(dict.fromkeys(named)) or default_cases(args.quick, args.batch)
    for option in _OF_SCRIPTS:
        if getattr(args, option) and not any(case.script for case in cases):
            raise LaunchError(f"--{option} is for scripts; name one, or drop the option")
    request = Request(
        python=args.python, table=args.table, no_table=args.no_table, cache=args.cache
    )
    testbed = arguments.make_testbed(
        request, needs_tensorflow=not all(case.script for case in cases)
    )
    names = chosen(args.contenders, testbed)
    contenders = _contenders(cases[0], names, testbed, args.instances)
    for warning in dict.fromkeys(warning for each in contenders for warning in each.plan.warnings):
        say(COMMAND, f"warning: {warning}")
    rows: list[report.Row] = []
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    try:
        with Progress(
            *columns,
            console=console,
            transient=True,
            refresh_per_second=1,
            disable=not console.is_terminal,
        ) as progress:
            task = progress.add_task("", total=len(cases))

            def step(doing: str) -> None:
                case = cases[min(int(progress.tasks[0].completed), len(cases) - 1)]
                progress.update(task, description=f"{case.model} {case.variant}: {doing}")

            for results in _measured(cases, names, testbed, args, step):
                rows += [result.row(results[0]) for result in results]
                progress.advance(task)
    finally:
        # Also after Ctrl-C: what is finished is worth having.
        if rows and (len(args.problems) < len(cases) or args.json):
            _write(rows, testbed, args)
    if args.problems:
        raise LaunchError("; ".join(map(str, args.problems)))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return guarded(COMMAND, _bench, argv)
