"""The review service: what the console's pages ask about a decision, and the giving of verdicts."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from riskstream.audit.labels.finder import is_bad
from riskstream.audit.labels.verdicts import StoredVerdict, label_for, verdict_clock_us
from riskstream.audit.log import AuditLog
from riskstream.audit.queries.review_case import ReviewCase, needs_review
from riskstream.audit.queries.review_queue import ReviewQueue
from riskstream.audit.queries.search import SearchResult
from riskstream.audit.queries.timeline import timeline
from riskstream.core.errors import InputError
from riskstream.core.privacy import hash_card_numbers
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.label_reports import LabelReport
from riskstream.core.records import Audit, Decision, Verdict
from riskstream.core.times import format_time, now_us
from riskstream.inference.registry.store import ModelRegistry, StoredPolicy
from riskstream.web.reviews.similarity import SimilarCase, similar_cases

_SIMILAR = 5


@dataclass
class CaseView:
    """Everything that a decision's page shows beside its audit record."""

    case: ReviewCase
    policy: StoredPolicy | None
    labels: list[LabelReport]
    has_all_labels: bool
    is_bad: bool | None
    verdict: StoredVerdict | None
    timeline: SearchResult
    """The decisions around this one on one of the event's entities."""
    similar: list[SimilarCase] | None = None
    """None unless the decision asks for a review. So too for `waiting`."""
    waiting: list[ReviewCase] | None = None


class ReviewService:
    """One server's access to the review queue, labels and verdicts. Every method blocks."""

    def __init__(self, project: Project, kafka: str) -> None:
        log = AuditLog(project)
        self._kafka = kafka
        self._labels = log.label_finder
        self.verdicts = log.verdicts
        self.queue = ReviewQueue(log)

    def case_view(self, project: Project, flow: Flow, audit: Audit, entity: str | None) -> CaseView:
        """Gathers a decision's page. `entity` names the field whose timeline is wanted."""
        d = audit.decision
        case = ReviewCase.of(audit)
        policy = None
        with suppress(InputError):
            policy = ModelRegistry(project, flow).policy(d.policy)
        around = timeline(project, self._kafka, audit, entity) if entity else SearchResult()
        labels, bad = self._labels_of(flow, d)
        verdict = self.verdicts.get(case.id)
        view = CaseView(case, policy, labels, self._labels.is_complete, bad, verdict, around)
        if needs_review(d):
            snapshot = self.queue.look(project, None if around.lacks_tail else self._kafka)
            view.similar = similar_cases(flow, case, snapshot, self._labels, _SIMILAR)
            view.waiting = snapshot.waiting(project, flow.name)
        return view

    def decide(
        self,
        project: Project,
        decision: Decision,
        outcome: Literal["approve", "decline"],
        by: str,
        note: str,
    ) -> tuple[StoredVerdict, bool]:
        """Gives a verdict. Returns the verdict that stands, and whether it is this one."""
        flow = project.flows[decision.flow]
        now = format_time(now_us())
        verdict = Verdict(
            flow=flow.name, event_id=decision.event_id, outcome=outcome, by=by, decided_at=now
        )
        proposed = StoredVerdict(
            verdict=verdict,
            note=hash_card_numbers(note, project.hash_card),
            event_clock=format_time(sum(verdict_clock_us(decision, verdict))),
            label=label_for(flow, decision, verdict, bool(self._labels_of(flow, decision)[1])),
        )
        stored = self.verdicts.give(proposed)
        return stored, stored is proposed

    def next_case(self, project: Project, flow: str) -> ReviewCase | None:
        """The flow's most urgent case that has no verdict."""
        return next(iter(self.queue.look(project, None).waiting(project, flow)), None)

    def _labels_of(self, flow: Flow, d: Decision) -> tuple[list[LabelReport], bool | None]:
        labels = self._labels.of(flow.name, [d.event_id]).get(d.event_id, [])
        return labels, is_bad(flow, _time(d), labels)


def _time(decision: Decision) -> str:
    return decision.event_time or decision.decided_at
