"""What a user must know before taking the thresholds of a report."""

from collections.abc import Iterator

from riskstream.core.project.model import Flow
from riskstream.models.tuning.numbers import percent
from riskstream.models.tuning.report import CutOffs, ThresholdsReport
from riskstream.models.tuning.sample import LEAST_EVENTS, LEAST_PER_CLASS, TuningSample
from riskstream.models.tuning.segments import MOST_SEGMENTS
from riskstream.models.tuning.targets import Target
from riskstream.models.tuning.variants import is_wholly_replaced, tuned_columns


def notes_on(report: ThresholdsReport, sample: TuningSample) -> list[str]:
    """What was assumed, and which segments got no thresholds of their own."""
    target, notes = report.target, []
    if not target.has_review_load and not target.costs:
        notes.append("No review load was stated, so at most as many events are reviewed as today.")
    if target.approval_rate is None and not target.needs_labels:
        notes.append("Only a review load was stated, so the flow's decline threshold stays.")
    if target.costs:
        notes.append("A review is taken to stop every bad event, and to pass every good one.")
    if target.costs and not sample.truth.has_amounts:
        notes.append("The flow has no amount, so every amount is taken to be 1.")
    if "challenge" in report.thresholds_in_use:
        notes.append("A challenged event counts as approved, and that threshold is not tuned.")
    if not sample.has_time:
        notes.append("The flow has no time, so the two sets of events are a random split.")
    if small := [str(own.segment) for own in report.segments if own.is_fallback]:
        labels = f", with {LEAST_PER_CLASS} bad and good ones" * target.needs_labels
        notes.append(
            f"These segments get the overall thresholds, as one needs {LEAST_EVENTS} events to "
            f"choose on{labels}: {', '.join(small)}."
        )
    rest = report.overall.events - sum(own.events for own in report.segments)
    if target.by and rest > 0:
        notes.append(
            f"{rest:,} events are in no segment, as their {target.by} is new or not among the "
            f"{MOST_SEGMENTS} most common values. They get the overall thresholds."
        )
    return notes


def warnings_about(report: ThresholdsReport, sample: TuningSample) -> Iterator[str]:
    """What is replaced, where the target is missed, and what rests on events with no label."""
    yield from _replaced_tables(sample.flow)
    own_rows = [own for own in report.segments if not own.is_fallback]
    for own in own_rows or [report.overall]:
        where = f"where {report.target.by} is {own.segment}, " if own_rows else ""
        for text in (*_out_of_reach(own, report.target), *_missed_later(own, report.target)):
            yield where + text
    if own_rows:
        yield from _missed_later(report.overall, report.target)
    if not report.checked_on.bad or not report.checked_on.good:
        yield "the events to check on lack bad or good labels, so no bad rate or cost is checked"
    yield from _unknown_declines(report, sample)


def _replaced_tables(flow: Flow) -> Iterator[str]:
    for table in flow.decision_tables:
        if is_wholly_replaced(flow, table):
            yield f"this replaces the decision table {table.name}; remove it, or it overrides these"
        elif columns := " and ".join(tuned_columns(table)):
            yield (
                f"this replaces what the decision table {table.name} sets for {columns}; remove "
                "that from its rows, and keep the rest"
            )


def _out_of_reach(own: CutOffs, target: Target) -> Iterator[str]:
    effect = own.earlier.proposed
    if not own.reaches_load and target.has_review_load and effect.review_rate:
        daily = f", or {effect.reviews_a_day:,.1f} a day" if effect.reviews_a_day else ""
        yield (
            "the review load cannot be reached, as rules and limits send more to review whatever "
            f"the score; the nearest is {percent(effect.review_rate.value)}{daily}"
        )
    if own.reaches_goal:
        return
    if target.approval_rate is not None and effect.approval_rate:
        yield (
            f"an approval rate of {percent(target.approval_rate)} cannot be reached, as rules and "
            f"limits stop more whatever the score; the nearest is "
            f"{percent(effect.approval_rate.value)}"
        )
    elif target.bad_rate is not None and effect.bad_rate:
        yield (
            f"a bad rate of {percent(target.bad_rate)} cannot be reached, as even the lowest "
            f"scores have more; the nearest is {percent(effect.bad_rate.value)}"
        )


def _missed_later(own: CutOffs, target: Target) -> Iterator[str]:
    """The parts of the target that the later events miss by more than chance."""
    effect, missed = own.later.proposed, []
    approved, bad, reviewed = effect.approval_rate, effect.bad_rate, effect.review_rate
    if own.reaches_goal and approved and approved.high < (target.approval_rate or 0):
        missed.append(f"the approval rate is {percent(approved.value)}")
    if own.reaches_goal and bad and target.bad_rate is not None and bad.low > target.bad_rate:
        missed.append(f"the bad rate is {percent(bad.value)}")
    if own.reaches_load and reviewed and reviewed.value:
        if target.review_rate is not None and reviewed.low > target.review_rate:
            missed.append(f"the review load is {percent(reviewed.value)}")
        daily, most = effect.reviews_a_day or 0, target.reviews_a_day
        if (
            own.segment is None
            and most is not None
            and daily * reviewed.low / reviewed.value > most
        ):
            missed.append(f"the review load is {daily:,.1f} a day")
    if effect.cost and own.later.today.cost and effect.cost.value > own.later.today.cost.value:
        missed.append("the cost is higher than today's")
    if missed:
        yield f"the target does not hold on the events it was checked on: {' and '.join(missed)}"


def _unknown_declines(report: ThresholdsReport, sample: TuningSample) -> Iterator[str]:
    effects = report.overall.earlier.proposed, report.overall.later.proposed
    if approved := sum(effect.approved_unknown for effect in effects):
        worst = max(effect.worst_bad_rate or 0 for effect in effects)
        yield (
            f"these thresholds approve {approved:,} events that were declined at the time and have "
            f"no label. They are in no bad rate or cost; if all are bad, the bad rate is up to "
            f"{percent(worst)}"
        )
    if report.target.costs and (unknown := sample.count(sample.was_declined_unknown)):
        yield (
            f"{unknown:,} events were declined at the time and have no label, so what declining "
            "them lost is in no cost, and a higher decline threshold may be cheaper than it seems"
        )
