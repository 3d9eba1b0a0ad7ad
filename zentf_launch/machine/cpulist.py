"""The kernel's two spellings of a set of CPUs: the list `0-3,8` and the mask `0000010f`."""

from collections.abc import Iterable

Cpus = tuple[int, ...]
# Far above the kernel's limit of 8192; stops a garbled range from filling memory.
_HIGHEST = 65535


def parse_list(text: str) -> Cpus:
    """Raises ValueError for anything but numbers and rising ranges."""
    spans = set()
    for part in set(text.split(",")):
        if part.strip():
            first, dash, last = part.partition("-")
            low, high = int(first), int(last if dash else first)
            if not 0 <= low <= high <= _HIGHEST:
                raise ValueError(part)
            spans.add((low, high))
    found: list[int] = []
    for low, high in sorted(spans):
        found += range(max(low, found[-1] + 1 if found else 0), high + 1)
    return tuple(found)


def parse_mask(text: str) -> Cpus:
    bits = int(text.replace(",", ""), 16)
    if bits < 0 or bits.bit_length() > _HIGHEST + 1:
        raise ValueError(text)
    return tuple(cpu for cpu, bit in enumerate(reversed(f"{bits:b}")) if bit == "1")


def format_list(cpus: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for cpu in sorted(cpus):
        if runs and runs[-1][1] == cpu - 1:
            runs[-1][1] = cpu
        else:
            runs.append([cpu, cpu])
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)
