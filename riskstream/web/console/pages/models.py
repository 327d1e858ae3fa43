"""The models pages: champion against challenger, each version's card, promotion and rollback."""

import time
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.project.model import Flow, Project
from riskstream.core.records import Check, ModelEvent
from riskstream.inference.registry.model import Manifest
from riskstream.inference.registry.rollout import RolloutState
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.lifecycle.promotion import RolloutChangedError
from riskstream.models.lifecycle.status import current_trial, why_unknown
from riskstream.web.console.change_forms import Feedback, submit, waiting, whole_number
from riskstream.web.console.model_card import card_html
from riskstream.web.console.render import link, page
from riskstream.web.governance.edits import ModelMove
from riskstream.web.governance.model_moves import possible_moves, rollout_of
from riskstream.web.http.context import ANALYSTS, MenuEntry, RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError
from riskstream.web.keys import READERS

_MENU = MenuEntry("Models", "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9")
_VERSIONS_SHOWN, _EVENTS_SHOWN = 30, 20
_FINAL_STAGES = {"champion": "retired", "refused": "refused", "rolled_back": "rolled back"}
"""What a version that is out of use is called, by the last such event in its journal."""


@dataclass(frozen=True)
class _VersionView:
    """A model version, with its stage and its events in the flow's journal."""

    number: int
    name: str
    stage: str
    manifest: Manifest | None
    """None if it cannot be read."""
    events: list[ModelEvent]

    @property
    def gate(self) -> list[Check]:
        """The checks of its last time through the gate."""
        gated = (e for e in reversed(self.events) if e.kind in ("shadow", "refused") and e.checks)
        return next((event.checks for event in gated), [])


def routes(_server: ServerContext) -> list[Route]:
    return [
        Route("GET", link("models"), lambda ctx: _show_all(ctx, Feedback()), READERS, _MENU),
        Route("POST", link("models"), _move, ANALYSTS),
        Route("GET", link("models", "version"), _show_version, READERS),
    ]


async def _show_all(ctx: RequestContext, feedback: Feedback) -> web.Response:
    flow = ctx.flow
    rollout, versions, events = await ctx.offload(_read, ctx)
    challenger = versions.get(rollout.challenger.version) if rollout.challenger else None
    status = None
    if challenger:
        with suppress(RiskstreamError):  # A rollback must be possible while Redis is down.
            status = await ctx.server.drift_status()
    return page(
        ctx,
        "models.html",
        feedback.status,
        flow=flow,
        rollout=rollout,
        versions=list(versions.values()),
        champion=versions.get(rollout.champion or 0),
        challenger=challenger,
        trial=current_trial(status, flow.name, rollout, time.time()),
        hold=rollout.hold(challenger.number) if challenger else None,
        unknown=why_unknown(status, flow.name, time.time()),
        trial_time=status.time if status else None,
        events=events[::-1][:_EVENTS_SHOWN],
        moves=possible_moves(flow.name, rollout),
        waiting=await waiting(ctx, ModelMove),
        feedback=feedback,
    )


async def _move(ctx: RequestContext) -> web.Response:
    """Promotes or rolls back, unless the rollout has changed since the page was shown."""
    flow = ctx.flow
    try:
        rollout = await ctx.offload(rollout_of, ctx.project, flow.name)
        move = possible_moves(flow.name, rollout).get(ctx.form.get("action", ""))
        if not move or move.base != ctx.form.get("seen"):
            raise RolloutChangedError(flow)
        return await submit(ctx, move, link("models", flow=flow.name))
    except RiskstreamError as error:
        return await _show_all(ctx, Feedback.of(error))


async def _show_version(ctx: RequestContext) -> web.Response:
    flow = ctx.flow
    number = whole_number(ctx.request.query.get("number"))
    _, versions, _ = await ctx.offload(_read, ctx, number)
    if number not in versions:
        raise RefusedError(404, "unknown_model", f"{flow.name} has no such version")
    card = await ctx.offload(_card, ctx.project, flow, number)
    return page(ctx, "model.html", flow=flow, version=versions[number], card=card_html(card))


def _read(
    ctx: RequestContext, also: int | None = None
) -> tuple[RolloutState, dict[int, _VersionView], list[ModelEvent]]:
    """The flow's rollout, its versions (the latest, those in use, and `also`) and its journal."""
    flow = ctx.flow
    registry = ModelRegistry(ctx.project, flow)
    rollout = registry.journal.state()
    events = ctx.server.journals.events(flow.name)
    stages = {rollout.champion: "champion"}
    if rollout.challenger:
        stages[rollout.challenger.version] = rollout.challenger.stage
    versions = {}
    for place, number in enumerate(reversed(registry.versions())):
        if place < _VERSIONS_SHOWN or number in (*stages, also):
            name = f"{flow.name}/{number}"
            own = [event for event in events if event.model == name]
            ends = (_FINAL_STAGES[e.kind] for e in reversed(own) if e.kind in _FINAL_STAGES)
            stage = stages.get(number) or next(ends, "unused")
            manifest = None
            with suppress(InputError):  # An unreadable model is when a rollback is needed most.
                manifest = registry.manifest(number)
            versions[number] = _VersionView(number, name, stage, manifest, own)
    return rollout, versions, events


def _card(project: Project, flow: Flow, number: int) -> str:
    from riskstream.models.card.text import card_of  # It brings in the training code.

    return card_of(ModelRegistry(project, flow), flow, number)
