"""Table files: where they are, and what they hold once checked."""

import os
import stat
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .. import __version__
from ..errors import LaunchError, nearest
from ..shared.store import Store, Stored, digest, users_folder
from . import parameters
from .filters import PRODUCT_FILTERS, parse_filter
from .limits import excess
from .parameters import normal_key, parse_setting

FORMAT = 1
LARGEST_BYTES = 10_000_000
BUILT_IN = os.path.join(os.path.dirname(__file__), "builtin.toml")
BESIDE_SCRIPT = "zentf-table.toml"
_LONGEST_VALUE = 4096
# From this length, parsing a table takes longer than reading it from the store.
_LONG_TABLE = 4000
_ENTRY_KEYS = ("name", "source", "match", "set")


class Entry(NamedTuple):
    """Settings, and the launches that they apply to."""

    file: str
    name: str
    source: str
    match: dict[str, Any]
    values: dict[str, Any]

    @property
    def is_for_products(self) -> bool:
        return not PRODUCT_FILTERS.keys().isdisjoint(self.match)


def user_table(environ: Mapping[str, str]) -> str | None:
    """None for a user who has no home."""
    folder = users_folder(
        {"HOME": os.path.expanduser("~"), **environ}, "XDG_CONFIG_HOME", ".config"
    )
    return folder and os.path.join(folder, "table.toml")


def read_text(file: str) -> str:
    try:
        status = os.stat(file)
        if not stat.S_ISREG(status.st_mode):
            raise LaunchError(f"table {file} is not a file; name a TOML file")
        if status.st_size > LARGEST_BYTES:
            raise LaunchError(f"table {file} is over 10 MB; trim it or pass --no-table")
        with open(file, encoding="utf-8-sig", newline="") as stream:
            return stream.read()
    except OSError as error:
        raise LaunchError(f"cannot read table {file}: {error.strerror}; check the path") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise LaunchError(f"table {file}, line {line}: not UTF-8; save it as UTF-8") from None


def _section(raw: Any, title: str, parse: Callable[[str, str], dict[str, Any]]) -> dict[str, Any]:
    if not isinstance(raw, dict):
        raise LaunchError(f"{title} must be a table of key = value")
    found: dict[str, Any] = {}
    for key, value in raw.items():
        if isinstance(value, dict | list):
            raise LaunchError(f"{title}.{key} must be one text, number or boolean")
        if len(text := str(value)) > _LONGEST_VALUE or len(key) > _LONGEST_VALUE:
            raise LaunchError(f"{title}.{key[:40]} is over {_LONGEST_VALUE} characters; shorten it")
        found |= parse(key, text)
    return found


def _entry(file: str, number: int, raw: Any) -> Entry:
    if not isinstance(raw, dict):
        raise LaunchError("write each entry under [[entry]]")
    fields = {normal_key(key): value for key, value in raw.items()}
    for key in fields.keys() - _ENTRY_KEYS:
        raise LaunchError(f"unknown key {key!r}; did you mean {nearest(key, _ENTRY_KEYS)!r}?")
    match = _section(fields.get("match", {}), "match", parse_filter)
    values = _section(fields.get("set", {}), "set", lambda k, v: parse_setting(k, v, stored=True))
    if match.get("program", "").startswith(("./", "../")):
        # A committed table names its programs from its own folder.
        folder = os.path.dirname(os.path.realpath(file))
        match["program"] = os.path.normpath(os.path.join(folder, match["program"]))
    name, source = str(fields.get("name", f"entry {number}")), str(fields.get("source", ""))
    entry = Entry(file, name, source, match, values)
    if entry.is_for_products and values.keys() - {"matmul"}:
        raise LaunchError("an entry that filters on a product can only set matmul; split it in two")
    return entry


def _line_of_entry(text: str, number: int) -> str:
    lines = enumerate(text.splitlines(), 1)
    starts = [at for at, line in lines if line.replace(" ", "").lower().startswith("[[entry]]")]
    return f" (line {starts[number - 1]})" if number <= len(starts) else ""


def parse_table(text: str, file: str) -> list[Entry]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    if problem := excess(text):
        raise LaunchError(f"table {file}: {problem}; trim it or pass --no-table")
    try:
        # Floats stay text, or version 2.20 would become 2.2.
        document = tomllib.loads(text, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise LaunchError(f"table {file}: {error}; mend it or pass --no-table") from None
    version = next(
        (str(v).strip()[:20] for k, v in document.items() if normal_key(k) == "format"), None
    )
    if document and version not in (str(FORMAT), f"{FORMAT}.0"):
        newer = version and version.isdecimal() and int(version) > FORMAT
        step = "upgrade zentf-launch" if newer else f"begin the file with format = {FORMAT}"
        raise LaunchError(
            f"table {file}, key format: found {version}, but this release reads {FORMAT}; {step}"
        )
    entries: list[Entry] = []
    for key, value in document.items():
        if normal_key(key) == "format":
            continue
        if normal_key(key) != "entry" or not isinstance(value, list):
            raise LaunchError(
                f"table {file}, key {key}: expected only format and [[entry]] sections"
            )
        for number, raw in enumerate(value, len(entries) + 1):
            try:
                entries.append(_entry(file, number, raw))
            except LaunchError as error:
                place = f"entry {number}{_line_of_entry(text, number)}"
                raise LaunchError(f"table {file}, {place}: {error}") from None
    return entries


def read_table(file: str, store: Store | None = None) -> list[Entry]:
    text = read_text(file)
    if store is None or not store.folder or len(text) < _LONG_TABLE:
        return parse_table(text, file)
    # A table names programs relative to its real folder, and each release has its own checks.
    subject, parser = digest(os.path.realpath(file)), os.stat(parameters.__file__)
    parts = {"text": digest(text), "release": f"{__version__} {parser.st_size} {parser.st_mtime}"}
    if stored := store.get("tables", subject, parts):
        return [Entry(file, *fields) for fields in stored.value]
    entries = parse_table(text, file)
    store.put("tables", subject, Stored(parts, [entry[1:] for entry in entries]))
    return entries


def read_tables(
    named: str | None, script: str | None, environ: Mapping[str, str], store: Store | None = None
) -> list[Entry]:
    """The user's entries, most specific file first."""
    if named:
        return read_table(named, store)
    shared = (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    files = [
        *([os.path.join(os.path.dirname(script), BESIDE_SCRIPT)] if script else []),
        *filter(None, [user_table(environ)]),
        *(os.path.join(folder, "zentf-launch", "table.toml") for folder in shared if folder),
    ]
    return [entry for file in files if os.path.exists(file) for entry in read_table(file, store)]
