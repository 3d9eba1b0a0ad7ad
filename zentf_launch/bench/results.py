"""One contender's measurements on one case, and the row that they amount to."""

import math
from dataclasses import dataclass, field
from typing import Any

from .cases import Case
from .contenders import BF16_PEER, NNCF_PEERS, Contender
from .statistics import compare, percentile
from .workers import Failure

# Relative to the largest output. bf16 keeps 8 bits; stale weights are off by tens of percent.
_FP32_TOLERANCE, _BF16_TOLERANCE, _INT8_TOLERANCE = 2e-3, 0.15, 0.25
_FIGURES = "p50_ms p99_ms throughput first_result_s peak_mb ratio interval verdict engine".split()


@dataclass
class Measurement:
    """One contender's timings on one case, or the reason for their lack."""

    case: Case
    contender: Contender
    status: str = "ok"
    detail: str = ""
    items: int = 1
    first_seconds: float | None = None
    peak_bytes: int | None = None
    samples: list[float] = field(default_factory=list)
    # For each round, the seconds for one run, with all the instances working together.
    rounds: list[float] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)

    @property
    def tolerance(self) -> float:
        if self.contender.plan.precision == "int8" or self.contender.name in NNCF_PEERS:
            return _INT8_TOLERANCE
        narrow = self.contender.plan.precision == "amp" or self.case.kind == "bf16"
        narrow = narrow or self.contender.name == BF16_PEER
        return _BF16_TOLERANCE if narrow else _FP32_TOLERANCE

    def fail(self, failure: Failure) -> None:
        self.status, self.detail = failure.status, str(failure)

    def judge(self, error: float | None) -> None:
        self.extra["error"] = error
        if error is None or error > self.tolerance:
            how = "differ" if error is None else f"are off by {error:.1e}"
            self.fail(Failure("wrong", f"outputs {how} from plain TensorFlow's"))

    def row(self, baseline: "Measurement") -> dict[str, Any]:
        row: dict[str, Any] = {
            "model": self.case.model,
            "variant": self.case.variant,
            "batch": self.case.batch,
            "contender": self.contender.name,
            "status": self.status,
            **dict.fromkeys(_FIGURES),
            "detail": self.detail,
            **self.extra,
        }
        if self.status != "ok":
            return row
        seconds = percentile(self.rounds, 50)
        row |= {
            "p50_ms": 1e3 * percentile(self.samples, 50),
            "p99_ms": 1e3 * percentile(self.samples, 99),
            "throughput": self.items / seconds,
            "first_result_s": self.first_seconds,
            "peak_mb": self.peak_bytes / 1e6 if self.peak_bytes else None,
        }
        if self.case.kind:
            row["gflops"] = 2e-9 * math.prod(self.case.shapes[0]) / seconds
        if baseline.status == "ok":
            found = compare(baseline.rounds, self.rounds)
            verdict = "baseline" if self is baseline else found.verdict
            row |= {"ratio": found.ratio, "interval": [found.low, found.high], "verdict": verdict}
        return row
