"""What the forms that change rules, lists and models share: dry runs, submission and feedback."""

from dataclasses import dataclass
from functools import partial

from aiohttp import web

from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.privacy import scrub
from riskstream.core.project.model import Project
from riskstream.core.runtime.storage import BusyError
from riskstream.decisions.checks.flow_tests import FlowTestResult, run_flow_tests
from riskstream.decisions.checks.flow_warnings import FlowWarning, warnings_at_load
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.lifecycle.promotion import RolloutChangedError
from riskstream.web.console.render import link, redirect
from riskstream.web.governance.approvals import draft_of
from riskstream.web.governance.draft_effects import DraftEffect, backtest_draft
from riskstream.web.governance.edits import (
    Edit,
    EntryEdit,
    FileEdit,
    ForbiddenError,
    ListEdit,
    ModelMove,
    SavedTest,
    StaleError,
)
from riskstream.web.governance.project_files import ProjectFiles
from riskstream.web.governance.uptake import Uptakes
from riskstream.web.http.context import RequestContext

UNKNOWN_BUTTON = "press one of the form's buttons"
_STATUSES: tuple[tuple[type[RiskstreamError], int], ...] = (
    (ForbiddenError, 403),
    (StaleError, 409),
    (RolloutChangedError, 409),
    (BusyError, 429),
    (InputError, 422),
)


@dataclass(frozen=True)
class Feedback:
    """What is shown beside a form that comes back: an error, or the result of a dry run."""

    status: int = 200
    problem: str = ""
    is_valid: bool = False
    effects: list[DraftEffect] | None = None
    warnings: list[FlowWarning] | None = None
    """Of a valid draft's flows."""
    tests: list[FlowTestResult] | None = None

    @classmethod
    def of(cls, error: RiskstreamError) -> "Feedback":
        status = next((code for kind, code in _STATUSES if isinstance(error, kind)), 503)
        return cls(status, scrub(str(error)))


def require_analyst(ctx: RequestContext) -> None:
    """Refuses a viewer, on a route that a viewer may post to only to look a value up."""
    if not ctx.may_change:
        raise ForbiddenError("a viewer can look values up, and change nothing")


async def dry_run(
    ctx: RequestContext, files: ProjectFiles, edit: FileEdit, backtest: bool
) -> Feedback:
    """Validates the edit, runs the tests and, if asked, backtests it. Nothing is saved."""
    draft = await ctx.offload(draft_of, files, edit)
    effects = await backtest_draft(ctx.server.backtests, edit) if backtest else None
    warnings = await warnings_of(ctx, draft.project)
    tests = await ctx.offload(results_of_tests, draft.project)
    return Feedback(is_valid=True, effects=effects, warnings=warnings, tests=tests)


def results_of_tests(project: Project) -> list[FlowTestResult]:
    return [
        result
        for flow in project.flows.values()
        if flow.tests
        for result in run_flow_tests(project, flow, ModelRegistry(project, flow).champion())
    ]


async def warnings_of(ctx: RequestContext, project: Project) -> list[FlowWarning]:
    """What `riskstream check` says of a version of the project."""
    flows = project.flows.values()
    return [own for flow in flows for own in await ctx.offload(warnings_at_load, project, flow)]


async def submit(ctx: RequestContext, edit: Edit, then: str) -> web.Response:
    """Applies the edit and redirects to `then`, or proposes it if it needs an approval."""
    server = ctx.server
    stamp = None if isinstance(edit, SavedTest) else ctx.form.get("stamp", "")
    is_admin = ctx.key.role == "admin"
    threads = server.list_thread if is_admin and isinstance(edit, EntryEdit) else server.threads
    entry = await ctx.run_on(threads, partial(server.approvals.submit, edit, ctx.key, stamp))
    if entry.step == "proposed":
        whose = "another admin's" if is_admin else "an admin's"
        return redirect(link("changes"), f"{edit.summary}: it waits for {whose} approval.")
    return after_saving(ctx, edit, then)


def after_saving(ctx: RequestContext, edit: Edit, then: str) -> web.Response:
    """The redirect after a change was made. Its note never says that the change is live.

    If a process is refusing the project file, it leads to the changes page, which says why.
    """
    if isinstance(edit, ModelMove) and edit.experiment:
        note = f"{edit.experiment} is ended. Workers and servers follow within seconds."
        return redirect(then, note)
    running = (own.project for own in ctx.server.flows.processes.running() if own.project)
    if not isinstance(edit, ModelMove | EntryEdit) and any(own.refusal for own in running):
        return redirect(link("changes"))
    return redirect(then, f"{edit.summary}: saved. Changes shows when every process has it.")


async def waiting(ctx: RequestContext, *kinds: type[Edit]) -> list[str]:
    """The summaries of the waiting proposals of these kinds that concern this flow."""
    entries = await ctx.offload(ctx.server.approvals.log.waiting)
    edits = [entry.edit for entry in entries if isinstance(entry.edit, kinds)]
    flow = ctx.flow.name
    return [e.summary for e in edits if isinstance(e, ListEdit | EntryEdit) or e.flow == flow]


async def uptakes_of(ctx: RequestContext, files: ProjectFiles) -> Uptakes:
    """How far the processes have taken up what the files say."""
    flows = ctx.server.flows
    return await ctx.offload(Uptakes, flows.processes, files.project, flows.watcher)


def whole_number(text: str | None) -> int:
    """A number from a form or a query, or 0 if the text is anything else."""
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 10 else 0
