"""Reads one flow of the project file, by calling the readers of its sections in turn."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Literal, NamedTuple, get_args

from msgspec import structs

from riskstream.core.expressions.expression import Kind
from riskstream.core.lists.typed_list import managed_lists
from riskstream.core.project.lineage import dependents, loan_inputs
from riskstream.core.project.model import (
    STANDARD_FLOWS,
    Delivery,
    Field,
    Flow,
    FlowKind,
    Project,
    Rule,
    SpecialCodeFeature,
    Tier,
)
from riskstream.core.project.model_settings.section import KEYS as MODEL_KEYS
from riskstream.core.project.model_settings.section import read_model_settings
from riskstream.core.project.sections import lifecycle
from riskstream.core.project.sections.decision_tables import TableReader
from riskstream.core.project.sections.drift import read_drift
from riskstream.core.project.sections.evidence import (
    kept_from_models,
    read_evidence,
    referral_rules,
)
from riskstream.core.project.sections.evidence_graph import graph_outputs
from riskstream.core.project.sections.experiment import read_experiment
from riskstream.core.project.sections.features import FeatureReader
from riskstream.core.project.sections.fields import (
    HINDSIGHT_ROLES,
    ROLE_TYPES,
    check_no_leak,
    read_fields,
    read_label_settings,
    read_roles,
    with_hashed_details,
)
from riskstream.core.project.sections.flow_tests import read_flow_tests
from riskstream.core.project.sections.lending import (
    Lending,
    read_pricing,
    read_scorecard,
    read_wordings,
)
from riskstream.core.project.sections.list_uses import check_lookups, with_groups
from riskstream.core.project.sections.notice import read_notice
from riskstream.core.project.sections.origins import check_path
from riskstream.core.project.sections.outputs import read_outputs
from riskstream.core.project.sections.protected import is_protected_name
from riskstream.core.project.sections.rules import read_rules
from riskstream.core.project.sections.source_conditions import with_source_conditions
from riskstream.core.project.sections.windows import WindowReader, WindowSource
from riskstream.core.project.settings import Setting
from riskstream.core.project.windows import Window
from riskstream.core.records import OUTCOMES, Mode, Outcome
from riskstream.core.times import now_us, parse_moment

CREDIT_KEYS = ("protected", "scorecard", "reasons", "pricing", "notice")
POLICY_KEYS = (
    *("mode", "deadline", "fallback", "model", "thresholds", "rules", "tests"),
    *("outputs", "decision_tables", "experiment"),
    *("drift", "retraining", "rollout", "exploration", "reviews"),
    *CREDIT_KEYS,
)
"""The keys that say how an event is decided, and not what is read or computed for it."""
_KEYS = (
    *("kind", "topic", "start", "on_invalid", "delivery", "lateness", "accept", "secrets"),
    *("roles", "fields", "labels", "label_delay", "label_maturity", "features", "evidence"),
    *("hashed", "calling_code"),
    *POLICY_KEYS,
)


class FlowVariables(NamedTuple):
    """What is read from a flow's or a stream's events, before its `features` are added."""

    kind: FlowKind
    secrets: frozenset[str]
    identity: Field | None
    fields: dict[str, Field]
    reader: FeatureReader


def read_variables(name: str, setting: Setting, project: Project, is_stream: bool) -> FlowVariables:
    kind: FlowKind = "payments"
    if not is_stream:
        setting.only(*_KEYS)
        kind = setting["kind"].choice(get_args(FlowKind), STANDARD_FLOWS.get(name))
    setting.check_slug(name)
    secrets = frozenset(setting["secrets"].texts())
    roles = read_roles(setting["roles"], kind == "payments" and not is_stream, secrets)
    labelling = read_label_settings(setting, kind, roles)
    others = read_fields(setting["fields"], secrets)
    for taken in others.keys() & {*roles, *ROLE_TYPES}:
        setting["fields"][taken].fail("this name belongs to a role; choose another, with 'from'")
    fields = {n: role for n, role in roles.items() if n not in HINDSIGHT_ROLES} | others
    fields = with_hashed_details(setting, fields)
    check_no_leak(setting, fields, labelling.fields)
    identity = fields.pop("id", None)
    noun = "applications" if kind == "credit" else "payments"
    reader = FeatureReader(
        project, fields, labelling, f"{event_noun(name)}s" if is_stream else noun
    )
    for field in fields.values():
        if field.special:
            reader.add_special(field, setting["fields"][field.name])
    return FlowVariables(kind, secrets, identity, fields, reader)


def event_noun(stream: str) -> str:
    """What one of a stream's events is called: a login of `logins`, a kyc event of `kyc`."""
    words = stream.replace("_", " ").replace("-", " ")
    return words[:-1] if re.search(r"([^aeiosu]|[^hisx]e)s$", words) else f"{words} event"


