"""`audit replay`: decides archived events again, from their recorded features, model and policy.

The stored policy is turned back into a flow, and that goes through the workers' own `Decider`.
Nothing that bears on the result comes from today's project file, but for plugin functions, which
must have the stored source hash.
"""

import asyncio
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Struct, field

from riskstream.audit.reports.history import recorded_flow
from riskstream.core.columns import Columns, Integers, Numbers, texts
from riskstream.core.errors import InputError
from riskstream.core.expressions.compiler import compile_expression
from riskstream.core.expressions.expression import Expression, ExpressionError, Kind
from riskstream.core.expressions.list_tests import ALSO_LISTED
from riskstream.core.lists.index import FixedMembers
from riskstream.core.lists.typed_list import TypedList, type_named
from riskstream.core.privacy import hash_card_numbers, mask_long_numbers
from riskstream.core.project.model import (
    WINDOWLESS_TIERS,
    Field,
    Flow,
    LoanInputs,
    Project,
    Rule,
    Variable,
    policy_kinds,
)
from riskstream.core.project.sections.lifecycle import Exploration
from riskstream.core.readers.events import Events
from riskstream.core.records import REVISION, Audit, Decision, Reason, RuleResult
from riskstream.decisions.lending.reasons import ScoreReasons
from riskstream.decisions.pipeline.decider import INVALID_EVENT, Decider, Stopwatch
from riskstream.decisions.pipeline.recorded_values import as_column, scoring_members
from riskstream.decisions.pipeline.render import render, rule_results, table_rows
from riskstream.decisions.pipeline.served_model import ServedModel, explainer_of
from riskstream.decisions.reasons.neighbours import LOAN_REASON
from riskstream.inference.explanations.explainer import Explainer
from riskstream.inference.neighbours.index import NeighbourIndex
from riskstream.inference.neighbours.loading import load_neighbours
from riskstream.inference.registry.model import Matrix, Model, encode_inputs
from riskstream.inference.registry.store import ModelRegistry, StoredListType, StoredPolicy
from riskstream.inference.scorer import LocalScorer

_SHARE_TOLERANCE = 2.5e-4
_MAX_LISTED = 100
_CREDIT = ("points", "grade", "offer")
_TOKEN = r"card_([0-9a-f]{6})_[0-9a-f]{24}"
_TEXT_OR_TOKEN = re.compile(rf"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|{_TOKEN}""")
_TOKENS = re.compile(_TOKEN)


class ReplayDifference(Struct):
    """One part of a decision that came out differently when it was replayed."""

    flow: str
    event_id: str
    decision_id: str
    part: str
    recorded: object
    replayed: object


class ReplayReport(Struct):
    """How many decisions replayed the same, and how the others differed."""

    decisions: int = 0
    same: int = 0
    different: int = 0
    not_replayable: int = 0
    """Shortened records, which lack their features."""
    failed: Counter[str] = field(default_factory=Counter)
    """How many decisions each missing model or policy has kept from being replayed."""
    models: Counter[str] = field(default_factory=Counter)
    policies: Counter[str] = field(default_factory=Counter)
    tiers: Counter[str] = field(default_factory=Counter)
    differences: list[ReplayDifference] = []
    """The first hundred."""


class _BatchKey(NamedTuple):
    """What decisions must share to be replayed as one batch."""

    flow: str
    policy: str
    model: str | None
    tier: str | None
    """None unless it is one with a model of its own."""
    is_invalid: bool
    fields: tuple[str, ...]
    has_old_key: bool
    was_explored: bool
    """Taken from the record, but only if the card key that made the random draw has changed."""
    members: tuple[str, ...]
    revision: int


class _ReplayScorer(LocalScorer):
    """Scores with the recorded ensemble members, and keeps the recorded scores that it confirms."""

    recorded: Numbers
    members: tuple[str, ...]

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._tolerance = model.tolerance

    def run(self, matrix: Matrix, answered: Integers | None = None) -> Numbers:
        """The scores, each replaced by the recorded one if that is within the model's tolerance.

        Another device's last digits must not carry a score over a threshold.
        """
        scores = super().run(matrix, answered)
        return np.where(np.abs(scores - self.recorded) <= self._tolerance, self.recorded, scores)

    def members_for(self, matrix: Matrix) -> Integers:
        recorded = self.set_of(self.members, len(matrix))
        return super().members_for(matrix) if recorded is None else recorded


