"""What one run leaves for the next: small files of JSON, each with a digest.

Nothing here raises. Whatever cannot be read or written is a miss, and so costs a cold run.
"""

import contextlib
import json
import os
import stat
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

FORMAT = 1
OFF = "off"
MOST_BYTES = 64 << 20
_MAGIC = b"zentf-launch-store"
# Every file of ours has one of these endings, so a folder that holds other files is safe to name.
_ENTRY, _LOCK, _UNFINISHED = ".zentf", ".zentf-lock", ".zentf-new"
KINDS = ("verdicts", "calibrations", "conversions", "graphs", "tables")
# Begins the subject of each conversion. Those without it may hold the user's code, and are removed.
OF_A_PACKAGE = "package-"
# What a small file takes on disk.
_BLOCK = 4096


class Stored(NamedTuple):
    """`parts` are the named parts of its key."""

    parts: dict[str, str]
    value: Any


def users_folder(environ: Mapping[str, str], variable: str, within_home: str) -> str | None:
    """Ours under the XDG folder that `variable` names, or else under the home, if there is one."""
    folder = environ.get(variable, "")
    if not os.path.isabs(folder):
        home = environ.get("USERPROFILE" if os.name == "nt" else "HOME", "")
        folder = os.path.join(home, within_home)
    return os.path.join(folder, "zentf-launch") if os.path.isabs(folder) else None


def folder_for(option: str | None, environ: Mapping[str, str]) -> str | None:
    """From `--cache`. Absolute, as the program may change folder."""
    if not option:
        return users_folder(environ, "XDG_CACHE_HOME", ".cache")
    return None if option.strip().lower() == OFF else os.path.abspath(os.path.expanduser(option))


def digest(data: str | bytes) -> str:
    from hashlib import blake2b

    return blake2b(os.fsencode(data), digest_size=16).hexdigest()


def _is_private(status: os.stat_result) -> bool:
    """Another user must not steer our launches. An image's files are often root's."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & 0o022


def _make_private(folder: str) -> None:
    """With its missing parents, which `os.makedirs` would leave open to others."""
    if not os.path.isdir(folder):
        _make_private(os.path.dirname(folder))
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder, 0o700)


class Store:
    """Entries by kind, subject and key. With no folder it holds nothing."""

    def __init__(self, folder: str | None, most_bytes: int = MOST_BYTES) -> None:
        self.folder, self._most_bytes = folder, most_bytes
        # Listing every file is slow, so it is done at the first write, and after large ones.
        self._written = most_bytes

    def _subject(self, kind: str, subject: str) -> str:
        return os.path.join(self.folder or "", kind, subject)

    def _path(self, kind: str, subject: str, parts: Mapping[str, str]) -> str:
        return os.path.join(self._subject(kind, subject), digest(json.dumps(parts, sort_keys=True)))

    def may_hold_code(self) -> bool:
        """Only if no other user can put a link of their own into the folder."""
        try:
            return bool(self.folder and _is_private(os.stat(self.folder)))
        except OSError:  # The first write makes a private one.
            return True

    def knows(self, kind: str, subject: str) -> bool:
        """One system call, for a caller that would have to compute the rest of the key."""
        return bool(self.folder) and os.path.isdir(self._subject(kind, subject))

    def _read(self, path: str) -> Stored | None:
        with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
            flags = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
            with open(os.open(path, flags), "rb") as file:
                status = os.fstat(file.fileno())
                is_ours = stat.S_ISREG(status.st_mode) and _is_private(status)
                if not is_ours or status.st_size > self._most_bytes:
                    return None
                head, body = file.readline(200), file.read()
            if head.split() == [_MAGIC, b"%d" % FORMAT, digest(body).encode()]:
                return Stored(*json.loads(body))
        return None

    def get(self, kind: str, subject: str, parts: Mapping[str, str]) -> Stored | None:
        path = self._path(kind, subject, parts) + _ENTRY
        if not (self.folder and (entry := self._read(path)) and entry.parts == parts):
            return None
        # The time of the last change stands for that of the last use.
        with contextlib.suppress(OSError):
            os.utime(path)
        return entry

    def why_missed(self, kind: str, subject: str, parts: Mapping[str, str]) -> list[str]:
        """The names of the parts in which the nearest entry differs."""
        found = []
        with contextlib.suppress(OSError):
            for each in os.scandir(self._subject(kind, subject)):
                if each.name.endswith(_ENTRY) and (entry := self._read(each.path)):
                    found.append([name for name in parts if entry.parts.get(name) != parts[name]])
        return min(found, key=len, default=[])

    def put(self, kind: str, subject: str, entry: Stored) -> None:
        if not self.folder:
            return
        body = json.dumps(entry).encode()
        path = self._path(kind, subject, entry.parts)
        unfinished = f"{path}.{os.urandom(6).hex()}{_UNFINISHED}"
        try:
            _make_private(os.path.dirname(path))
            with open(
                unfinished, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)
            ) as file:
                file.write(b"%s %d %s\n%s" % (_MAGIC, FORMAT, digest(body).encode(), body))
            os.replace(unfinished, path + _ENTRY)
        except OSError:
            self._remove(unfinished)
        self._written += max(len(body), _BLOCK)
        if self._written > self._most_bytes / 16:
            self._written = 0
            self._evict()

    def claim(
        self, kind: str, subject: str, parts: Mapping[str, str]
    ) -> contextlib.ExitStack | None:
        """A lock on an entry, until it is closed or the process ends. None if another has it."""
        held = contextlib.ExitStack()
        try:
            import fcntl

            if self.folder:
                _make_private(self._subject(kind, subject))
                lock = os.open(
                    self._path(kind, subject, parts) + _LOCK, os.O_RDWR | os.O_CREAT, 0o600
                )
                held.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            held.close()
            return None
        except (OSError, ImportError):  # Without locks, each process works for itself.
            pass
        return held

    def files(self, kind: str) -> Iterator[tuple[str, os.stat_result]]:
        for folder, _, names in os.walk(os.path.join(self.folder, kind)) if self.folder else ():
            for name in names:
                with contextlib.suppress(OSError):
                    if name.endswith((_ENTRY, _LOCK, _UNFINISHED)):
                        yield (path := os.path.join(folder, name)), os.lstat(path)

    def summary(self) -> dict[str, tuple[int, int]]:
        """For each kind, the number of entries and their bytes."""
        sizes = {
            kind: [status.st_size for path, status in self.files(kind) if path.endswith(_ENTRY)]
            for kind in KINDS
        }
        return {kind: (len(each), sum(each)) for kind, each in sizes.items()}

    def _remove(self, path: str) -> None:
        with contextlib.suppress(OSError):
            os.remove(path)
            os.rmdir(os.path.dirname(path))

    def _evict(self) -> None:
        """The least recently used go first."""
        for path, _ in list(self.files("conversions")):
            if not os.path.basename(os.path.dirname(path)).startswith(OF_A_PACKAGE):
                self._remove(path)
        files = [each for kind in KINDS for each in self.files(kind)]
        room = self._most_bytes
        for path, status in sorted(files, key=lambda each: -each[1].st_mtime):
            room -= max(status.st_size, _BLOCK)
            if room < 0:
                self._remove(path)

    def clear(self) -> None:
        for kind in KINDS:
            for path, _ in list(self.files(kind)):
                self._remove(path)
            with contextlib.suppress(OSError):
                os.rmdir(os.path.join(self.folder or os.devnull, kind))