def read_flow(
    name: str,
    setting: Setting,
    project: Project,
    source_of: Callable[[Setting], WindowSource],
    is_stream: bool = False,
) -> Flow:
    """`source_of` looks up what a window's `from` names."""
    read = partial(_read_flow, name, project=project, source_of=source_of, is_stream=is_stream)
    flow = read(setting)
    if experiment := read_experiment(setting, flow, read):
        files = tuple({*flow.table_files, *experiment.flow.table_files})
        flow = replace(flow, experiment=experiment, table_files=tuple(sorted(files)))
    check_lookups(setting, project, flow)
    paths = _paths_of(flow)
    tests = read_flow_tests(setting["tests"], paths, flow, managed_lists(project.typed_lists))
    return replace(flow, fields=with_groups(flow), tests=tests)


def _read_flow(
    name: str,
    setting: Setting,
    project: Project,
    source_of: Callable[[Setting], WindowSource],
    is_stream: bool,
) -> Flow:
    """A flow without its experiment and its tests."""
    # 1. What is read from each event.
    kind, secrets, identity, fields, reader = read_variables(name, setting, project, is_stream)
    mode: Mode = setting["mode"].choice(get_args(Mode), "live")
    is_credit, labelling = kind == "credit", reader.labelling

    # 2. What is computed from that.
    topic = setting["topic"].check_slug(setting["topic"].optional_text() or name, 249)
    guarded = [*(f for f in fields.values() if f.type == "card"), *labelling.fields]
    evidence = read_evidence(setting, kind, topic, project.folder, reader, secrets, guarded)
    windows = WindowReader(reader, source_of)
    for feature_name, entry in setting["features"].entries().items():
        reader.add(feature_name, entry, partial(windows.read, feature_name, entry))

    # 3. The rules, and what the model may use.
    kinds = reader.kinds
    lending = _read_lending(setting, kind, reader, graph_outputs(evidence))
    outputs = read_outputs(setting["outputs"], kinds)
    table_reader = TableReader(reader, outputs, bool(lending and lending.pricing))
    tables = table_reader.read(setting["decision_tables"])
    rules = read_rules(setting["rules"], reader, outputs, tables)
    protected = []
    if lending:
        listed = {item.choice(reader.variables) for item in setting["protected"]}
        protected = protected_variables(listed | windows.protected, reader)
    barred = _barred(setting["model"], protected, rules, lending, reader)
    if evidence and lending:
        barred |= kept_from_models(evidence, reader)
        referrals = referral_rules(setting["rules"], evidence, rules, reader)
        # What a check has found is no reason about credit, so the applicant is not given it.
        names = (*lending.fraud_rules, *(rule.name for rule in referrals))
        lending = structs.replace(lending, fraud_rules=names)
        rules += referrals
    deadline = "15s" if evidence else "500ms" if is_credit else "100ms"
    evidence = with_source_conditions(setting, evidence, reader, deadline)
    model_inputs = _read_model_inputs(setting["model"], fields, reader, barred)
    pricing = lending.pricing if lending else None
    review_target = setting["reviews"].only("target")["target"]
    return Flow(
        name=name,
        kind=kind,
        topic=topic,
        mode=mode,
        start_us=_read_start(setting["start"], project),
        on_invalid=_read_outcome(setting["on_invalid"]),
        deadline_us=setting["deadline"].duration(deadline, "1ms"),
        fallback=_read_fallback(setting["fallback"]),
        delivery=setting["delivery"].choice(get_args(Delivery), "at_least_once"),
        lateness_us=setting["lateness"].duration("8d", least="1d"),
        accept={
            check_path(e, path): _accepted(e) for path, e in setting["accept"].entries().items()
        },
        secrets=secrets,
        id=identity,
        fields=fields,
        converts_amount=bool(project.currency) and {"amount", "currency"} <= fields.keys(),
        labelling=labelling,
        features=reader.features,
        variables=reader.variables,
        model_inputs=model_inputs,
        model_instances=setting["model"]["instances"].whole(1, 64, 1),
        model_settings=read_model_settings(
            setting["model"], kinds, model_inputs, is_credit, project.plugins.trainers
        ),
        protected=tuple(n for n in kinds if n in dependents(protected, reader.features)),
        lending=lending,
        loan_inputs=loan_inputs(fields, reader.features, pricing.term) if pricing else None,
        notice=read_notice(setting["notice"], kinds),
        review_target_us=review_target.duration(
            "2d" if is_credit else "4h", least="1m", most="30d"
        ),
        tests=(),
        model_on_missing=_read_outcome(setting["model"]["on_missing"]),
        thresholds=_read_thresholds(setting["thresholds"]),
        rules=rules,
        outputs=outputs,
        decision_tables=tables,
        table_files=tuple(table_reader.files),
        drift=read_drift(setting["drift"], reader.variables, project.zone),
        retraining=lifecycle.read_retraining(setting["retraining"], is_credit),
        rollout=lifecycle.read_rollout_settings(setting["rollout"], is_credit),
        exploration=lifecycle.read_exploration(setting["exploration"], is_credit),
        evidence=evidence,
    )