class Replayer:
    """Replays audit records, keeping the latest models and policies loaded."""

    def __init__(self, project: Project) -> None:
        if not project.flows:
            raise InputError("the project has no flow; add one with: riskstream init FLOW FILE")
        self._project = project
        self._policy = lru_cache(64)(self._load_policy)
        self._model = lru_cache(8)(self._load_model)
        self._decider = lru_cache(16)(self._make_decider)

    def run(self, batches: Iterable[list[Audit]]) -> ReplayReport:
        result = ReplayReport()
        with asyncio.Runner() as runner:
            for batch in batches:
                result.decisions += len(batch)
                result.models.update(a.decision.model for a in batch if a.decision.model)
                result.policies.update(audit.decision.policy for audit in batch)
                result.tiers.update(audit.decision.tier for audit in batch)
                groups = defaultdict(list)
                for audit in batch:
                    if audit.shortened:
                        result.not_replayable += 1
                    else:
                        groups[self._batch_key(audit)].append(audit)
                for key, audits in groups.items():
                    try:
                        found = runner.run(self._replay(key, audits))
                    except InputError as error:
                        result.failed[str(error)] += len(audits)
                        continue
                    result.same += found.count([])
                    result.different += len(found) - found.count([])
                    result.differences += [one for own in found for one in own]
                    del result.differences[_MAX_LISTED:]
        return result

    def score_reasons(self, audit: Audit) -> list[Reason]:
        """All that raised a recorded application's score materially, the largest first."""
        _, flow, _, _ = self._decider(key := self._batch_key(audit))
        model, scorer, explainer = self._model(str(key.model), key.tier)
        if isinstance(explainer, NeighbourIndex):
            return [LOAN_REASON]
        columns = _recorded_columns(flow, [audit])
        matrix = encode_inputs(model.manifest.inputs, columns, 1)
        (shares,) = explainer.contributions(matrix, scorer.set_of(key.members, 1))
        reasons = ScoreReasons(replace(flow, revision=REVISION), model.manifest, {})
        recorded = {own.code: own for own in audit.decision.reasons if own.contribution}
        return [recorded.get(own.code, own) for own in reasons.of(columns, 0, shares, len(shares))]

    def _batch_key(self, audit: Audit) -> _BatchKey:
        d = audit.decision
        if token := _TOKENS.fullmatch(str(audit.event.get("card"))):
            key_id: str | None = token[1]
        else:
            policy = self._policy(d.flow, d.policy)
            key_id = policy.card_key if isinstance(policy, StoredPolicy) else None
        has_old_key = key_id != self._project.hash_card.key_id
        return _BatchKey(
            flow=d.flow,
            policy=d.policy,
            model=d.model,
            tier=d.tier if d.tier in WINDOWLESS_TIERS else None,
            is_invalid=audit.tier_cause == INVALID_EVENT,
            fields=tuple(audit.event),
            has_old_key=has_old_key,
            was_explored=has_old_key and audit.propensity is not None and d.outcome != "decline",
            members=scoring_members(audit),
            revision=audit.revision or 1,
        )

    async def _replay(self, key: _BatchKey, audits: list[Audit]) -> list[list[ReplayDifference]]:
        """Decides a batch again, and returns each record's differences."""
        policy, flow, decider, scorer = self._decider(key)
        ids = [audit.decision.event_id for audit in audits]
        events = Events(ids, {**_recorded_columns(flow, audits), **_recorded_matches(flow, audits)})
        if scorer:
            scorer.recorded = np.array([audit.decision.score for audit in audits], np.float64)
            scorer.members = key.members
        if not key.is_invalid:
            entries = await decider.decide(events, [b""] * len(audits), Stopwatch())
        elif flow.on_invalid:
            entries = [decider.decide_invalid(b"")] * len(audits)
        else:
            raise InputError(f"policy {policy.version} does not decide malformed events")
        share = policy.exploration[0] if policy.exploration else None
        found = []
        rendered = render(flow, events, entries, decider.contexts, True)
        for audit, entry, (decision, _, _) in zip(audits, entries, rendered, strict=True):
            context = decider.contexts[entry.context]
            rules, rows = rule_results(entry, context), table_rows(entry, context)
            propensity = None if entry.propensity is None else share
            found.append(_differences(audit, decision, rules, rows, propensity))
        return found

    def _registry(self, flow: str) -> ModelRegistry:
        return ModelRegistry(self._project, recorded_flow(self._project, flow))

    def _load_policy(self, flow: str, version: str) -> StoredPolicy | str:
        """A stored policy, or else what is wrong, so that a missing one is looked for only once."""
        try:
            policy = self._registry(flow).policy(version)
        except InputError as error:
            return str(error)
        return policy or f"the model store has no policy {version} of {flow}"

    def _load_model(
        self, name: str, part: str | None
    ) -> tuple[Model, _ReplayScorer, Explainer | NeighbourIndex]:
        flow, _, version = name.rpartition("/")
        if not version.isdecimal():
            raise InputError(f"'{name}' is not a model's name")
        registry = self._registry(flow)
        whole = registry.load_as_trained(int(version))
        if part == "neighbours":
            model: Model | None = load_neighbours(registry, whole.manifest)
        else:
            model = whole.stateless() if part else whole
        if not model:
            raise InputError(f"model {name} has no stateless part")
        return model, _ReplayScorer(model), explainer_of(model)

    def _make_decider(
        self, key: _BatchKey
    ) -> tuple[StoredPolicy, Flow, Decider, _ReplayScorer | None]:
        if key.revision > REVISION:
            raise InputError("it was decided by a later release; upgrade riskstream")
        if isinstance(policy := self._policy(key.flow, key.policy), str):
            raise InputError(policy)
        project = replace(
            self._project,
            zone=UTC if policy.timezone == "UTC" else ZoneInfo(policy.timezone),
            lists={name: frozenset(members) for name, members in policy.lists.items()},
            typed_lists={
                n: _emptied(self._project, n, own) for n, own in policy.list_types.items()
            },
        )
        flow = _restored(project, policy, key)
        if not key.model:
            return policy, flow, Decider(project, flow, None), None
        model, scorer, explainer = self._model(key.model, key.tier)
        for name in (item.name for item in model.manifest.inputs):
            if name not in flow.variables:
                raise InputError(f"policy {key.policy} lacks '{name}', an input of {model.name}")
        return policy, flow, Decider(project, flow, ServedModel(model, scorer, explainer)), scorer


