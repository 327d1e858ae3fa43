"""The tools about one decision: all that is recorded about it, and what made its score."""

import math
from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict

from riskstream.audit.labels.finder import is_bad
from riskstream.audit.log import AuditLog
from riskstream.audit.queries.search import events_named
from riskstream.audit.reports.history import recorded_flow, seal_state, thresholds_of
from riskstream.audit.reviews.comments import CommentStore
from riskstream.audit.reviews.verdicts import case_id, final_outcome
from riskstream.core.errors import RiskstreamError
from riskstream.core.records import Audit, Decision
from riskstream.core.times import format_time
from riskstream.inference.registry.store import ModelRegistry
from riskstream.web.mcp.answer import Answer, Gap, Record
from riskstream.web.mcp.arguments import Arguments, OnlyFlow, Text
from riskstream.web.mcp.search import Found, find_decisions, record_id
from riskstream.web.mcp.sources import Sources
from riskstream.web.reviews.dead_letters import LATEST_PER_PARTITION, dead_letters_of

_LIME_WEIGHT = 0.6
"""As `audit explain` has it by default."""
_NO_VERDICTS = "The verdicts could not be read, so the final outcome is unknown."


class DecisionArguments(Arguments, kw_only=True):
    """What names one decision."""

    id: Annotated[
        Text, Meta(description="An event's id, a decision's id, or a record's id (decision:…).")
    ]
    flow: OnlyFlow = ""


def get_decision(sources: Sources, asked: DecisionArguments) -> Answer:
    answer = Answer()
    if not (found := _first(sources, answer, asked)):
        _add_dead_letters(sources, answer, asked)
        return answer
    log = sources.log()
    audit = found.audit
    d = audit.decision
    data: dict[str, object] = {"audit": audit, "archive": None}
    if place := found.archived:
        seal = seal_state(log, place.file)
        data["archive"] = {"file": place.file, "row": place.row, "seal": seal}
        if seal.startswith("BROKEN"):
            answer.gaps.append(Gap("The record's seal is broken, so it may have been altered."))
    answer.records.append(Record(record_id(d), data, d.decided_at))
    answer.notes.append("The decision's reasons are the only ones of record for its own outcome.")
    answer.notes += _cautions(d)
    if audit.shortened:
        answer.gaps.append(Gap("The audit record was too large, and was stored without parts."))
    with answer.or_gap("The rules' conditions and the thresholds could not be read."):
        _add_policy(log, answer, audit)
    with answer.or_gap(_NO_VERDICTS):
        _add_verdicts(log, answer, d)
    with answer.or_gap("The labels could not be read."):
        _add_labels(log, answer, d)
    with answer.or_gap("The comments and appeals could not be read."):
        case = case_id(d.flow, d.event_id)
        for number, comment in enumerate(CommentStore(log.project).of(case), 1):
            answer.records.append(Record(f"comment:{case}/{number}", comment, comment.at))
    return answer


def explain_score(sources: Sources, asked: DecisionArguments) -> Answer:
    answer = Answer()
    if not (found := _first(sources, answer, asked)):
        return answer
    d = found.audit.decision
    answer.records.append(Record(record_id(d), d, d.decided_at))
    answer.notes += _cautions(d)
    if not d.model or d.tier == "neighbours":
        answer.notes.append("No model scored it, so no input has a contribution.")
    else:
        with answer.or_gap("The score could not be explained."):
            _add_explanation(sources, answer, found.audit)
    with answer.or_gap(_NO_VERDICTS):
        _add_verdicts(sources.log(), answer, d)
    return answer


def _cautions(d: Decision) -> Iterator[str]:
    """Notes on what a reader of the record could easily miss."""
    if d.mode == "shadow":
        yield "It was decided in shadow mode, so nobody was to act on it."
    if d.tier == "neighbours":
        yield (
            "Redis was down, so its score is from the nearest labelled events in the named "
            "version's index, and not from that model. If a decision table set its decline "
            "threshold, the tier's own may have replaced it. Never tell a customer of those events."
        )


def _add_explanation(sources: Sources, answer: Answer, audit: Audit) -> None:
    from riskstream.audit.reports.explanation import explain  # It loads the model runtimes.

    d = audit.decision
    parts = asdict(explain(sources.project, audit, _LIME_WEIGHT))
    del parts["decision"]
    basis = f"The fields and features of {record_id(d)}, run through the model {d.model}."
    id_ = f"explanation:{d.flow}/{d.decision_id}"
    answer.records.append(Record(id_, parts, computed_from=basis))
    answer.notes.append(
        "Contributions are in log-odds, and a positive one raised the risk. shap is of record, "
        "lime cross-checks it, and fused blends the two. A rule may have chosen the outcome."
    )


