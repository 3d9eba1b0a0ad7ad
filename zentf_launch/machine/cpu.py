"""The processor: who made it, which generation it is and what it can compute."""

from typing import NamedTuple

from . import isa, names

AMD = "AuthenticAMD"


class DataType(NamedTuple):
    """Supported means that oneDNN runs it; native, that instructions exist. None is unknown."""

    inference: bool | None
    training: bool | None
    native: bool | None


class Cpu(NamedTuple):
    """A processor's identity and features. None is unknown."""

    arch: str | None = None
    vendor: str | None = None
    brand: str | None = None
    family: int | None = None
    model: int | None = None
    stepping: int | None = None
    part: str | None = None
    flags: frozenset[str] = frozenset()
    # Whether `flags` includes those that /proc/cpuinfo hides.
    read_cpuid: bool = False
    isa_cap: str | None = None
    prefer_ymm: bool = False

    @property
    def levels(self) -> list[str]:
        return isa.levels_reached(self.flags, self.isa_cap) if self.arch == "x86_64" else []

    @property
    def isa(self) -> str | None:
        """The level that oneDNN will use, under any cap."""
        if self.arch == "aarch64":
            return next((name for name in ("sve", "asimd") if name in self.flags), None)
        return self.levels[-1] if self.levels else None

    @property
    def zen_generation(self) -> int | None:
        return names.zen_generation(self.family, self.model) if self.vendor == AMD else None

    @property
    def microarchitecture(self) -> str | None:
        # The model number outlives a hypervisor that hides flags.
        if generation := self.zen_generation:
            return "zen" if generation == 1 else f"zen{generation}"
        if self.vendor == "IBM":
            return names.power_generation(self.brand or "")
        return names.archspec_name(self.arch, self.vendor, self.flags, self.part)

    @property
    def codename(self) -> str | None:
        if self.vendor != AMD:
            return None
        return names.amd_codename(self.family, self.model, self.brand or "")

    @property
    def vector_bits(self) -> int | None:
        for level, bits in (("avx512_core", 512), ("avx", 256), ("sse41", 128)):
            if level in self.levels:
                return bits
        # SVE's width is the chip's choice and cpuinfo does not give it.
        fixed = self.isa == "asimd" or self.arch in ("ppc64", "ppc64le") or "vx" in self.flags
        return 128 if fixed else None

    @property
    def int8_weight_scale(self) -> float | None:
        """Without VNNI, oneDNN halves int8 weights so that 16-bit sums cannot overflow."""
        if self.arch != "x86_64":
            return 1.0 if self.arch else None
        if not self.flags:
            return None
        return 1.0 if self.fast_int8 else 0.5

    @property
    def dtypes(self) -> dict[str, DataType]:
        no, unknown = DataType(False, False, False), DataType(None, None, None)
        bf16 = f16 = f8 = no
        if self.arch is None or (self.arch in ("x86_64", "aarch64") and not self.flags):
            bf16 = f16 = f8 = unknown
        elif self.arch == "x86_64":
            bf16, f16, f8 = self._x86_dtypes()
        elif self.arch == "aarch64":
            bf16 = DataType(*["bf16" in self.flags] * 3)
            f16 = DataType(*["fphp" in self.flags] * 3)
        elif self.arch.startswith("ppc64"):
            # With MMA it still takes a BLAS that has sbgemm, which cannot be seen from here.
            has_mma = (self.microarchitecture or "").startswith("power1")
            bf16 = DataType(None, None, has_mma)
        return {"bf16": bf16, "f16": f16, "f8_e5m2": f8, "f8_e4m3": f8}

    def _x86_dtypes(self) -> tuple[DataType, DataType, DataType]:
        levels = self.levels
        core, fp16 = "avx512_core" in levels, "avx512_core_fp16" in levels
        converts: bool | None = "avx2_vnni_2" in levels
        # Zen 5 and older are known to lack the hidden flags.
        if not (converts or self.read_cpuid or (self.zen_generation or 6) <= 5):
            hoped = self.flags | {"avx_vnni_int8", "avx_ne_convert"}
            converts = None if "avx2_vnni_2" in isa.levels_reached(hoped, self.isa_cap) else False
        return (
            DataType(core or converts, core, bool({"avx512_bf16", "amx_bf16"} & self.flags)),
            DataType(fp16 or converts, fp16, "avx512_fp16" in self.flags),
            DataType(fp16, fp16, bool({"amx_fp8", "avx10_2"} & self.flags)),
        )

    @property
    def fast_int8(self) -> bool:
        """Whether it multiplies 8-bit integers into 32-bit sums in one instruction."""
        if self.arch == "x86_64":
            return not {"avx2_vnni", "avx512_core_vnni"}.isdisjoint(self.levels)
        return self.arch == "aarch64" and "asimddp" in self.flags

    @property
    def fast_bf16(self) -> bool:
        """Native, and not capped away by ONEDNN_MAX_CPU_ISA."""
        if self.arch == "x86_64":
            return "avx512_core_bf16" in self.levels
        return self.arch == "aarch64" and "bf16" in self.flags

    @property
    def tensorflow_picks_onednn(self) -> bool:
        """TensorFlow's own default on Linux, which ignores any cap."""
        wanted = {"avx512_vnni", "avx512_bf16", "avx_vnni", "amx_tile", "amx_int8", "amx_bf16"}
        neoverse_v1 = self.vendor == "ARM" and self.part == "0xd40"
        return bool(wanted & self.flags) or neoverse_v1
