"""The search page: the latest decisions, or those that match an id or an entity."""

import re
from dataclasses import dataclass, field, replace
from datetime import UTC

from aiohttp import web

from riskstream.audit.log import AuditLog
from riskstream.audit.queries.search import (
    MOST_FILES,
    SearchQuery,
    SearchResult,
    entities_of,
    events_named,
    position_of,
    search_decisions,
)
from riskstream.core.errors import RiskstreamError
from riskstream.core.privacy import hash_card_numbers, scrub
from riskstream.core.project.model import Project
from riskstream.core.records import OUTCOMES, DeadLetter
from riskstream.core.times import parse_moment
from riskstream.web.console.date_range import DateRange
from riskstream.web.console.render import link, page, redirect
from riskstream.web.http.context import MenuEntry, RequestContext, Route, ServerContext, valid_text
from riskstream.web.http.problems import RefusedError
from riskstream.web.keys import READERS
from riskstream.web.reviews.dead_letters import dead_letters_of

_MENU = MenuEntry(
    "Decisions",
    "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM21 21l-5-5",
    (link("decision"), link("entity")),
)
_SHOWN = 100
_MAX_TEXT = 1000
_FILTERS = ("flow", "outcome", "field", "from", "until")
_LIKE_A_CARD = re.compile(r"\d(?:[ .-]*\d){11,}")
_FILE = re.compile(r"audit/day=[0-9-]{10}/[0-9]+-[0-9a-f]+\.parquet")
_POSITION = re.compile(r"([0-9-]{10}T[0-9:.]{15}Z),([^,]*),([^,]*),(.*)", re.DOTALL)


@dataclass
class _Findings:
    """A search's decisions, and the dead letters of the event that its text names."""

    decisions: SearchResult
    letters: list[DeadLetter] = field(default_factory=list)
    letters_problem: str | None = None

    def has_in_the_clear(self, project: Project, text: str) -> bool:
        """Whether a record has the text as its id or as a value, so that it is no card's number."""
        named = events_named(project, text)
        return any((own.flow, own.event_id) in named for own in self.letters) or any(
            (a.decision.flow, a.decision.event_id) in named
            or text in (a.decision.decision_id, *a.event.values())
            for a in self.decisions.audits
        )


def routes(_server: ServerContext) -> list[Route]:
    return [Route("GET", link("search"), _search, READERS, _MENU)]


async def _search(ctx: RequestContext) -> web.Response:
    """The results. An error page, too, must not leave a card number in the browser's history."""
    try:
        return await _results(ctx)
    except (RiskstreamError, RefusedError):
        given = ctx.request.query
        text = valid_text(given.get("q", "")).strip()
        if (hidden := _hidden(ctx.project, text)) == text:
            raise
        kept = {name: valid_text(given[name]) for name in _FILTERS if name in given}
        return redirect(link("search", q=hidden, **kept))


def _hidden(project: Project, text: str) -> str:
    """The text with card numbers hashed, and so too a mistyped one, which fails the check digit."""
    hidden = hash_card_numbers(text, project.hash_card)
    return project.hash_card(text) if hidden == text and _LIKE_A_CARD.fullmatch(text) else hidden


async def _results(ctx: RequestContext) -> web.Response:
    project = ctx.project
    log = ctx.server.reviews.log(project)
    dates = DateRange.of(ctx.request.query, UTC)
    query = _query(ctx, dates)
    text = query.text
    kept = {"flow": query.flow, "outcome": query.outcome, "field": query.entity, **dates.texts}
    found = await ctx.offload(_find, log, query)
    # A card number must stay out of the browser's history and the page. An id may pass the check
    # digit, so only a record can show that the text is an id.
    hidden = _hidden(project, text)
    if hidden != text and not found.has_in_the_clear(project, text):
        bare = SearchQuery(text)
        unfiltered = found if query == bare else await ctx.offload(_find, log, bare)
        if not unfiltered.has_in_the_clear(project, text):
            return redirect(link("search", q=hidden, **kept))
    audits = found.decisions.audits

    def varied(**changes: object) -> str:
        return link("search", **{"q": text or None} | kept | changes)

    return page(
        ctx,
        "search.html",
        asked=query,
        dates=dates,
        found=found.decisions,
        letters=found.letters,
        letters_problem=found.letters_problem,
        varied=varied,
        last=",".join(position_of(audits[-1].decision)) if audits else None,
        entities={name: entities_of(own) for name, own in project.flows.items()},
        most_files=MOST_FILES,
    )


def _query(ctx: RequestContext, dates: DateRange) -> SearchQuery:
    given = ctx.request.query
    text = valid_text(given.get("q", "")).strip()
    outcome = given.get("outcome") or None
    entity = given.get("field") if text and given.get("field") else None
    if outcome and outcome not in OUTCOMES:
        raise RefusedError(422, "unusable", f"the outcome must be one of {', '.join(OUTCOMES)}")
    if entity and not any(entity in entities_of(flow) for flow in ctx.project.flows.values()):
        raise RefusedError(422, "unusable", "no flow has an entity of that name", "field")
    if len(text) > _MAX_TEXT:
        raise RefusedError(422, "too_long", f"search for at most {_MAX_TEXT:,} characters", "q")
    if position := _POSITION.fullmatch(valid_text(given.get("older", ""))):
        try:
            parse_moment(position[1], UTC)
        except ValueError:
            raise RefusedError(422, "unusable", "the link is damaged", "older") from None
    return SearchQuery(
        text,
        ctx.flow.name if given.get("flow") else None,
        outcome,
        entity,
        before=given["before"] if _FILE.fullmatch(given.get("before", "")) else None,
        older_than=position.groups() if position else None,
        from_us=dates.from_us,
        until_us=dates.until_us,
    )


def _find(log: AuditLog, query: SearchQuery) -> _Findings:
    project = log.project
    found = _Findings(search_decisions(log, query, _SHOWN))
    is_for_an_id = query.text and not (query.entity or query.before or query.older_than)
    if not is_for_an_id or found.decisions.lacks_tail:
        return found
    events = [own for own in events_named(project, query.text) if query.flow in (None, own[0])]
    try:
        return replace(found, letters=dead_letters_of(project, str(log.kafka), events))
    except RiskstreamError as error:
        return replace(found, letters_problem=scrub(str(error)))
