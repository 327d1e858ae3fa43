"""Plans and drafts edits of a flow's rules.

A change to a live rule is tried as a second rule in shadow, `<name>.trial`, so the live one stays.
"""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec.structs import replace

from riskstream.core.errors import InputError, SettingError
from riskstream.core.privacy import hash_card_numbers
from riskstream.core.project.loader import parse_project
from riskstream.core.project.model import FILE_NAME, Flow, Project
from riskstream.core.project.settings import Setting
from riskstream.web.governance import yaml_splice
from riskstream.web.governance.card_numbers import hash_cards_in_expression
from riskstream.web.governance.edits import (
    AdditionText,
    RuleEdit,
    RuleStep,
    RuleText,
    StaleError,
    one_line,
)
from riskstream.web.governance.project_files import FileDraft, ProjectFiles

TRIAL = ".trial"
_LABELS = {
    "name": "Name",
    "when": "Condition",
    "then": "Outcome",
    "on_missing": "If it cannot be checked",
    "reason": "Reason",
}
"""What the editor calls a rule's keys."""
Action = Literal["shadow", "activate", "remove", "end_trial"]
_MAX_TEXT_LENGTH = 8000
_TEXT_KEYS = ("name", "when", "then", "on_missing", "reason", "customer_safe", "kind", "mode")
_ADDITION_KEYS = ("list", "value", "for")
_EFFECTS = ("set.", "add.")
"""How a form's fields for `set` and `add` begin, as in `set.queue` and `add.0.list`."""


def rule_text(project: Project, flow: Flow, values: Mapping[str, str]) -> RuleText:
    """A rule in canonical form: defaults left out and cards hashed, so equal rules
    compare equal.
    """
    when = hash_cards_in_expression(project, flow, values.get("when", "").strip())
    hidden = {
        key: hash_card_numbers(text.strip(), project.hash_card)
        for key, text in {**values, "when": when}.items()
    }
    own = {key: hidden.get(key, "") for key in _TEXT_KEYS}
    own["customer_safe"] = "true" if own["customer_safe"].lower() in ("true", "yes") else ""
    defaults = {"mode": "live", "kind": "credit"}
    sets = {name: text for name in flow.outputs if (text := hidden.get(f"set.{name}"))}
    items = (key.removesuffix("list") for key in hidden if re.fullmatch(r"add\.\d+\.list", key))
    adds = (AdditionText(*(hidden.get(item + key, "") for key in _ADDITION_KEYS)) for item in items)
    return RuleText(
        **{key: text for key, text in own.items() if text != defaults.get(key)},
        sets=sets,
        adds=tuple(addition for addition in adds if addition.list_name),
    )


def effect_fields(rule: RuleText) -> dict[str, str]:
    """A rule's `set` and `add`, as the fields of a form."""
    fields = {f"set.{name}": value for name, value in rule.sets.items()}
    for place, addition in enumerate(rule.adds):
        fields |= {f"add.{place}.{key}": text for key, text in _addition(addition).items()}
    return fields


def with_saved_effects(files: ProjectFiles, flow: str, form: Mapping[str, str]) -> dict[str, str]:
    """The form, with the saved rule's `set` and `add` if it has no fields for them."""
    rules, name = rules_of(files, flow), form.get("name", "")
    saved = trial_of(rules, name) or rules.get(name)
    stated = tuple(own for own in _EFFECTS if any(key.startswith(own) for key in form))
    kept = effect_fields(saved) if saved else {}
    return {key: text for key, text in kept.items() if not key.startswith(stated)} | dict(form)


def typed_rule(project: Project, flow: Flow, form: Mapping[str, str]) -> RuleText:
    """The rule in the editor's form. Raises if a value is too long or has invisible characters."""
    keys = [key for key in _TEXT_KEYS if key != "mode"]
    keys += [key for key in form if key.startswith(_EFFECTS)]
    if long := next((key for key in keys if len(form.get(key, "")) > _MAX_TEXT_LENGTH), None):
        raise InputError(f"'{long}' is longer than {_MAX_TEXT_LENGTH:,} characters")
    values = {key: one_line(form.get(key, ""), f"'{key}'") for key in keys}
    if values["then"] == "approve":
        values["on_missing"] = ""
    elif flow.lending and "on_missing" not in form:
        values["on_missing"] = "review"
    return rule_text(project, flow, values)


def rules_of(files: ProjectFiles, flow_name: str) -> dict[str, RuleText]:
    """A flow's rules as written, by name, in the file's order."""
    flow = files.project.flow(flow_name)
    entries = files.root["flows"][flow_name]["rules"]
    found = (rule_text(files.project, flow, _as_form(entry)) for entry in entries)
    return {rule.name: rule for rule in found}


def _as_form(rule: Setting) -> dict[str, str]:
    form = {key: own.source() for key, own in rule.entries().items()}
    form |= {f"set.{name}": own.source() for name, own in rule["set"].entries().items()}
    for place, item in enumerate(rule["add"]):
        form |= {f"add.{place}.{key}": item[key].source() for key in _ADDITION_KEYS}
    return form