def _recorded_columns(flow: Flow, audits: list[Audit]) -> Columns:
    values = [audit.event | audit.features for audit in audits]
    return {n: as_column([v.get(n) for v in values], own.kind) for n, own in flow.variables.items()}


def _recorded_matches(flow: Flow, audits: list[Audit]) -> Columns:
    """The entries of typed lists that the events matched. The lists themselves are not read."""
    matches = [{own.test: own.entry for own in audit.lists or ()} for audit in audits]
    tests = (lookup.text for lookup in flow.lookups)
    return {ALSO_LISTED + test: texts([own.get(test) for own in matches]) for test in tests}


def _emptied(project: Project, name: str, stored: StoredListType) -> TypedList:
    type_ = type_named(stored.of, project.hash_card, stored.calling_code)
    kinds = frozenset(Kind[kind] for kind in stored.kinds)
    return TypedList(name, type_, FixedMembers([]), kinds, stored.similarity, stored.is_inferred)


def _restored(project: Project, policy: StoredPolicy, key: _BatchKey) -> Flow:
    """The flow as the stored policy had it, taking the recorded features as given."""
    variables = {n: Variable(Kind[kind.upper()], n, sha) for n, (kind, sha) in policy.terms.items()}
    known = policy.cards if key.has_old_key else {}
    kinds = {name: own.kind for name, own in variables.items()}
    scope = replace(
        project.scope(kinds | policy_kinds(policy.outputs, policy.decision_tables)),
        hash_card=lambda text: known.get(text) or project.hash_card(text),
        is_decimal=key.revision > 1,
    )
    for name, digest in policy.functions.items():
        if name not in scope.plugins or scope.plugins[name].source_hash != digest:
            raise InputError(
                f"policy {policy.version} calls the plugin function {name} as it was then; "
                "replay with the plugin of that time"
            )

    def compiled(text: str, place: str, kind: Kind | None = None) -> Expression:
        # A card number that was written with no quotes was stored as a bare hash.
        text = _TEXT_OR_TOKEN.sub(lambda found: found[1] or repr(found[0]), text)
        try:
            return compile_expression(text, scope, kind)
        except ExpressionError as error:
            raise InputError(f"policy {policy.version}, {place}: {error}") from None

    rules = []
    for rule in policy.rules:
        when = compiled(rule.when, f"rule {rule.name}", Kind.TRUTH)
        flags = rule.customer_safe, rule.shadow, policy.on_missing.get(rule.name)
        is_binding, sets = rule.name in policy.binding, policy.sets.get(rule.name, {})
        rules.append(Rule(rule.name, when, rule.then, rule.reason, *flags, is_binding, sets))
    loan_inputs = None
    if own := policy.loan_inputs:
        derived = {name: compiled(text, name) for name, text in own.derived.items()}
        loan_inputs = LoanInputs(own.amount_fields, own.term_fields, derived, own.lookup_keys)
    elif key.revision > 1 and policy.lending and policy.lending.pricing:
        raise InputError(f"policy {policy.version} is stored without its loan_inputs")
    exploration = Exploration(*policy.exploration) if policy.exploration else None
    if exploration and key.has_old_key:
        exploration = replace(exploration, share=float(key.was_explored))
    return replace(
        recorded_flow(project, key.flow),
        fields={name: Field(name, "category", ()) for name in key.fields if name in variables},
        features={},
        converts_amount=False,
        variables=variables,
        rules=tuple(rules),
        outputs=policy.outputs,
        decision_tables=policy.decision_tables,
        experiment=None,
        thresholds=dict(policy.thresholds),
        on_invalid=policy.on_invalid,
        exploration=exploration,
        lending=policy.lending,
        loan_inputs=loan_inputs,
        model_on_missing=policy.model_on_missing,
        revision=key.revision,
    )


