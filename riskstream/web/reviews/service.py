"""The review service: what the console's pages ask about a decision, and the giving of verdicts."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import replace

from riskstream.audit.archive.file_filters import FileFilters
from riskstream.audit.archive.store import day_of
from riskstream.audit.labels.finder import is_bad
from riskstream.audit.log import AuditLog
from riskstream.audit.queries.review_case import ReviewCase, needs_review
from riskstream.audit.queries.review_queue import DAYS, ReviewQueue
from riskstream.audit.queries.search import SearchResult
from riskstream.audit.queries.timeline import timeline
from riskstream.audit.reviews.casework import Appeal, Casework, CaseworkState, person_id
from riskstream.audit.reviews.comments import Comment, CommentStore
from riskstream.audit.reviews.verdicts import (
    LABEL_SOURCE,
    StoredVerdict,
    case_id,
    is_answer_to,
    label_for,
    verdict_clock_us,
)
from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.label_reports import LabelReport
from riskstream.core.records import Audit, Decision, Verdict
from riskstream.core.times import DAY, format_time, now_us
from riskstream.inference.registry.store import ModelRegistry, StoredPolicy
from riskstream.web.http.problems import RefusedError
from riskstream.web.keys import KeyStore
from riskstream.web.reviews.similarity import IndexSearch, NearestEvents, SimilarCase, similar_cases
from riskstream.web.reviews.verdict_requests import (
    VerdictRequest,
    checked_note,
    draft_verdict,
    require_decline,
)

_SIMILAR = 5
_VERDICTS_READ = 1000


@dataclass
class CaseView:
    """Everything that a decision's page shows beside its audit record."""

    case: ReviewCase
    policy: StoredPolicy | None
    labels: list[LabelReport]
    has_all_labels: bool
    is_bad: bool | None
    is_reported_bad: bool
    """Going by the labels that are not from its own verdicts."""
    verdicts: list[StoredVerdict]
    comments: list[Comment]
    work: CaseworkState
    timeline: SearchResult
    """The decisions around this one on one of the event's entities."""
    similar: list[SimilarCase] | None = None
    """None unless the decision asks for a review. So too for `waiting`."""
    waiting: list[ReviewCase] | None = None
    nearest: NearestEvents | None = None
    """From an index of neighbours. `similar` is then empty."""
    index_problem: str | None = None

    @property
    def standing(self) -> Verdict | None:
        return self.verdicts[-1].verdict if self.verdicts else None


@dataclass(frozen=True)
class VerdictResult:
    """What came of giving a verdict."""

    stored: StoredVerdict
    """The one that the case has."""
    is_new: bool
    is_own: bool
    """Whether it is the one that was asked for, even if only as a repeat."""


