"""Microarchitecture names, in archspec's spelling, and AMD's codenames."""

import json
import os
import re
from functools import cache
from typing import Any

# Family: [(first model, last model, generation)]. A family spans generations.
_ZEN = {
    0x17: [(0x00, 0x2F, 1), (0x50, 0x5F, 1), (0x30, 0xFF, 2)],
    0x19: [(0x00, 0x0F, 3), (0x20, 0x5F, 3), (0x10, 0xFF, 4)],
    0x1A: [(0x00, 0x4F, 5), (0x60, 0x7F, 5), (0xD0, 0xD7, 5), (0x50, 0xFF, 6)],
}
# EPYC and Ryzen can share a model number: (server name, client name).
_CODENAMES = {
    (0x17, 0x01): ("Naples", "Summit Ridge"),
    (0x17, 0x08): ("Pinnacle Ridge",),
    (0x17, 0x11): ("Raven Ridge",),
    (0x17, 0x18): ("Picasso",),
    (0x17, 0x31): ("Rome", "Castle Peak"),
    (0x17, 0x60): ("Renoir",),
    (0x17, 0x71): ("Matisse",),
    (0x17, 0xA0): ("Mendocino",),
    (0x19, 0x01): ("Milan",),
    (0x19, 0x08): ("Chagall",),
    (0x19, 0x11): ("Genoa",),
    (0x19, 0x18): ("Storm Peak",),
    (0x19, 0x21): ("Vermeer",),
    (0x19, 0x44): ("Rembrandt",),
    (0x19, 0x50): ("Cezanne",),
    (0x19, 0x61): ("Raphael",),
    (0x19, 0x74): ("Phoenix",),
    (0x19, 0x75): ("Phoenix",),
    (0x19, 0xA0): ("Bergamo or Siena",),
    (0x1A, 0x02): ("Turin",),
    (0x1A, 0x11): ("Turin Dense",),
    (0x1A, 0x24): ("Strix Point",),
    (0x1A, 0x44): ("Granite Ridge",),
}


def zen_generation(family: int | None, model: int | None) -> int | None:
    if family is None or model is None:
        return None
    return next((zen for low, high, zen in _ZEN.get(family, []) if low <= model <= high), None)


def amd_codename(family: int | None, model: int | None, brand: str) -> str | None:
    known = _CODENAMES.get((family or 0, model or 0))
    return known[0 if "EPYC" in brand else -1] if known else None


def power_generation(brand: str) -> str | None:
    """cpuinfo does not give the byte order, so the name says `le` only for POWER8NVL."""
    found = re.match(r"POWER(\d+)(NVL)?", brand, re.IGNORECASE)
    return f"power{found[1]}{'le' if found[2] else ''}" if found else None


@cache
def _archspec() -> dict[str, Any]:
    """archspec's data without its code, which costs ten times as much to import."""
    from importlib.util import find_spec

    spec = find_spec("archspec")
    folder = os.path.dirname(spec.origin or "") if spec else ""
    try:
        with open(os.path.join(folder, "json", "cpu", "microarchitectures.json"), "rb") as file:
            return dict(json.load(file))
    except OSError:
        return {"microarchitectures": {}, "conversions": {"arm_vendors": {}}}


def arm_vendor(implementer: str) -> str | None:
    return _archspec()["conversions"]["arm_vendors"].get(implementer) or None


@cache
def _lineage(name: str) -> frozenset[str]:
    parents = _archspec()["microarchitectures"][name]["from"]
    return frozenset({name}).union(*map(_lineage, parents))


@cache
def archspec_name(
    arch: str | None, vendor: str | None, flags: frozenset[str], part: str | None
) -> str | None:
    """The most specific entry whose part number, or else whose features, the CPU has."""
    if not flags:
        return None
    # The kernel calls SSE3 `pni`.
    flags |= {"sse3"} if "pni" in flags else set()
    fitting = []
    for name, entry in _archspec()["microarchitectures"].items():
        if arch not in _lineage(name) or entry["vendor"] not in (vendor, "generic"):
            continue
        if part and entry.get("cpupart") == part:
            return str(name)
        if (not part or name == arch) and flags >= set(entry["features"]):
            fitting.append((len(_lineage(name)), len(entry["features"]), name))
    return max(fitting)[2] if fitting else None