def _paths_of(flow: Flow) -> set[str]:
    """The fields' names, and every path that is read for them."""
    own = [*flow.fields.values(), *filter(None, [flow.id])]
    return {text for f in own for origin in f.origins for text in (f.name, *origin.paths)}


def _read_outcome(setting: Setting) -> Outcome | None:
    return setting.choice(OUTCOMES) if setting else None


def _read_start(setting: Setting, project: Project) -> int | None:
    if not setting:
        return None
    return setting.read(lambda t: now_us() if t == "now" else parse_moment(t, project.zone))


def _read_fallback(setting: Setting) -> frozenset[Tier]:
    if not setting:
        return frozenset(get_args(Tier)) - {"neighbours"}
    if setting.texts() == ["wait"]:
        return frozenset()
    return frozenset(item.choice(get_args(Tier)) for item in setting)


def _accepted(setting: Setting) -> frozenset[str]:
    if not setting.texts():
        setting.fail("list the values to accept")
    return frozenset(setting.texts())


def _read_lending(
    flow: Setting, kind: FlowKind, reader: FeatureReader, graph: Iterable[str]
) -> Lending | None:
    if kind != "credit":
        for setting in (*(flow[key] for key in CREDIT_KEYS), *(r["kind"] for r in flow["rules"])):
            if setting:
                setting.fail("only a credit flow has this")
        return None
    specials = _special_features(reader)
    described = [name for name in reader.variables if name not in specials.values()]
    descriptions = {name: reader.variables[name].description for name in described}
    fraud = (r for r in flow["rules"] if r["kind"].choice(("credit", "fraud"), "credit") == "fraud")
    return Lending(
        scorecard=read_scorecard(flow["scorecard"]),
        wordings=read_wordings(flow["reasons"], descriptions, dependents(graph, reader.features)),
        specials=specials,
        fraud_rules=tuple(rule["name"].text() for rule in fraud),
        pricing=read_pricing(flow["pricing"], reader.kinds),
    )


def _special_features(reader: FeatureReader) -> dict[str, str]:
    """For each field that has special codes, the feature that holds their meaning."""
    return {f.field: n for n, f in reader.features.items() if isinstance(f, SpecialCodeFeature)}


def protected_variables(listed: Collection[str], reader: FeatureReader) -> list[str]:
    """The protected attributes: those that are listed, and those that have such a name."""
    paths = {
        n: [p for o in f.origins for p in (o.path, *o.condition_paths)]
        for n, f in reader.fields.items()
    }
    return [n for n in reader.variables if n in listed or is_protected_name([n, *paths.get(n, ())])]


def _barred(
    model: Setting,
    protected: list[str],
    rules: tuple[Rule, ...],
    lending: Lending | None,
    reader: FeatureReader,
) -> set[str]:
    """The variables that a credit model may not use: protected attributes and signs of fraud."""
    allowed = {item.choice(reader.variables) for item in model["allow_protected"]}
    about_fraud = (rule for rule in rules if lending and rule.name in lending.fraud_rules)
    read = {name for rule in about_fraud for name in rule.when.names}
    signs = {name for name in read if isinstance(reader.features.get(name), Window)}
    return dependents({*protected, *signs} - allowed, reader.features) - allowed


def _read_model_inputs(
    setting: Setting, fields: dict[str, Field], reader: FeatureReader, barred: set[str]
) -> tuple[str, ...]:
    """Every variable but ids, cards, times, outcomes, and those that are excluded or barred."""
    setting.only(*MODEL_KEYS)
    excluded = {item.choice(reader.variables) for item in setting["exclude"]} | barred
    excluded |= {name for field, name in _special_features(reader).items() if field in excluded}
    # A model that learned from the policy's own outcomes would feed on itself.
    of_outcomes = (n for n, f in reader.features.items() if isinstance(f, Window) and f.series.only)
    excluded |= dependents(of_outcomes, reader.features)
    excluded |= {name for name, field in fields.items() if field.type == "entity"}
    excluded |= {name for name, kind in reader.kinds.items() if kind is Kind.TIME or kind.is_hashed}
    return tuple(name for name in reader.variables if name not in excluded)


def _read_thresholds(setting: Setting) -> dict[Outcome, float | Literal["auto"]]:
    if not setting:
        return {"review": "auto", "decline": "auto"}
    setting.only(*OUTCOMES[1:])
    thresholds: dict[Outcome, float | Literal["auto"]] = {}
    for outcome in OUTCOMES[1:]:
        entry = setting[outcome]
        if not entry or entry.is_off:
            continue
        if entry.text() == "auto" and outcome == "challenge":
            entry.fail("train proposes no challenge threshold; give a number from 0 to 1")
        thresholds[outcome] = "auto" if entry.text() == "auto" else entry.number(0, 1)
    fixed = [(outcome, value) for outcome, value in thresholds.items() if value != "auto"]
    for (milder, low), (severe, high) in pairwise(fixed):
        if high < low:
            setting[severe].fail(f"it must not be below the {milder} threshold")
    return thresholds
