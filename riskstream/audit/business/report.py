"""Making a flow's business report: each period's figures, each rule's, and what to be wary of."""

from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow.compute as pc

from riskstream.audit.business.figures import BusinessReport, Figures, Reviews, RuleFigures
from riskstream.audit.business.periods import Periods
from riskstream.audit.business.resolved import (
    APPROVE,
    DECLINE,
    REVIEW,
    ResolvedDecisions,
    resolve,
)
from riskstream.audit.business.vintages import vintages
from riskstream.audit.log import AuditLog
from riskstream.core.calendar import Period
from riskstream.core.columns import Mask
from riskstream.core.errors import InputError
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.labels import GOOD
from riskstream.core.records import OUTCOMES
from riskstream.core.times import DAY, format_time

_LONG_WITHOUT_LABELS_US = 7 * DAY


def business_report(
    project: Project, flow: Flow, by: Period | None, from_us: int | None, until_us: int | None
) -> BusinessReport:
    """Reports on the events of a period. Without `by`, loans go by month and payments by day."""
    if from_us is not None and until_us is not None and until_us <= from_us:
        raise InputError("the period ends before it begins; its last time is the first left out")
    by = by or ("month" if flow.lending else "day")
    log = AuditLog(project)
    decisions = resolve(log, flow, from_us, until_us)
    figures: list[Figures] = []
    if len(decisions.times_us):
        figures = _figures(flow, decisions, Periods.of(decisions.times_us, by, project.zone))
    return BusinessReport(
        flow=flow.name,
        kind=flow.kind,
        by=by,
        time_zone=str(project.zone),
        currency=project.currency,
        as_of=format_time(decisions.as_of_us) if figures else None,
        total=figures[-1] if figures else None,
        periods=figures[:-1],
        rules=_rules(flow, decisions) if figures else [],
        vintages=vintages(decisions, project.zone) if figures and flow.lending else [],
        unreadable_records=decisions.unreadable_records,
        notes=[*decisions.notes, *_cautions(log, flow, decisions)],
    )


def _figures(flow: Flow, d: ResolvedDecisions, periods: Periods) -> list[Figures]:
    """Those of each period, and then those of all."""
    has_amounts = not np.isnan(d.amounts).all()

    def counts(rows: Mask | None) -> list[int]:
        return [int(count) for count in periods.sums(rows)]

    def money(rows: Mask | None) -> list[float | None]:
        sums = periods.sums(rows, d.amounts).tolist()
        return [round(own, 6) if has_amounts else None for own in sums]

    events = counts(None)
    decided = [counts(d.outcomes == place) for place in range(len(OUTCOMES))]
    final = [counts(d.final_outcomes == place) for place in range(len(OUTCOMES))]
    is_case = d.is_live & (d.outcomes == REVIEW)
    cases = [counts(is_case & (d.final_outcomes == own)) for own in (APPROVE, DECLINE, REVIEW)]
    overrides, declines = counts(d.is_overridden), counts(d.is_live & (d.final_outcomes == DECLINE))
    is_lost, is_caught = d.is_let_through & d.is_bad, d.is_stopped & d.is_bad
    groups = d.is_let_through, is_lost, d.is_stopped, is_caught
    passed, lost, stopped, caught = map(counts, groups)
    amount, passed_amount, lost_amount, stopped_amount, caught_amount = map(money, (None, *groups))
    starts_us = [*periods.starts_us.tolist(), periods.starts_us[0]]
    ends_us = [*periods.ends_us.tolist(), periods.ends_us[-1]]
    maturity_us = flow.labelling.maturity_us
    return [
        Figures(
            start=format_time(starts_us[n]),
            end=format_time(ends_us[n]),
            name=name,
            is_mature=maturity_us is not None and bool(ends_us[n] + maturity_us <= d.as_of_us),
            events=events[n],
            outcomes={word: own[n] for word, own in zip(OUTCOMES, decided, strict=True)},
            final_outcomes={word: own[n] for word, own in zip(OUTCOMES, final, strict=True)},
            approval_rate=_share(final[APPROVE][n], events[n]),
            reviews=Reviews(sum(own[n] for own in cases), *(own[n] for own in cases)),
            let_through=passed[n],
            bad_let_through=lost[n],
            stopped=stopped[n],
            bad_stopped=caught[n],
            bad_rate=_share(lost[n], passed[n]),
            amount=amount[n],
            amount_let_through=passed_amount[n],
            amount_lost=lost_amount[n],
            amount_stopped=stopped_amount[n],
            bad_amount_stopped=caught_amount[n],
            loss_bps=_share(10_000 * (lost_amount[n] or 0), passed_amount[n]),
            overrides=overrides[n],
            override_rate=_share(overrides[n], overrides[n] + declines[n]),
        )
        for n, name in enumerate([*periods.names, "All"])
    ]


