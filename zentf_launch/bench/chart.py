"""Speed-ups as groups of bars, in SVG."""

import html
from collections.abc import Mapping, Sequence

_WIDTH, _LEFT, _LONGEST_BAR, _LINE = 720, 170, 480, 13


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{html.escape(words)}</text>'


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.0f}" height="11" fill="{colour}"/>'


def bars(
    title: str, colours: Mapping[str, str], groups: Mapping[str, Sequence[float | str]]
) -> str:
    """A group has a ratio for each colour, or words that say why not. A line marks 1."""
    longest = max([1, *(x for group in groups.values() for x in group if not isinstance(x, str))])
    parts, y = [_text(10, 20, title)], 58
    for at, (name, colour) in enumerate(colours.items()):
        parts += [_bar(_LEFT + 135 * at, 32, 11, colour), _text(_LEFT + 16 + 135 * at, 42, name)]
    for name, group in groups.items():
        parts.append(_text(_LEFT - 8, y + 3 + _LINE * len(group) / 2, name, "end"))
        for found, colour in zip(group, colours.values(), strict=True):
            width = 0 if isinstance(found, str) else _LONGEST_BAR * found / longest
            label = found if isinstance(found, str) else f"{found:.1f}"
            parts += [_bar(_LEFT, y, width, colour), _text(_LEFT + 4 + width, y + 10, label)]
            y += _LINE
        y += 8
    parts.append(f'<path d="M{_LEFT + _LONGEST_BAR / longest:.0f} 52V{y}" stroke="#0004"/>')
    head = f'viewBox="0 0 {_WIDTH} {y}" font-family="sans-serif" font-size="12"'
    body = "\n".join(['<rect width="100%" height="100%" fill="white"/>', *parts])
    return f'<svg xmlns="http://www.w3.org/2000/svg" {head}>\n{body}\n</svg>\n'
