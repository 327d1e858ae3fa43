"""All that the console shows of one entity, such as a card: its decisions, links and lists."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from riskstream.audit.archive.search import as_stored
from riskstream.audit.labels.finder import LabelFinder, is_bad
from riskstream.audit.log import AuditLog
from riskstream.audit.queries.review_case import amount_of
from riskstream.audit.queries.search import SearchQuery, SearchResult, entities_of, search_decisions
from riskstream.core.columns import texts
from riskstream.core.project.hashed_lists import list_readers
from riskstream.core.project.model import Project
from riskstream.core.records import Audit
from riskstream.web.reviews.blocking import Block, blocks_for

MOST_DECISIONS = 200
_MOST_LINKS = 10


class Membership(NamedTuple):
    """An entity's place in a list against which the flows test its field."""

    list_name: str
    is_managed: bool
    entry: str | None
    """The one that it matches, if any."""
    may_match_a_pattern: bool
    """The list has prefixes or whole domains, which a hash cannot be compared with."""


class Link(NamedTuple):
    """Another entity that was in the same events."""

    value: str
    events: int
    bad: int


@dataclass
class EntityView:
    """One entity, going by its latest decisions in all flows."""

    found: SearchResult
    is_bad: dict[str, bool | None]
    """By decision's id."""
    links: dict[str, tuple[list[Link], int]]
    """By field, the most frequent values, and how many there are in all."""
    memberships: list[Membership]
    blocks: list[Block]
    """For the flow of its latest event."""

    @property
    def amount(self) -> float:
        return sum(amount_of(audit) or 0 for audit in self.found.audits)


def entity_view(log: AuditLog, labels: LabelFinder, field: str, value: str) -> EntityView:
    """It blocks. `value` is as records have it."""
    project = log.project
    found = search_decisions(log, SearchQuery(value, entity=field), MOST_DECISIONS)
    audits = [audit for audit in found.audits if audit.decision.flow in project.flows]
    bad = {}
    for flow in project.flows.values():
        own = [audit.decision for audit in audits if audit.decision.flow == flow.name]
        known = labels.of(flow.name, [d.event_id for d in own]) if own else {}
        for d in own:
            bad[d.decision_id] = is_bad(
                flow, d.event_time or d.decided_at, known.get(d.event_id, ())
            )
    blocks = [
        block
        for latest in audits[:1]
        for block in blocks_for(project, project.flows[latest.decision.flow], latest)
        if block.field == field
    ]
    links = _links(project, field, audits, bad)
    return EntityView(found, bad, links, _memberships(project, field, value), blocks)


def _links(
    project: Project, field: str, audits: list[Audit], bad: dict[str, bool | None]
) -> dict[str, tuple[list[Link], int]]:
    names = (name for flow in project.flows.values() for name in entities_of(flow))
    links = {}
    for name in dict.fromkeys(name for name in names if name != field):
        seen = [(str(a.event[name]), a.decision) for a in audits if a.event.get(name)]
        events = Counter(value for value, _ in seen)
        bad_events = Counter(value for value, d in seen if bad.get(d.decision_id))
        if top := events.most_common(_MOST_LINKS):
            links[name] = [Link(v, count, bad_events[v]) for v, count in top], len(events)
    return links


def _memberships(project: Project, field: str, value: str) -> list[Membership]:
    found: dict[str, Membership] = {}
    for flow in (flow for flow in project.flows.values() if field in flow.fields):
        own = flow.fields[field]
        for _, expression in list_readers(flow):
            for name in {test.list_name for test in expression.lookups if test.variable == field}:
                listed = project.typed_lists[name]
                if listed.managed:
                    listed.managed.refresh()
                entry = listed.match(texts([value]), None, {})[0] or None
                is_unsure = not entry and own.kind.is_hashed and bool(listed.members.shapes)
                found[name] = Membership(name, bool(listed.managed), entry, is_unsure)
            for name, kind in expression.list_kinds if field in expression.names else ():
                if kind is own.kind and name not in found:
                    members = project.lists[name]
                    stored = (as_stored(own, member, project.hash_card) for member in members)
                    is_member = value in members or (own.kind.is_hashed and value in stored)
                    found[name] = Membership(name, False, value if is_member else None, False)
    return sorted(found.values(), key=lambda own: (not own.entry, own.list_name))
