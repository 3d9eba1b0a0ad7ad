"""Benchmark rows as a table or as CSV."""

import csv
import itertools
import statistics
from collections.abc import Sequence
from typing import IO, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Row = dict[str, Any]
_BAR_CELLS = 8
_COLOURS = {"faster": "green", "slower": "red"}


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _speed_up(row: Row, best: float) -> Text:
    if row["status"] != "ok":
        return Text(row["status"].upper(), "bold red")
    if row["ratio"] is None:
        return Text("no baseline")
    text = Text(
        "█" * max(1, round(_BAR_CELLS * row["ratio"] / best)), _COLOURS.get(row["verdict"], "dim")
    )
    text.pad_right(_BAR_CELLS - len(text))
    text.append(f" {row['ratio']:.2f}")
    if row["verdict"] != "baseline":
        text.append(" ({:.2f}-{:.2f})".format(*row["interval"]))
    if row["verdict"] == "no clear difference":
        text.append("\nno clear difference", "dim")
    return text


def geometric_means(rows: Sequence[Row]) -> dict[str, Any]:
    """Over the models. Single products would outnumber them, so they count only when alone."""
    timed = [row for row in rows if row["ratio"] and row["verdict"] != "baseline"]
    timed = [row for row in timed if "gflops" not in row] or timed
    names = dict.fromkeys(row["contender"] for row in timed)
    ratios = {name: [row["ratio"] for row in timed if row["contender"] == name] for name in names}
    return {
        name: {"ratio": statistics.geometric_mean(found), "cases": len(found)}
        for name, found in ratios.items()
    }


def _table(rows: Sequence[Row], columns: dict[str, str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    # One column for both, as two would break the names of models at 80 characters.
    table.add_column("model\n  contender", overflow="fold")
    for title in columns.values():
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("speed-up (95%)", no_wrap=True)
    for (model, variant), group in itertools.groupby(
        rows, lambda row: (row["model"], row["variant"])
    ):
        own = list(group)
        best = max(row["ratio"] or 1 for row in own)
        table.add_row(Text(f"{model} {variant}".strip(), "bold"))
        for row in own:
            figures = (_figure(row.get(key)) for key in columns)
            engine = f"\n    on {row['engine']}" if row.get("engine") else ""
            table.add_row(Text(f"  {row['contender']}{engine}"), *figures, _speed_up(row, best))
    return table


def draw(console: Console, rows: Sequence[Row], heading: str) -> None:
    console.print(Text(heading))
    models = {
        "p50_ms": "p50\nms",
        "p99_ms": "p99\nms",
        "throughput": "items\n/s",
        "first_result_s": "first\ns",
        "peak_mb": "peak\nMB",
    }
    products = {"p50_ms": "p50\nms", "gflops": "GFLOP/s", "numpy_gflops": "NumPy\nfp32"}
    for is_product, columns in ((False, models), (True, products)):
        if own := [row for row in rows if (row["model"] == "matmul") == is_product]:
            console.print(_table(own, columns))
    for row in rows:
        remark = row["detail"]
        if "top1_agreement" in row:
            remark = (
                f"{row['top1_agreement']:.0%} of predictions agree; "
                f"probabilities move by up to {row['largest_shift']:.1e}"
            )
        if remark:
            console.print(Text(f"{row['model']} {row['variant']}, {row['contender']}: {remark}"))
    for name, mean in geometric_means(rows).items():
        console.print(
            Text(f"{name}: {mean['ratio']:.2f} times plain, geometric mean of {mean['cases']}")
        )


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that looks like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def write_csv(stream: IO[str], rows: Sequence[Row], context: Row) -> None:
    flat = []
    for row in rows:
        low, high = row["interval"] or (None, None)
        flat.append(
            {
                key: _cell(value)
                for key, value in (row | {"low": low, "high": high} | context).items()
                if key != "interval"
            }
        )
    writer = csv.DictWriter(
        stream, list(dict.fromkeys(key for row in flat for key in row)), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(flat)
