"""Turns a past decision into one of its flow's tests.

The test has `recorded: true`, so its values are those that the rules saw, in whatever units and
formats the producer had sent them.
"""

from collections.abc import Mapping

import numpy as np

from riskstream.core.decision_tables.table import LOAN_TERMS, OFF, THRESHOLDS
from riskstream.core.errors import InputError
from riskstream.core.expressions.expression import Kind
from riskstream.core.privacy import hash_card_numbers
from riskstream.core.project.loader import parse_project
from riskstream.core.project.model import DerivedFeature, Flow, LookupFeature, Project
from riskstream.core.records import OUTCOMES, Audit, Value
from riskstream.decisions.checks.flow_tests import run_flow_tests
from riskstream.decisions.pipeline.decider import INVALID_EVENT
from riskstream.inference.registry.store import ModelRegistry
from riskstream.web.governance import yaml_splice
from riskstream.web.governance.edits import SavedTest, StaleError, one_line
from riskstream.web.governance.project_files import FileDraft, ProjectFiles
from riskstream.web.governance.rule_edits import check_rest_is_kept
from riskstream.web.governance.yaml_splice import YamlText, in_brackets

MAX_NAME_LENGTH = 200


def plan_test(files: ProjectFiles, audit: Audit, name: str = "", outcome: str = "") -> SavedTest:
    """The test that today's policy gives a recorded event its outcome, or `outcome`.

    Raises, with the reason, if that test would not pass.
    """
    project, decision = files.project, audit.decision
    flow = project.flow(decision.flow)
    if audit.shortened or audit.tier_cause == INVALID_EVENT:
        why = "its record lacks its features" if audit.shortened else "its event was malformed"
        raise InputError(f"this decision cannot be a test, as {why}")
    outcome = outcome or decision.outcome
    if outcome not in OUTCOMES:
        raise InputError(f"the outcome is one of {', '.join(OUTCOMES)}")
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(f"a test's name has at most {MAX_NAME_LENGTH} characters")
    name = one_line(name, "the name") or f"event {decision.event_id} gets {outcome}"
    name = hash_card_numbers(name, project.hash_card)
    values = audit.event | audit.features  # A converted amount, for one, is among the features.
    settings = {
        "name": name,
        "recorded": "true",
        "event": {n: _text(values[n]) for n in flow.fields if values.get(n) not in (None, "")},
        "features": _features(flow, audit.features),
        "score": _text(decision.score),
        "listed": _listed(project, flow, audit),
        "arm": _arm(flow, audit),
        "outcome": outcome,
        "outputs": _outputs(flow, audit) if outcome == decision.outcome else {},
    }
    written = {key: str(in_brackets(value)) for key, value in settings.items() if value}
    test = SavedTest(flow.name, name, f"Add test '{name}'", written)
    draft = draft_test(files, test).project
    champion = ModelRegistry(project, flow).champion()
    *_, result = run_flow_tests(draft, draft.flow(flow.name), champion)
    if not result.passed:
        raise InputError(f"the test would fail under today's policy: {result.text}")
    return test


def draft_test(files: ProjectFiles, edit: SavedTest) -> FileDraft:
    """Adds the test to the project file's text, and checks that nothing else changed."""
    if any(test.name == edit.name for test in files.project.flow(edit.flow).tests):
        raise StaleError(f"there is already a test named '{edit.name}'")
    path = ("flows", edit.flow, "tests")
    item = {key: YamlText(value) for key, value in edit.settings.items()}
    text = yaml_splice.add_items(files.text, path, [item])
    check_rest_is_kept(files, text, path)
    return FileDraft(files.file, files.text, text, parse_project(text, files.project.folder), True)


def as_yaml(test: SavedTest) -> str:
    """The test as an item of `tests`."""
    return "- " + "\n  ".join(f"{key}: {value}" for key, value in test.settings.items())


def _features(flow: Flow, recorded: Mapping[str, Value]) -> dict[str, str | None]:
    """The features that cannot be worked out again. So a change to an expression is tested too."""
    return {
        name: _text(recorded[name])
        for name, feature in flow.features.items()
        if name in recorded and not isinstance(feature, DerivedFeature)
        if recorded[name] is not None or isinstance(feature, LookupFeature)
    }


def _listed(project: Project, flow: Flow, audit: Audit) -> list[str]:
    """The matches in managed lists, and those of prefixes and domains, which a hash cannot give."""
    entries = {match.test: match.entry for match in audit.lists or ()}
    lookups = {own.text: own for arm in flow.arms for own in arm.lookups if own.text in entries}
    return [
        text
        for text, own in lookups.items()
        if project.typed_lists[own.list_name].managed
        or (own.kind in (Kind.CARD, Kind.EMAIL) and "*" in entries[text])
    ]


def _arm(flow: Flow, audit: Audit) -> str | None:
    if not flow.experiment:
        return None
    recorded = audit.decision.experiment
    return recorded.arm if recorded and recorded.name == flow.experiment.name else "control"


def _outputs(flow: Flow, audit: Audit) -> dict[str, str | None]:
    return {
        name: OFF if value is None and name in THRESHOLDS else _text(value)
        for name, value in (audit.decision.outputs or {}).items()
        if name in (*flow.outputs, *THRESHOLDS, *LOAN_TERMS)
    }


def _text(value: Value) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or isinstance(value, str):
        return value or None
    return np.format_float_positional(float(value), trim="-")
