"""A project with an experiment, and an archive of its decisions that needs no service."""

import math

import msgspec

from riskstream.audit.archive.rows import label_row
from riskstream.audit.log import AuditLog
from riskstream.core.readers.label_reports import LabelReport
from riskstream.core.records import Audit, Decision, ExperimentArm, Source, Timings
from riskstream.core.times import DAY, format_time, now_us
from tests.support.archive import audit_row

PROJECT = """
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan}
    label_delay: 7d
    rules:
      - {name: large, when: amount > 1000, then: decline, on_missing: review}
    experiment:
      name: strict
      share: 50%
      rules: [{name: large, when: amount > 5, then: decline, on_missing: review}]
"""
START_US = 20_000 * DAY


def audit(id_, card, arm, outcome="approve", amount=10.0, day=0.0, name="strict", **changes):
    usual = {"flow": "transactions", "policy": arm or "control", "mode": "live"}
    decision = Decision(
        **usual | changes,
        decision_id=id_,
        event_id=id_,
        event_time=format_time(START_US + day * DAY),
        decided_at=format_time(now_us()),
        outcome=outcome,
        score=None,
        reasons=[],
        model=None,
        tier="rules",
        late=False,
        recorded=True,
        experiment=ExperimentArm(name, arm) if arm else msgspec.UNSET,
    )
    return Audit(
        decision=decision,
        event={"card": card, "applicant": card, "amount": amount},
        features={},
        rules=[],
        history_complete=True,
        tier_cause=None,
        repeat=False,
        source=Source("transactions", 0, 0),
        timings=Timings(),
    )


def both_arms(size, treated="approve", start=0, **changes):
    """So many cards in each arm, with one payment each. The control's are approved."""
    return [
        audit(f"{arm}{n}", f"{arm}{n}", arm, outcome, **changes)
        for n in range(start, start + size)
        for arm, outcome in (("control", "approve"), ("treatment", treated))
    ]


def archive(project, audits):
    rows = [audit_row(msgspec.json.encode(own), 0, n) for n, own in enumerate(audits)]
    AuditLog(project).archive.write("audit", rows)


def label(project, ids, bad=True, flow="transactions", kind=None):
    reports = [LabelReport(flow, id_, bad, math.nan, kind, None, now_us()) for id_ in ids]
    AuditLog(project).archive.write("labels", list(map(label_row, reports)))
