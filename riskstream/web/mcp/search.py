"""The tool that lists decisions, and the look-up of one decision by an id."""

import re
from dataclasses import replace
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from riskstream.audit.log import ArchivedAudit, AuditLog
from riskstream.audit.queries.search import (
    MOST_FILES,
    SearchQuery,
    SearchResult,
    entities_of,
    events_named,
    position_of,
    search_decisions,
)
from riskstream.audit.reports.history import archived_copies
from riskstream.core.errors import name_some
from riskstream.core.project.lost_keys import latest_card_keys
from riskstream.core.records import Audit, Decision
from riskstream.web.mcp.answer import Answer, CallError, Gap, Record
from riskstream.web.mcp.arguments import (
    MOST_RECORDS,
    After,
    InPeriod,
    Limit,
    OnlyFlow,
    Text,
    flows_named,
)
from riskstream.web.mcp.sources import Sources

_RECORD_ID = re.compile(r"decision:([^/]+)/(.+)")
_FILE = re.compile(r"audit/day=[0-9-]{10}/[0-9]+-[0-9a-f]+\.parquet")
_NO_TAIL = "Kafka did not answer, so the latest decisions, not archived yet, are missing."


class SearchArguments(InPeriod, kw_only=True):
    """What `search_decisions` takes."""

    text: Annotated[
        Text,
        Meta(
            description="The whole of an event's id, a decision's id, or an entity's value, such "
            "as a merchant's id or a card's hash. Empty matches every decision."
        ),
    ] = ""
    entity: Annotated[Text, Meta(description="The only field in which to look for the text.")] = ""
    flow: OnlyFlow = ""
    outcome: Annotated[
        Literal["", "approve", "challenge", "review", "decline"],
        Meta(description="The outcome that stands, after any verdicts."),
    ] = ""
    limit: Limit = 20
    after: After = ""
    before_file: Annotated[Text, Meta(description="Only as a gap of an earlier answer says.")] = ""


class Found(NamedTuple):
    """A decision's audit record, and its place if it is archived."""

    audit: Audit
    archived: ArchivedAudit | None


def record_id(decision: Decision) -> str:
    """It names the decision's own id, as the event's id is the producer's text."""
    return f"decision:{decision.flow}/{decision.decision_id}"


def search(sources: Sources, asked: SearchArguments) -> Answer:
    project = sources.project
    period = asked.period(project.zone)
    text = asked.text.strip()
    entities = sorted({n for flow in flows_named(project, asked.flow) for n in entities_of(flow)})
    if asked.entity and (not text or asked.entity not in entities):
        raise CallError(f"entity: give it with a text, and choose from {name_some(entities)}")
    if asked.before_file and not _FILE.fullmatch(asked.before_file):
        raise CallError("before_file: copy it from the earlier answer's gap")
    answer = Answer(period=period, is_paged=True)
    query = SearchQuery(
        text,
        asked.flow or None,
        asked.outcome or None,
        asked.entity or None,
        before=asked.before_file or None,
        from_us=period.from_us,
        until_us=period.until_us,
    )
    if asked.after:
        if not (last := find_decisions(sources, answer, asked.after, "")):
            raise CallError("after: no such record was found this time; ask again without it")
        query = replace(query, older_than=position_of(last[0].audit.decision))
    found = _search(sources, answer, query, asked.limit)
    answer.records = [_listed(audit, found) for audit in found.audits]
    answer.has_more = found.has_more
    answer.notes.append("The period goes by the events' own times. The latest decision is first.")
    if any(found.final_outcome(own.decision) != own.decision.outcome for own in found.audits):
        answer.notes.append(
            "Where final_outcome differs, a person's verdict stands, and the reasons are those of "
            "the earlier outcome. get_decision gives the verdict."
        )
    if found.stopped_at:
        bound = f"A search reads {MOST_FILES:,} archive files, and older ones may hold more"
        answer.gaps.append(Gap(f"{bound}. Call again with before_file={found.stopped_at}"))
    if found.verdicts_problem:
        what = "Some verdicts could not be read, so a final outcome may be wrong."
        answer.gaps.append(Gap(what, found.verdicts_problem))
    if text:
        _check_card_keys(sources, answer)
    return answer


def find_decisions(sources: Sources, answer: Answer, wanted: str, flow: str) -> list[Found]:
    """The decisions that an id names, each once, in order of publication."""
    wanted = wanted.strip()
    flows_named(sources.project, flow)
    if named := _RECORD_ID.fullmatch(wanted):
        flow, wanted = named.groups()
    if not wanted:
        raise CallError("id: give an event's id, or a decision's")
    firsts: dict[tuple[str, str], Found] = {}
    for copy in archived_copies(sources.log(), wanted, flow or None):
        d = copy.audit.decision
        firsts.setdefault((record_id(d), d.decided_at), Found(copy.audit, copy))
    if firsts:
        return list(firsts.values())
    events = events_named(sources.project, wanted)
    latest = _search(sources, answer, SearchQuery(wanted, flow or None), MOST_RECORDS).audits
    return [
        Found(audit, None)
        for audit in reversed(latest)
        if wanted == (d := audit.decision).decision_id or (d.flow, d.event_id) in events
    ]


def check_archive(log: AuditLog, answer: Answer) -> None:
    """Adds to the answer what the archive is known to lack."""
    if not log.has("audit"):
        answer.gaps.append(Gap("The archive has no decision at all. It may be the wrong one."))
    if log.has("gaps"):
        what = "Some records were lost before they were archived; see 'riskstream audit gaps'."
        answer.gaps.append(Gap(what))
    if log.has("orders"):
        answer.notes.append("The archive has had a hold, an erasure or a pruning.")


def _search(sources: Sources, answer: Answer, query: SearchQuery, limit: int) -> SearchResult:
    kafka = None
    with answer.or_gap(_NO_TAIL):
        kafka = sources.kafka()
    log = sources.log(kafka)
    found = search_decisions(log, query, limit)
    if found.lacks_tail:
        answer.gaps.append(Gap(_NO_TAIL))
    check_archive(log, answer)
    return found


def _listed(audit: Audit, found: SearchResult) -> Record:
    d = audit.decision
    data = {
        "event_id": d.event_id,
        "event_time": d.event_time,
        "outcome": d.outcome,
        "final_outcome": found.final_outcome(d),
        "mode": d.mode,
        "score": d.score,
        "reasons": [reason.text for reason in d.reasons],
        "event": audit.event,
        "matched_fields": found.matched.get(d.decision_id, []),
    }
    return Record(record_id(d), data, d.decided_at)


def _check_card_keys(sources: Sources, answer: Answer) -> None:
    project = sources.project
    with answer.or_gap("It is unknown whether this server has the archive's card key."):
        if set(latest_card_keys(project.archive, project.models)) - set(project.hash_card.by_id):
            what = "This server lacks a card key of the archive, so it finds a card or a hashed "
            answer.gaps.append(Gap(f"{what}detail only by its hash."))
