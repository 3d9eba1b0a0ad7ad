"""`zentf-run`."""

import json
import os
import sys
from collections.abc import Sequence

from .. import __version__, api
from ..errors import LaunchError
from ..launching.launch import launch
from ..machine.probing import environment_at_start
from ..planning.backend import with_plugin_for_all
from ..planning.request import Request
from ..table.parameters import listing
from . import options
from .boundary import guarded, say

COMMAND = "zentf-run"


def _show(text: str) -> int:
    # As bytes, so that a path which is not valid in the locale survives.
    sys.stdout.buffer.write(os.fsencode(text + "\n"))
    return 0


def _run(argv: list[str]) -> int:
    values, words = options.parse(argv, os.environ)
    if values.get("help"):
        return _show(options.usage())
    if values.get("version"):
        return _show(f"{COMMAND} {__version__}")
    if values.get("set_help"):
        return _show(listing())
    as_json, dry_run, print_env = (
        values.pop(name, False) for name in ("json", "dry_run", "print_env")
    )
    request = Request(**values)
    runs = not (as_json or dry_run or print_env or request.sysroot)
    if runs and not words:
        raise LaunchError("name a program, as in zentf-run train.py; --help lists the options")
    plan = api.plan(words, request)
    if print_env and values.get("language") == "python":
        plan = with_plugin_for_all(plan)
    if request.quiet < 2:
        for warning in plan.warnings:
            say(COMMAND, f"warning: {warning}")
    if as_json:
        return _show(json.dumps(plan.as_json(), indent=2))
    if not runs or request.verbose:
        from .explain import explanation, exports

        if not runs:
            return _show(exports(plan, os.environ) if print_env else explanation(plan))
        print(explanation(plan), file=sys.stderr)
    elif not request.quiet:
        say(COMMAND, str(plan))
    return launch(plan, os.environ)


def _undo_agents() -> None:
    """A monitoring agent's sitecustomize has run here, and may have taken itself off the path."""
    if os.path.basename(sys.argv[0]) in (COMMAND, "__main__.py") and (
        given := environment_at_start()
    ):
        for name in os.environ.keys() - given.keys():
            del os.environ[name]
        os.environ.update(given)


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        _undo_agents()
    return guarded(COMMAND, _run, argv)
