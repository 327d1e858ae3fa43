"""An entity's timeline: its decisions around a given one, however old that is."""

from dataclasses import replace
from itertools import islice

import numpy as np

from riskstream.audit.archive.search import by_texts
from riskstream.audit.archive.store import file_name
from riskstream.audit.log import AuditLog, DecisionFilter
from riskstream.audit.queries.search import (
    MOST_FILES,
    Position,
    SearchQuery,
    SearchResult,
    position_of,
    search_decisions,
)
from riskstream.core.errors import ServiceError
from riskstream.core.records import Audit
from riskstream.core.times import format_time

EARLIER, LATER = 20, 10


def timeline(log: AuditLog, audit: Audit, entity: str) -> SearchResult:
    """The decision, the next ten and those before it, the latest event first."""
    own = position_of(audit.decision)
    query = SearchQuery(str(audit.event[entity]), audit.decision.flow, entity=entity)
    file, end = _where_to_start(log, query, own)
    bounded = replace(query, before=file, older_than=end)
    found = search_decisions(log, bounded, EARLIER + LATER + 1)
    if found.has_more and sum(position_of(a.decision) < own for a in found.audits) < EARLIER:
        # Many later ones are not archived yet, and have taken the room.
        found = search_decisions(log, replace(bounded, older_than=own), EARLIER)
    others = [a for a in found.audits if a.decision.decision_id != audit.decision.decision_id]
    audits = sorted([audit, *others], key=lambda a: a.decision.event_time or a.decision.decided_at)
    return replace(found, audits=audits[::-1], has_more=found.has_more or end is not None)


def _where_to_start(
    log: AuditLog, query: SearchQuery, own: Position
) -> tuple[str | None, Position | None]:
    """The first file that is not needed, and the first of the entity's decisions that is not."""
    first = file_name("audit", own[0], "")
    names = (name for name, _ in log.archive.listing("audit", own[0][:10]) if name >= first)
    later: set[Position] = set()
    for name in islice(names, MOST_FILES // 2):
        if not log.sift([name], texts=[query.text]):
            continue
        try:
            with log.archive.opened(name) as file:
                index = DecisionFilter(query.flow).index(file, by_texts([query.text])(file))
        except (ServiceError, KeyError):  # The search says so.
            continue
        times = np.column_stack([index.decided_us, index.times_us]).tolist()
        places = (tuple(map(format_time, pair)) for pair in times)
        later.update(place for place in places if place > own)
        if len(later) > LATER:
            return next(names, None), sorted(later)[LATER]
    return next(names, None), None
