"""The plan's settings for this process, and what the hook tells the user."""

import atexit
import json
import os
import sys
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass
class Options:
    backend: str = "eigen"
    plugin_required: bool = False
    # Who makes AMP: "plugin", "tensorflow", "casts" (the hook), or nobody.
    amp: str | None = None
    jit: str = "auto"
    kernels: str = "auto"
    frozen_weights: bool = False
    avx2: bool = False
    verbose: bool = False
    rules: list[Any] = field(default_factory=list)
    # Found out in this process, not planned.
    plugin_active: bool = False
    keras_forbids_jit: bool = False


def _read() -> Options:
    given = json.loads(os.environ.get("ZENTF_LAUNCH_RUNTIME", "{}"))
    return Options(
        **{each.name: given[each.name] for each in fields(Options) if each.name in given}
    )


options = _read()
_warned: set[str] = set()
_notes: dict[str, None] = {}


def planned_threads(variable: str) -> int:
    """0 if the variable gives no number of threads."""
    planned = os.environ.get(variable, "")
    return int(planned) if planned.isdecimal() else 0


def warn_once(topic: str, text: str) -> None:
    if topic not in _warned:
        _warned.add(topic)
        print(f"zentf-run: warning: {text}", file=sys.stderr)


def note(subject: str, text: str) -> None:
    """For the report that -v prints at exit."""
    if options.verbose:
        _notes[f"{subject}: {text}"] = None


def brief(error: BaseException) -> str:
    lines = str(getattr(error, "message", error)).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:200] if lines else ''}"


@atexit.register
def _report() -> None:
    for line in _notes:
        print(f"zentf-run: {line}", file=sys.stderr)