def _share(part: float, whole: float | None) -> float | None:
    return part / whole if whole and whole > 0 else None


def _rules(flow: Flow, d: ResolvedDecisions) -> list[RuleFigures]:
    """The rules that fired, the busiest first, and those of today's file that never did."""
    has_hit = d.fired.is_valid().to_numpy()
    coded = pc.dictionary_encode(d.fired.drop_null().combine_chunks())
    combinations = [
        msgspec.json.decode(text, type=set[tuple[str, bool]])
        for text in coded.dictionary.to_pylist()
    ]

    def by_rule(rows: Mask) -> Counter[tuple[str, bool]]:
        totals = Counter[tuple[str, bool]]()
        counts = np.bincount(coded.indices.to_numpy()[rows[has_hit]], minlength=len(combinations))
        for rules, count in zip(combinations, counts.tolist(), strict=True):
            totals.update(dict.fromkeys(rules, count))
        return totals

    is_judged = d.is_let_through | d.is_bad | (d.states == GOOD)
    hits, judged, bad = map(by_rule, (has_hit, is_judged, d.is_bad))
    known = hits.keys() | {(rule.name, rule.shadow) for rule in flow.rules}
    return [
        RuleFigures(
            name=rule[0],
            shadow=rule[1],
            hits=hits[rule],
            judged=judged[rule],
            bad=bad[rule],
            precision=_share(bad[rule], judged[rule]),
        )
        for rule in sorted(known, key=lambda rule: (-hits[rule], rule))
    ]


def _cautions(log: AuditLog, flow: Flow, d: ResolvedDecisions) -> Iterator[str]:
    """What could make the figures mislead."""
    if not (total := len(d.times_us)):
        yield f"The archive has no decision of {flow.name} in this period."
        return
    if d.last_reported_us is None:
        yield "No event here has a label, except from verdicts. Are labels being sent?"
    elif (maturity_us := flow.labelling.maturity_us) is not None:
        last_mature_us = min(d.as_of_us - maturity_us, d.times_us.max())
        if last_mature_us - d.last_reported_us > _LONG_WITHOUT_LABELS_US:
            day = format_time(d.last_reported_us)[:10]
            yield (
                f"No event after {day} has a label, though mature ones follow. Have labels stopped?"
            )
    if count := int((~d.is_live).sum()):
        yield f"{count:,} of {total:,} decisions were in shadow mode, and stopped nothing."
    if 0 < (count := int(np.isnan(d.amounts).sum())) < total:
        yield f"{count:,} of {total:,} events have no amount, and count as 0."
    if count := int((d.outcomes == OUTCOMES.index("challenge")).sum()):
        yield f"{count:,} challenged events count as let through, unless a label says otherwise."
    if log.has("gaps"):
        yield (
            "Some records were lost before they were archived; 'riskstream audit verify' lists "
            "them."
        )
    if log.has("orders"):
        yield (
            "The archive has had a hold, an erasure or a pruning. What was removed is not counted."
        )