def _differences(
    audit: Audit,
    again: Decision,
    rules: list[RuleResult],
    rows: dict[str, int | None],
    propensity: float | None,
) -> list[ReplayDifference]:
    d = audit.decision
    parts: list[tuple[str, object, object]] = [
        ("score", d.score, again.score),
        ("outcome", d.outcome, again.outcome),
        *((name, getattr(d, name) or None, getattr(again, name) or None) for name in _CREDIT),
        ("outputs", d.outputs or {}, again.outputs or {}),
        ("table_rows", audit.table_rows or {}, rows),
        ("propensity", audit.propensity, propensity),
        ("rules", _fired(audit.rules), _fired(rules)),
    ]
    differing = [(part, old, new) for part, old, new in parts if old != new]
    if (d.reasons or again.reasons) and not _same_reasons(d, again, {r.name for r in rules}):
        differing.append(("reasons", d.reasons, again.reasons))
    return [ReplayDifference(d.flow, d.event_id, d.decision_id, *own) for own in differing]


def _fired(rules: list[RuleResult]) -> list[str]:
    return sorted(f"{r.name} {r.status} ({r.then}{', shadow' * r.shadow})" for r in rules)


def _same_reasons(recorded: Decision, again: Decision, rules: set[str]) -> bool:
    """Whether the codes and contributions agree, and the rules' texts.

    The wording of a model's reasons belongs to a release, so it is not compared.
    """

    def plain(text: str) -> str:
        return _TOKENS.sub("card", hash_card_numbers(text, lambda _: "card"))

    return len(recorded.reasons) == len(again.reasons) and all(
        (a.code, a.customer_safe) == (b.code, b.customer_safe)
        and abs((a.contribution or 0) - (b.contribution or 0)) <= _SHARE_TOLERANCE
        and (
            b.contribution is not None
            or a.code not in rules
            or mask_long_numbers(plain(a.text)) == mask_long_numbers(plain(b.text))
        )
        for a, b in zip(recorded.reasons, again.reasons, strict=True)
    )
