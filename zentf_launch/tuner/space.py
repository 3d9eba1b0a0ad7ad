"""The settings worth trying on this machine, those with the largest effects first."""

from collections.abc import Iterable
from typing import Any

from ..bench.contenders import Testbed
from ..errors import LaunchError, nearest
from ..planning.allocator import find_allocator
from ..planning.backend import plugin_fault
from ..planning.faults import has_slow_onednn_convolution
from ..planning.planner import budget_threads
from ..planning.plans import Plan
from ..planning.zendnn import AMP_ALGORITHMS
from ..table.parameters import normal_key
from .search import Dimension, Settings


def _each(name: str, values: Iterable[Any]) -> Dimension:
    changes = [{name: value} for value in values]
    return lambda best: changes


def _halvings(count: int) -> list[int]:
    return sorted({count // 2, count // 4, 1} - {0, count}, reverse=True)


def dimensions(testbed: Testbed, default: Plan, instances: bool) -> dict[str, Dimension]:
    machine, stack, request = testbed
    threads = budget_threads(machine, request)
    backends = ["eigen"]
    if not has_slow_onednn_convolution(machine, stack):
        backends.append("onednn")
    if stack.plugin and stack.plugin.caches_can_be_off and not plugin_fault(machine, stack):
        backends.append("zentf")
    usual = default.instances[0].env

    def algorithms(best: Settings) -> list[Settings]:
        known = (*AMP_ALGORITHMS, *(() if default.precision == "amp" else ("1", "2")))
        in_use = best.get("backend", default.backend) == "zentf"
        return [
            {"algo": algo} for algo in known if in_use and algo != usual.get("ZENDNNL_MATMUL_ALGO")
        ]

    allocators = [name for name in ("jemalloc", "tcmalloc") if find_allocator(name, stack)]
    has_siblings = len(machine.budget.cpus) > threads and not machine.budget.thread_limit
    return {
        "instances": _each(
            "instances", [threads, *_halvings(threads)[:-1]] if instances and threads > 1 else []
        ),
        "backend": _each("backend", (name for name in backends if name != default.backend)),
        "engine": _each("engine", [*stack.engines(), "tensorflow"] if stack.engines() else []),
        "jit": _each("jit", ["on", "off"]),
        "threads": _each("threads", _halvings(threads)),
        "algo": algorithms,
        "allocator": _each("allocator", ["system", *allocators]),
        "kernels": _each("kernels", ["off"]),
        "inter_op": _each(
            "inter_op",
            (n for n in sorted({1, 2, threads}) if str(n) != usual["TF_NUM_INTEROP_THREADS"]),
        ),
        "smt": lambda best: [{"smt": True}] if has_siblings and "threads" not in best else [],
    }


def narrowed(space: dict[str, Dimension], names: str | None) -> list[Dimension]:
    wanted = (
        [normal_key(name) for name in names.replace(",", " ").split()] if names else list(space)
    )
    for name in set(wanted) - set(space):
        raise LaunchError(
            f"--search: unknown parameter {name!r}; did you mean {nearest(name, space)!r}?"
        )
    return [dimension for name, dimension in space.items() if name in wanted]
