"""The geometry of a business report's plots. A tone is a CSS class for a colour."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from riskstream.audit.business.figures import BusinessReport, Figures, Vintage
from riskstream.core.charts import Scale, Tick, line_path, round_number_above, short_number

_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 530, 8, 160
_MOST_TICKS, _WIDEST_BAR = 5, 40
_TONES = ("accent", "good", "warn", "other", "bad", "plain")
_Series = tuple[str, str, Callable[[Figures], float | None]]
"""A name, a tone, and its value in a period."""


class Shape(NamedTuple):
    """A bar or a line: its CSS classes, its SVG path and its tooltip."""

    classes: str
    path: str
    text: str


@dataclass
class Chart:
    """One plot, on a grid of 540 by 180."""

    title: str
    levels: list[Tick]
    ticks: list[Tick]
    legend: list[tuple[str, str]]
    shapes: list[Shape] = field(default_factory=list)
    left, right = _LEFT, _RIGHT


def charts(report: BusinessReport) -> list[Chart]:
    if not (periods := report.periods):
        return []
    volume: _Series = "events", "accent", lambda own: own.events
    others = [_share_of(outcome) for outcome in ("decline", "review", "challenge")]
    found = [
        _bars("Events", periods, [volume]),
        _bars("Not approved in the end, %", periods, others),
    ]
    if report.kind == "credit":
        bad: _Series = "bad", "bad", lambda own: 100 * (own.bad_rate or 0)
        found.append(_bars("Loans gone bad so far, %", periods, [bad]))
        curves = [own for own in report.vintages if own.bad_shares]
        return [*found, _vintage_curves(curves)] if curves else found
    if periods[0].amount is None:
        share: _Series = "fraud", "bad", lambda own: 10_000 * (own.bad_rate or 0)
        return [
            *found,
            _bars("Frauds in 10,000 let through", periods, [share], shows_maturity=True),
        ]
    rate: _Series = "fraud", "bad", lambda own: own.loss_bps
    lost: _Series = "lost", "bad", lambda own: own.amount_lost
    stopped: _Series = "stopped", "accent", lambda own: own.amount_stopped
    return [
        *found,
        _bars("Fraud rate, basis points", periods, [rate], shows_maturity=True),
        _bars("Money lost and stopped", periods, [lost, stopped]),
    ]


def _share_of(outcome: str) -> _Series:
    return outcome, outcome, lambda own: 100 * own.final_outcomes[outcome] / (own.events or 1)


def _bars(
    title: str, periods: Sequence[Figures], series: Sequence[_Series], shows_maturity: bool = False
) -> Chart:
    """A stack of bars for each period."""
    stacks = [[max(value(own) or 0, 0) for _, _, value in series] for own in periods]
    x = Scale(0, len(periods), _LEFT, _RIGHT, digits=2)
    y, levels = _axis(max(map(sum, stacks)))
    marked = range(0, len(periods), math.ceil(len(periods) / _MOST_TICKS))
    ticks = [Tick(x(n + 0.5), periods[n].name) for n in marked]
    legend = [(name, tone) for name, tone, _ in series] if len(series) > 1 else []
    if shows_maturity and not all(own.is_mature for own in periods):
        legend = [("mature", series[0][1]), ("immature: it can rise", f"{series[0][1]} faint")]
    chart = Chart(title, levels, ticks, legend)
    width = min(0.8 * (_RIGHT - _LEFT) / len(periods), _WIDEST_BAR)
    for n, (period, stack) in enumerate(zip(periods, stacks, strict=True)):
        faint = " faint" * (shows_maturity and not period.is_mature)
        below = 0.0
        for (name, tone, _), value in zip(series, stack, strict=True):
            low, high = y(below), y(below + value)
            path = f"M{x(n + 0.5) - width / 2:.2f} {low}V{high}h{width:.2f}V{low}z"
            if value:
                text = f"{period.name}, {name}: {value:,.2f}".removesuffix(".00")
                chart.shapes.append(Shape(f"bar {tone}{faint}", path, text))
            below += value
    return chart


def _vintage_curves(vintages: Sequence[Vintage]) -> Chart:
    """Curves of a few months, spread evenly and with the latest among them."""
    shown = vintages[:: -math.ceil(len(vintages) / len(_TONES))][::-1]
    longest = max(len(own.bad_shares) for own in shown)
    x = Scale(0, longest, _LEFT, _RIGHT)
    y, levels = _axis(100 * max(own.bad_shares[-1] for own in shown))
    ticks = x.ticks(range(0, longest + 1, math.ceil(longest / 12)), short_number)
    chart = Chart("Bad loans by months on book, %", levels, ticks, [])
    for own, tone in zip(shown, _TONES, strict=False):
        points = [(x(month), y(100 * share)) for month, share in enumerate([0, *own.bad_shares])]
        chart.legend.append((own.name, tone))
        chart.shapes.append(Shape(f"line {tone}", line_path(points), own.name))
    return chart


def _axis(highest: float) -> tuple[Scale, list[Tick]]:
    """A vertical axis that reaches the value in at most four round steps."""
    step = round_number_above((highest or 1) / 4)
    steps = math.ceil((highest or 1) / step)
    y = Scale(0, steps * step, _BOTTOM, _TOP)
    return y, y.even_ticks(steps, lambda value: short_number(value, 10_000))
