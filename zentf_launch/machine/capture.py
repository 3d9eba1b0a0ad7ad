"""An archive for bug reports that `--sysroot` reads back.

It holds the sysfs files that a probe reads. Files that can name a host, a user, a job or a serial
number (cpuinfo, mounts, cgroup paths) are written anew from the values that were read.
"""

import io
import tarfile

from ..errors import LaunchError
from .cgroups import read_limits
from .cpuid import HIDDEN_FLAGS
from .cpuinfo import first_block
from .cpulist import format_list
from .description import Machine
from .probing import read_machine
from .root import FORMAT, Root, open_root

_PERIOD = 100_000


class _Recorder(Root):
    """A root that keeps a copy of all that is read through it."""

    def __init__(self, source: Root) -> None:
        super().__init__()
        self.live, self._source = source.live, source
        self.files: dict[str, bytes] = {}

    def _bytes(self, path: str, limit: int) -> bytes:
        data = self._source._bytes(path, limit)
        if path.startswith(("sys/devices/", "sys/kernel/mm/", "sys/module/", "proc/meminfo")):
            self.files[path] = data
        return data

    def _names(self, path: str) -> list[str]:
        return self._source._names(path)


def _rewritten(root: Root, machine: Machine) -> dict[str, str]:
    limits, cpu = read_limits(root), machine.cpu
    quota = round(limits.quota * _PERIOD) if limits.quota else "max"
    hidden = " ".join(["flags:", *sorted(cpu.flags & HIDDEN_FLAGS)])
    return {
        "proc/cpuinfo": "\n".join(f"{key}\t: {value}" for key, value in first_block(root).items()),
        "proc/self/status": f"Cpus_allowed_list:\t{format_list(machine.budget.cpus)}",
        "proc/self/cgroup": "0::/",
        "proc/mounts": "cgroup2 /sys/fs/cgroup cgroup2 rw 0 0",
        "sys/devices/system/cpu/online": format_list(machine.topology.online),
        "sys/fs/cgroup/cpu.max": f"{quota} {_PERIOD}",
        "sys/fs/cgroup/cpuset.cpus.effective": format_list(limits.cpuset),
        "sys/fs/cgroup/cpuset.mems.effective": format_list(limits.memory_nodes),
        "sys/fs/cgroup/memory.max": str(limits.memory_bytes or "max"),
        "zentf/format": str(FORMAT),
        "zentf/arch": cpu.arch or "",
        "zentf/cpuid": hidden if cpu.read_cpuid else "",
    }


def write_capture(file: str, machine: Machine, sysroot: str | None) -> None:
    root = _Recorder(open_root(sysroot))
    read_machine(root)
    rewritten = {path: f"{text}\n".encode() for path, text in _rewritten(root, machine).items()}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, data in sorted((root.files | rewritten).items()):
            member = tarfile.TarInfo(path)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    try:
        with open(file, "wb") as output:
            output.write(packed.getvalue())
    except OSError as error:
        raise LaunchError(f"cannot write {file}: {error.strerror}; name another file") from error
