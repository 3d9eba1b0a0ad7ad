"""A tree holding proc/ and sys/: this machine, a folder or an archive. Reads never raise."""

import os
import posixpath
import re

from ..errors import LaunchError
from .cpulist import Cpus, parse_list, parse_mask

_LARGEST_FILE = 1 << 22


class Root:
    def __init__(self, folder: str | None = None) -> None:
        self.live = folder is None
        self._folder = (folder or "").rstrip("/")

    def _bytes(self, path: str, limit: int) -> bytes:
        descriptor = os.open(f"{self._folder}/{path}", os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
        try:
            data = b""
            while len(data) < limit and (chunk := os.read(descriptor, min(limit, 65536))):
                data += chunk
            return data
        finally:
            os.close(descriptor)

    def _names(self, path: str) -> list[str]:
        return os.listdir(f"{self._folder}/{path}")

    def text(self, path: str, limit: int = _LARGEST_FILE) -> str:
        try:
            data = self._bytes(path, limit)
        except (OSError, KeyError, ValueError):
            return ""
        # Some kernels end a sysfs file with a NUL after the newline.
        return data.decode(errors="replace").strip("\0 \t\r\n")

    def number(self, path: str) -> int | None:
        text = self.text(path)
        return int(text) if re.fullmatch(r"-?[0-9]{1,20}", text) else None

    def numbered(self, path: str, prefix: str) -> list[int]:
        """The N of each entry `prefixN` in a folder."""
        try:
            names = self._names(path)
        except (OSError, KeyError):
            return []
        tails = (name[len(prefix) :] for name in names if name.startswith(prefix))
        return sorted(int(tail) for tail in tails if tail.isdecimal())

    def cpus(self, list_path: str, mask_path: str | None = None) -> Cpus:
        """Old kernels offer only the mask."""
        for path, parse in ((list_path, parse_list), (mask_path, parse_mask)):
            try:
                if path and (found := parse(self.text(path))):
                    return found
            except ValueError:
                continue
        return ()


class ArchiveRoot(Root):
    """Read in memory: nothing from somebody's bug report is unpacked to disk."""

    def __init__(self, file: str) -> None:
        import tarfile
        import zlib

        super().__init__(file)
        self._files: dict[str, bytes] = {}
        self._folders: dict[str, set[str]] = {}
        try:
            with tarfile.open(file) as archive:
                for member in archive:
                    path = posixpath.normpath(member.name).lstrip("/")
                    if member.isfile() and (stream := archive.extractfile(member)):
                        self._files[path] = stream.read(_LARGEST_FILE)
                    elif member.islnk():
                        self._files[path] = self._files.get(
                            posixpath.normpath(member.linkname), b""
                        )
                    while path:
                        path, name = posixpath.split(path)
                        self._folders.setdefault(path, set()).add(name)
        except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
            raise LaunchError(
                f"--sysroot {file} is not a readable capture; "
                "make one with zentf-info --capture FILE"
            ) from error

    def _bytes(self, path: str, limit: int) -> bytes:
        return self._files[posixpath.normpath(path)][:limit]

    def _names(self, path: str) -> list[str]:
        return list(self._folders[path])


def open_root(sysroot: str | None) -> Root:
    if sysroot is None:
        return Root()
    if not os.path.exists(sysroot):
        raise LaunchError(f"--sysroot {sysroot} does not exist; name a folder or a capture")
    return Root(sysroot) if os.path.isdir(sysroot) else ArchiveRoot(sysroot)
