"""oneDNN's x86 instruction-set levels."""

from collections.abc import Set

# Level: (the levels it builds on, the flags it adds), in rising order. They are not one chain:
# avx512_core does not include avx2_vnni.
LEVELS: dict[str, tuple[str, str]] = {
    "sse41": ("", "sse4_1"),
    "avx": ("sse41", "avx"),
    "avx2": ("avx", "avx2"),
    "avx2_vnni": ("avx2", "avx_vnni"),
    "avx2_vnni_2": ("avx2_vnni", "avx_vnni_int8 avx_ne_convert"),
    "avx512_core": ("avx2", "avx512f avx512dq avx512bw avx512vl"),
    "avx512_core_vnni": ("avx512_core", "avx512_vnni"),
    "avx512_core_bf16": ("avx512_core_vnni", "avx512_bf16"),
    "avx512_core_fp16": ("avx512_core_bf16 avx2_vnni", "avx512_fp16"),
    "avx512_core_amx": ("avx512_core_fp16", "amx_tile amx_int8 amx_bf16"),
    "avx512_core_amx_fp16": ("avx512_core_amx", "amx_fp16"),
    "avx10_2": ("avx512_core_fp16 avx2_vnni_2", "avx10_2 apx_f movrs"),
    "avx10_2_amx_2": ("avx10_2 avx512_core_amx_fp16", "amx_avx512 amx_movrs amx_fp8"),
}
_ALIASES = {
    "avx10_1_512": "avx512_core_fp16",
    "avx10_1_512_amx": "avx512_core_amx",
    "avx10_1_512_amx_fp16": "avx512_core_amx_fp16",
    "avx10_2_512": "avx10_2",
    "avx10_2_512_amx_2": "avx10_2_amx_2",
}


def _included(level: str) -> set[str]:
    return {level}.union(*(_included(base) for base in LEVELS[level][0].split()))


def cap_named(text: str) -> str | None:
    """The level that ONEDNN_MAX_CPU_ISA names. oneDNN ignores names that it does not know."""
    name = _ALIASES.get(text.lower(), text.lower())
    return name if name in LEVELS else None


def levels_reached(flags: Set[str], cap: str | None) -> list[str]:
    permitted = _included(cap) if cap else set(LEVELS)
    reached: list[str] = []
    for level, (bases, needed) in LEVELS.items():
        built_on = all(base in reached for base in bases.split())
        if level in permitted and built_on and flags >= set(needed.split()):
            reached.append(level)
    return reached
