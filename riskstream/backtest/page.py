"""A report as one HTML file that needs nothing else."""

import math
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template

from riskstream.backtest.evaluation import Report
from riskstream.backtest.sections import Section, sections, summary

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 340, 270, 54, 44, 14
_FEWEST_PLOTTED = 10
"""The bad share of fewer events is mostly noise. The table still lists it."""


def render_page(report: Report) -> str:
    first, *rest = map(_table, sections(report))
    money = [
        (tally.good_customers, tally.bad_amount or tally.bad) for _, tally in report.thresholds
    ]
    caught = "Bad amount caught" if report.total.bad_amount else "Bad events caught"
    scored = [(mean, share) for n, mean, share in report.calibration if n >= _FEWEST_PLOTTED]
    plots = (
        _plot("Precision and recall", "Recall", "Precision", report.precision_recall),
        _plot("Calibration", "Mean score", "Bad share", scored, diagonal=True),
        _plot("The cost of each threshold", "Good customers declined", caught, money),
    )
    return Template(Path(__file__).with_name("report.html").read_text()).substitute(
        flow=escape(report.flow),
        summary=escape(summary(report)),
        quality=first,
        plots="\n".join(plots),
        tables="\n".join(rest),
    )


def _table(section: Section) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        kinds = ["text"] * section.text_columns + ["number"] * len(cells)
        inner = (
            f'<{tag} class="{k}">{escape(c)}</{tag}>' for c, k in zip(cells, kinds, strict=False)
        )
        return f"<tr>{''.join(inner)}</tr>"

    body = "".join(row(cells, "td") for cells in section.rows)
    table = f"<table>{row(section.header, 'th')}{body}</table>" if body else ""
    return (
        f"<section><h2>{escape(section.title)}</h2><p>{escape(section.about)}</p>{table}</section>"
    )


def _axis_end(values: Sequence[float]) -> float:
    """The next round number that holds the values."""
    top = max(max(values, default=1), 1)
    unit = 10 ** math.floor(math.log10(top))
    return float(next(unit * step for step in (1, 2, 4, 6, 8, 10) if unit * step >= top))


def _short(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def _plot(
    title: str, across: str, up: str, points: Sequence[Sequence[float]], diagonal: bool = False
) -> str:
    x_end, y_end = (_axis_end([point[n] for point in points]) for n in (0, 1))

    def at(x_share: float, y_share: float) -> tuple[float, float]:
        x = _LEFT + x_share * (_WIDTH - _LEFT - _MARGIN)
        return round(x, 1), round(
            _MARGIN + (1 - max(y_share, 0)) * (_HEIGHT - _BOTTOM - _MARGIN), 1
        )

    def line(kind: str, *ends: tuple[float, float]) -> str:
        return f'<polyline class="{kind}" points="{" ".join(f"{x},{y}" for x, y in ends)}"/>'

    parts = [line("guide", at(0, 0), at(1, 1))] if diagonal else []
    for share in (0, 0.25, 0.5, 0.75, 1):
        (x, floor), (left, y) = at(share, 0), at(0, share)
        parts += [
            line("grid", (left, y), at(1, share)),
            f'<text x="{x}" y="{floor + 16}" text-anchor="middle">{_short(share * x_end)}</text>',
            f'<text x="{left - 6}" y="{y + 4}" text-anchor="end">{_short(share * y_end)}</text>',
        ]
    places = [at(x / x_end, y / y_end) for x, y in points]
    parts.append(line("data", *places))
    parts += [f'<circle cx="{x}" cy="{y}" r="3"/>' for x, y in places if len(places) <= 20]
    x, y = at(0.5, 0.5)
    parts += [
        f'<text x="{x}" y="{_HEIGHT - 6}" text-anchor="middle">{across}</text>',
        f'<text transform="translate(11 {y}) rotate(-90)" text-anchor="middle">{up}</text>',
    ]
    svg = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title}">'
    return f"<figure><figcaption>{title}</figcaption>{svg}{''.join(parts)}</svg></figure>"
