"""Thread pools and OpenMP."""

import re
from functools import partial

from .libraries import contains
from .placement import Share
from .ranks import Rank
from .request import Request
from .settings import Settings
from .workers import Workers

BARRIERS = [f"KMP_{kind}_BARRIER_PATTERN" for kind in ("FORKJOIN", "PLAIN", "REDUCTION")]
# As in pools.py, which the launch does not import.
DIVISIBLE = "ZENTF_LAUNCH_THREADS"
_OPENMP, _INTER_OP = "OMP_NUM_THREADS", "TF_NUM_INTEROP_THREADS"
_FEWEST_INTER_OP = 2
_HANGS = "with 1, a py_function that calls a tf.function hangs"
_TOO_MANY = "asks for more threads than the {} CPU(s) available"


def _harm(share: Share, name: str, theirs: str) -> str | None:
    # OpenMP takes a list, for nested teams. TensorFlow takes whatever it cannot read for 0.
    pattern = r"\s*([0-9]{1,9})(?:,[0-9,]+)?\s*" if name == _OPENMP else r"\s*([0-9]{1,9})\s*"
    found = re.fullmatch(pattern, theirs)
    if name == _INTER_OP and (theirs == "-1" or (found and 0 < int(found[1]) <= _FEWEST_INTER_OP)):
        return f"is too few: {_HANGS}" if found and int(found[1]) == 1 else None
    if found and int(found[1]):
        too_many = int(found[1]) > share.capacity
        return _TOO_MANY.format(share.capacity) if too_many else None
    if len(share.cpus) > share.capacity and re.fullmatch(r"[0-9,\s]+", theirs):
        return f"means every CPU, and so {_TOO_MANY.format(share.capacity)}"
    return None if found else "is not a number of threads"


def set_threads(
    settings: Settings,
    share: Share,
    request: Request,
    tuned: dict[str, tuple[int, str]],
    zentf: bool,
    workers: Workers | None = None,
    rank: Rank | None = None,
) -> None:
    chosen = {}

    def offer(name: str, value: int, reason: str) -> None:
        settings.offer(name, value, reason, partial(_harm, share, name))
        if settings.inherited(name) is None:
            chosen[name] = value

    threads, reason = share.threads, share.reason
    if "threads" in tuned and tuned["threads"][0] <= share.capacity:
        threads, reason = tuned["threads"]
    if workers and workers.processes > 1:
        reason = f"{threads} thread(s), shared by {workers.processes} workers ({workers.source})"
        threads = max(1, threads // workers.processes)
    by_torchrun = rank and rank.starter == "torchrun" and rank.local_size > 1
    for name in ("TF_NUM_INTRAOP_THREADS", _OPENMP):
        if request.threads:
            settings.force(name, request.threads, "--threads")
        elif name == _OPENMP and by_torchrun and settings.inherited(name) == "1":
            settings.force(name, threads, "in place of torchrun's own 1; --threads 1 keeps that")
        else:
            offer(name, threads, reason)
    if request.threads and request.threads > share.capacity:
        settings.warnings.append(f"--threads {request.threads} {_TOO_MANY.format(share.capacity)}")
    inter_op, reason = request.threads or threads, "independent ops may use the whole budget"
    if zentf:
        inter_op, reason = _FEWEST_INTER_OP, "few, as each starts an OpenMP team of its own"
    elif inter_op < _FEWEST_INTER_OP:
        inter_op, reason = _FEWEST_INTER_OP, _HANGS
    if request.inter_op:
        settings.force(_INTER_OP, request.inter_op, "--inter-op")
    else:
        offer(_INTER_OP, *tuned.get("inter_op", (inter_op, reason)))
    if request.inter_op == 1:
        settings.warnings.append(
            f"--inter-op 1 is too few: {_HANGS}; give 2 if the program has one"
        )
    if request.language == "python" and chosen and not (workers or request.threads):
        planned = " ".join(f"{name}={value}" for name, value in chosen.items())
        settings.force(DIVISIBLE, planned, "a pool of worker processes divides these")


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
