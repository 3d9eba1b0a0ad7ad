"""x86 features that /proc/cpuinfo hides, from the CPUID instruction. Not on the launch path."""

from .cpu import Cpu

_EAX, _EBX, _EDX = "eax", "ebx", "edx"
# Flag: (leaf, subleaf, register, bit).
_BITS = {
    "avx_vnni_int8": (7, 1, _EDX, 4),
    "avx_ne_convert": (7, 1, _EDX, 5),
    "amx_fp16": (7, 1, _EAX, 21),
    "movrs": (7, 1, _EAX, 31),
    "avx10": (7, 1, _EDX, 19),
    "apx_f": (7, 1, _EDX, 21),
    "amx_fp8": (0x1E, 1, _EAX, 4),
    "amx_avx512": (0x1E, 1, _EAX, 7),
    "amx_movrs": (0x1E, 1, _EAX, 8),
}
HIDDEN_FLAGS = frozenset({*_BITS, "avx10_2"})


def with_hidden_flags(cpu: Cpu) -> Cpu:
    """Unchanged, so that the flags stay unknown, where the instruction cannot be run."""
    if cpu.arch != "x86_64":
        return cpu
    try:
        from archspec.vendor.cpuid.cpuid import CPUID

        ask = CPUID().registers_for
    except (ImportError, OSError, SystemError):
        return cpu
    highest = ask(0, 0)[_EAX]
    found = {
        flag
        for flag, (leaf, subleaf, register, bit) in _BITS.items()
        if leaf <= highest and ask(leaf, subleaf)[register] >> bit & 1
    }
    if "avx10" in found and highest >= 0x24 and ask(0x24, 0)[_EBX] & 0xFF >= 2:
        found.add("avx10_2")
    return cpu._replace(flags=cpu.flags | found, read_cpuid=True)
