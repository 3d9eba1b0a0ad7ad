"""Reads a capture in memory: nothing from somebody's bug report is unpacked to disk."""

import bz2
import gzip
import io
import lzma
import os
import posixpath
import tarfile
import zlib
from typing import Any

from ..errors import LaunchError
from .root import LARGEST_FILE, Root, refusal

LARGEST_BYTES, MOST_FILES, DEEPEST_PATH = 64 << 20, 50_000, 32
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    RecursionError,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
)


def _too_large(file: str) -> LaunchError:
    return refusal(file, f"unpacks to more than {LARGEST_BYTES >> 20} MB")


def _unpacked(file: str) -> bytes:
    """Before tarfile sees it, which would believe a name of any length."""
    with open(file, "rb") as stream:
        opener = _OPENERS.get(stream.read(2), open)
    with opener(file, "rb") as stream:
        data: bytes = stream.read(LARGEST_BYTES + 1)
    if len(data) > LARGEST_BYTES:
        raise _too_large(file)
    if data.count(b"ustar") > 2 * MOST_FILES:
        raise refusal(file, f"holds more than {MOST_FILES} files")
    return data


class ArchiveRoot(Root):
    """The files of a capture."""

    def __init__(self, file: str) -> None:
        super().__init__(file)
        self._files: dict[str, bytes] = {}
        self._folders: dict[str, set[str]] = {}
        if not os.path.isfile(file):
            raise refusal(file, "is neither a file nor a folder")
        try:
            with tarfile.open(fileobj=io.BytesIO(_unpacked(file)), mode="r:") as archive:
                self._load(file, archive)
        except _DAMAGE as error:
            raise refusal(file, "is not a readable capture") from error
        if "proc/cpuinfo" not in self._files and "sys/devices/system/cpu" not in self._folders:
            raise refusal(file, "is not a capture: it has neither proc/cpuinfo nor a CPU layout")

    def _load(self, file: str, archive: tarfile.TarFile) -> None:
        size = 0
        for count, member in enumerate(archive, 1):
            # A sparse file is larger than the archive that holds it.
            size += min(member.size, LARGEST_FILE)
            if size > LARGEST_BYTES:
                raise _too_large(file)
            if count > MOST_FILES:
                raise refusal(file, f"holds more than {MOST_FILES} files")
            if member.name.count("/") > DEEPEST_PATH or len(member.name) > 4096:
                raise refusal(file, f"holds a path over {DEEPEST_PATH} deep or 4096 long")
            path = posixpath.normpath(member.name).lstrip("/")
            if member.isfile() and (stream := archive.extractfile(member)):
                self._files[path] = stream.read(LARGEST_FILE)
            elif member.islnk():
                self._files[path] = self._files.get(posixpath.normpath(member.linkname), b"")
            while path:
                path, name = posixpath.split(path)
                self._folders.setdefault(path, set()).add(name)

    def _bytes(self, path: str, limit: int) -> bytes:
        return self._files[posixpath.normpath(path)][:limit]

    def _names(self, path: str) -> list[str]:
        return list(self._folders[path])
