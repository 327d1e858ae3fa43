"""The `roles`, `fields` and `labels` sections of a flow."""

import re
from collections.abc import Mapping, Set
from dataclasses import replace
from difflib import get_close_matches

from riskstream.core.errors import suggest
from riskstream.core.expressions.compiler import RESERVED
from riskstream.core.expressions.expression import DETAILS, Kind
from riskstream.core.paths import overlap
from riskstream.core.project.model import (
    FIELD_KINDS,
    Field,
    FieldOrigin,
    FieldType,
    FlowKind,
    LabelSettings,
)
from riskstream.core.project.sections import arrays
from riskstream.core.project.sections.origins import is_secret, plain_origin, read_origins
from riskstream.core.project.settings import Setting

ROLE_TYPES: dict[str, FieldType] = {
    "id": "entity",
    "time": "time",
    "amount": "number",
    "currency": "category",
    "label": "category",
    "label_time": "time",
    "outcome": "category",
    "card": "card",
}
"""Any other role is an entity."""
HINDSIGHT_ROLES = ("label", "label_time", "outcome")
"""Known only after the decision: read from history files, never from an event."""
PART_KINDS = dict.fromkeys(("first_6", "first_8", "last_4"), Kind.CARD) | {"domain": Kind.EMAIL}
"""What a field's `part` can take, and of which hashed kind of value."""
DEFAULT_BAD = ("1", "true", "yes", "y", "t", "bad", "fraud", "default", "chargeback")
DEFAULT_GOOD = ("0", "false", "no", "n", "f", "good", "legit", "legitimate", "genuine")
DEFAULT_DECLINED = ("decline", "declined", "deny", "denied", "reject", "rejected", "blocked")


def read_roles(setting: Setting, needs_amount: bool, secrets: Set[str]) -> dict[str, Field]:
    """The roles as fields: the known ones in a fixed order, then the other entities."""
    required = {"id", "time", "amount"} if needs_amount else {"id", "time"}
    roles = {}
    for name, entry in setting.entries().items():
        if name not in ROLE_TYPES and (close := get_close_matches(name, ROLE_TYPES, 1, 0.85)):
            entry.fail(f"did you mean the role '{close[0]}'?")
        type_ = ROLE_TYPES.get(name, "entity")
        origins = read_origins(entry, type_, secrets)
        roles[check_variable_name(entry, name)] = Field(name, type_, origins, name in required)
    leading = [name for name in ROLE_TYPES if name in roles]
    return {name: roles[name] for name in [*leading, *roles]}


def read_fields(setting: Setting, secrets: Set[str] = frozenset()) -> dict[str, Field]:
    fields = {}
    for name, entry in setting.entries().items():
        check_variable_name(entry, name)
        fields[name] = _read_field(name, entry, secrets)
        if is_secret(fields[name].origins[0].path, secrets):
            entry.fail("this is a secret field, which is never read")
    return fields


def _read_field(name: str, entry: Setting, secrets: Set[str]) -> Field:
    if not entry.is_mapping:
        return Field(
            name, entry.choice(FIELD_KINDS), (plain_origin(name, entry.choice(FIELD_KINDS)),)
        )
    entry.only("type", "from", "required", "description", "special", "part", *arrays.KEYS)
    type_ = entry["type"].choice(FIELD_KINDS)
    origins: tuple[FieldOrigin, ...] = (plain_origin(name, type_),)
    if entry["from"]:
        origins = read_origins(entry["from"], type_, secrets, allows_arrays=True)
    origins = arrays.with_aggregate(entry, type_, origins, secrets)
    if part := entry["part"]:
        if type_ not in ("category", "entity") or not entry["from"] or entry["agg"]:
            part.fail(
                "it needs the type category or entity, and 'from' with the whole value's path"
            )
        origins = tuple(replace(origin, part=part.choice(PART_KINDS)) for origin in origins)
    required = entry["required"].flag()
    description = entry["description"].optional_text()
    special = _read_special(entry["special"], type_)
    return Field(name, type_, origins, required, description, special)


def _read_special(setting: Setting, type_: FieldType) -> tuple[tuple[float, str], ...]:
    if setting and type_ != "number":
        setting.fail("only a number has special codes")
    codes = {}
    for code, meaning in setting.entries().items():
        if not re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]{1,9})?", code):
            meaning.fail("write each code with its meaning, like -9: No credit record")
        codes[float(code)] = meaning.text()
    return tuple(sorted(codes.items()))


