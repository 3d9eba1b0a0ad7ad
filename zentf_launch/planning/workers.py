"""How many worker processes of the program will each run TensorFlow."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .ranks import number

_FLAGS = {"gunicorn": r"(?:-w ?|--workers[ =])", "uvicorn": "--workers[ =]"}


class Workers(NamedTuple):
    """The size of the pool among which threads are divided."""

    processes: int
    # Who said so.
    source: str


def _server(argv: Sequence[str]) -> tuple[str, Sequence[str]] | None:
    """A server's name and arguments, also behind `python -m`, `env` or `uv run`."""
    for at, word in enumerate(argv):
        name = os.path.basename(word).removeprefix("-m")
        if name in _FLAGS:
            return name, argv[at + 1 :]
        if word.endswith(".py") or word == "-c":
            break
    return None


def server_workers(argv: Sequence[str], environ: Mapping[str, str]) -> Workers | None:
    """In each server's own order. A count in a configuration file is found once it runs."""
    if not (server := _server(argv)):
        return None
    name, words = server
    given = {"its command line": " ".join(words)}
    if name == "gunicorn":
        given["GUNICORN_CMD_ARGS"] = " ".join(environ.get("GUNICORN_CMD_ARGS", "").split())
    elif "--reload" in words:
        return None
    for source, text in given.items():
        if counts := re.findall(rf"(?<!\S){_FLAGS[name]}([1-9][0-9]{{0,5}})(?!\S)", text):
            return Workers(int(counts[-1]), f"{name}, by {source}")
    for variable in ("UVICORN_WORKERS",) * (name == "uvicorn") + ("WEB_CONCURRENCY",):
        if count := number(environ, variable):
            return Workers(count, f"{name}, by {variable}")
    return None
