"""The rules pages: a flow's rules, and the editor of one."""

from dataclasses import replace
from http import HTTPStatus
from typing import get_args

from aiohttp import web

from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.expressions.functions.registry import function_names
from riskstream.core.lists.typed_list import managed_lists
from riskstream.core.privacy import scrub
from riskstream.web.console import change_forms as forms
from riskstream.web.console.render import link, page
from riskstream.web.governance import rule_edits
from riskstream.web.governance.edits import RuleEdit, RuleText
from riskstream.web.governance.project_files import ProjectFiles, is_writable
from riskstream.web.governance.rule_edits import TRIAL, Action, plan_rule_edit, rules_of, trial_of
from riskstream.web.governance.rule_hits import RuleStats, recent_hits
from riskstream.web.http.context import ANALYSTS, MenuEntry, RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError
from riskstream.web.keys import READERS

_ICON = "M4 7h9m4 0h3M4 17h3m4 0h9M13 4.5v5h4v-5zM7 14.5v5h4v-5z"
_MENU = MenuEntry("Rules", _ICON, also_under=(link("lists"), link("tables"), link("tests")))
_ACTIONS: dict[str, Action] = {
    **{action: action for action in get_args(Action)},
    "validate": "activate",
    "backtest": "activate",
    "backtest_removal": "remove",
}
"""What each button plans. Only a button that is named after its action also saves it."""


def routes(_server: ServerContext) -> list[Route]:
    return [
        Route("GET", link("rules"), _show_all, READERS, _MENU),
        Route("GET", link("rules", "edit"), _open, READERS),
        Route("POST", link("rules", "edit"), _change, ANALYSTS),
    ]


async def _show_all(ctx: RequestContext) -> web.Response:
    files = await ctx.offload(ProjectFiles.read, ctx.project.folder)
    rules = await ctx.offload(rules_of, files, ctx.flow.name)
    trials = {name: trial for name in rules if (trial := trial_of(rules, name))}
    return page(
        ctx,
        "rules.html",
        flow=files.project.flow(ctx.flow.name),
        rules=[rule for rule in rules.values() if rule not in trials.values()],
        trials=trials,
        warnings=await forms.warnings_of(ctx, files.project),
        hits=await ctx.offload(_hits, files, ctx.flow.name),
        is_writable=is_writable(files.file),
        waiting=await forms.waiting(ctx, RuleEdit),
        uptakes=await forms.uptakes_of(ctx, files),
    )


async def _open(ctx: RequestContext) -> web.Response:
    files = await ctx.offload(ProjectFiles.read, ctx.project.folder)
    return await _editor(ctx, files, None, forms.Feedback())


async def _change(ctx: RequestContext) -> web.Response:
    """Does what the editor's pressed button asks. With no name in the query, the rule is new."""
    flow = ctx.flow
    name = ctx.request.query.get("name", "")
    pressed = ctx.form.get("action", "")
    files = await ctx.offload(ProjectFiles.read, ctx.project.folder)
    form = ctx.form | ({"name": name} if name else {})
    form = await ctx.offload(rule_edits.with_saved_effects, files, flow.name, form)
    flow = files.project.flow(flow.name)
    # Unchecked, so that even text that is refused comes back in the form.
    draft = await ctx.offload(rule_edits.rule_text, files.project, flow, form)
    try:
        draft = await ctx.offload(rule_edits.typed_rule, files.project, flow, form)
        action = _ACTIONS.get(pressed)
        if not action:
            raise InputError(forms.UNKNOWN_BUTTON)
        edit = await ctx.offload(plan_rule_edit, files, flow.name, draft, action, not name)
        if pressed == action:
            then = link("rules", flow=flow.name)
            if action != "remove":
                then = link("rules", "edit", flow=flow.name, name=draft.name)
            return await forms.submit(ctx, edit, then)
        feedback = await forms.dry_run(ctx, files, edit, backtest=pressed != "validate")
        feedback = replace(feedback, is_valid=action != "remove")
    except RiskstreamError as error:
        feedback = forms.Feedback.of(error)
    return await _editor(ctx, files, draft, feedback)


async def _editor(
    ctx: RequestContext, files: ProjectFiles, draft: RuleText | None, feedback: forms.Feedback
) -> web.Response:
    flow = files.project.flow(ctx.flow.name)
    name = ctx.request.query.get("name", "")
    rules = await ctx.offload(rules_of, files, flow.name)
    rule, trial = rules.get(name), trial_of(rules, name)
    if name and not rule and not draft:
        raise RefusedError(404, "unknown_rule", f"{flow.name} has no such rule")
    hits = await ctx.offload(_hits, files, flow.name) if rule else {}
    # A form that comes back keeps its stamp, unless it says that the files have changed.
    is_informed = not draft or feedback.status == HTTPStatus.CONFLICT
    draft = draft or trial or rule
    warnings = feedback.warnings
    if warnings is None:
        warnings = await forms.warnings_of(ctx, files.project) if rule else []
    about = (flow.name, "rule", draft.name if draft else "")
    new = RuleText(name="", then="review", on_missing="review" if flow.lending else "")
    return page(
        ctx,
        "rule.html",
        feedback.status,
        flow=flow,
        rule=rule,
        trial=trial,
        draft=draft or new,
        warnings=[own for own in warnings if (own.flow, own.part, own.name) == about],
        hits=hits.get(name + TRIAL if trial else name),
        feedback=feedback,
        is_removal=ctx.form.get("action") == "backtest_removal",
        stamp=files.stamp() if is_informed else scrub(ctx.form.get("stamp", "")),
        is_writable=is_writable(files.file),
        waiting=await forms.waiting(ctx, RuleEdit),
        uptakes=await forms.uptakes_of(ctx, files),
        functions=sorted([*function_names(), *files.project.plugins.functions]),
        lists=sorted({*files.project.lists, *files.project.typed_lists}),
        managed=sorted(managed_lists(files.project.typed_lists)),
        effect_fields=rule_edits.effect_fields(draft or new),
    )


def _hits(files: ProjectFiles, flow: str) -> dict[str, RuleStats]:
    """Each rule's recent hits. Empty if the archive is down, which must not block an edit."""
    try:
        return recent_hits(files.project, files.project.flow(flow))
    except RiskstreamError:
        return {}
