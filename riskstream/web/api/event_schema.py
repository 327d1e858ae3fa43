"""A flow's events and its champion, described for the OpenAPI document."""

from dataclasses import replace
from typing import Any

import numpy as np

from riskstream.core.paths import WILDCARD, array_path, split_at_item
from riskstream.core.project.model import PLAIN_ITEM, Field, FieldOrigin, FieldType, Flow
from riskstream.core.readers.fields.items import MAX_ITEMS
from riskstream.core.readers.fields.mapping import MAX_AMOUNT
from riskstream.core.readers.fields.values import MAX_TEXT_LENGTH
from riskstream.drift.reference import DriftReference
from riskstream.inference.registry.model import Model, ModelInput

Schema = dict[str, Any]
_TEXT: Schema = {"type": ["string", "number"], "maxLength": MAX_TEXT_LENGTH}
_TYPES: dict[FieldType, Schema] = {
    "number": {"type": ["number", "string", "object"]},
    "category": _TEXT | {"type": ["string", "number", "boolean"]},
    "boolean": {"type": ["boolean", "integer", "string"]},
    "time": {"type": ["string", "number", "array"]},
    "entity": _TEXT,
    "card": _TEXT,
}
_EXAMPLES: dict[FieldType, object] = {"number": 25, "boolean": True, "time": "2025-03-01T12:00:00Z"}


def event_schema(flow: Flow) -> Schema:
    """The JSON Schema of a flow's events, under the producer's own field names."""
    schema: Schema = {"type": "object", "properties": {}}
    example: Schema = {}
    whole = {o.path for field in flow.fields.values() for o in field.origins if not o.part}
    for field in (flow.message_id, *flow.fields.values()):
        if field.origins[0].part and field.origins[0].path in whole:
            continue
        for origin in field.origins:
            if origin.aggregate:
                _place_array(schema, field, origin)
            else:
                _place(schema, origin.path, _described(field, origin))
            if origin.time_of_day:
                about = f"The time of day of {origin.path}, like 14:30."
                _place(schema, origin.time_of_day, {"description": about})
        if field.required:
            first, *others = (
                _requiring(array_path(o.path) if o.aggregate else o.path) for o in field.origins
            )
            if not others and "." not in field.origins[0].path:
                schema.setdefault("required", []).extend(first["required"])
            else:
                schema.setdefault("allOf", []).append({"anyOf": [first, *others]})
        if field.origins[0].aggregate:
            _add_example_items(example, field)
            continue
        *parents, name = field.origins[0].path.split(".")
        inner = example
        for parent in parents:
            inner = inner.setdefault(parent, {}) if isinstance(inner, dict) else inner
        if isinstance(inner, dict) and not field.origins[0].time_format:
            inner[name] = _EXAMPLES.get(field.type, f"{field.name}-1")
    for path, values in flow.accept.items():
        about = f"Only these are decided: {', '.join(sorted(values))}."
        _place(schema, path, {"description": about})
    return schema | {"examples": [example]}


def _described(field: Field, origin: FieldOrigin) -> Schema:
    """The schema of one of the places from which a field is read."""
    notes = [field.description or f"The {field.name}."]
    if origin.minor_units:
        notes.append("In minor units, such as cents.")
    if field.type == "time":
        notes.append(f"As {origin.time_format or 'RFC 3339, or seconds since 1970'}.")
    if field.kind.is_hashed:
        notes.append("Hashed as it is read.")
    notes += [f"{code:g} means: {meaning}." for code, meaning in field.special]
    schema = _TYPES[field.type] | {"description": " ".join(notes)}
    if field.name == "amount" and not origin.minor_units:
        schema |= {"minimum": -MAX_AMOUNT, "maximum": MAX_AMOUNT}
    may_be_null = not field.required or len(field.origins) > 1
    return schema | {"type": [*schema["type"], "null"]} if may_be_null else schema


def _place(schema: Schema, path: str, leaf: Schema) -> None:
    """Adds `leaf` to the schema at a dotted path."""
    for key in path.split("."):
        if key == WILDCARD:
            schema.update(type=["array", "string", "null"], maxItems=MAX_ITEMS)
            schema = schema.setdefault("items", {})
        else:
            schema = schema.setdefault("properties", {}).setdefault(key, {})
    schema.update(leaf)


def _place_array(schema: Schema, field: Field, origin: FieldOrigin) -> None:
    """Adds an array, with what the aggregate and its `where` read of each item."""
    assert origin.aggregate
    items, inside = split_at_item(origin.path)
    function, where = origin.aggregate.function, origin.aggregate.where
    for own in origin.aggregate.item_fields:
        for source in own.origins:
            if inside or source.path != PLAIN_ITEM:
                _place(schema, f"{items}.{source.path}", _described(own, source))
    if function == "count" or (function == "any" and where and not inside):
        _place(schema, origin.path, {})
    else:
        of_item = replace(field, required=False, description=f"An item's value for {field.name}.")
        _place(schema, origin.path, _described(of_item, origin))


def _add_example_items(example: Schema, field: Field) -> None:
    """Adds an empty array, which suits every `where`, or one item if the field needs a value."""
    origin = field.origins[0]
    needs_item = field.required and field.aggregate and not field.aggregate.where
    value = _EXAMPLES[field.type] if needs_item and not origin.time_format else None
    path = origin.path if value else array_path(origin.path)
    nested: Any = value or []
    for key in reversed(path.split(".")):
        nested = [nested] if key == WILDCARD else {key: nested}
    example.update(_merged(example, nested))


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    if isinstance(old, list) and isinstance(new, list):
        return [_merged(old[0], new[0])] if old and new else old or new
    return new


def _requiring(path: str) -> Schema:
    """A schema that requires a dotted path, whether nested or as one key with dots in it."""
    first, _, rest = path.partition(".")
    if not rest:
        return {"required": [first]}
    return {
        "anyOf": [
            {"required": [path]},
            {"required": [first], "properties": {first: _requiring(rest)}},
        ]
    }


def model_facts(flow: Flow, model: Model, reference: DriftReference | None) -> Schema:
    """A model and its inputs, as the document's `x-model`.

    The document is public, so ranges are rounded and no category is named.
    """
    known = {}
    if reference:
        known = {item.name: reference.values[n] for n, item in enumerate(reference.inputs)}

    def described(item: ModelInput) -> Schema:
        facts: Schema = {"name": item.name, "description": flow.variables[item.name].description}
        facts["source"] = "event" if item.name in flow.fields else "computed"
        if item.categories is not None:
            return facts | {"type": "category", "categories": len(item.categories)}
        values = known.get(item.name, np.empty(0))
        values = values[np.isfinite(values)]
        ends = np.quantile(values, [0.01, 0.99]).tolist() if len(values) else []
        return facts | {"type": "number", "usual_range": [float(f"{e:.2g}") for e in ends] or None}

    manifest = model.manifest
    return {
        "name": model.name,
        "version": manifest.version,
        "kind": manifest.kind,
        "trained_at": manifest.created_at,
        "inputs": list(map(described, manifest.inputs)),
    }
