"""A policy's version, and the form in which the model store keeps it for replays."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import astuple, replace

import msgspec

from riskstream.core.expressions.compiler import compile_expression
from riskstream.core.expressions.expression import Expression, ExpressionError, Kind
from riskstream.core.expressions.list_tests import read_members
from riskstream.core.privacy import KEYED_HASH, has_long_number, hash_card_numbers
from riskstream.core.project.hashed_lists import hidden_members, list_readers
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.sections.features import stable_hash
from riskstream.core.records import Outcome, Value
from riskstream.inference.registry.store import (
    StoredListType,
    StoredLoanInputs,
    StoredPolicy,
    StoredRule,
)


def policy_version(project: Project, flow: Flow, thresholds: Mapping[Outcome, float]) -> str:
    """A hash of every setting that can change an outcome, but for the model.

    A setting that is left out adds nothing, so a project keeps its versions in later releases.
    """
    on_missing = _on_missing(flow), flow.model_on_missing
    others = _list_types(project, flow), flow.outputs, flow.decision_tables, *_actions(flow)
    # Members go through the keyed hash, so the version says nothing about a card number.
    return stable_hash(
        *map(str, _stored_rules(project, flow)),
        *((name, _hashed_members(project, name)) for name in _lists(project, flow)),
        thresholds,
        flow.on_invalid,
        flow.exploration,
        project.zone,
        *((name, variable.definition) for name, variable in flow.variables.items()),
        *([msgspec.json.encode(flow.lending)] if flow.lending else []),
        *([on_missing] if any(on_missing) else []),
        *_plugin_hashes(flow).items(),
        *(("binding", name) for name in _binding(flow)),
        *((place, msgspec.json.encode(own)) for place, own in enumerate(others) if own),
    )


def stored_policy(
    project: Project, flow: Flow, thresholds: Mapping[Outcome, float], version: str
) -> StoredPolicy:
    tokens = _card_tokens(project, flow)
    numbers = {text: hashed for text, hashed in tokens.items() if has_long_number([text])}
    sets, adds = _actions(flow)
    return StoredPolicy(
        version=version,
        rules=[_without(numbers, rule) for rule in _stored_rules(project, flow)],
        lists={name: hidden_members(project, name) for name in _lists(project, flow)},
        thresholds=dict(thresholds),
        on_invalid=flow.on_invalid,
        exploration=astuple(flow.exploration) if flow.exploration else None,
        timezone=str(project.zone),
        terms={name: (v.kind.name.lower(), v.definition) for name, v in flow.variables.items()},
        card_key=project.hash_card.key_id,
        cards={text: hashed for text, hashed in tokens.items() if text not in numbers},
        lending=flow.lending,
        on_missing=_on_missing(flow),
        model_on_missing=flow.model_on_missing,
        loan_inputs=_stored_loan_inputs(project, flow),
        functions=_plugin_hashes(flow),
        binding=_binding(flow),
        list_types=_list_types(project, flow),
        outputs=dict(flow.outputs),
        decision_tables=flow.decision_tables,
        sets=sets,
        adds=adds,
    )


def _without(numbers: Mapping[str, str], rule: StoredRule) -> StoredRule:
    """The rule, with the cards of unknown issuers hashed too."""
    for text, hashed in numbers.items():
        whole = rf"(?<!\w){re.escape(text)}(?!\w)"
        rule = msgspec.structs.replace(rule, when=re.sub(whole, hashed, rule.when))
    return rule


def _actions(
    flow: Flow,
) -> tuple[dict[str, dict[str, Value]], dict[str, list[tuple[str, str, int | None]]]]:
    """By rule, what it sets and what it adds."""
    adds = {r.name: [(a.list_name, a.value.text, a.for_us) for a in r.adds] for r in flow.rules}
    sets = {rule.name: dict(rule.sets) for rule in flow.rules if rule.sets}
    return sets, {name: own for name, own in adds.items() if own}


def _list_types(project: Project, flow: Flow) -> dict[str, StoredListType]:
    names = {own.list_name for _, expression in _readers(flow) for own in expression.lookups}
    types = {}
    for name in sorted(names):
        own = project.typed_lists[name]
        flags = sorted(kind.name for kind in own.kinds), bool(own.managed), own.is_inferred
        types[name] = StoredListType(
            own.type.name, *flags, own.least_similarity, own.type.calling_code
        )
    return types


def _hashed_members(project: Project, name: str) -> list[str]:
    purpose = name, Kind.CARD, project.hash_card.key_id, ""  # As the compiler reads it for a card.
    return sorted(read_members(project.lists[name], project.hash_card, purpose).values())


def _binding(flow: Flow) -> list[str]:
    return [rule.name for rule in flow.rules if rule.is_binding]


def _plugin_hashes(flow: Flow) -> dict[str, str]:
    """Those of the functions that deciding calls. A recorded feature needs none to be replayed."""
    derived = flow.loan_inputs.derived.values() if flow.loan_inputs else ()
    expressions = (*derived, *(rule.when for rule in flow.rules))
    return {name: digest for own in expressions for name, digest in own.plugins.items()}


def _on_missing(flow: Flow) -> dict[str, Outcome]:
    return {rule.name: rule.on_missing for rule in flow.rules if rule.on_missing}


def _stored_loan_inputs(project: Project, flow: Flow) -> StoredLoanInputs | None:
    if not (own := flow.loan_inputs):
        return None
    derived = {n: hash_card_numbers(e.text, project.hash_card) for n, e in own.derived.items()}
    return StoredLoanInputs(own.amount_fields, own.term_fields, derived, own.lookup_keys)


def _card_tokens(project: Project, flow: Flow) -> dict[str, str]:
    """The hash of each value that rules compare with a card and that is no card number."""
    found: dict[str, str] = {}

    def note(text: str) -> str:
        hashed = project.hash_card(text)
        if text != hashed and hash_card_numbers(text, project.hash_card) == text:
            found[text] = hashed
        return hashed

    kinds = flow.rule_kinds
    scope = project.scope(kinds)
    # Long numbers are left out, as a stored list has them hashed. That also spares most of the
    # work.
    short = {
        name: frozenset(filter(None, read_members(own, _if_token, (name, "tokens")).values()))
        for name, own in scope.lists.items()
    }
    scope = replace(scope, lists=short, hash_card=note)
    for rule in flow.rules:
        if any(kinds.get(name) is Kind.CARD for name in rule.when.names):
            with suppress(ExpressionError):  # Normalising can take a text past its limit.
                compile_expression(rule.when.text, scope)
    return dict(sorted(found.items()))


def _if_token(member: str) -> str:
    return "" if KEYED_HASH.fullmatch(member) or has_long_number([member]) else member


def _readers(flow: Flow) -> Iterator[tuple[str, Expression]]:
    """All of this policy that may read a list. An experiment's rules are another policy's."""
    return list_readers(replace(flow, experiment=None) if flow.experiment else flow)


def _lists(project: Project, flow: Flow) -> list[str]:
    """The names of the lists in the project file that it reads."""
    names = {name for _, expression in _readers(flow) for name in expression.lists}
    return sorted(names & project.lists.keys())


def _stored_rules(project: Project, flow: Flow) -> list[StoredRule]:
    def hidden(text: str) -> str:
        return hash_card_numbers(text, project.hash_card)

    return [
        StoredRule(r.name, hidden(r.when.text), r.then, hidden(r.reason), r.customer_safe, r.shadow)
        for r in flow.rules
    ]
