"""A flow's archived decisions as columns, with repeats, verdicts and labels resolved."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from riskstream.audit.archive.store import archive_key, day_of, first_day_with_events
from riskstream.audit.business.facts import UNREADABLE, FactCache
from riskstream.audit.log import AuditLog, first_copies
from riskstream.audit.reviews.verdicts import LABEL_SOURCE
from riskstream.core.columns import Integers, Mask, Numbers
from riskstream.core.project.model import Flow
from riskstream.core.readers.label_reports import LabelReport, versions_of_reports
from riskstream.core.readers.labels import BAD, UNKNOWN, LabelMarks
from riskstream.core.records import OUTCOMES, Verdict
from riskstream.core.times import DAY
from riskstream.core.watermark import QUORUM, watermark_us

APPROVE, REVIEW, DECLINE = map(OUTCOMES.index, ("approve", "review", "decline"))
NO_LABEL = 0
_SIEVE = 1 << 24
_LABELS_EARLY_US = 9 * DAY
"""How long before an event's own time a label for it can have been archived."""


@dataclass(frozen=True)
class ResolvedDecisions:
    """Each event of a period once, with what became of it."""

    times_us: Integers
    outcomes: Integers
    """As decided, as places in `OUTCOMES`."""
    final_outcomes: Integers
    """The same, with the outcome of the verdict that stands, where there is one."""
    is_overridden: Mask
    """Whether it was declined, by the policy or by a person, and then approved on appeal."""
    is_live: Mask
    amounts: Numbers
    fired: pa.ChunkedArray
    states: NDArray[np.int8]
    """That of the label that stands, or `NO_LABEL`."""
    labelled: LabelMarks
    """The labels that stand, with when each became known."""
    last_reported_us: int | None
    """The time of the latest event that has a label other than a verdict's."""
    is_let_through: Mask
    is_stopped: Mask
    as_of_us: float
    """How far events and labels have come, by their own clock."""
    unreadable_records: int
    notes: list[str]

    @property
    def is_bad(self) -> Mask:
        return np.asarray(self.states == BAD)


def resolve(
    log: AuditLog, flow: Flow, from_us: int | None, until_us: int | None
) -> ResolvedDecisions:
    """The events whose own time is in the period. Labels and verdicts count however late they
    came.
    """
    since_day = first_day_with_events(from_us)
    cache = FactCache(log.project, log.require_archive())
    facts = cache.read(flow.name, since_day)
    with ThreadPoolExecutor(1) as thread:  # numpy's work goes on while Python decodes.
        identities = thread.submit(_identities, facts)
        labels = log.labels(flow.name, since_day=day_of((from_us or 0) - _LABELS_EARLY_US))
        verdicts = log.verdict_log.by_event(flow.name, since_day)
    keys, times_us, is_kept = identities.result()
    label_rows = _rows_of(labels, keys)
    as_of_us = _as_of_us(times_us, labels)
    if from_us is not None:
        is_kept &= times_us >= from_us
    if until_us is not None:
        is_kept &= times_us < until_us
    is_unreadable = is_kept & (facts["outcome"].to_numpy() == UNREADABLE)
    is_kept &= ~is_unreadable
    if not is_kept.all():
        facts = facts.drop_columns(["key", "event_key", "time_us"]).filter(is_kept)
        keys, times_us = keys[is_kept], times_us[is_kept]

    own = [(label, row) for label, row in label_rows if is_kept[row]]
    rows = np.array([row for _, row in own], np.int64)
    places = rows - np.flatnonzero(~is_kept).searchsorted(rows)
    standing = _standing(flow, [label for label, _ in own], places, times_us)
    states = np.full(len(facts), NO_LABEL, np.int8)
    states[standing.event] = standing.state
    reported_us = times_us[places[[label.source != LABEL_SOURCE for label, _ in own]]]

    outcomes, is_live = facts["outcome"].to_numpy(), facts["is_live"].to_numpy()
    final, is_overridden, amounts = _after_verdicts(facts, keys, verdicts)
    # An unknown label says that its event did not go through after all.
    is_stopped = (is_live & (final == DECLINE)) | (states == UNKNOWN)
    is_let_through = ~is_stopped
    if flow.lending:  # Nothing is lent while a case waits, unless a label shows otherwise.
        is_let_through &= ~is_live | (final != REVIEW) | (states != NO_LABEL)

    notes = []
    if count := int(is_unreadable.sum()):
        notes.append(f"{count:,} records are left out, as they are not whole audit records.")
    if cache.problem:
        notes.append(f"{cache.problem}, so each report reads the whole archive again.")
    return ResolvedDecisions(
        times_us=times_us,
        outcomes=outcomes,
        final_outcomes=final,
        is_overridden=is_overridden,
        is_live=is_live,
        amounts=amounts,
        fired=facts["fired"],
        states=states,
        labelled=standing,
        last_reported_us=int(reported_us.max()) if len(reported_us) else None,
        is_let_through=is_let_through,
        is_stopped=is_stopped,
        as_of_us=as_of_us,
        unreadable_records=count,
        notes=notes,
    )