def _first(sources: Sources, answer: Answer, asked: DecisionArguments) -> Found | None:
    """The first decision with the id. The answer is told of any others."""
    found = find_decisions(sources, answer, asked.id, asked.flow)
    if not found:
        answer.notes.append(
            "No decision with this id was found. Unless a gap explains that, the event has not "
            "been decided, or its record was pruned or erased."
        )
        return None
    flows = sorted({own.audit.decision.flow for own in found})
    if len(flows) > 1:
        shown = f"This is the one of {found[0].audit.decision.flow}; give flow for another."
        answer.gaps.append(Gap(f"The flows {', '.join(flows)} each have this id. {shown}"))
    elif len(found) > 1:
        answer.notes.append(f"The id was decided {len(found)} times. This, the first, stands.")
    return found[0]


def _add_policy(log: AuditLog, answer: Answer, audit: Audit) -> None:
    d = audit.decision
    policy = ModelRegistry(log.project, recorded_flow(log.project, d.flow)).policy(d.policy)
    if not policy:
        raise RiskstreamError(f"the model store has no policy {d.policy}")
    named = {rule.name for rule in audit.rules}
    data = {
        "conditions": {rule.name: rule.when for rule in policy.rules if rule.name in named},
        "thresholds": thresholds_of(d, policy),
    }
    answer.records.append(Record(f"policy:{d.flow}/{d.policy}", data))


def _add_verdicts(log: AuditLog, answer: Answer, d: Decision) -> None:
    case = case_id(d.flow, d.event_id)
    verdicts = log.verdict_log.of(d)
    notes = {own.verdict.sequence: own.note for own in log.verdicts.history(case)}
    records = [
        Record(
            f"verdict:{case}/{verdict.sequence}",
            {"verdict": verdict, "note": notes.get(verdict.sequence), "sealed": is_sealed},
            verdict.decided_at,
        )
        for verdict, is_sealed in verdicts
    ]
    outcome = final_outcome(d, [verdict for verdict, _ in verdicts])
    if verdicts:
        answer.notes.append(
            f"A person has since given a verdict, so the outcome that stands is {outcome}. The "
            "decision's outcome, reasons and offer are from before that. The last verdict has any "
            "reasons or offer of the person's."
        )
    final = {"final_outcome": outcome}
    basis = records[-1].id if records else f"{record_id(d)}, which has no verdict"
    answer.records += [Record(f"outcome:{case}", final, computed_from=basis), *records]


def _add_labels(log: AuditLog, answer: Answer, d: Decision) -> None:
    case = case_id(d.flow, d.event_id)
    labels = log.labels(d.flow, [d.event_id])
    times = [None if math.isnan(own.known_us) else format_time(own.known_us) for own in labels]
    distinct = dict.fromkeys(
        (own.word, own.kind, own.source, time) for own, time in zip(labels, times, strict=True)
    )
    records = [
        Record(f"label:{case}/{number}", {"says": word, "kind": kind, "source": source}, time)
        for number, (word, kind, source, time) in enumerate(distinct, 1)
    ]
    if not records:
        answer.notes.append("The archive has no label for it so far. That does not make it good.")
    elif flow := log.project.flows.get(d.flow):
        standing = {"bad": is_bad(flow, d.event_time or d.decided_at, labels)}
        basis = f"The {len(records)} records label:{case}/…, ranked as in training."
        answer.records.append(Record(f"standing-label:{case}", standing, computed_from=basis))
    answer.records += records


def _add_dead_letters(sources: Sources, answer: Answer, asked: DecisionArguments) -> None:
    named = events_named(sources.project, asked.id.strip())
    events = [event for event in named if asked.flow in ("", event[0])]
    with answer.or_gap("Kafka did not answer, so it is unknown whether the event was unusable."):
        for letter in dead_letters_of(sources.project, sources.kafka(), events):
            at = letter.source
            id_ = f"dead-letter:{at.topic}/{at.partition}/{at.offset}"
            answer.records.append(Record(id_, letter, at.timestamp))
        answer.notes.append(
            "A dead letter says why a message could not be used. Each partition's latest "
            f"{LATEST_PER_PARTITION:,} were searched."
        )
