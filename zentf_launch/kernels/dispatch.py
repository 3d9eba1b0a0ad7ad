"""Chooses a variant for a product by rules, at run time where its sizes are not static."""

import json
import os
from collections.abc import Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import tensorflow as tf

from .conditions import COMPARE, holds
from .shapes import DTYPES, Product
from .variants import VARIANTS, past_plugin, plain

Rule = Sequence[Any]
# (size, sign, bound) for each test that must wait for run time.
Pending = list[tuple[str, str, int]]


@cache
def built_in_rules() -> list[Rule]:
    with open(os.path.join(os.path.dirname(__file__), "rules.json"), "rb") as file:
        return list(json.load(file)["rules"])


class Dispatcher(NamedTuple):
    """The rules for one backend, ready to be applied to matmuls."""

    # Who runs a plain product: eigen, onednn or zentf.
    engine: str
    rules: Sequence[Rule]
    direction: str = "inference"
    implementation: str | None = None
    eager: bool = False

    def facts(self, p: Product) -> dict[str, Any]:
        sizes = p.sizes()
        flags = [
            "eager" if self.eager else "graph",
            "dynamic" if None in sizes.values() else "static",
        ]
        return sizes | {
            "engine": self.engine,
            "direction": self.direction,
            "dtype": DTYPES[p.a.dtype],
            "layout": p.layout,
            "flags": flags + ["broadcast"] * p.may_broadcast,
            "implementation": self.implementation or ("batch_matmul" if p.batched else "matmul"),
        }

    def choices(self, p: Product) -> list[tuple[str, Pending]]:
        """Variants in order, each with the tests still open. The last has none."""
        found: list[tuple[str, Pending]] = []
        facts = self.facts(p) if p.ranked else {}
        for match, name in self.rules if facts else ():
            known = (
                holds(test, facts[key]) for key, test in match.items() if facts[key] is not None
            )
            if all(known) and VARIANTS[name].fits(p):
                pending = [
                    (key, *each)
                    for key, test in match.items()
                    if facts[key] is None
                    for each in test
                ]
                found.append((name, pending))
                if not pending:
                    return found
        return [*found, ("plain", [])]

    def is_rejected(self, p: Product) -> bool:
        """zentf 2.21 fails on a product whose batch dimensions differ, or number over two."""
        return self.engine == "zentf" and p.batched and (p.may_broadcast or p.a.shape.rank > 4)

    def route(self, p: Product) -> str:
        names = "/".join(dict.fromkeys(name for name, _ in self.choices(p)))
        return "broadcast repair" if names == "plain" and self.is_rejected(p) else names

    def run(self, name: str, p: Product) -> Any:
        if self.is_rejected(p) and name in ("plain", "swap"):
            if not (p.ranked and VARIANTS["fold"].fits(p)):
                return past_plugin(p)
            name = "fold"
        return plain(p) if name == "plain" else VARIANTS[name].compute(p, self.product)

    def product(self, p: Product) -> Any:
        choices = self.choices(p)
        sizes = p.sizes(at_run_time=True) if len(choices) > 1 else {}

        def branch(index: int) -> Any:
            name, pending = choices[index]
            if not pending:
                return self.run(name, p)
            tests = (
                COMPARE[sign](sizes[key], min(bound, 2**31 - 1)) for key, sign, bound in pending
            )
            return tf.cond(
                reduce(tf.logical_and, tests), lambda: self.run(name, p), lambda: branch(index + 1)
            )

        return branch(0)
