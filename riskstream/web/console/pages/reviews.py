"""The review queue's page: the cases and appeals that wait, and the latest verdicts."""

from aiohttp import web

from riskstream.audit.queries import review_queue
from riskstream.web.console.render import link, page
from riskstream.web.http.context import MenuEntry, RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError
from riskstream.web.keys import READERS

_MENU = MenuEntry("Reviews", "M3 13l3-8h12l3 8v6H3zM3 13h5l2 3h4l2-3h5")
_SHOWN = 100
_VIEWS = ("waiting", "mine", "overdue", "appeals", "decided")


def routes(_server: ServerContext) -> list[Route]:
    return [Route("GET", link("reviews"), lambda ctx: ctx.offload(_show, ctx), READERS, _MENU)]


def _show(ctx: RequestContext) -> web.Response:
    project, flow, reviews, name = ctx.project, ctx.flow, ctx.server.reviews, ctx.key.name
    shown = ctx.request.query.get("view") or _VIEWS[0]
    if shown not in _VIEWS:
        raise RefusedError(422, "unusable", f"the view must be one of {', '.join(_VIEWS)}", "view")
    if ctx.may_change:
        reviews.casework.note_person(name)
    snapshot = reviews.queue.look(project, ctx.server.kafka)
    work = reviews.casework.state()
    waiting = {own: snapshot.waiting(project, own) for own in project.flows}
    cases = waiting[flow.name]
    overdue = [case for case in cases if case.share_of_target(flow) > 1]
    listed = {
        "waiting": cases,
        "mine": [
            case for case in cases if case.id in work.claims and work.claims[case.id].is_of(name)
        ],
        "overdue": sorted(overdue, key=lambda case: case.decision.decided_at),
    }
    appeals = reviews.waiting_appeals(work, flow.name)
    ids = [case.id for case in snapshot.cases if case.decision.flow == flow.name]
    return page(
        ctx,
        "reviews.html",
        flow=flow,
        snapshot=snapshot,
        work=work,
        shown=shown,
        sizes={own: len(found) for own, found in listed.items()} | {"appeals": len(appeals)},
        counts={own: len(found) for own, found in waiting.items()},
        cases=listed.get(shown, [])[:_SHOWN],
        appeals=appeals[:_SHOWN],
        decided=reviews.latest_verdicts(flow.name, _SHOWN) if shown == "decided" else [],
        highest_loss=(cases[0].expected_loss(flow) if cases else None) or 1,
        loss=sum(case.expected_loss(flow) or 0 for case in cases),
        oldest=min((case.decision.decided_at for case in cases), default=None),
        ended=[snapshot.outcomes[id_] for id_ in ids if id_ in snapshot.outcomes],
        most_shown=_SHOWN,
        days=review_queue.DAYS,
        most_cases=review_queue.MOST_CASES,
    )