def with_hashed_details(flow: Setting, fields: Mapping[str, Field]) -> dict[str, Field]:
    """The fields, with those that `hashed` names marked as kept only as keyed hashes."""
    graph_code = flow["evidence"]["graph"]["calling_code"]
    given = flow["calling_code"] or graph_code
    code = str(given.whole(1, 999)) if given else ""
    if graph_code and code != str(graph_code.whole(1, 999)):
        given.fail("it differs from the graph's calling_code, so the same phone would not link")
    marked = dict(fields)
    for name, entry in flow["hashed"].entries().items():
        if name == "id" or name not in fields:
            entry.fail(f"the flow has no such role or field{suggest(name, fields.keys() - {'id'})}")
        if fields[name].type != "entity":
            entry.fail(f"only an entity can be hashed, and this is of type {fields[name].type}")
        kind = DETAILS[entry.choice(DETAILS)]
        own_code = code if kind is Kind.PHONE else ""
        marked[name] = replace(fields[name], hashed=kind, calling_code=own_code)
    return marked


def calling_code_of(fields: Mapping[str, Field]) -> str:
    """The calling code that all of a flow's hashed phone numbers share, if it has one."""
    return max((field.calling_code for field in fields.values()), default="")


def check_variable_name(setting: Setting, name: str) -> str:
    """Refuses a name that a field or a feature cannot have, and returns any other."""
    if name in RESERVED:
        setting.fail(f"the name '{name}' is reserved; choose another")
    return setting.check_name(name)


def check_no_leak(flow: Setting, fields: dict[str, Field], hindsight: list[Field]) -> None:
    """Refuses a field that would expose a hashed value, or show the model its own label."""
    guarded = {o.path: f for f in fields.values() if f.kind.is_hashed for o in f.origins}
    guarded |= {origin.path: field for field in hindsight for origin in field.origins}
    for field in fields.values():
        for origin in field.origins:
            owner = guarded.get(origin.path, field)
            kind = PART_KINDS[origin.part] if origin.part else field.kind
            entry = flow["roles"][field.name] or flow["fields"][field.name]
            if owner is not field and not (owner.kind.is_hashed and owner.kind is kind):
                entry.fail(f"'{origin.path}' holds the {owner.name}, so nothing else may read it")
            if kind is Kind.CARD and origin.part and owner is field:
                entry.fail(f"no card is read from '{origin.path}'; give 'from' the card's own path")
            if origin.aggregate:
                _check_items_do_not_leak(flow["fields"][field.name], origin, guarded)


def _check_items_do_not_leak(
    entry: Setting, origin: FieldOrigin, guarded: Mapping[str, Field]
) -> None:
    for path, owner in guarded.items():
        if any(overlap(path, own) for own in origin.paths):
            entry.fail(f"'{path}' holds the {owner.name}, so nothing else may read it")


def read_label_settings(flow: Setting, kind: FlowKind, roles: dict[str, Field]) -> LabelSettings:
    labels = flow["labels"].only("bad", "good", "blank", "declined", "sources")

    def values(key: str) -> frozenset[str]:
        return frozenset(text.casefold() for text in labels[key].texts())

    bad, good = values("bad"), values("good")
    if both := bad & good:
        labels["good"].fail(f"'{min(both)}' is also listed as bad")
    delay_us = flow["label_delay"].duration("7d" if kind == "payments" else "180d")
    maturity_us = delay_us if kind == "payments" else None
    if maturity := flow["label_maturity"]:
        if kind == "credit":
            maturity.fail("a loan with no label is never taken to be good; remove this key")
        maturity_us = maturity.duration(None)
    blank = labels["blank"].choice(("unknown", "unreported"), "unreported")
    return LabelSettings(
        label=roles.get("label"),
        label_time=roles.get("label_time"),
        outcome=roles.get("outcome"),
        bad=bad or frozenset(DEFAULT_BAD) - good,
        good=good or frozenset(DEFAULT_GOOD) - bad,
        declined=values("declined") or frozenset(DEFAULT_DECLINED),
        blank_is_unknown=blank == "unknown",
        sources=tuple(labels["sources"].texts()),
        delay_us=delay_us,
        maturity_us=maturity_us,
    )
