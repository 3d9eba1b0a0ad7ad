"""The plan's settings for this process."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

VARIABLE = "ZENTF_LAUNCH_RUNTIME"


@dataclass(frozen=True)
class Config:
    """What the launcher decided, as the runtime reads it from one variable."""

    # The plain side of a benchmark has the hook only to keep the plugin out.
    idle: bool = False
    # Whether the hook turns zentf on, and whether the program must not run without it.
    plugin_wanted: bool = False
    plugin_required: bool = False
    # Whether the launcher wrote TF_CONFIG, and so answers for where the server listens.
    confines_cluster: bool = False
    # "auto" lets fp32 race against bf16; "force" does not.
    amp: str | None = None
    # None unless int8 was asked for.
    int8_tolerance: float | None = None
    engine: str = "auto"
    jit: str = "auto"
    kernels: str = "auto"
    trace_models: str = "auto"
    audit: str = "auto"
    # Under `--audit all`, the file that tells the launcher of a failed audit.
    failed_audits: str | None = None
    repeatable: bool = False
    exclude: Sequence[str] = ()
    frozen_weights: bool = False
    avx2: bool = False
    avx512: bool = False
    # Whether the CPU has bf16 instructions.
    fast_bf16: bool = False
    # Whether it multiplies 8-bit integers into sums of 32 bits, as with VNNI.
    fast_int8: bool = False
    # Under a CPU quota, even work on an idle core is taken from the program.
    has_quota: bool = False
    has_numa_nodes: bool = False
    starts_on_small_pages: bool = False
    # The store's folder, and two parts of its keys.
    store: str | None = None
    cpu: str = ""
    versions: str = ""
    verbose: bool = False
    quiet: bool = False
    report: str | None = None
    shows_report: bool = False
    events: str | None = None
    rules: Sequence[Any] = ()
    # Scales the cost of every build. At 0, whatever can be tried is tried at once.
    patience: float = 1.0
    # Known only once TensorFlow has been imported.
    plugin_active: bool = False

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> "Config":
        given = json.loads(environ.get(VARIABLE, "{}"))
        given["patience"] = float(environ.get("ZENTF_LAUNCH_PATIENCE") or 1)
        return cls(**given, failed_audits=environ.get("ZENTF_LAUNCH_FAILED_AUDITS"))