def _identities(facts: pa.Table) -> tuple[Integers, Integers, Mask]:
    """Each row's key and time, and whether it is its event's first."""
    is_first = first_copies(np.require(facts["event_key"].to_numpy(), None, ["W", "O"]))
    return facts["key"].to_numpy(), facts["time_us"].to_numpy(), is_first


def _rows_of(labels: list[LabelReport], keys: Integers) -> list[tuple[LabelReport, int]]:
    """The labels that name one of the events, each with the first row that has its id."""
    named = [archive_key(label.flow, label.event_id) for label in labels]
    # Keys are hashes, so their low bits rule out nearly every other row, far quicker than a join.
    may_be_named = np.zeros(_SIEVE, bool)
    may_be_named[np.array(named, np.int64) & (_SIEVE - 1)] = True
    rows = np.flatnonzero(may_be_named[keys & (_SIEVE - 1)])[::-1]
    first = dict(zip(keys[rows].tolist(), rows.tolist(), strict=True))
    return [(label, first[key]) for label, key in zip(labels, named, strict=True) if key in first]


def _standing(
    flow: Flow, labels: list[LabelReport], rows: Integers, times_us: Integers
) -> LabelMarks:
    """The label that stands in the end for each event that has any, as in training."""
    events, places = np.unique(rows, return_inverse=True)
    versions = versions_of_reports(flow.labelling, labels, places, times_us[events].astype(float))
    marks = versions.in_effect()
    last = marks.take(np.flatnonzero(np.diff(marks.event, append=-1)))
    return LabelMarks(events[last.event], last.known_us, last.state)


def _after_verdicts(
    facts: pa.Table, keys: Integers, verdicts: dict[int, list[Verdict]]
) -> tuple[Integers, Mask, Numbers]:
    """Each event's final outcome, whether that is an override, and its amount as last offered."""
    final, amounts = (np.require(facts[n].to_numpy(), None, "W") for n in ("outcome", "amount"))
    is_overridden = np.zeros(len(facts), bool)
    rows = np.flatnonzero((final >= REVIEW) & facts["is_live"].to_numpy())
    for row, key in zip(rows.tolist(), keys[rows].tolist(), strict=True):
        if (own := verdicts.get(key)) and (verdict := own[-1]).answers == OUTCOMES[final[row]]:
            final[row] = OUTCOMES.index(verdict.outcome)
            is_overridden[row] = bool(verdict.overrides)
            if verdict.offer:
                amounts[row] = verdict.offer.limit
    return final, is_overridden, amounts


def _as_of_us(times_us: Integers, labels: list[LabelReport]) -> float:
    """The later of two watermarks, since labels go on after a flow's last event."""
    known_us = np.array([label.known_us for label in labels], np.float64)
    latest_us = times_us[pc.top_k_unstable(pa.array(times_us), QUORUM).to_numpy()]
    clocks = latest_us.astype(float), known_us[~np.isnan(known_us)]
    return max((watermark_us(own) for own in clocks if len(own)), default=0)
