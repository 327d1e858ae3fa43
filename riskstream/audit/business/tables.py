"""A business report in words: its headline figures and its tables, and the periods as CSV."""

import csv
import io
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from riskstream.audit.business.figures import BusinessReport, Figures

_MISSING = "\N{EN DASH}"
_MONTHS_SHOWN = (1, 2, 3, 6, 9, 12, 18, 24, 36, 48, 60)
_Column = tuple[str, Callable[[Figures], str]]


class TextTable(NamedTuple):
    """A table whose first column names the row, and whose others hold numbers."""

    title: str
    remark: str
    header: list[str]
    rows: list[list[str]]


def _money(amount: float | None) -> str:
    return _MISSING if amount is None else f"{amount:,.0f}"


def _percent(share: float | None) -> str:
    return _MISSING if share is None else f"{share:.2%}"


def _bps(rate: float | None) -> str:
    return _MISSING if rate is None else f"{rate:,.1f}"


_OUTCOMES: tuple[_Column, ...] = (
    ("Events", lambda own: f"{own.events:,}"),
    ("Approved", lambda own: _percent(own.approval_rate)),
    ("Challenged", lambda own: f"{own.final_outcomes['challenge']:,}"),
    ("Declined", lambda own: f"{own.final_outcomes['decline']:,}"),
    ("Cases", lambda own: f"{own.reviews.opened:,}"),
    ("Cases approved", lambda own: f"{own.reviews.approved:,}"),
    ("Cases declined", lambda own: f"{own.reviews.declined:,}"),
    ("Waiting", lambda own: f"{own.reviews.waiting:,}"),
    ("Overrides", lambda own: f"{own.overrides:,}"),
    ("Override rate", lambda own: _percent(own.override_rate)),
)
_PAYMENTS: tuple[_Column, ...] = (
    ("Let through", lambda own: _money(own.amount_let_through)),
    ("Frauds", lambda own: f"{own.bad_let_through:,}"),
    ("Lost", lambda own: _money(own.amount_lost)),
    ("Fraud, bps", lambda own: _bps(own.loss_bps)),
    ("Stopped", lambda own: _money(own.amount_stopped)),
    ("Known fraud stopped", lambda own: _money(own.bad_amount_stopped)),
)
_LOANS: tuple[_Column, ...] = (
    ("Loans", lambda own: f"{own.let_through:,}"),
    ("Lent", lambda own: _money(own.amount_let_through)),
    ("Bad loans", lambda own: f"{own.bad_let_through:,}"),
    ("Bad so far", lambda own: _percent(own.bad_rate)),
    ("Lent in bad loans", lambda own: _money(own.amount_lost)),
    ("Declined amount", lambda own: _money(own.amount_stopped)),
)


def headlines(report: BusinessReport) -> list[tuple[str, str, str]]:
    """The main figures of the whole period, each with a label and a remark."""
    if not (total := report.total):
        return []
    unit = report.currency or ""
    found = [
        ("Events", f"{total.events:,}", f"{_percent(total.approval_rate)} approved"),
        ("Cases", f"{total.reviews.opened:,}", f"{total.reviews.waiting:,} waiting"),
    ]
    if report.kind == "credit":
        lent = "Lent", _money(total.amount_let_through), f"{unit} in {total.let_through:,} loans"
        bad = "Bad so far", _percent(total.bad_rate), f"{total.bad_let_through:,} loans"
        overrides = "Overridden", _percent(total.override_rate), f"{total.overrides:,} declines"
        return [*found, overrides, lent, bad]
    maturity = "mature" if total.is_mature else "so far; more labels are due"
    return [
        *found,
        ("Stopped", _money(total.amount_stopped), f"{unit} in {total.stopped:,} payments"),
        ("Lost", _money(total.amount_lost), f"{unit} in {total.bad_let_through:,} frauds"),
        ("Fraud, bps", _bps(total.loss_bps), maturity),
    ]


def tables(report: BusinessReport) -> list[TextTable]:
    if not report.total:
        return []
    periods = [*report.periods, report.total]

    def by_period(title: str, remark: str, columns: tuple[_Column, ...], mark: str) -> TextTable:
        rows = [
            [own.name + ("" if own.is_mature else mark), *(cell(own) for _, cell in columns)]
            for own in periods
        ]
        return TextTable(title, remark, [report.by.capitalize(), *dict(columns)], rows)

    found = [by_period("Outcomes", "After verdicts and appeals.", _OUTCOMES, "")]
    if report.kind == "credit":
        found.append(by_period("Loans", "Later months have had less time to go bad.", _LOANS, ""))
        found.append(_vintages(report))
    else:
        found.append(by_period("Money", "* Immature: its fraud can still rise.", _PAYMENTS, " *"))
    return [table for table in (*found, _rules(report)) if table.rows]


def _vintages(report: BusinessReport) -> TextTable:
    longest = max((len(own.bad_shares) for own in report.vintages), default=0)
    months = [month for month in _MONTHS_SHOWN if month <= longest]
    rows = []
    for own in report.vintages if months else ():
        shares = dict(enumerate(own.bad_shares, 1))
        rows.append([own.name, f"{own.loans:,}", *(_percent(shares.get(n)) for n in months)])
    remark = "The share of a month's loans that had gone bad, by months on book."
    return TextTable("Vintages", remark, ["Month", "Loans", *map(str, months)], rows)


def _rules(report: BusinessReport) -> TextTable:
    rows = [
        [
            own.name + " (shadow)" * own.shadow,
            *(f"{count:,}" for count in (own.hits, own.judged, own.bad)),
            _percent(own.precision),
        ]
        for own in report.rules
    ]
    remark = "A stopped event can be judged only if it has a label. Precision rises as labels come."
    return TextTable("Rules", remark, ["Rule", "Hits", "Judged", "Bad", "Precision"], rows)


def periods_csv(report: BusinessReport) -> str:
    """A line for each period, with the JSON's names. It holds only dates and numbers."""
    rows = [_flat(own) for own in report.periods]
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0] if rows else ["start"], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _flat(figures: Figures) -> dict[str, object]:
    cells: dict[str, object] = {}
    for name, value in msgspec.to_builtins(figures).items():
        is_nested = isinstance(value, dict)
        cells |= (
            {f"{name}.{key}": own for key, own in value.items()} if is_nested else {name: value}
        )
    return cells
