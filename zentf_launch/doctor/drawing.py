"""A machine and its software, drawn with rich. All text from outside goes in as `Text`."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from ..machine import Machine
from ..machine.cpulist import Cpus, format_list
from ..planning.division import Cores, grouped
from ..planning.plans import Plan
from ..planning.stack import Stack
from .checks import Check

_ANSWERS = {True: Text("yes", "green"), False: Text("no", "dim"), None: Text("unknown", "yellow")}


def _size(count: int | None) -> str:
    if not count:
        return "unknown"
    power = min(3, (count.bit_length() - 1) // 10)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _branch(tree: Tree, cores: Cores, levels: Sequence[dict[Cpus, str]], machine: Machine) -> None:
    for part in grouped(cores, levels[0]) if levels else ():
        name = next((name for cpus, name in levels[0].items() if part[0][0] in cpus), "other")
        efficient = sum(core[0] in machine.topology.efficiency_cpus for core in part)
        kinds = (
            f" ({len(part) - efficient} performance, {efficient} efficiency)" if efficient else ""
        )
        cpus = format_list(cpu for core in part for cpu in core)
        _branch(
            tree.add(Text(f"{name}: {len(part)} core(s){kinds}, CPUs {cpus}")),
            part,
            levels[1:],
            machine,
        )


def _tree(machine: Machine) -> Tree:
    topology, tree = machine.topology, Tree(Text(str(machine), "bold"))
    levels = [
        {cpus: f"socket {index}" for index, cpus in enumerate(topology.sockets)},
        {cpus: f"node {node}" for node, cpus in topology.nodes},
        {cpus: f"L3 group {index}" for index, cpus in enumerate(topology.l3_groups)},
    ]
    _branch(tree, list(topology.cores), [level for level in levels if level], machine)
    return tree


def _facts(rows: Iterable[tuple[str, str]]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in rows:
        table.add_row(name, Text(value))
    return table


def _worth_of_int8(machine: Machine, stack: Stack) -> str:
    if not stack.openvino:
        return "nothing, until OpenVINO is installed"
    if machine.cpu.fast_int8:
        gain = "this CPU has 8-bit dot products, so convolutions and matmuls should all gain"
    elif "avx2" in machine.cpu.levels:
        gain = "without VNNI, convolutions and calls of a few rows gain most, up to about 2 times"
    else:
        gain = "little is to be expected of this CPU"
    return f"{gain}; zentf-bench --contenders int8 measures it"


def draw(console: Console, machine: Machine, stack: Stack, plan: Plan) -> None:
    cpu, budget = machine.cpu, machine.budget
    types = Table(
        "data type", "inference", "training", "native", box=box.SIMPLE_HEAD, pad_edge=False
    )
    for name, answers in machine.dtypes.items():
        types.add_row(name, *(_ANSWERS[answer] for answer in answers))
    caches = ", ".join(f"L{cache.level} {_size(cache.size_bytes)}" for cache in machine.caches)
    quota = f"quota {budget.quota:g}" if budget.quota else "no quota"
    rows = [
        ("ISA", (cpu.isa or "unknown") + (f", capped at {cpu.isa_cap}" if cpu.isa_cap else "")),
        ("vectors", f"{cpu.vector_bits} bits" if cpu.vector_bits else "unknown"),
        ("--int8", _worth_of_int8(machine, stack)),
        ("caches", caches or "unknown"),
        (
            "huge pages",
            f"{_size(machine.pages.huge_bytes)}, transparent: "
            f"{machine.pages.transparent or 'unknown'}",
        ),
        (
            "budget",
            f"CPUs {format_list(budget.cpus)}, {quota}, memory {_size(budget.memory_bytes)}",
        ),
        ("largest team", f"{machine.largest_team} thread(s) within one L3 group and node"),
        *((name, version or "not installed") for name, version in stack.versions().items()),
        ("a launch", str(plan)),
        ("", plan.reasons["TF_ENABLE_ZENDNN_OPTS"]),
        *(("warning", warning) for warning in plan.warnings),
    ]
    console.print(_tree(machine), types, _facts(rows))


def draw_checks(console: Console, checks: Iterable[Check]) -> None:
    for check in checks:
        mark = ("ok    ", "green") if check.passed else ("FAILED", "bold red")
        # Unwrapped, so that a command in a remedy can be copied.
        console.print(Text.assemble(mark, f" {check.name}: {check.detail}"), soft_wrap=True)
