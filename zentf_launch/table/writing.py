"""Adds entries to a table file, under a lock and atomically, keeping all else in it."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator, Sequence
from typing import Any

import tomlkit

from ..errors import LaunchError
from .parameters import normal_key
from .reading import FORMAT, parse_table, read_table, read_text


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    # The folder is locked because the file itself is replaced.
    os.makedirs(folder, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _as_toml(entry: dict[str, Any]) -> Any:
    table = tomlkit.table()
    for key, value in entry.items():
        if isinstance(value, dict):
            inline = tomlkit.inline_table()
            inline.update(value)
            value = inline
        table[key] = value
    return table


def _merged(text: str, file: str, entries: Sequence[dict[str, Any]]) -> str:
    existing = [entry.match for entry in parse_table(text, file)]
    document = tomlkit.parse(text.replace("\r\n", "\n"))
    if not document:
        document["format"] = FORMAT
    key = next((key for key in document if normal_key(key) == "entry"), "entry")
    if not document.get(key):
        document[key] = tomlkit.aot()
    tables: Any = document[key]
    for entry in entries:
        match = parse_table(tomlkit.dumps({"format": FORMAT, "entry": [entry]}), file)[0].match
        if match in existing[: len(tables)]:
            # Updated in place, so that the comments in and around it stay.
            table = tables[existing.index(match)]
            spelled = {normal_key(name): name for name in table}
            for name, value in _as_toml(entry).items():
                if name != "match" and (name != "name" or name not in spelled):
                    table[spelled.get(name, name)] = value
        else:
            # The first match wins, so a broader entry must not stand before this one.
            broader = (i for i, other in enumerate(existing) if _covers(other, match))
            at = next(broader, len(tables))
            tables.insert(at, _as_toml(entry))
            existing.insert(at, match)
    merged = tomlkit.dumps(document)
    return merged.replace("\n", "\r\n") if "\r\n" in text else merged


def _covers(other: dict[str, Any], match: dict[str, Any]) -> bool:
    return other.get("program", "*") == match.get("program") or "*" in other.get("program", "*")


def check_storable(file: str) -> None:
    """Raises what `store` would, so that a long search does not end in it."""
    if os.path.exists(file):
        read_table(file)
    folder = os.path.dirname(os.path.realpath(file))
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)):
        raise LaunchError(
            f"cannot write {file}: {folder} is not a writable folder; name another with --table"
        )


def store(file: str, entries: Sequence[dict[str, Any]]) -> None:
    """An entry with the same filters is updated. A file that does not parse is left as it is."""
    file = os.path.realpath(file)
    draft = f"{file}.{os.getpid()}.tmp"
    try:
        with _locked(os.path.dirname(file)):
            exists = os.path.exists(file)
            text = _merged(read_text(file) if exists else "", file, entries)
            parse_table(text, file)
            try:
                with open(draft, "w", encoding="utf-8", newline="") as stream:
                    stream.write(text)
                    stream.flush()
                    os.fsync(stream.fileno())
                if exists:
                    shutil.copymode(file, draft)
                os.replace(draft, file)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(draft)
    except OSError as error:
        raise LaunchError(
            f"cannot write {file}: {error.strerror}; name another with --table"
        ) from None
