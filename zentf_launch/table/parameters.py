"""The settings that a table or `--set` may hold, and how their values are spelled."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ..errors import LaunchError, nearest
from ..shared.engine_table import choosable

ENGINE_NAMES = " or ".join(row.name for row in choosable())
ALGORITHMS = {
    "none": "-1",
    "dynamic_dispatch": "0",
    "aocl_dlp_blocked": "1",
    "onednn_blocked": "2",
    "libxsmm_blocked": "3",
    "aocl_dlp": "4",
    "onednn": "5",
    "libxsmm": "6",
    "batched_sgemm": "7",
    "auto_tuner": "auto",
    "reference": "9",
    "native_gemm": "10",
    "native_brgemm": "11",
}
ALLOCATORS = ("auto", "system", "glibc", "jemalloc", "tcmalloc")
MATMUL_VARIANTS = ("plain", "swap", "fold", "split", "widen", "xla")
LEAVE_ALONE = "-1"

# Each parser takes text and raises ValueError with what it expected.
Parser = Callable[[str], Any]


def choice(*names: str) -> Parser:
    def parse(text: str) -> str:
        if text.strip().lower() not in names:
            raise ValueError(f"one of {', '.join(names)}")
        return text.strip().lower()

    return parse


def whole_number(lowest: int, highest: int) -> Parser:
    def parse(text: str) -> int:
        found = re.fullmatch(r"\+?([0-9]{1,9})(\.0*)?", text.strip())
        if not found or not lowest <= int(found[1]) <= highest:
            raise ValueError(f"a whole number from {lowest} to {highest}")
        return int(found[1])

    return parse


count = whole_number(1, 65536)


def boolean(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("true or false")
    return word in ("1", "true", "yes", "on")


def switch(text: str) -> str:
    try:
        return "on" if boolean(text) else "off"
    except ValueError:
        return str(choice("auto", "on", "off")(text))


def algorithm(text: str) -> str:
    """What ZenDNN parses, or "none" to export nothing."""
    word = text.strip().lower()
    number = ALGORITHMS.get(word, word)
    if number not in (*ALGORITHMS.values(), "8"):
        raise ValueError(f"a number from -1 to 11, auto, or one of {', '.join(ALGORITHMS)}")
    return "none" if number == "-1" else number


class Parameter(NamedTuple):
    """One setting, with the parser of its value."""

    name: str
    short: str
    description: str
    parse: Parser
    overridable: bool = True
    # A table is applied unasked, so it must not be able to change answers.
    storable: bool = True


PARAMETERS = {
    parameter.name: parameter
    for parameter in (
        Parameter(
            "backend",
            "b",
            "auto, zentf, onednn or eigen",
            choice("auto", "zentf", "onednn", "eigen"),
        ),
        Parameter("algo", "a", "ZenDNN's matmul algorithm, by name or number", algorithm),
        Parameter("threads", "t", "compute threads for each instance", count),
        Parameter("inter_op", "io", "ops that may run at once", count),
        Parameter("smt", "s", "one thread for each CPU, not each core", boolean),
        Parameter("allocator", "m", ", ".join(ALLOCATORS), choice(*ALLOCATORS)),
        Parameter(
            "engine",
            "e",
            f"auto, tensorflow or {ENGINE_NAMES}",
            choice("auto", "tensorflow", *(row.name for row in choosable())),
        ),
        Parameter(
            "trace_models",
            "tm",
            "tracing of eager model calls: auto, all or off; a table cannot promise all",
            choice("auto", "all", "off"),
        ),
        Parameter("jit", "j", "XLA compilation: auto, on or off", switch),
        Parameter("kernels", "k", "matmul kernels and graph rewrites: auto, on or off", switch),
        Parameter(
            "matmul",
            "mm",
            f"kernel variant: {', '.join(MATMUL_VARIANTS)}",
            choice(*MATMUL_VARIANTS),
        ),
        Parameter(
            "instances", "n", "copies to run; a table's applies under --mode throughput", count
        ),
        Parameter("workers", "w", "worker processes that share the threads", count),
        Parameter("report", "r", "the file for the report", str, storable=False),
        Parameter(
            "precision",
            "p",
            "fp32, amp, bf16, int8 or auto",
            choice("fp32", "amp", "bf16", "int8", "auto"),
            storable=False,
        ),
        Parameter(
            "frozen_weights", "fw", "the promise that weights stay fixed", boolean, False, False
        ),
    )
}
_SPELLINGS = {
    **PARAMETERS,
    **{parameter.short: parameter for parameter in PARAMETERS.values()},
    "matmul_algo": PARAMETERS["algo"],
}


def normal_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def parse_setting(key: str, text: str, *, stored: bool) -> dict[str, Any]:
    """One setting under its long name; nothing for the value that means "leave alone"."""
    parameter = _SPELLINGS.get(normal_key(key))
    if parameter is None:
        guess = nearest(normal_key(key), PARAMETERS)
        raise LaunchError(f"unknown parameter {key!r}; did you mean {guess!r}? See --set help")
    if text.strip() == LEAVE_ALONE:
        return {}
    if not (parameter.storable if stored else parameter.overridable):
        flag = parameter.name.replace("_", "-")
        raise LaunchError(f"{parameter.name} cannot be set here; pass --{flag}")
    if stored and parameter.name == "trace_models" and text.strip().lower() == "all":
        raise LaunchError("trace_models=all could change answers; pass --trace-models all")
    try:
        return {parameter.name: parameter.parse(text)}
    except ValueError as expected:
        raise LaunchError(f"{parameter.name} is {text!r}; give {expected}") from None


def parse_overrides(words: str, origin: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for word in words.split():
        key, equals, text = word.partition("=")
        if not equals:
            raise LaunchError(f"{origin}: {word!r} is not key=value; see --set help")
        try:
            found |= parse_setting(key, text, stored=False)
        except LaunchError as error:
            raise LaunchError(f"{origin}: {error}") from None
    return found


def listing() -> str:
    rows = [("name", "short", "overridable", "in tables", "meaning")]
    for p in PARAMETERS.values():
        marks = ("yes" if mark else "no" for mark in (p.overridable, p.storable))
        rows.append((p.name, p.short, next(marks), next(marks), p.description))
    return "\n".join("{:16}{:7}{:13}{:11}{}".format(*row) for row in rows)