def _addition(addition: AdditionText) -> dict[str, str]:
    texts = addition.list_name, addition.value, addition.lasting
    return {key: text for key, text in zip(_ADDITION_KEYS, texts, strict=True) if text}


def _settings(rule: RuleText) -> dict[str, str]:
    """The rule's keys, as they are written into the file."""
    adds = list(map(_addition, rule.adds))
    effects = {"set": rule.sets, "add": adds[0] if len(adds) == 1 else adds}
    settings = {key: getattr(rule, key) for key in _TEXT_KEYS}
    return settings | {k: yaml_splice.in_brackets(own) if own else "" for k, own in effects.items()}


def trial_of(rules: Mapping[str, RuleText], name: str) -> RuleText | None:
    """The shadow rule that tries a change to this live rule, if there is one."""
    rule, trial = rules.get(name), rules.get(name + TRIAL)
    return trial if rule and rule.is_live and trial and not trial.is_live else None


def plan_rule_edit(
    files: ProjectFiles, flow: str, draft: RuleText, action: Action, is_new: bool
) -> RuleEdit:
    """The steps that an action in the editor takes. Activating or removing a rule ends
    its trial.
    """
    rules = rules_of(files, flow)
    name = draft.name
    old, trial = rules.get(name), trial_of(rules, name)
    if is_new and old:
        raise InputError(f"there is already a rule named '{name}'")
    if is_new and name.endswith(TRIAL):
        raise InputError(f"a name that ends in '{TRIAL}' is kept for trying a change to a rule")
    if not old and (not is_new or action in ("remove", "end_trial")):
        raise StaleError(f"{flow} has no rule named '{name}'")
    ending = [RuleStep(trial, None)] if trial else []
    if action == "end_trial":
        summary = f"End the trial of a change to rule {name}"
        steps = ending
    elif action == "remove":
        summary = f"Remove rule {name}"
        steps = [RuleStep(old, None), *ending]
    elif action == "activate":
        summary = f"Change rule {name}" if old and old.is_live else f"Activate rule {name}"
        steps = [RuleStep(old, draft), *ending]
    elif old and old.is_live:
        summary = f"Try a change to rule {name} in shadow"
        steps = [RuleStep(trial, replace(draft, name=name + TRIAL, mode="shadow"))]
    else:
        summary = f"Run rule {name} in shadow"
        steps = [RuleStep(old, replace(draft, mode="shadow"))]
    return RuleEdit(flow, summary, [step for step in steps if step.before != step.after])


def draft_rules(files: ProjectFiles, edit: RuleEdit) -> FileDraft:
    """Applies the edit to the project file's text, and checks that nothing else changed.

    Raises the loader's own error if the result is no valid project.
    """
    path = ("flows", edit.flow, "rules")
    text = files.text
    wanted = list(rules_of(files, edit.flow).values())
    for step in edit.steps:
        before, after = step.before, step.after
        if before and before not in wanted:
            raise StaleError(f"rule {before.name} has been changed since")
        if before and after:
            place = wanted.index(before)
            wanted[place] = after
            for key, value in _settings(after).items():
                if value != _settings(before)[key]:
                    text = yaml_splice.set_value(text, (*path, place), key, value)
        elif before:
            text = yaml_splice.remove_items(text, path, [wanted.index(before)])
            wanted.remove(before)
        elif after:
            if any(rule.name == after.name for rule in wanted):
                raise StaleError(f"there is already a rule named '{after.name}'")
            if not after.name:
                raise InputError("give the rule a name")
            text = yaml_splice.add_items(text, path, [_settings(after)])
            wanted.append(after)
    check_rest_is_kept(files, text, path)
    try:
        result = ProjectFiles(parse_project(text, files.project.folder), text)
    except SettingError as error:  # Its line is in a draft that nobody has seen.
        key = error.key.rpartition("].")[2] if ".rules[" in error.key else error.key
        raise InputError(f"{_LABELS.get(key, key)}: {error.problem}") from None
    if list(rules_of(result, edit.flow).values()) != wanted:
        raise yaml_splice.LayoutError
    is_live = any(rule and rule.is_live for s in edit.steps for rule in (s.before, s.after))
    # Even in shadow, a credit flow's rule about fraud takes inputs away from the next model.
    inputs = {own.project.flow(edit.flow).model_inputs for own in (files, result)}
    return FileDraft(files.file, files.text, text, result.project, is_live or len(inputs) > 1)


def check_rest_is_kept(files: ProjectFiles, text: str, path: tuple[str, ...]) -> None:
    """Raises unless the new text means the same as the old everywhere but at `path`."""
    try:
        rest = yaml_splice.tree(Setting.parse(text, FILE_NAME), path)
    except InputError:
        raise yaml_splice.LayoutError from None
    if rest != yaml_splice.tree(files.root, path):
        raise yaml_splice.LayoutError
