"""Whether the changes in the log have taken effect."""

from collections.abc import Iterable
from datetime import UTC
from functools import cache, partial

from riskstream.core.times import SECOND, parse_moment
from riskstream.web.governance.change_log import ChangeEntry
from riskstream.web.governance.edits import (
    Edit,
    EntryEdit,
    ListEdit,
    ModelMove,
    RuleEdit,
    SavedTest,
    TableEdit,
)
from riskstream.web.governance.entry_edits import is_in_force
from riskstream.web.governance.list_edits import ListMembers
from riskstream.web.governance.model_moves import deciding_text, rollout_of
from riskstream.web.governance.project_files import ProjectFiles
from riskstream.web.governance.rule_edits import rules_of
from riskstream.web.governance.table_edits import table_text
from riskstream.web.governance.uptake import LIVE, REPLACED, Uptake, Uptakes


def uptake_of_changes(
    files: ProjectFiles, uptakes: Uptakes, entries: Iterable[ChangeEntry]
) -> dict[int, Uptake]:
    """The uptake of each change that was made, by its number.

    One whose result is no longer in the files, or in the journal, is `replaced`.
    """
    project = files.project
    rules_in = cache(partial(rules_of, files))
    members_of = cache(partial(ListMembers, project))
    rollout_in = cache(partial(rollout_of, project))

    def uptake_of(entry: ChangeEntry) -> Uptake:
        edit = entry.edit
        if isinstance(edit, EntryEdit):
            found = uptakes.of_entries(edit.name, parse_moment(entry.time, UTC) / SECOND)
            return found if found != LIVE or is_in_force(project, edit) else REPLACED
        if isinstance(edit, ListEdit) and edit.is_managed:
            return uptakes.of_list(edit.name) if edit.name in project.typed_lists else REPLACED
        if isinstance(edit, ListEdit):
            members = members_of(edit.name)
            has_added = edit.name in project.lists and all(own in members for own in edit.added)
            stands = has_added and not any(own in members for own in edit.removed)
            return uptakes.of_list(edit.name) if stands else REPLACED
        if edit.flow not in project.flows:
            return REPLACED
        if isinstance(edit, TableEdit):
            stands = table_text(files, edit.flow, edit.name) == edit.rows
            return uptakes.of_project() if stands else REPLACED
        if isinstance(edit, SavedTest):
            stands = any(test.name == edit.name for test in project.flow(edit.flow).tests)
            return uptakes.of_project() if stands else REPLACED
        if isinstance(edit, RuleEdit):
            results = {r.name: s.after for s in edit.steps for r in (s.before, s.after) if r}
            stands = all(rules_in(edit.flow).get(name) == rule for name, rule in results.items())
            if not stands:
                return REPLACED
            found = uptakes.of_rules(edit.flow, results)
            rules = (rule for step in edit.steps for rule in (step.before, step.after) if rule)
            decides = project.flow(edit.flow).mode == "live" and any(r.is_live for r in rules)
            return Uptake("live", "shadow") if found == LIVE and not decides else found
        rollout = rollout_in(edit.flow)
        stands = deciding_text(edit.flow, rollout) == edit.after
        return uptakes.of_models(edit.flow, rollout) if stands else REPLACED

    made = (entry for entry in entries if entry.step in ("applied", "approved"))
    return {entry.number: uptake_of(entry) for entry in made if not _ends_experiment(entry.edit)}


def _ends_experiment(edit: Edit) -> bool:
    """Such a change has no uptake, as heartbeats do not say which experiment a process runs."""
    return isinstance(edit, ModelMove) and bool(edit.experiment)
