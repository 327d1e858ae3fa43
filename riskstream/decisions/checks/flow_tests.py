"""Running a flow's `tests`: example events, each with the outcome that the policy must give."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np
from msgspec import Struct

from riskstream.core.columns import Column, Columns, texts
from riskstream.core.decision_tables.table import OFF, THRESHOLDS
from riskstream.core.errors import InputError
from riskstream.core.expressions.list_tests import ALSO_LISTED, LISTED
from riskstream.core.lists.typed_list import LIST_TIME
from riskstream.core.privacy import mask_long_numbers
from riskstream.core.project.model import (
    FIELD_KINDS,
    DerivedFeature,
    Field,
    FieldOrigin,
    Flow,
    Project,
)
from riskstream.core.project.sections.evidence_sources import data_sources
from riskstream.core.project.sections.flow_tests import FlowTest
from riskstream.core.readers.events import Events
from riskstream.core.readers.fields.mapping import map_fields
from riskstream.core.readers.supplied_values import supplied_outputs
from riskstream.core.records import OUTCOMES, Value
from riskstream.core.times import now_us
from riskstream.decisions.lending.offers import OBSTACLES
from riskstream.decisions.policy import Policy, PolicyResult
from riskstream.feature_store.enricher import Enricher, tables_of
from riskstream.feature_store.tables import TableRows
from riskstream.inference.registry.model import Model
from riskstream.inference.registry.store import ModelRegistry


class FlowTestResult(Struct):
    """Whether one of a flow's tests passed, and if not, what happened."""

    flow: str
    name: str
    passed: bool
    text: str


def run_flow_tests(project: Project, flow: Flow, champion: Model | None) -> list[FlowTestResult]:
    """Runs each test, in both arms of an experiment unless it names one.

    No model scores its event, so it need state only what the rules read.
    """
    if not flow.tests:
        return []
    arms = {
        name: (arm, Policy.of_model(project, replace(arm, model_on_missing="approve"), champion))
        for name, arm in zip(("control", "treatment"), flow.arms, strict=False)
    }
    tables = {name: TableRows(project.tables[name], project) for name in tables_of(project, flow)}
    results = []
    for test in flow.tests:
        try:
            columns = _columns(Enricher(project, flow, tables), test)
            found = {n: _problem(*arms[n], test, columns) for n in test.arms if n in arms}
        except InputError as error:
            found = {"control": str(error)}
        problem = found.get("control")
        if not problem and found.get("treatment"):
            problem = f"in the experiment's treatment: {found['treatment']}"
            problem += "; if that is meant, give the test 'arm: control'" * (len(test.arms) > 1)
        text = mask_long_numbers(problem) if problem else test.outcome
        results.append(FlowTestResult(flow.name, test.name, not problem, text))
    return results


def failing_tests(project: Project) -> list[FlowTestResult]:
    """The tests of all flows that fail, each with its flow's champion."""
    return [
        result
        for flow in project.flows.values()
        if flow.tests
        for result in run_flow_tests(project, flow, ModelRegistry(project, flow).champion())
        if not result.passed
    ]


def describe_failures(failures: Sequence[FlowTestResult]) -> str:
    first = failures[0]
    more = f" (and {len(failures) - 1} more)" * (len(failures) > 1)
    return f"the test '{first.name}' of {first.flow} fails{more}: {first.text}"


def require_passing_tests(project: Project) -> None:
    """Raises if a test fails, so that this version of the project is not put to use."""
    if failures := failing_tests(project):
        raise InputError(describe_failures(failures))


def _problem(flow: Flow, policy: Policy, test: FlowTest, columns: Columns) -> str | None:
    """How the policy's answer differs from what the test expects, if it does."""
    result = policy.judge(columns, np.array([test.score], float))
    if (outcome := OUTCOMES[result.outcomes[0]]) != test.outcome:
        return f"{outcome}, where {test.outcome} is expected{_causes(flow, result)}"
    fired = result.fired.get(0, ())
    for name in test.fired:
        if name not in (flow.rules[place].name for place in fired):
            return f"the rule {name} did not fire{_causes(flow, result)}"
    outputs = policy.outputs.of_event(policy.outputs.rows(result.inputs, 1)[0], fired)
    for name, expected in test.outputs.items():
        if outputs.get(name) != (None if name in THRESHOLDS and expected == OFF else expected):
            return f"{name} is {_shown(outputs.get(name))}, where {_shown(expected)} is expected"
    return None


def _shown(value: Value) -> str:
    return "not set" if value is None else msgspec.json.encode(value).decode().removesuffix(".0")


def _columns(enricher: Enricher, test: FlowTest) -> dict[str, Column]:
    """The test's event with its features. Windows and evidence are missing unless it gives them."""
    project, flow = enricher.project, enricher.flow
    paths = {origin.path for field in flow.fields.values() for origin in field.origins}
    fields = [
        replace(f, required=False, origins=(*f.origins, *[FieldOrigin(n)] * (n not in paths)))
        for n, f in flow.fields.items()
    ]
    if test.is_recorded:
        fields = [replace(f, origins=(FieldOrigin(f.name),)) for f in fields]
        enricher = replace(enricher, flow=replace(flow, converts_amount=False))
    mapped = map_fields([test.event], fields, project)
    if "time" in mapped.columns:
        np.nan_to_num(mapped.columns["time"], copy=False, nan=now_us())
    events, faults = enricher.before_windows(Events([test.name], mapped.columns))
    given = map_fields([dict(test.features)], [_as_field(flow, n) for n in test.features], project)
    if fault := (faults | mapped.faults | given.faults).get(0):
        raise InputError(fault.message)
    windows = {w.name: np.full(1, np.nan) for own in flow.windows.values() for w in own}
    listed = {ALSO_LISTED + text: texts(["assumed"]) for text in test.listed}
    events = events.with_columns({LIST_TIME: np.full(1, np.nan), **listed})
    columns = {**enricher.after_windows(events, windows).columns, **given.columns}
    _derive(flow, test, columns)
    for spec, settings in data_sources(flow.evidence):
        columns |= supplied_outputs(spec, settings, columns, 1)
        _derive(flow, test, columns)
    return columns


def _derive(flow: Flow, test: FlowTest, columns: dict[str, Column]) -> None:
    """Computes, in place, the derived features that the test does not give."""
    for name in [name for name in columns if name.startswith(LISTED)]:
        del columns[name]
    for name, feature in flow.features.items():
        if isinstance(feature, DerivedFeature) and name not in test.features:
            columns[name] = feature.expression.evaluate(columns, 1)


def _as_field(flow: Flow, name: str) -> Field:
    kind = flow.variables[name].kind
    types = (type_ for type_, own in FIELD_KINDS.items() if own is kind)
    return Field(name, next(types, "entity"), (FieldOrigin(name),))


def _causes(flow: Flow, result: PolicyResult) -> str:
    causes = [f"{flow.rules[place].name} fired" for place in result.fired.get(0, ())]
    for place, why in result.failed.get(0, ()):
        causes.append(f"{flow.rules[place].name} could not be checked ({why})")
    if result.quotes and result.unpriced is not None and result.unpriced[0]:
        causes.append(f"no offer fits ({OBSTACLES[result.quotes.obstacles[0]][0]})")
    return f": {', '.join(causes) or 'no rule fired'}"
