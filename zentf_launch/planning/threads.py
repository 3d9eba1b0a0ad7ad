"""Thread pools and OpenMP."""

import re

from .libraries import contains
from .placement import Share
from .request import Request
from .settings import Settings

BARRIERS = [f"KMP_{kind}_BARRIER_PATTERN" for kind in ("FORKJOIN", "PLAIN", "REDUCTION")]
_FEWEST_INTER_OP = 2


def set_threads(
    settings: Settings,
    share: Share,
    request: Request,
    tuned: dict[str, tuple[int, str]],
    zentf: bool,
) -> None:
    def harm(theirs: str) -> str | None:
        found = re.fullmatch(r"\s*([0-9]{1,9})(,[0-9,]+)?\s*", theirs)
        if not found:
            return "is not a number of threads"
        return (
            f"asks for more threads than the {share.capacity} CPU(s) available"
            if int(found[1]) > share.capacity
            else None
        )

    threads, reason = share.threads, share.reason
    if "threads" in tuned and tuned["threads"][0] <= share.capacity:
        threads, reason = tuned["threads"]
    for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS"):
        if request.threads:
            settings.force(name, request.threads, "--threads")
        else:
            settings.offer(name, threads, reason, harm)
    if request.threads and request.threads > share.capacity:
        settings.warnings.append(f"--threads {request.threads} {harm(str(request.threads))}")
    inter_op, reason = request.threads or threads, "independent ops may use the whole budget"
    if zentf:
        inter_op, reason = _FEWEST_INTER_OP, "few, as each starts an OpenMP team of its own"
    elif inter_op < _FEWEST_INTER_OP:
        inter_op, reason = _FEWEST_INTER_OP, "with 1, a py_function that calls a tf.function hangs"
    if request.inter_op:
        settings.force("TF_NUM_INTEROP_THREADS", request.inter_op, "--inter-op")
    else:
        settings.offer(
            "TF_NUM_INTEROP_THREADS",
            *tuned.get("inter_op", (inter_op, reason)),
            lambda theirs: None if theirs in ("-1", str(_FEWEST_INTER_OP)) else harm(theirs),
        )


def set_openmp(settings: Settings, under_quota: bool, omp_runtime: str | None) -> None:
    settings.offer("OMP_PROC_BIND", "FALSE", "threads may move within the allowed CPUs")
    settings.offer("OMP_DYNAMIC", "FALSE", "a team keeps its size")
    reason = (
        "spinning would burn the CPU quota" if under_quota else "spin 1 ms between ops, then sleep"
    )
    settings.offer(
        "OMP_WAIT_POLICY",
        "PASSIVE" if under_quota else "ACTIVE",
        reason,
        lambda theirs: (
            "spins away the CPU quota" if under_quota and theirs.upper() == "ACTIVE" else None
        ),
    )
    settings.offer("KMP_BLOCKTIME", 0 if under_quota else 1, reason)
    pins = "pins the calling thread, so forked children and data threads inherit one core"
    settings.offer(
        "KMP_AFFINITY",
        None,
        f"it {pins}",
        lambda theirs: pins if re.search("compact|scatter|balanced|explicit", theirs) else None,
    )
    # `dist` barriers are older than KMP_TPAUSE, so a runtime that has the name has both.
    modern = bool(omp_runtime and contains(omp_runtime, b"KMP_TPAUSE"))
    unknown = "zentf's bundled OpenMP runtime does not know it (see --omp-runtime)"
    for name, value in (("KMP_TPAUSE", "0"), *((barrier, "dist,dist") for barrier in BARRIERS)):
        settings.offer(name, value if modern else None, "AMD's advice" if modern else unknown)
