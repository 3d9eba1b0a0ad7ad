"""Makes the chart and the tables of the performance pages from the benchmark JSON in docs/figures.

A table stands between `<!-- NAME -->` and `<!-- end -->`, and comes from NAME.json.
The table of phases comes from corpus.json.
"""

import json
import re
import statistics
from pathlib import Path
from typing import Any

from zentf_launch.bench import corpus
from zentf_launch.bench.chart import bars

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
    "repeatable": "`--repeatable`",
    "tensorflow": "`--engine tensorflow`",
    "openvino-bf16": "Ported, in bf16",
    "nncf": "Ported with NNCF",
    "nncf-weights": "The same, weights only",
    "torch": "Keras on PyTorch",
    "expert": "In a `tf.function`",
}
COLOURS = dict(zip(TITLES.values(), ("#9aa0a6", "#d98e2b", "#1a6fd4", "#5c9e6f"), strict=True))
Cases = dict[str, dict[str, Any]]


def _file(name: str) -> dict[str, Any]:
    return json.loads((DOCS / f"figures/{name}.json").read_text())


def read(name: str) -> tuple[str, Cases]:
    """Where it was measured, and for each case its rows by contender."""
    file = _file(name)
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
    write = {"corpus": _of_corpus, "phases": _of_phases}.get(name, _of_models)
    name = "corpus" if name == "phases" else name
    caption, cases = read(name)
    lines = write(cases)
    lines.insert(1, ["---"] * len(lines[0]))
    heading = f"{caption}; {_file(name)['date']}:\n"
    return "\n".join([heading, *(f"| {' | '.join(line)} |" for line in lines)])


def _of_corpus(cases: Cases) -> list[list[str]]:
    ways = "launcher", "warm"
    lines = [
        [
            "Workload",
            "Package",
            "Plain, s",
            "First run",
            "Second",
            "Reported",
            "Peak MB: plain, ours",
        ]
    ]
    for rows in cases.values():
        plain, ours = rows["plain"], rows["launcher"]
        about = "{package}, {kind}".format_map(corpus.catalog()[plain["model"]])
        gains = (_ratio(rows[way]) for way in ways)
        last = f"{ours['reported']:.2f}", f"{plain['peak_mb']:.0f}, {ours['peak_mb']:.0f}"
        lines.append([plain["model"], about, f"{plain['p50_ms'] / 1e3:.0f}", *gains, *last])
    means = (statistics.geometric_mean(rows[x]["ratio"] for rows in cases.values()) for x in ways)
    return [*lines, ["Geometric mean", "", "", *(f"**{each:.2f}**" for each in means), "", ""]]


def _of_phases(cases: Cases) -> list[list[str]]:
    lines = []
    for way in ("plain", "launcher"):
        found = [rows[way]["phases"] for rows in cases.values()]
        means = [statistics.mean(each[phase] for each in found) for phase in found[0]]
        lines.append([TITLES[way], *(f"{each:.1f}" for each in (*means, sum(means)))])
    return [[f"Mean of {len(found)}, s", *map(str.capitalize, found[0]), "All"], *lines]


def _of_models(cases: Cases) -> list[list[str]]:
    shown = [each for each in COLUMNS if any(each in rows for rows in cases.values())][1:]
    lines = [["Case", "Plain, ms", *map(COLUMNS.get, shown), "Engine", "Peak MB: plain, ours"]]
    for case, rows in cases.items():
        plain, ours = rows["plain"], rows["launcher"]
        ratios = (_ratio(rows.get(each)) for each in shown)
        peaks = f"{plain['peak_mb']:.0f}, {ours['peak_mb']:.0f}"
        lines.append([case, f"{plain['p50_ms']:.4g}", *ratios, ours["engine"] or "", peaks])
    means = []
    for each in shown:
        found = [rows[each]["ratio"] for rows in cases.values() if rows.get(each, {}).get("ratio")]
        means.append(f"**{statistics.geometric_mean(found):.2f}** of {len(found)}" if found else "")
    return [*lines, ["Geometric mean", "", *means, "", ""]]


def chart(name: str) -> str:
    caption, cases = read(name)

    def result(row: dict[str, Any]) -> float | str:
        failed = "wrong once weights change" if row["status"] == "wrong" else row["status"]
        return row["ratio"] or f"{TITLES[row['contender']]}: {failed}"

    groups = {
        case: [result(rows[each]) for each in TITLES]
        for case, rows in cases.items()
        if rows["plain"]["batch"] == 1
    }
    return bars(f"Speed over plain TensorFlow. {caption}", COLOURS, groups)


def with_tables(page: str) -> str:
    return re.sub(
        r"(<!-- (?!end)(\w+) -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}{table(found[2])}\n{found[3]}",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    (DOCS / "figures/chart.svg").write_text(chart("plugin"))
    corpus_chart = corpus.chart_of(_file("corpus")["results"], read("corpus")[0].partition(";")[0])
    (DOCS / "figures/corpus.svg").write_text(corpus_chart)
    for page in (DOCS / "performance.md", DOCS / "measurements.md"):
        page.write_text(with_tables(page.read_text()))
