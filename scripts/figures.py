"""Makes the chart and the tables of docs/performance.md from the benchmark JSON in docs/figures.

A table stands between `<!-- NAME -->` and `<!-- end -->`, and comes from NAME.json.
"""

import html
import json
import re
import statistics
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parent.parent / "docs"
TITLES = {
    "plain": "Plain TensorFlow",
    "amd-threads": "AMD's script",
    "launcher": "zentf-run",
    "openvino": "Ported to OpenVINO",
}
COLUMNS = TITLES | {
    "amp": "`--amp`",
    "int8": "`--int8`",
    "tensorflow": "`--engine tensorflow`",
    "openvino-bf16": "Ported, in bf16",
    "nncf": "Ported with NNCF",
    "nncf-weights": "The same, weights only",
    "expert": "In a `tf.function`",
}
COLOURS = dict(zip(TITLES, ("#9aa0a6", "#d98e2b", "#1a6fd4", "#5c9e6f"), strict=True))
Cases = dict[str, dict[str, Any]]


def read(name: str) -> tuple[str, Cases]:
    """Where it was measured, and for each case its rows by contender."""
    file = json.loads((DOCS / f"figures/{name}.json").read_text())
    cases: Cases = {}
    for row in file["results"]:
        cases.setdefault(f"{row['model']}, {row['variant']}", {})[row["contender"]] = row
    return _caption(file), cases


def _caption(file: dict[str, Any]) -> str:
    cpu, versions = file["machine"]["cpu"], file["versions"]
    names = {"tensorflow": "TensorFlow", "zentf": "zentf", "openvino": "OpenVINO"}
    software = ", ".join(f"{names[key]} {versions[key]}" for key in names if versions[key])
    threads = file["machine"]["budget"]["threads"]
    return f"{cpu['brand']} ({cpu['microarchitecture']}), {threads} cores; {software}"


def _ratio(row: dict[str, Any] | None) -> str:
    if row is None or row["status"] != "ok":
        return row["status"] if row else ""
    digits = 2 if row["ratio"] < 10 else 0
    return "{:.{d}f} ({:.{d}f}-{:.{d}f})".format(row["ratio"], *row["interval"], d=digits)


def table(name: str) -> str:
    caption, cases = read(name)
    shown = [each for each in COLUMNS if any(each in rows for rows in cases.values())][1:]
    lines = [["Case", "Plain, ms", *map(COLUMNS.get, shown), "Engine", "Peak MB: plain, ours"]]
    lines.append(["---"] * len(lines[0]))
    for case, rows in cases.items():
        plain, ours = rows["plain"], rows["launcher"]
        ratios = (_ratio(rows.get(each)) for each in shown)
        peaks = f"{plain['peak_mb']:.0f}, {ours['peak_mb']:.0f}"
        lines.append([case, f"{plain['p50_ms']:.4g}", *ratios, ours["engine"] or "", peaks])
    means = []
    for each in shown:
        found = [rows[each]["ratio"] for rows in cases.values() if rows.get(each, {}).get("ratio")]
        means.append(f"**{statistics.geometric_mean(found):.2f}** of {len(found)}" if found else "")
    lines.append(["Geometric mean", "", *means, "", ""])
    return "\n".join([f"{caption}:\n", *(f"| {' | '.join(line)} |" for line in lines)])


def chart(name: str) -> str:
    caption, cases = read(name)
    cases = {case: rows for case, rows in cases.items() if rows["plain"]["batch"] == 1}
    longest = max(row["ratio"] or 0 for rows in cases.values() for row in rows.values())

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{html.escape(words)}</text>'

    def bar(x: float, y: float, width: float, contender: str) -> str:
        return (
            f'<rect x="{x}" y="{y}" width="{width:.0f}" height="11" fill="{COLOURS[contender]}"/>'
        )

    parts, y = [text(10, 20, f"Speed over plain TensorFlow. {caption}")], 58
    for at, (contender, title) in enumerate(TITLES.items()):
        parts += [bar(150 + 135 * at, 32, 11, contender), text(166 + 135 * at, 42, title)]
    for case, rows in cases.items():
        parts.append(text(142, y + 29, case, "end"))
        for contender in TITLES:
            row = rows[contender]
            width = 500 * (row["ratio"] or 0) / longest
            failed = "wrong once weights change" if row["status"] == "wrong" else row["status"]
            label = f"{row['ratio']:.1f}" if row["ratio"] else f"{TITLES[contender]}: {failed}"
            parts += [bar(150, y, width, contender), text(154 + width, y + 10, label)]
            y += 13
        y += 10
    head = f'viewBox="0 0 720 {y}" font-family="sans-serif" font-size="12"'
    body = "\n".join(['<rect width="100%" height="100%" fill="white"/>', *parts])
    return f'<svg xmlns="http://www.w3.org/2000/svg" {head}>\n{body}\n</svg>\n'


def with_tables(page: str) -> str:
    return re.sub(
        r"(<!-- (?!end)(\w+) -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}{table(found[2])}\n{found[3]}",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    (DOCS / "figures/chart.svg").write_text(chart("plugin"))
    (DOCS / "performance.md").write_text(with_tables((DOCS / "performance.md").read_text()))
