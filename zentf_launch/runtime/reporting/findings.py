"""Turns what was counted into rows with reasons, and hints that name a next step."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from typing import Any

from ...shared.engine_table import ENGINES
from ..config import Config
from ..events import FOR_INFERENCE, NOT_INSTALLED, log
from ..process.ownership import package_of
from .program import busiest_eager_line, program
from .report import Report, Row
from .usage import DATASET, Site, Standing, sites

_MOST_ROWS, _MOST_NAMES = 40, 3
_HOT_SECONDS, _HOT_SECONDS_OF_ONE_CALL = 0.02, 0.5
_SECONDS_WORTH_A_HINT = 1.0
_MANY_TRACES = 8


def _main_standing(site: Site) -> Standing:
    return max(site.standings, key=lambda each: each.seconds, default=Standing())


def _has_left_tensorflow(standing: Standing) -> bool:
    return any(row.name == standing.engine for row in ENGINES)


def _notes(standing: Standing, *kinds: str) -> list[str]:
    return [text for text, kind in list(standing.notes.items()) if kind in kinds]


def _reason(site: Site, standing: Standing) -> str:
    if _has_left_tensorflow(standing) or site.reason:
        return site.reason or "".join(_notes(standing, "kept")[-1:])
    notes = _notes(standing, "refused", "wrong", "kept", "lost", "expired", "failed")
    if any(
        text.startswith(f"{row.name} ") for text in _notes(standing, "kept")[-1:] for row in ENGINES
    ):
        notes.append("TensorFlow ran the latest calls")
    # An engine for inference is no choice for training, so such a row tells of XLA alone.
    own = [text for text in notes if FOR_INFERENCE not in text]
    engine = "XLA" if site.kind == "fit" or own != notes else "another engine"
    return "; ".join(own) or f"it has not run for long enough to pay for a build on {engine}"


def _about_int8(standing: Standing, found: dict[str, Any] | None) -> Iterator[str]:
    if standing.precision != "int8" and standing.engine_and_precision()[1] == "int8":
        yield "the latest calls ran in fp32"
    if standing.precision != "int8" and _has_left_tensorflow(standing):
        notes = _notes(standing, "refused", "wrong", "lost", "expired", "info")
        yield from (text for text in notes if " in int8" in text)
    if found:
        yield f"int8's error was {found['error']:.3f} in {found['calls_compared']} calls compared"
        if (agreement := found["top_label_agreement"]) is not None:
            yield f"{agreement:.0%} of top labels agreed"
        kept = found["in_fp32"]
        names = f" ({', '.join(kept[:_MOST_NAMES])}{', ...' * (len(kept) > _MOST_NAMES)})"
        yield f"{len(kept)} of {found['layers']} layers stayed in fp32{names if kept else ''}"


def _row(site: Site) -> Row:
    standing, gain = _main_standing(site), site.speed_up()
    int8 = standing.int8() if standing.int8 else None
    reasons = [_reason(site, standing), *_about_int8(standing, int8)]
    return Row(
        site.name,
        site.where,
        site.kind,
        site.count,
        round(site.seconds, 4),
        *standing.engine_and_precision(),
        gain and round(gain, 2),
        "; ".join(filter(None, reasons)),
        site.cached or any(each.cached for each in site.standings),
        int8,
        site.line.package if site.line else None,
        {"calls": site.audits, "largest_error": site.largest_error if site.audits else None},
    )


def _about_input(dataset: Site) -> str:
    return f": {dataset.reason}" + f"; {dataset.advice}" * bool(dataset.advice)


def _advice(site: Site, config: Config) -> Iterator[str]:
    standing = _main_standing(site)
    if site.traces >= _MANY_TRACES and site.seconds_tracing >= _SECONDS_WORTH_A_HINT:
        yield (
            f"was traced {site.traces} times, for {site.seconds_tracing:.1f} s: retracing stops if "
            "you make it once, pass tensors in place of Python numbers, and give an input_signature"
        )
    if site.seconds < _SECONDS_WORTH_A_HINT:
        return
    if site.kind == DATASET:
        if not any(each.source is site for each in list(sites.values())):
            yield f"took {site.seconds:.1f} s{_about_input(site)}"
    elif site.advice and not site.refused_code:
        yield site.advice
    if 2 * site.seconds_waiting > site.seconds:
        waited = f"waited {site.seconds_waiting:.1f} s of {site.seconds:.1f} s for its input"
        yield waited + (_about_input(site.source) if site.source else "")
    if standing.seconds < _SECONDS_WORTH_A_HINT:
        return
    if config.fast_bf16 and not (config.amp or config.int8_tolerance) and standing.mostly_matmuls:
        yield "is mostly matmuls, and this CPU has bf16: try --amp, at lower precision"
    if not _has_left_tensorflow(standing):
        # An op whose only line is the call itself was made by a library, not by the user.
        located = (text for text in _notes(standing, "refused") if re.search(r":\d+\)$", text))
        for note in [text for text in located if not text.endswith(f"({site.where})")][:1]:
            yield f"is {note}; replace that op, or move it out of the function"


def _general_hints(config: Config, hot: list[Site]) -> Iterator[str]:
    standings = [each for each in map(_main_standing, hot) if each.seconds >= _SECONDS_WORTH_A_HINT]
    refusals = {text for each in standings for text in _notes(each, "refused")}
    for row in ENGINES:
        if row.package and f"not on {row.name}: {NOT_INSTALLED}" in refusals:
            command = shlex.join([sys.executable, "-m", "pip", "install", row.package])
            yield f"{row.title} is not installed, and is often the fastest engine: run {command}"
    yield from (str(event) for event in log if event.subject.startswith("the hook on"))


def _eager_hints() -> Iterator[str]:
    line, seconds = busiest_eager_line()
    if line and seconds >= _SECONDS_WORTH_A_HINT:
        inside = f" inside {line.package}" if line.package else ""
        yield (
            f"{os.path.basename(line.where)} spends {seconds:.1f} s in eager ops{inside}: put that "
            "call, or the whole step around it, into a tf.function"
        )


def _step_hints() -> Iterator[str]:
    """Where one line has stopped a function and its callers, the outermost would gain most."""
    refused = sorted(sites.copy().values(), key=lambda site: site.seconds_untraced)
    for site in {each.reason: each for each in refused if each.refused_code}.values():
        is_editable = site.refused_code and not package_of(site.refused_code.co_filename)
        if is_editable and site.seconds_untraced >= _SECONDS_WORTH_A_HINT:
            yield (
                f"{_title(site)} {site.advice or f'runs eagerly, as {site.reason}'}. "
                f"As one graph it would save up to {site.seconds_untraced:.1f} s"
            )


def _title(site: Site) -> str:
    return f"{site.name} ({os.path.basename(site.where or site.kind)})"


def _is_hot(site: Site) -> bool:
    least = _HOT_SECONDS_OF_ONE_CALL if site.count < 2 and site.kind != "fit" else _HOT_SECONDS
    return site.seconds + site.seconds_tracing >= least and site.count > 0


def report(config: Config) -> Report:
    hot = sorted(filter(_is_hot, list(sites.values())), key=lambda site: -site.seconds)[:_MOST_ROWS]
    hints = [f"{_title(site)} {text}" for site in hot for text in _advice(site, config)]
    hints += [*_step_hints(), *_eager_hints(), *_general_hints(config, hot)]
    return Report(list(map(_row, hot)), hints, program())
