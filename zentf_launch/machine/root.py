"""A tree holding proc/ and sys/: this machine, a folder or an archive.

What cannot be read is empty. Only a capture past the limits raises.
"""

import os
import re

from ..errors import LaunchError
from .cpulist import Cpus, parse_list, parse_mask

FORMAT = 1
LARGEST_FILE = 1 << 22
# The kernel's limit.
MOST_CPUS = 8192
# In bytes and CPU numbers: ten times what the largest machine takes.
_MOST_READ = 8_000_000


def refusal(sysroot: str, cause: str) -> LaunchError:
    return LaunchError(f"--sysroot {sysroot} {cause}; make one with zentf-info --capture FILE")


class Root:
    """Reads proc/ and sys/ under a folder, or those of this machine."""

    def __init__(self, folder: str | None = None) -> None:
        self.live = folder is None
        self._folder = (folder or "").rstrip("/")
        self._read = 0

    def _count(self, amount: int) -> None:
        self._read += amount
        if self._read > _MOST_READ and not self.live:
            raise refusal(self._folder, "describes more than any machine holds")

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

    def text(self, path: str, limit: int = LARGEST_FILE) -> str:
        try:
            data = self._bytes(path, limit)
        except (OSError, KeyError, ValueError):
            return ""
        self._count(len(data))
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
        numbers = (int(tail) for tail in tails if tail.isdecimal() and len(tail) < 10)
        return list(self._within_limit(tuple(sorted(numbers))))

    def _within_limit(self, cpus: Cpus) -> Cpus:
        if len(cpus) > MOST_CPUS and not self.live:
            raise refusal(self._folder, f"lists more than {MOST_CPUS} CPUs")
        return cpus

    def cpus(self, list_path: str, mask_path: str | None = None) -> Cpus:
        """Old kernels offer only the mask."""
        for path, parse in ((list_path, parse_list), (mask_path, parse_mask)):
            try:
                if path and (found := parse(self.text(path))):
                    self._count(len(found))
                    return self._within_limit(found)
            except ValueError:
                continue
        return ()


def open_root(sysroot: str | None) -> Root:
    if sysroot is None:
        return Root()
    if not os.path.exists(sysroot):
        raise LaunchError(f"--sysroot {sysroot} does not exist; name a folder or a capture")
    root = Root(sysroot)
    if not os.path.isdir(sysroot):
        from .archive import ArchiveRoot

        root = ArchiveRoot(sysroot)
    if (found := root.text("zentf/format")[:20]) not in ("", str(FORMAT)):
        raise LaunchError(
            f"--sysroot {sysroot} has format {found}, but this release reads {FORMAT}; "
            "upgrade zentf-launch"
        )
    return root


def __getattr__(name: str) -> type[Root]:
    """`ArchiveRoot` was released here. Its imports would slow every launch."""
    if name != "ArchiveRoot":
        raise AttributeError(name)
    from .archive import ArchiveRoot

    return ArchiveRoot