class ReviewService:
    """One server's access to the review queue, labels and verdicts. Every method blocks."""

    def __init__(self, project: Project, kafka: str | None) -> None:
        log = AuditLog(project)
        self._kafka = kafka
        self._final_outcomes = log.final_outcomes
        self._filters = FileFilters(log.archive)
        self._keys = KeyStore(project)
        self._indexes = IndexSearch()
        self.labels = log.label_finder
        self.verdicts = log.verdicts
        self.queue = ReviewQueue(log)
        self.casework = Casework(project)
        self.comments = CommentStore(project)

    def log(self, project: Project) -> AuditLog:
        """The audit log of this version of the project, with the server's indexes."""
        log = AuditLog(project, self._kafka, filters=self._filters)
        log.final_outcomes = self._final_outcomes
        return log

    def case_view(self, project: Project, flow: Flow, audit: Audit, entity: str | None) -> CaseView:
        """Gathers a decision's page. `entity` names the field whose timeline is wanted."""
        d = audit.decision
        case = ReviewCase.of(audit)
        policy = None
        with suppress(InputError):
            policy = ModelRegistry(project, flow).policy(d.policy)
        around = timeline(self.log(project), audit, entity) if entity else SearchResult()
        labels = self._labels_of(d)
        view = CaseView(
            case=case,
            policy=policy,
            labels=labels,
            has_all_labels=self.labels.is_complete,
            is_bad=is_bad(flow, _time(d), labels),
            is_reported_bad=_is_reported_bad(flow, d, labels),
            verdicts=self.verdicts_on(d),
            comments=self.comments.of(case.id),
            work=self.casework.state(),
            timeline=around,
        )
        if needs_review(d) or d.tier == "neighbours":
            found = self._indexes.nearest(project, flow, case, _SIMILAR)
            if isinstance(found, str):
                view.index_problem = found
            else:
                view.nearest = found
        if needs_review(d):
            snapshot = self.queue.look(project, None if around.lacks_tail else self._kafka)
            view.similar = []
            if not view.nearest:
                view.similar = similar_cases(flow, case, snapshot, self.labels, _SIMILAR)
            view.waiting = snapshot.waiting(project, flow.name)
        return view

    def verdicts_on(self, d: Decision) -> list[StoredVerdict]:
        """The decision's verdicts in order. The last one stands."""
        if d.outcome not in ("review", "decline"):
            return []
        history = self.verdicts.history(case_id(d.flow, d.event_id))
        return [own for own in history if is_answer_to(own.verdict, d)]

    def latest_verdicts(self, flow: str, most: int) -> list[StoredVerdict]:
        """A flow's latest verdicts, the latest first."""
        recent = islice(self.verdicts.newest_first(day_of(now_us() - DAYS * DAY)), _VERDICTS_READ)
        own = (v for v in recent if v.verdict.flow == flow and not v.is_erased)
        found = {stored.name: stored for stored in islice(own, most)}
        return sorted(found.values(), key=lambda stored: stored.verdict.decided_at, reverse=True)

    def _draft(
        self, project: Project, audit: Audit, request: VerdictRequest, by: str
    ) -> StoredVerdict:
        """The verdict that the request asks for, which is not stored yet."""
        d = audit.decision
        flow = project.flows[d.flow]
        earlier = self.verdicts_on(d)
        appeals = self.casework.state().appeals if request.appeal else {}
        appeal = appeals.get(case_id(d.flow, d.event_id))
        verdict = draft_verdict(project, audit, request, by, [v.verdict for v in earlier], appeal)
        needed_as = "why you override it" if request.appeal else ""
        note = checked_note(project, request.note, "note", needed_as)
        is_known_bad = _is_reported_bad(flow, d, self._labels_of(d))
        reverses = earlier[0].label if earlier and request.appeal else None
        return StoredVerdict(
            verdict=verdict,
            note=note,
            label=label_for(flow, d, verdict, is_known_bad, reverses),
            event_clock=format_time(sum(verdict_clock_us(d, verdict))),
            case_opened_at=d.decided_at,
        )

    def decide(
        self, project: Project, audit: Audit, request: VerdictRequest, by: str
    ) -> VerdictResult:
        """Gives a verdict, unless the case has one. Raises RefusedError if it cannot be given."""
        proposed = self._draft(project, audit, request, by)
        stored = self.verdicts.give(proposed)
        if stored is proposed:
            with suppress(RiskstreamError):  # The verdict stands, and listings go by it.
                self.casework.forget([stored.case])
        as_then = replace(proposed.verdict, decided_at=stored.verdict.decided_at)
        is_own = (stored.verdict, stored.note) == (as_then, proposed.note)
        return VerdictResult(stored, stored is proposed, is_own)

    def claim_next(
        self, project: Project, flow: str, name: str, reads_tail: bool = True
    ) -> ReviewCase | None:
        """Claims the person's next case: one of their own, or the most urgent that is free."""
        snapshot = self.queue.look(project, self._kafka if reads_tail else None)
        waiting = {case.id: case for case in snapshot.waiting(project, flow)}
        while (case := self.casework.claim_next(name, list(waiting))) and self.verdicts.get(case):
            del waiting[case]  # It was decided a moment ago.
        return waiting[case] if case else None

    def assignable_people(self, work: CaseworkState) -> list[str]:
        """Those whose key can give verdicts, and those without a key who work on cases."""
        keys = self._keys.all().values()
        valid = (key for key in keys if not key.revoked_at)
        able = {key.name for key in valid if key.role in ("analyst", "admin")}
        return sorted(able | (work.people.keys() - {key.name for key in keys}), key=person_id)

    def comment(self, project: Project, d: Decision, by: str, text: str) -> None:
        text = checked_note(project, text, "remark", "your comment")
        comment = Comment(by=by, at=format_time(now_us()), text=text)
        self.comments.add(case_id(d.flow, d.event_id), comment)

    def lodge_appeal(self, project: Project, d: Decision, by: str, grounds: str) -> Appeal:
        """Asks for a second person to look at a decline. Returns the appeal that waits."""
        require_decline(d, self._standing(d))
        grounds = checked_note(project, grounds, "note", "the grounds of the appeal")
        case, now = case_id(d.flow, d.event_id), format_time(now_us())
        self.comments.add(case, Comment(kind="appeal", by=by, at=now, text=grounds))
        appeal = Appeal(flow=d.flow, event_id=d.event_id, decided_at=d.decided_at, by=by, at=now)
        return self.casework.lodge(case, appeal)

    def uphold_decline(self, project: Project, d: Decision, by: str, why: str) -> None:
        """Ends the appeal, and leaves the decline as it is."""
        standing = self._standing(d)
        require_decline(d, standing)
        case = case_id(d.flow, d.event_id)
        if case not in self.casework.state().appeals:
            raise RefusedError(409, "no_appeal", "no appeal waits any more; see the comments")
        if standing and person_id(standing.by) == person_id(by):
            problem = f"{standing.by} declined it, so a second person must decide the appeal"
            raise RefusedError(403, "second_person", problem)
        why = checked_note(project, why, "note", "why the decline stands")
        self.comments.add(case, Comment(kind="upheld", by=by, at=format_time(now_us()), text=why))
        self.casework.forget([case])

    def waiting_appeals(self, work: CaseworkState, flow: str) -> list[Appeal]:
        """A flow's open appeals, the oldest first."""
        finals = self._final_outcomes.catch_up()
        own = (appeal for appeal in work.appeals.values() if appeal.flow == flow)
        return [appeal for appeal in own if not finals.is_approved(flow, appeal.event_id)]

    def _standing(self, d: Decision) -> Verdict | None:
        return next((own.verdict for own in reversed(self.verdicts_on(d))), None)

    def _labels_of(self, d: Decision) -> list[LabelReport]:
        return self.labels.of(d.flow, [d.event_id]).get(d.event_id, [])


def _is_reported_bad(flow: Flow, decision: Decision, labels: list[LabelReport]) -> bool:
    reported = [label for label in labels if label.source != LABEL_SOURCE]
    return bool(is_bad(flow, _time(decision), reported))


def _time(decision: Decision) -> str:
    return decision.event_time or decision.decided_at
