"""When an entry applies: tests on the launch, and tests on a single matrix product."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from ..errors import LaunchError, nearest
from ..kernels.conditions import holds
from .parameters import Parser, choice, normal_key

_MOST_BRACKETS = 32


@cache
def comparisons(text: str) -> tuple[tuple[str, int], ...]:
    """`16`, `<=16` or several that must all hold, as in `>=2 <=64`."""
    # No space can be matched in two ways, or a mismatch would take exponential time.
    one = r"(?:(<=|>=|!=|==|<|>|=)\s*)?([0-9]{1,12})(?![0-9])\s*"
    if not re.fullmatch(f"(?:{one})+", text.lstrip()):
        raise ValueError("a whole number, or comparisons with < <= > >= != =, such as '>=2 <=64'")
    found = re.findall(one, text)
    return tuple((sign if sign not in ("", "==") else "=", int(bound)) for sign, bound in found)


def _program(text: str) -> str:
    # fnmatch takes quadratic time over brackets.
    if "\0" in text or text.count("[") > _MOST_BRACKETS:
        raise ValueError(f"a name or pattern with no NUL, and at most {_MOST_BRACKETS} brackets")
    return text


def _pattern(text: str) -> str:
    return _program(text).strip().lower()


def _dtype(text: str) -> str:
    spellings = {
        "fp32": "f32",
        "float32": "f32",
        "bfloat16": "bf16",
        "fp16": "f16",
        "float16": "f16",
    }
    pattern = spellings.get(_pattern(text), _pattern(text))
    if not any(fnmatchcase(name, pattern) for name in ("f32", "bf16", "f16")):
        raise ValueError("f32, bf16, f16 or a pattern such as '*16'")
    return pattern


def _flags(text: str) -> list[str]:
    flag = choice("eager", "graph", "static", "dynamic", "broadcast")
    return [flag(word) for word in text.replace(",", " ").split()]


LAUNCH_FILTERS: dict[str, Parser] = {
    "microarchitecture": _pattern,
    "isa": _pattern,
    "cpus": comparisons,
    "tensorflow": _pattern,
    "zentf": _pattern,
    "backend": choice("zentf", "onednn", "eigen"),
    "precision": choice("fp32", "amp", "bf16"),
    "program": _program,
}
PRODUCT_FILTERS: dict[str, Parser] = {
    "direction": choice("inference", "training"),
    "dtype": _dtype,
    **dict.fromkeys(("m", "k", "n", "batch"), comparisons),
    "layout": choice("nn", "nt", "tn", "tt"),
    "flags": _flags,
    "implementation": choice("matmul", "batch_matmul", "einsum"),
}
_FILTERS = LAUNCH_FILTERS | PRODUCT_FILTERS


def parse_filter(key: str, text: str) -> dict[str, Any]:
    name = normal_key(key)
    if name not in _FILTERS:
        raise LaunchError(f"unknown filter {key!r}; did you mean {nearest(name, _FILTERS)!r}?")
    try:
        return {name: _FILTERS[name](text)}
    except ValueError as expected:
        raise LaunchError(f"{name} is {text!r}; give {expected}") from None


def matches_launch(match: Mapping[str, Any], facts: Mapping[str, Any]) -> bool:
    """`facts["program"]` holds every name that the program goes by."""
    for name, wanted in match.items():
        if name == "program":
            fits = any(
                key == wanted or ("*" in wanted and fnmatchcase(key, wanted)) for key in facts[name]
            )
        elif name in ("tensorflow", "zentf"):
            # "2.21" covers 2.21.0 and 2.21.1, but not 2.210.
            fits = holds(wanted, facts[name]) or holds(f"{wanted}.*", facts[name])
        else:
            fits = name in PRODUCT_FILTERS or holds(wanted, facts[name])
        if not fits:
            return False
    return True
