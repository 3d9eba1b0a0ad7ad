"""The whole process: its time, where that went, and what it would have taken under `python`."""

import contextlib
import sys
from time import perf_counter

from ...bootstrap import collector, deferred_imports
from ..process.ownership import Line
from ..state import runtime
from .gauge import Gauge
from .report import Totals
from .sampler import PARTS, Sampler
from .usage import Site, sites

# Under `python`, the import of TensorFlow and Keras takes this share of its time more. It cannot be
# measured inside a run, and is from one machine.
_SHARE_SPARED = 0.55
# The same for scikit-learn and SciPy, if Keras's import of them has not been made.
_DEFERRED_SHARE = 0.6
# The tapes' hook adds its own.
gauges: list[Gauge] = []


class _Process:
    """When it began, and who is looking at it."""

    began = perf_counter()
    sampler: Sampler | None = None


def begin() -> None:
    """From when the import hook was armed: the start of Python, or the call of `enable()`."""
    hook = sys.modules.get("_zentf_launch_import_hook")
    _Process.began = getattr(hook, "armed_at", _Process.began)


def start_sampling() -> None:
    if not _Process.sampler:
        _Process.sampler = Sampler(_Process.began)
        with contextlib.suppress(RuntimeError):  # The process may start no more threads.
            _Process.sampler.start()


def stop_sampling() -> None:
    if _Process.sampler:
        _Process.sampler.stop()
    _Process.sampler = None


def _in_child() -> None:
    _Process.began, _Process.sampler, collector.Pauses.seconds = perf_counter(), None, 0.0
    gauges.clear()


runtime.after_fork["program"] = _in_child


def busiest_eager_line() -> tuple[Line | None, float]:
    lines = dict(_Process.sampler.eager_lines) if _Process.sampler else {}
    return max(lines.items(), key=lambda item: item[1], default=(None, 0.0))


def _speed_up(seconds: float, covered: float, all_covered: float) -> float:
    """Calls that overlapped on several threads count for the wall time that they shared."""
    parts = [(each.seconds_saved(), each.seconds_lost()) for each in gauges]
    for site in (each for each in list(sites.values()) if each.seconds_alone):
        share = site.seconds_alone / site.seconds * covered / all_covered
        lost = site.gauge.seconds_lost() + site.seconds_estimating
        parts.append((share * (site.seconds_saved() - site.seconds_estimating), share * lost))
    quicker = _SHARE_SPARED + _DEFERRED_SHARE * deferred_imports.has_spared("sklearn")
    plain = seconds + quicker * collector.Pauses.seconds + sum(x for x, _ in parts)
    return plain / max(seconds - sum(x for _, x in parts), 0.1 * seconds)


def program() -> Totals:
    seconds = perf_counter() - _Process.began
    all_covered = sum(site.seconds_outermost for site in list(sites.values()))
    covered, rest = min(all_covered, seconds), None
    if _Process.sampler and (sampled := sum(_Process.sampler.seconds.values())):
        scale = (seconds - covered) / sampled
        rest = {part: round(scale * _Process.sampler.seconds[part], 2) for part in PARTS}
    speed_up = round(_speed_up(seconds, covered, all_covered), 2) if Site.measuring else None
    line, spent = busiest_eager_line()
    eager = line and {"where": line.where, "package": line.package, "seconds": round(spent, 2)}
    waiting = round(sum(site.seconds_waiting for site in list(sites.values())), 4)
    return Totals(round(seconds, 4), round(covered, 4), speed_up, rest, eager, waiting)
