"""Verdicts: people's answers to a review or an appeal, and what follows from each."""

from collections.abc import Sequence
from datetime import UTC
from hashlib import blake2b
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct

from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.related import OVERRIDE, Revision
from riskstream.core.records import Decision, Label, Outcome, Verdict, record_key
from riskstream.core.times import format_time, parse_moment

if (
    TYPE_CHECKING
):  # It brings Redis's client, which would slow every command that reads the archive.
    from riskstream.decisions.pipeline.output import Output

LABEL_SOURCE, LABEL_KIND = "review", "verdict"


def case_id(flow: str, event_id: str) -> str:
    """The name of an event's review case. Verdicts are stored under it, so it must never change."""
    return blake2b(record_key(flow, event_id), digest_size=16).hexdigest()


class StoredVerdict(Struct, kw_only=True):
    """A verdict as it is stored, with the analyst's note and the label that follows from it."""

    format: Literal[1] = 1
    verdict: Verdict
    note: str
    label: Label | None
    event_clock: str | None = None
    """When it was given, by the events' clock. Earlier releases did not note that."""
    case_opened_at: str | None = None
    """Its decision's time, which leads to that record. Earlier releases did not note it either."""
    is_erased: bool = False

    @property
    def name(self) -> str:
        """What it is stored under."""
        sequence = self.verdict.sequence
        return self.case if sequence == 1 else f"{self.case}.{sequence}"

    @property
    def case(self) -> str:
        return case_id(self.verdict.flow, self.verdict.event_id)

    def revision(self) -> tuple[str, Revision]:
        """What it says of whether its event went through."""
        known_us = parse_moment(self.event_clock or self.verdict.decided_at, UTC)
        is_approved = self.verdict.outcome == "approve"
        id_ = OVERRIDE if self.verdict.overrides else "verdict"
        return self.verdict.event_id, Revision(id_, known_us, "passed" if is_approved else "failed")

    def outputs(self, project: Project) -> list["Output"]:
        """The records to publish: the verdict, and its label if it has one."""
        key = record_key(self.verdict.flow, self.verdict.event_id)
        records = (("verdicts", self.verdict), ("labels", self.label))
        return [(project.topics[name], key, msgspec.json.encode(r)) for name, r in records if r]


def is_answer_to(verdict: Verdict, decision: Decision) -> bool:
    """Whether a verdict with the decision's id is about it. A producer may use an id again."""
    return (decision.mode, decision.outcome) == ("live", verdict.answers)


def standing_verdict(decision: Decision, verdicts: Sequence[Verdict]) -> Verdict | None:
    """The last of an event's verdicts, if they are about this decision."""
    return verdicts[-1] if verdicts and is_answer_to(verdicts[-1], decision) else None


def final_outcome(decision: Decision, verdicts: Sequence[Verdict]) -> Outcome:
    return (standing_verdict(decision, verdicts) or decision).outcome


def verdict_clock_us(decision: Decision, verdict: Verdict) -> tuple[int, int]:
    """The event's time, and how long it waited for the verdict.

    Labels and windows go by the events' clock, which is not ours when traffic is replayed or late.
    """
    decided_us = parse_moment(decision.decided_at, UTC)
    event_us = parse_moment(decision.event_time, UTC) if decision.event_time else decided_us
    return event_us, max(parse_moment(verdict.decided_at, UTC) - decided_us, 0)


def label_for(
    flow: Flow,
    decision: Decision,
    verdict: Verdict,
    is_known_bad: bool,
    reverses: Label | None = None,
) -> Label | None:
    """The label that a verdict implies, if any. `reverses` is that of the verdict it overrides.

    An approval must never undo a chargeback, so it then gives none. Nor does any verdict on a loan,
    as only time tells how a loan ends.
    """
    is_bad = verdict.outcome == "decline"
    if flow.kind != "payments" or (is_known_bad and not is_bad):
        return None
    event_us, waited_us = verdict_clock_us(decision, verdict)
    if not is_bad:  # A chargeback with no time counts from label_delay, and must be the later.
        waited_us = min(waited_us, max(flow.labelling.delay_us - 1, 0))
    if reverses:
        waited_us = max(waited_us, parse_moment(str(reverses.time), UTC) + 1 - event_us)
    return Label(
        flow=flow.name,
        event_id=decision.event_id,
        bad=is_bad,
        time=format_time(event_us + waited_us),
        kind=LABEL_KIND,
        source=LABEL_SOURCE,
    )
