"""The first processor block of /proc/cpuinfo, as a `Cpu`."""

import os
import re

from . import names
from .cpu import Cpu
from .root import Root

# The fields that are read. A capture keeps only these, which leaves out serial numbers.
FIELDS = (
    "vendor_id", "cpu family", "model", "model name", "stepping", "flags",
    "features", "cpu implementer", "cpu part", "cpu", "isa",
)  # fmt: skip
_ARCHES = {"amd64": "x86_64", "arm64": "aarch64"}
_KNOWN = ("x86_64", "aarch64", "ppc64", "ppc64le", "s390x", "riscv64")


def first_block(root: Root) -> dict[str, str]:
    # The kernel writes a block for each CPU as it is read, which takes long on a large machine.
    block = re.split(r"\n\s*\n", root.text("proc/cpuinfo", limit=8192))[0]
    fields: dict[str, str] = {}
    for line in block.splitlines():
        key, _, value = line.partition(":")
        if key.strip().lower() in FIELDS:
            fields.setdefault(key.strip().lower(), value.strip())
    return fields


def arch_named(machine: str) -> str:
    name = _ARCHES.get(machine.lower(), machine.lower())
    return name if name in _KNOWN else "generic"


def _integer(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,6}", text) else None


def _from_fields(fields: dict[str, str]) -> Cpu:
    flags = frozenset((fields.get("flags") or fields.get("features", "")).split())
    if "S390" in fields.get("vendor_id", ""):
        return Cpu("s390x", "IBM", flags=flags)
    if "cpu implementer" in fields:
        vendor = names.arm_vendor(fields["cpu implementer"])
        brand, part = fields.get("model name"), fields.get("cpu part")
        return Cpu("aarch64", vendor, brand, part=part, flags=flags)
    if power := re.match(r"POWER(\d{1,2})[^,]*", fields.get("cpu", ""), re.IGNORECASE):
        # Linux distributions have been little-endian since POWER8.
        return Cpu("ppc64le" if int(power[1]) >= 8 else "ppc64", "IBM", power[0])
    if fields.get("isa", "").startswith("rv64"):
        return Cpu("riscv64")
    if "vendor_id" in fields or "sse2" in flags:
        numbers = (_integer(fields.get(key)) for key in ("cpu family", "model", "stepping"))
        family, model, stepping = numbers
        vendor, brand = fields.get("vendor_id"), fields.get("model name")
        return Cpu("x86_64", vendor, brand, family, model, stepping, flags=flags)
    return Cpu()


def read_cpu(root: Root) -> Cpu:
    cpu = _from_fields(first_block(root))
    if root.live:
        return cpu._replace(arch=arch_named(os.uname().machine))
    if recorded := root.text("zentf/arch"):
        cpu = cpu._replace(arch=arch_named(recorded))
    elif cpu.arch is None and root.text("sys/devices/system/cpu/modalias").startswith(
        "cpu:type:x86"
    ):
        cpu = cpu._replace(arch="x86_64")
    if (hidden := root.text("zentf/cpuid").split())[:1] == ["flags:"]:
        cpu = cpu._replace(flags=cpu.flags | set(hidden[1:]), read_cpuid=True)
    return cpu
