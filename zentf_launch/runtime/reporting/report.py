"""The report, as data, as a table and as HTML."""

import html
import os
import textwrap
from dataclasses import asdict, dataclass, field
from typing import Any

FORMAT = 1
_HEADINGS = ("name", "kind", "where", "calls", "seconds", "engine", "precision", "gain")
_PARTS = {
    "start_up": "start-up",
    "eager_ops": "eager ops",
    "input": "input",
    "other_python": "other Python",
}


@dataclass(frozen=True)
class Row:
    """One hot function, model, layer, optimizer, Keras loop or dataset."""

    name: str
    where: str | None
    kind: str
    count: int
    seconds: float
    engine: str
    precision: str
    speedup: float | None
    reason: str
    cached: bool = False
    int8: dict[str, Any] | None = None
    # The installed package whose code makes the call, when the line at `where` asks it to.
    package: str | None = None
    # How many of its calls were compared with TensorFlow's, and the largest error among them.
    audits: dict[str, Any] = field(default_factory=lambda: {"calls": 0, "largest_error": None})

    def cells(self) -> list[str]:
        where = os.path.basename(self.where or "-") + f" via {self.package}" * bool(self.package)
        gain = "-" if self.speedup is None else f"{self.speedup:.1f}x"
        figures = str(self.count), f"{self.seconds:.2f}"
        return [self.name, self.kind, where, *figures, self.engine, self.precision, gain]


@dataclass(frozen=True)
class Totals:
    """The whole process. `rest` divides the time that no row covers."""

    seconds: float = 0.0
    covered_seconds: float = 0.0
    speedup: float | None = None
    rest: dict[str, float] | None = None
    eager_line: dict[str, Any] | None = None
    # The part of `covered_seconds` in which a row waited for its input.
    waiting_seconds: float = 0.0

    def sentences(self) -> list[str]:
        if not self.seconds:
            return []
        gain = f", an estimated {self.speedup:.1f}x over python" if self.speedup else ""
        parts = [f"{_PARTS[name]} {x:.1f} s" for name, x in (self.rest or {}).items() if x >= 0.05]
        rest = f" The rest: {', '.join(parts)}." if parts else ""
        covered = f"The rows cover {self.covered_seconds:.1f} s"
        if self.waiting_seconds >= 0.05:
            covered += f", with {self.waiting_seconds:.1f} s of waiting for input"
        return [f"{self.seconds:.1f} s{gain}. {covered}.{rest}"]


def printable(text: str) -> str:
    """A name must not move the terminal's cursor."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]


def _paragraph(start: str, text: str) -> list[str]:
    wrapper = textwrap.TextWrapper(100, start, " " * len(start), break_long_words=False)
    wrapper.break_on_hyphens = False
    return wrapper.wrap(printable(text))


@dataclass(frozen=True, repr=False)
class Report:
    """The whole program, the rows, and the hints that name a next step."""

    calls: list[Row] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    program: Totals = field(default_factory=Totals)

    def as_dict(self) -> dict[str, Any]:
        """What --report writes."""
        return {"format": FORMAT, **asdict(self)}

    def __getitem__(self, key: str) -> Any:
        return self.as_dict()[key]

    def __repr__(self) -> str:
        table = [list(_HEADINGS), *(list(map(printable, row.cells())) for row in self.calls)]
        rows = zip(aligned(table), ["", *(row.reason for row in self.calls)], strict=True)
        lines = [line for cells, reason in rows for line in (cells, *_paragraph("    ", reason))]
        lines = lines if self.calls else ["no function, model, predict or fit was hot"]
        first = [
            line for each in self.program.sentences() for line in _paragraph("program: ", each)
        ]
        last = [line for each in self.hints for line in _paragraph("hint: ", each)]
        return "\n".join(first + lines + last)

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: Any) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        rows = [tagged("td", [*row.cells(), row.reason]) for row in self.calls]
        table = "".join(f"<tr>{row}</tr>" for row in [tagged("th", [*_HEADINGS, "why"]), *rows])
        # Jupyter would typeset whatever stands between two dollar signs.
        classes = "tex2jax_ignore mathjax_ignore"
        program, hints = tagged("p", self.program.sentences()), tagged("li", self.hints)
        return f'<div class="{classes}">{program}<table>{table}</table><ul>{hints}</ul></div>'
