"""A seeded history of decisions, repeats, labels and verdicts, written as a deployment would."""

import random
from datetime import UTC, datetime

import msgspec

from riskstream.audit.archive.chain import ChainWriter
from riskstream.audit.archive.keys import load_keyring
from riskstream.audit.archive.rows import audit_table, label_row
from riskstream.audit.archive.store import Archive, rows_of
from riskstream.audit.parsed import ParsedAudits
from riskstream.audit.reviews.sealed import VerdictSealer
from riskstream.audit.reviews.store import VerdictStore
from riskstream.audit.reviews.verdicts import StoredVerdict, label_for
from riskstream.core.readers.label_reports import LabelReport
from riskstream.core.records import Audit, Decision, RuleResult, Source, Timings, Verdict
from riskstream.core.times import DAY, format_time, now_us, parse_moment

PROJECT = """
timezone: Europe/Berlin
currency: EUR
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan}
    label_delay: 10d
    rules:
      - {name: large, when: amount > 400, then: review}
      - {name: never, when: amount > 1000000, then: decline}
  applications:
    roles: {id: id, time: at, amount: amount, applicant: person}
    rules:
      - {name: large, when: amount > 400, then: review}
"""
LIVE_REVIEW = ("review", "live")
START_US = int(datetime(2025, 3, 10, tzinfo=UTC).timestamp() * 1e6)
"""Berlin's clocks change on the 30th."""


def audit(flow, event_id, time_us, outcome="approve", amount=100.0, mode="live", rules=()):
    time = format_time(time_us)
    decision = Decision(
        decision_id=event_id,
        flow=flow,
        event_id=event_id,
        outcome=outcome,
        event_time=time,
        decided_at=time,
        score=None,
        reasons=[],
        model=None,
        policy="a1",
        tier="rules",
        mode=mode,
        late=False,
        recorded=True,
    )
    return Audit(
        decision=decision,
        event={"time": time, "amount": amount, "card": f"card of {event_id}"},
        features={},
        rules=[RuleResult(name, "fired", "review", is_shadow) for name, is_shadow in rules],
        history_complete=True,
        tier_cause=None,
        repeat=False,
        source=Source(flow, 0, 0),
        timings=Timings(),
    )


class History:
    """Writes to a project's archive and verdicts, and remembers what it wrote."""

    def __init__(self, project):
        self.project = project
        keys = load_keyring(project.folder, create=True)
        self.writer = ChainWriter(Archive(project.archive), keys.current)
        self.audits, self.labels, self.verdicts = [], [], {}
        self.overridden = set()

    def decide(self, audits):
        self.audits += audits
        parsed, places = ParsedAudits(map(msgspec.json.encode, audits)), [0] * len(audits)
        rows = rows_of(audit_table(parsed, places, places).drop_columns("tags"))
        return self.writer.append("audit", rows)[0].file

    def label(self, labels):
        self.labels += labels
        self.writer.append("labels", list(map(label_row, labels)))

    def seal_verdicts(self):
        VerdictSealer(self.project).tick()

    def give_verdicts(self, outcomes):
        """One on an event that stands declined is an override on appeal."""
        store, labels = VerdictStore(self.project), []
        for d, outcome in outcomes:
            sequence = 1 + ((d.flow, d.event_id) in self.verdicts)
            at = format_time(parse_moment(d.decided_at, UTC) + sequence * 60_000_000)
            names = {"flow": d.flow, "event_id": d.event_id}
            verdict = Verdict(**names, outcome=outcome, by=f"analyst-{sequence}", decided_at=at)
            if sequence == 2 or d.outcome == "decline":
                verdict.sequence, verdict.overrides = sequence, "decline"
                self.overridden.add((d.flow, d.event_id))
            label = label_for(self.project.flow(d.flow), d, verdict, is_known_bad=False)
            stored = store.give(StoredVerdict(verdict=verdict, note="", label=label))
            store.mark_sent(stored, format_time(now_us())[:10])
            self.verdicts[d.flow, d.event_id] = outcome
            if label:
                known_us = parse_moment(label.time, UTC)
                labels.append(
                    LabelReport(*names.values(), label.bad, known_us, "verdict", "review")
                )
        if labels:
            self.label(labels)

    def live_through(self, flow, count, days, label_days):
        chance = random.Random(flow)
        audits = []
        for n in range(count):
            amount = None if n % 97 == 0 else float(chance.randrange(1, 450))
            rules = [("large", False)] * ((amount or 0) > 400) + [("<b>new", True)] * (n % 7 == 0)
            usual = chance.choices(["approve", "challenge", "decline"], [90, 2, 8])[0]
            outcome = "review" if ("large", False) in rules else usual
            time_us = START_US + n * days * DAY // count
            mode = "shadow" if n < count / 20 else "live"
            audits.append(audit(flow, f"e{n}", time_us, outcome, amount, mode, rules))
        for start in range(0, count, count // 4):
            # Some are delivered again, and are decided otherwise without the ledger.
            again = [
                msgspec.json.decode(msgspec.json.encode(a), type=Audit) for a in audits[:start]
            ]
            for own in (again := again[::11]):
                own.decision.outcome = chance.choice(["approve", "decline"])
            self.decide(audits[start : start + count // 4] + again)
        cases = [a.decision for a in audits if (a.decision.outcome, a.decision.mode) == LIVE_REVIEW]
        self.give_verdicts((d, chance.choice(["approve", "decline"])) for d in cases[::2])
        self.seal_verdicts()  # The overrides are only in the store.
        live = [a.decision for a in audits if a.decision.mode == "live"]
        declined = [
            d for d in live if self.verdicts.get((flow, d.event_id), d.outcome) == "decline"
        ]
        self.give_verdicts((d, "approve") for d in declined[::4])
        labels, end_us = [], START_US + days * DAY
        for own in chance.sample(
            [a for a in audits if a.decision.outcome != "decline"], count // 12
        ):
            d = own.decision
            known_us = parse_moment(d.event_time, UTC) + chance.uniform(1, label_days) * DAY // 1
            for bad in chance.choice([[True], [True], [True, True], [True, False], [False]]):
                if known_us < end_us:
                    labels.append(LabelReport(flow, d.event_id, bad, known_us, None, None))
                known_us += DAY
        labels.append(LabelReport(flow, "never decided", True, START_US, None, None))
        self.label(chance.sample(labels, len(labels)))
