"""`audit show`: all that the archive knows about one event, or one entity's latest decisions."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import msgspec
from msgspec import Struct

from riskstream.audit.archive.keys import load_keyring
from riskstream.audit.archive.rows import LABEL_COLUMNS
from riskstream.audit.archive.search import EntityQuery, by_keys, by_texts, search
from riskstream.audit.archive.store import archive_key
from riskstream.audit.integrity.inspection import inspect_file
from riskstream.audit.log import ArchivedAudit, AuditLog, DecisionFilter
from riskstream.audit.queries.search import search_entity
from riskstream.core.decision_tables.table import THRESHOLDS
from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.privacy import hash_card_numbers
from riskstream.core.project.model import Flow, Project
from riskstream.core.records import Audit, Decision, Outcome, Source, Value, Verdict
from riskstream.core.runtime.telemetry import warn
from riskstream.core.times import format_time
from riskstream.inference.registry.store import ModelRegistry, StoredPolicy

_DECISION_ID_LENGTH = 32


class KnownLabel(Struct):
    """One label of an event, as `audit show` prints it."""

    bad: bool
    time: str | None
    kind: str | None
    source: str | None


class KnownVerdict(Struct):
    """One verdict on an event, and whether it is in the archive yet."""

    verdict: Verdict
    sealed: bool


class EventHistory(Struct, kw_only=True):
    """One archived decision, with its place, repeats, verdicts, labels and policy's terms."""

    audit: Audit
    final_outcome: Outcome
    verdicts: list[KnownVerdict]
    """In order. The last one stands."""
    file: str
    row: int
    seal: str
    """`intact`, or what is wrong with the file."""
    repeats: list[Source]
    """The later deliveries that got this decision again."""
    labels: list[KnownLabel]
    conditions: dict[str, str]
    """Of the rules that fired or failed, as the policy had them."""
    thresholds: dict[str, float]


class ListedDecision(Struct):
    """One line of an entity's history: a decision and its event's fields."""

    decision: Decision
    event: dict[str, Value]
    final_outcome: Outcome


class EntityHistory(Struct):
    """An entity's latest decisions, the latest first."""

    entity: str
    decisions: list[ListedDecision]
    more: bool


def event_histories(project: Project, wanted: str, flow: str | None) -> list[EventHistory]:
    """The history of each decision that has this id, in order of publication.

    `wanted` is an event's id, `flow:id`, or a decision's id. If an event was decided more than
    once, all its decisions are shown, and the first is the one that stands.
    """
    log = AuditLog(project)
    if not (copies := archived_copies(log, wanted, flow)):
        hidden = hash_card_numbers(wanted, project.hash_card)
        raise RiskstreamError(
            f"the archive at {log.archive.name} has no decision on '{hidden}'; "
            "it may not have been archived yet, or have been pruned or erased"
        )
    by_decision = defaultdict(list)
    for copy in copies:
        d = copy.audit.decision
        by_decision[d.flow, d.decision_id, d.decided_at].append(copy)
    return [_history(log, own) for own in by_decision.values()]


def archived_copies(log: AuditLog, wanted: str, flow: str | None) -> list[ArchivedAudit]:
    """The records with this id of an event or a decision, in order of publication."""
    project = log.project
    hidden = hash_card_numbers(wanted, project.hash_card)
    flows = [flow] if flow else project.flows
    events = {(name, id_) for name in flows for id_ in (wanted, hidden)}
    if not flow and ":" in wanted:
        events.add(hidden.partition(":")[::2])
    copies = list(log.copies(events))
    if not copies and len(wanted) == _DECISION_ID_LENGTH:
        copies = [
            copy
            for copy in log.find(by_texts([wanted]))
            if copy.audit.decision.decision_id == wanted
            and flow in (None, copy.audit.decision.flow)
        ]
    return copies


def entity_history(
    project: Project, entity: EntityQuery, wanted: DecisionFilter, limit: int
) -> EntityHistory:
    found = search_entity(project, entity, wanted, limit)
    if found.verdicts_problem:
        warn(f"some verdicts are left out: {found.verdicts_problem}")
    decisions = [
        ListedDecision(own.decision, own.event, found.final_outcome(own.decision))
        for own in found.audits
    ]
    return EntityHistory(entity.shown, decisions, found.has_more)


def recorded_flow(project: Project, name: str) -> Flow:
    """A stand-in for the flow that a record names, which may since have left the project file.

    Only its name is meaningful, and that is all the model registry needs.
    """
    if not project.flows:
        raise InputError("the project has no flow; add one with: riskstream init FLOW FILE")
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError("a record names an impossible flow")
    return replace(next(iter(project.flows.values())), name=name)


def _history(log: AuditLog, copies: list[ArchivedAudit]) -> EventHistory:
    """Puts together the history of one decision from its archived copies."""
    audit, file, row = min(copies, key=lambda copy: copy.audit.repeat)
    d = audit.decision
    policy = None
    with suppress(RiskstreamError):  # The history can do without it.
        policy = ModelRegistry(log.project, recorded_flow(log.project, d.flow)).policy(d.policy)
    # An archiver's crash can store one message twice, and that is no further delivery.
    others = {msgspec.json.encode(other): other.source for other, *_ in copies if other != audit}
    finder = by_keys([archive_key(d.flow, d.event_id)])
    labels = dict.fromkeys(
        (r["bad"], None if r["time"] is None else format_time(r["time"]), r["kind"], r["source"])
        for r in search(log.archive, log.archive.files("labels"), finder, LABEL_COLUMNS)
    )
    named = {rule.name for rule in audit.rules}
    verdicts = [KnownVerdict(*own) for own in log.verdict_log.of(d)]
    return EventHistory(
        audit=audit,
        final_outcome=verdicts[-1].verdict.outcome if verdicts else d.outcome,
        verdicts=verdicts,
        file=file,
        row=row,
        seal=seal_state(log, file),
        repeats=list(others.values()),
        labels=[KnownLabel(*label) for label in labels],
        conditions={r.name: r.when for r in policy.rules if r.name in named} if policy else {},
        thresholds=thresholds_of(d, policy),
    )


def thresholds_of(decision: Decision, policy: StoredPolicy | None) -> dict[str, float]:
    """The thresholds that applied to a decision: its policy's, or those that a table set for it."""
    usual = {str(name): at for name, at in policy.thresholds.items()} if policy else {}
    applied = usual | (decision.outputs or {})
    return {n: at for n in THRESHOLDS if isinstance(at := applied.get(n), float)}


def seal_state(log: AuditLog, name: str) -> str:
    """`intact`, or what is wrong with an archive file, or why it was not checked."""
    try:
        file = inspect_file(log.archive, name, load_keyring(log.project.folder))
    except InputError as error:
        return f"not checked: {error}"
    if file is None:
        return "not checked: the file has just been removed"
    return f"BROKEN: {file.problems[0].text}" if file.problems else "intact"
