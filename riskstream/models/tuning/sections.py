"""Tuning's reports as sentences and tables, for the terminal and for the console alike."""

from collections.abc import Callable, Mapping

from riskstream.core.records import Outcome
from riskstream.models.backtest.report import ReportSection
from riskstream.models.tuning.effects import COSTED_EVENTS
from riskstream.models.tuning.numbers import percent, plain
from riskstream.models.tuning.report import (
    Comparison,
    CutOffs,
    Estimate,
    PeriodSummary,
    PolicyEffect,
    SuggestedRule,
    SuggestionsReport,
    ThresholdsReport,
)

_NOTHING = "-"
_COST = f"Cost of {COSTED_EVENTS:,} events"


def thresholds_summary(report: ThresholdsReport) -> str:
    own_rows = sum(not own.is_fallback for own in report.segments)
    table = f", and others for {own_rows} segment(s) by {report.target.by}" if own_rows else ""
    others = "".join(f", and those of the table {name}" for name in report.replaced_tables)
    return (
        f"For {report.flow}, with the scores of {report.model}: "
        f"{_thresholds(report.overall.thresholds)}{table}. "
        f"Today: {_thresholds(report.thresholds_in_use)}{others}."
    )


def thresholds_sections(report: ThresholdsReport) -> list[ReportSection]:
    """The check first, since it is what to expect."""
    about = "Rules and limits are counted. In brackets are 95% intervals."
    sections = [
        _comparison(
            "What to expect",
            f"Checked on {_period(report.checked_on)}. {about}",
            report.overall.later,
        ),
        _comparison(
            "Where they were chosen", f"On {_period(report.chosen_on)}.", report.overall.earlier
        ),
    ]
    if report.segments:
        header = [str(report.target.by), "Thresholds", "Events", "Approved", "Reviewed", "Bad rate"]
        rows = [_segment_row(own, bool(report.target.costs)) for own in report.segments]
        about = "Today's figure and then the proposed one, on the events of the check."
        header += [_COST] * bool(report.target.costs)
        sections.append(ReportSection("By segment", about, header, rows, 2))
    return sections


def _comparison(title: str, about: str, both: Comparison) -> ReportSection:
    measures: dict[str, Callable[[PolicyEffect], str]] = {
        "Approved": lambda effect: _estimate(effect.approval_rate),
        "Reviewed": lambda effect: _estimate(effect.review_rate),
        "Reviews a day": lambda effect: _daily(effect.reviews_a_day),
        "Declined": lambda effect: _estimate(effect.decline_rate),
        "Bad rate of the approved": lambda effect: _estimate(effect.bad_rate),
        _COST: lambda effect: _estimate(effect.cost, _money),
    }
    rows = [[name, text(both.today), text(both.proposed)] for name, text in measures.items()]
    measured = [row for row in rows if row[1:] != [_NOTHING, _NOTHING]]
    return ReportSection(title, about, ["", "Today", "Proposed"], measured)


def _segment_row(own: CutOffs, has_costs: bool) -> list[str]:
    today, proposed = own.later.today, own.later.proposed
    row = [
        str(own.segment),
        "overall (too small)" if own.is_fallback else _thresholds(own.thresholds),
        f"{own.events:,}",
        f"{_value(today.approval_rate)} to {_value(proposed.approval_rate)}",
        f"{_value(today.review_rate)} to {_value(proposed.review_rate)}",
        f"{_value(today.bad_rate)} to {_estimate(proposed.bad_rate)}",
    ]
    return row + [f"{_value(today.cost, _money)} to {_value(proposed.cost, _money)}"] * has_costs


def suggestions_summary(report: SuggestionsReport) -> str:
    worth = "" if report.missed_amount is None else f", worth {_money(report.missed_amount)}"
    if report.rules:
        result = f"Of {report.candidates} candidate(s), {len(report.rules)} held up."
    elif report.candidates:
        result = f"No rule is suggested: none of {report.candidates} candidate(s) held up."
    else:
        result = "No rule is suggested: no short one marks what the policy misses."
    return (
        f"{result} Rules were sought on {_period(report.found_on)}, and checked on "
        f"{_period(report.checked_on)}. There the policy lets through {report.missed:,} bad "
        f"events{worth}: a bad rate of {percent(report.missed_rate)}."
    )


def suggestions_basis(report: SuggestionsReport) -> str:
    return (
        "The figures are of the check, and count only events that neither the policy nor a "
        "suggestion above stops. The intervals hold together with 95% confidence, for all "
        f"{report.candidates} candidate(s)."
    )


def rule_figures(rule: SuggestedRule) -> dict[str, str]:
    figures = {
        "Precision": _estimate(rule.precision),
        "Bad caught": f"{rule.bad:,}",
        "Bad amount": _money(rule.bad_amount),
        "Good hit": f"{rule.good:,}",
        "Good amount": _money(rule.good_amount),
        "Unlabelled": f"{rule.unlabelled:,}",
        "Hits a day": _daily(rule.hits_a_day),
    }
    return {name: text for name, text in figures.items() if text != _NOTHING}


def left_out_notes(report: SuggestionsReport) -> list[str]:
    return [f"No rule reads {name}: {why}." for name, why in report.left_out.items()]


def _period(period: PeriodSummary) -> str:
    dates = ""
    if period.first_event and period.last_event:
        dates = f" from {period.first_event[:10]} to {period.last_event[:10]}"
    return f"{period.events:,} events{dates} ({period.bad:,} known bad, {period.good:,} good)"


def _thresholds(thresholds: Mapping[Outcome, float]) -> str:
    texts = (f"{outcome} from {plain(round(at, 10))}" for outcome, at in thresholds.items())
    return ", ".join(texts) or "no threshold"


def _estimate(estimate: Estimate | None, write: Callable[[float], str] = percent) -> str:
    if not estimate:
        return _NOTHING
    return f"{write(estimate.value)} ({write(estimate.low)}\N{EN DASH}{write(estimate.high)})"


def _value(estimate: Estimate | None, write: Callable[[float], str] = percent) -> str:
    return write(estimate.value) if estimate else _NOTHING


def _money(amount: float | None) -> str:
    if amount is None:
        return _NOTHING
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:.2f}"


def _daily(count: float | None) -> str:
    return _NOTHING if count is None else f"{count:,.1f}"
