"""The report, as data, as a table and as HTML."""

import html
import os
import textwrap
from dataclasses import asdict, dataclass, field
from typing import Any

FORMAT = 1
_HEADINGS = ("name", "kind", "where", "calls", "seconds", "engine", "precision", "gain")


@dataclass(frozen=True)
class Row:
    """One hot function, model, layer, optimizer or Keras loop."""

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

    def cells(self) -> list[str]:
        where = os.path.basename(self.where or "-")
        gain = "-" if self.speedup is None else f"{self.speedup:.1f}x"
        figures = str(self.count), f"{self.seconds:.2f}"
        return [self.name, self.kind, where, *figures, self.engine, self.precision, gain]


def _printable(text: str) -> str:
    """A name must not move the terminal's cursor."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _paragraph(start: str, text: str) -> list[str]:
    wrapper = textwrap.TextWrapper(100, start, " " * len(start), break_long_words=False)
    wrapper.break_on_hyphens = False
    return wrapper.wrap(_printable(text))


@dataclass(frozen=True, repr=False)
class Report:
    """The rows, and the hints that name a next step."""

    calls: list[Row] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        """What --report writes."""
        return {"format": FORMAT, **asdict(self)}

    def __getitem__(self, key: str) -> Any:
        return self.as_dict()[key]

    def __repr__(self) -> str:
        table = [list(_HEADINGS), *(list(map(_printable, row.cells())) for row in self.calls)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = []
        for cells, reason in zip(table, ["", *(row.reason for row in self.calls)], strict=True):
            lines += [
                "  ".join(map(str.ljust, cells, widths)).rstrip(),
                *_paragraph("    ", reason),
            ]
        lines = lines if self.calls else ["no function, model, predict or fit was hot"]
        return "\n".join(
            lines + [line for each in self.hints for line in _paragraph("hint: ", each)]
        )

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: Any) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        rows = [tagged("td", [*row.cells(), row.reason]) for row in self.calls]
        table = "".join(f"<tr>{row}</tr>" for row in [tagged("th", [*_HEADINGS, "why"]), *rows])
        # Jupyter would typeset whatever stands between two dollar signs.
        classes = "tex2jax_ignore mathjax_ignore"
        hints = tagged("li", self.hints)
        return f'<div class="{classes}"><table>{table}</table><ul>{hints}</ul></div>'
