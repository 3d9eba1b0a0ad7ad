"""Times whole programs that use other people's packages, on a first run and on a second."""

import contextlib
import itertools
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import LaunchError, nearest
from ..launching.family import Family
from . import chart
from .cases import Case, suite_folder
from .contenders import BASELINE, WARM, Contender, Testbed
from .pairing import Method
from .report import Row
from .results import Measurement
from .scripts import record, run_once, same_text
from .workers import Failure

# These workloads are short, and need no download.
QUICK = ("search", "sonnet_cnn")
ANSWER = re.compile(r"^answer: (.+)", re.MULTILINE)
_PHASES = re.compile(r"^phases: (.+)", re.MULTILINE)
# Over thousands of steps, rounding moves a loss by this much.
_TOLERANCE_OF_TRAINING = 0.01
_COLD = "launcher"


def _file(name: str) -> Path:
    return suite_folder().with_name("corpus") / name


def _command(*args: str) -> list[str]:
    return [str(_file("__main__.py")), *args]


@cache
def catalog() -> dict[str, dict[str, Any]]:
    return dict(json.loads(_file("catalog.json").read_text()))


def chosen(names: Sequence[str], is_quick: bool) -> list[str]:
    for name in (each for each in names if each not in catalog()):
        hint = f"did you mean {nearest(name, catalog())}? See --corpus --list"
        raise LaunchError(f"the corpus has no workload {name!r}; {hint}")
    return list(dict.fromkeys(names or (QUICK if is_quick else catalog())))


def environment(folder: Path, say: Callable[[str], None]) -> str:
    """Returns the corpus's interpreter, after installing its packages if the pins are new."""
    place, pins = folder / "environment", _file("requirements.txt")
    python, stamp = place / "bin" / "python", place / pins.name
    if not stamp.exists() or stamp.read_text() != pins.read_text():
        say(f"installing about 3 GB of pinned packages into {place}")
        commands: list[list[Any]] = [
            [sys.executable, "-m", "venv", place],
            [python, "-m", "pip", "install", "--quiet", "--no-deps", "-r", pins],
        ]
        if any(subprocess.run(each, stdout=sys.stderr).returncode for each in commands):
            step = "use Python 3.11 or 3.12, or name an environment of your own with --python"
            raise LaunchError(f"the corpus's packages could not be installed; {step}")
        stamp.write_text(pins.read_text())
    return str(python.absolute())


def _round(name: str, testbed: Testbed, scratch: str) -> Iterator[Contender]:
    """Ours goes first, so that a cold file cache never counts against the baseline."""
    yield (ours := testbed.contender(_COLD, _command(name), cache=tempfile.mkdtemp(dir=scratch)))
    yield testbed.contender(BASELINE, _command(name))
    yield ours._replace(name=WARM)


def _reported(family: Family, name: str, testbed: Testbed, scratch: str, timeout: float) -> Any:
    """The report's estimate of a first run's gain, from a run that is not timed."""
    path = Path(scratch, "report.json")
    run_once(family, testbed.contender(_COLD, _command(name), report=str(path)).plan, timeout)
    return json.loads(path.read_text())["program"]["speedup"]


def _phases(family: Family, contender: Contender, timeout: float) -> dict[str, float]:
    """From a run that is not timed. What it cannot see is Python's own start and its exit."""
    run = run_once(family, contender.plan, timeout)
    seen: dict[str, float] = json.loads(run.captured(_PHASES)[-1])
    return {x: round(y, 2) for x, y in (seen | {"exit": run.seconds - sum(seen.values())}).items()}


def measure(name: str, testbed: Testbed, method: Method) -> list[Row]:
    entry, results = catalog()[name], dict[str, Measurement]()
    case, answers = Case(name), list[tuple[Measurement, str]]()
    if "model" in entry:
        # After a failure, the workload's own error names the model.
        subprocess.run([testbed.stack.python, *_command("--download", name)], capture_output=True)
    with Family() as family, tempfile.TemporaryDirectory(prefix="zentf-bench-") as scratch:
        rounds = (_round(name, testbed, scratch) for _ in range(method.rounds))
        for contender in itertools.chain.from_iterable(rounds):
            result = results.setdefault(contender.name, Measurement(case, contender))
            try:
                if result.status == "ok":
                    record(result, run := run_once(family, contender.plan, method.timeout))
                    answers.append((result, "".join(run.captured(ANSWER))))
            except Failure as failure:
                result.fail(failure)
        if (cold := results[_COLD]).status == "ok":
            try:
                cold.extra["reported"] = _reported(family, name, testbed, scratch, method.timeout)
                for way in (x for x in (BASELINE, _COLD) if results[x].status == "ok"):
                    watched = testbed.contender(way, _command("--phases", name))
                    results[way].extra["phases"] = _phases(family, watched, method.timeout)
            except Failure as failure:
                cold.fail(failure)
    plain = results[BASELINE]
    wanted = next((found for result, found in answers if result is plain), None)
    if wanted is not None:
        tolerance = _TOLERANCE_OF_TRAINING if entry.get("trains") else plain.tolerance
        for result, found in answers:
            if not same_text(wanted, found, tolerance):
                result.judge(None)
    return [results[way].row(plain) for way in (BASELINE, _COLD, WARM)]


def finished(path: Path, context: Row) -> list[Row]:
    """The rows that an earlier run left at `path`, unless it differed in context or failed."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        earlier = json.loads(path.read_text())
        if earlier["context"] == context and earlier["results"][0]["status"] == "ok":
            return list(earlier["results"])
    return []


def chart_of(rows: Sequence[Row], caption: str) -> str:
    groups: dict[str, list[float | str]] = {}
    for row in (each for each in rows if each["contender"] != BASELINE):
        failure = "no baseline" if row["status"] == "ok" else row["status"]
        groups.setdefault(row["model"], []).append(row["ratio"] or failure)
    colours = {"First run": "#8fb8ea", "Second run": "#1a6fd4"}
    return chart.bars(f"Whole programs, speed over plain python. {caption}", colours, groups)
