"""What an admin sees of a waiting proposal: all that its author could see."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

from riskstream.core.errors import RiskstreamError
from riskstream.core.privacy import scrub
from riskstream.decisions.checks.flow_warnings import FlowWarning
from riskstream.models.lifecycle.challenger_stats import ChallengerStatus
from riskstream.models.lifecycle.status import current_trial, why_unknown
from riskstream.web.console.change_forms import warnings_of
from riskstream.web.governance.approvals import is_author
from riskstream.web.governance.change_log import ChangeEntry
from riskstream.web.governance.edits import ListEdit, ModelMove, RuleEdit, TableEdit
from riskstream.web.governance.model_moves import rollout_of
from riskstream.web.governance.project_files import FileDraft
from riskstream.web.governance.rule_hits import RuleStats, recent_hits
from riskstream.web.http.context import RequestContext

BACKTESTED = (RuleEdit, ListEdit, TableEdit)


@dataclass
class ProposalView:
    """A proposal, with what speaks for and against it as things stand."""

    entry: ChangeEntry
    is_own: bool
    obstacle: str = ""
    """Why it cannot be approved, if so."""
    warnings: list[FlowWarning] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    shadow_hits: dict[str, RuleStats] = field(default_factory=dict)
    trial: ChallengerStatus | None = None
    trial_time: str | None = None

    @property
    def can_be_backtested(self) -> bool:
        return not self.obstacle and isinstance(self.entry.edit, BACKTESTED)


async def proposal_views(ctx: RequestContext) -> list[ProposalView]:
    waiting = await ctx.offload(ctx.server.approvals.log.waiting)
    return [await _view(ctx, entry) for entry in waiting]


async def _view(ctx: RequestContext, entry: ChangeEntry) -> ProposalView:
    view, edit = ProposalView(entry, is_author(entry, ctx.key)), entry.edit
    try:
        draft = await ctx.offload(ctx.server.approvals.check, edit)
    except RiskstreamError as error:
        view.obstacle = scrub(str(error))
        return view
    try:
        if draft:
            await _add_warnings(ctx, view, draft)
        if isinstance(edit, RuleEdit):
            await _add_shadow_hits(ctx, view, edit)
        elif isinstance(edit, ModelMove) and edit.action == "promote":
            await _add_trial(ctx, view, edit)
    except RiskstreamError as error:
        view.cautions.append(f"Its figures cannot be read: {scrub(str(error))}.")
    return view


async def _add_warnings(ctx: RequestContext, view: ProposalView, draft: FileDraft) -> None:
    """The warnings that the change would bring, and those that it leaves on its own rules."""
    edit = view.entry.edit
    steps = edit.steps if isinstance(edit, RuleEdit) else []
    rules = {("rule", step.after.name) for step in steps if step.after}
    present = await warnings_of(ctx, ctx.project)
    drafted = await warnings_of(ctx, draft.project)
    view.warnings = [w for w in drafted if w not in present or (w.part, w.name) in rules]


async def _add_shadow_hits(ctx: RequestContext, view: ProposalView, edit: RuleEdit) -> None:
    tried = [step.before for step in edit.steps if step.before and not step.before.is_live]
    conditions = {step.after.when for step in edit.steps if step.after}
    names = [rule.name for rule in tried if rule.when in conditions]
    if conditions and not names:
        view.cautions.append("This condition has not been tried in shadow.")
    if names:
        hits = await ctx.offload(recent_hits, ctx.project, ctx.project.flow(edit.flow))
        view.shadow_hits = {name: hits[name] for name in names if name in hits}


async def _add_trial(ctx: RequestContext, view: ProposalView, move: ModelMove) -> None:
    rollout = await ctx.offload(rollout_of, ctx.project, move.flow)
    status = None
    with suppress(RiskstreamError):  # `why_unknown` then says so.
        status = await ctx.server.drift_status()
    trial = current_trial(status, move.flow, rollout, time.time())
    if status and trial and trial.events:
        view.trial, view.trial_time = trial, status.time
    if not (trial and trial.is_ready):
        view.cautions.append("Its trial has not finished.")
    if unknown := why_unknown(status, move.flow, time.time()):
        view.cautions.append(f"Whether the data is sound is unknown, {unknown}.")
