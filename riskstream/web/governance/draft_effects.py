"""A draft's backtest: the latest decisions, judged again under the live and the drafted policy.

Features and scores are those on record, so it needs no labels, and the model scores only
counter-offers. This module is also the program that `backtest_draft` starts.
"""

import numpy as np
from msgspec import Struct

from riskstream.audit.columns import LoggedDecisions, is_usable
from riskstream.audit.log import AuditLog
from riskstream.core.columns import Integers
from riskstream.core.expressions.expression import Kind
from riskstream.core.project.model import Flow, Project
from riskstream.core.readers.labels import BAD, GOOD
from riskstream.core.records import OUTCOMES
from riskstream.core.times import format_time
from riskstream.decisions.policy import Policy
from riskstream.feature_store.enricher import Enricher
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.backtest.measures import GroundTruth, Tally
from riskstream.web.governance.approvals import draft_of
from riskstream.web.governance.edits import FileEdit, ListEdit, RuleEdit
from riskstream.web.governance.jobs import JobRunner, answer_request
from riskstream.web.governance.project_files import ProjectFiles

MOST = 100_000
_MOST_FILES = 5000
_EXAMPLES = 8


class OutcomeShift(Struct):
    """The events that a draft would move from one outcome to another."""

    before: str
    after: str
    tally: Tally
    amount: float | None


class ChangedDecision(Struct):
    """An example of an event whose outcome a draft would change."""

    event_id: str
    time: str
    amount: float | None
    before: str
    after: str
    label: str | None


class DraftEffect(Struct, kw_only=True):
    """What a draft would have changed in one flow's latest decisions."""

    flow: str
    first_event: str
    last_event: str
    total: Tally
    changed: Tally
    shifts: list[OutcomeShift]
    examples: list[ChangedDecision]
    hits: int | None = None
    """How often the drafted rule would have fired."""
    failed: int = 0
    unmatchable: list[str] = []
    """The lists with card prefixes or whole domains, which no archived hash can match."""


def draft_effects(files: ProjectFiles, edit: FileEdit) -> list[DraftEffect]:
    """An edit's effect on each flow that it can touch, and that has archived decisions."""
    project, draft = files.project, draft_of(files, edit).project
    if isinstance(edit, ListEdit):
        effects = [_effect(project, draft, name, None) for name in project.flows]
    else:
        steps = edit.steps if isinstance(edit, RuleEdit) else []
        rule = next((step.after.name for step in steps if step.after), None)
        effects = [_effect(project, draft, edit.flow, rule)]
    return list(filter(None, effects))


def _effect(
    project: Project, draft: Project, name: str, rule_name: str | None
) -> DraftEffect | None:
    flow = project.flow(name)
    log = AuditLog(project)
    batches = (list(filter(is_usable, batch)) for batch in log.latest(name, MOST, _MOST_FILES))
    parts = [LoggedDecisions.of(flow, batch) for batch in batches if batch]
    if not parts:
        return None
    logged = LoggedDecisions.concatenate(parts).in_time_order()
    before, after = (_outcomes(own, own.flow(name), logged) for own in (project, draft))
    columns = logged.events.columns
    size = len(logged)
    labels = log.labels(name, logged.events.ids, most_files=_MOST_FILES)
    maturity_us = np.inf if flow.labelling.maturity_us is None else flow.labelling.maturity_us
    states = logged.label_states(flow, labels, logged.times_us + maturity_us <= logged.times_us[-1])
    truth = GroundTruth.of(flow, columns, states)
    changed = before != after
    shifts = []
    for old, new in sorted({*zip(before[changed].tolist(), after[changed].tolist(), strict=True)}):
        own = (before == old) & (after == new)
        amount = truth.amount(own)
        shifts.append(OutcomeShift(OUTCOMES[old], OUTCOMES[new], truth.tally(own), amount))
    effect = DraftEffect(
        flow=name,
        first_event=format_time(logged.times_us[0]),
        last_event=format_time(logged.times_us[-1]),
        total=truth.tally(np.ones(size, bool)),
        changed=truth.tally(changed),
        shifts=shifts,
        examples=[
            ChangedDecision(
                logged.events.ids[row],
                format_time(logged.times_us[row]),
                float(columns["amount"][row]) if "amount" in columns else None,
                OUTCOMES[before[row]],
                OUTCOMES[after[row]],
                {BAD: "bad", GOOD: "good"}.get(int(states[row])),
            )
            for row in np.flatnonzero(changed)[::-1][:_EXAMPLES].tolist()
        ],
    )
    lookups = (own for own in draft.flow(name).lookups if own.kind in (Kind.CARD, Kind.EMAIL))
    lists = {own.list_name for own in lookups}
    effect.unmatchable = sorted(own for own in lists if draft.typed_lists[own].members.shapes)
    if rule := next((r for r in draft.flow(name).rules if r.name == rule_name), None):
        inputs = Policy(draft, draft.flow(name), {}).inputs(columns, logged.scores)
        holds = rule.when.evaluate(inputs, size)
        effect.hits, effect.failed = int((holds == 1).sum()), int(np.isnan(holds).sum())
    return effect


def _outcomes(project: Project, flow: Flow, logged: LoggedDecisions) -> Integers:
    """The outcomes that the project's rules and thresholds give to recorded features and scores."""
    policy = Policy.of_model(project, flow, ModelRegistry(project, flow).champion())
    events = Enricher(project, flow, {}).after_windows(logged.events, {})  # These can read lists.
    return policy.judge(events.columns, logged.scores).outcomes


async def backtest_draft(jobs: JobRunner, edit: FileEdit) -> list[DraftEffect]:
    """`draft_effects`, computed in a child process."""
    return await jobs.run(__name__, edit, list[DraftEffect])


if __name__ == "__main__":
    answer_request(lambda folder, edit: draft_effects(ProjectFiles.read(folder), edit), FileEdit)
