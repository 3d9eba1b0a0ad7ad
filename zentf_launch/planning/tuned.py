"""What the tables say about this launch."""

from collections.abc import Callable, Sequence
from typing import Any

from ..machine import Machine
from ..table.filters import PRODUCT_FILTERS, matches_launch
from ..table.reading import BUILT_IN, Entry
from .program import Program
from .stack import Stack


def launch_facts(machine: Machine, stack: Stack, threads: int) -> dict[str, Any]:
    """What makes two machines alike, as the tuner stores it and a launch compares it."""
    return {
        "microarchitecture": machine.cpu.microarchitecture or "unknown",
        "isa": machine.cpu.isa or "unknown",
        "cpus": threads,
        "tensorflow": (stack.tensorflow or "none").lower(),
        "zentf": stack.plugin.version.lower() if stack.plugin else "none",
    }


class Tuned:
    """The first matching entry of the user's tables, over the first of the built-in one."""

    def __init__(
        self,
        table: Sequence[Entry],
        facts: dict[str, Any],
        program: Program,
        backend: str,
        switch_backend: Callable[[str, str], str],
    ) -> None:
        facts = facts | {"program": program.keys, "backend": backend}
        self.values: dict[str, tuple[Any, str]] = {}
        self.entry: Entry | None = None
        for built_in in (False, True):
            for entry in table:
                if (entry.file == BUILT_IN) != built_in or entry.is_for_products:
                    continue
                if matches_launch(entry.match, facts):
                    origin = f"table {entry.file}, {entry.name}"
                    if "backend" in entry.values and "backend" not in self.values:
                        facts["backend"] = switch_backend(entry.values["backend"], origin)
                    self.values = {
                        name: (value, origin) for name, value in entry.values.items()
                    } | self.values
                    self.entry = self.entry or entry
                    break
        products = [
            e for e in table if e.is_for_products and e.values and matches_launch(e.match, facts)
        ]
        self.entry = self.entry or next(iter(products), None)
        self.rules = [
            [
                {name: test for name, test in entry.match.items() if name in PRODUCT_FILTERS},
                entry.values["matmul"],
            ]
            for entry in products
        ]

    def value(self, name: str) -> Any:
        return self.values[name][0] if name in self.values else None
