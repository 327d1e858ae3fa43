"""Reads a flow's `outputs`, and the values that decision tables and rules give them."""

import math
from collections.abc import Collection, Mapping
from typing import Literal

from riskstream.core.decision_tables.cells import read_amount
from riskstream.core.decision_tables.table import LOAN_TERMS, OFF, THRESHOLDS, NamedOutput
from riskstream.core.errors import suggest
from riskstream.core.privacy import has_long_number
from riskstream.core.project.sections.fields import check_variable_name
from riskstream.core.project.settings import Setting
from riskstream.core.records import Value

KEYS = ("type", "default", "values")
_TYPES: tuple[Literal["category", "number", "boolean"], ...] = ("category", "number", "boolean")
_MOST_OUTPUTS, _MAX_LENGTH, _LONGEST_MONTHS = 50, 200, 600
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def read_outputs(setting: Setting, variables: Collection[str]) -> dict[str, NamedOutput]:
    outputs: dict[str, NamedOutput] = {}
    for name, entry in setting.entries().items():
        if check_variable_name(entry, name) in (*variables, *THRESHOLDS, *LOAN_TERMS, "note"):
            entry.fail("a field, a feature or a built-in column of decision tables has this name")
        if len(outputs) == _MOST_OUTPUTS:
            entry.fail(f"a flow has at most {_MOST_OUTPUTS} outputs")
        if not entry.is_mapping:
            outputs[name] = NamedOutput(entry.choice(_TYPES))
            continue
        type_, values = entry.only(*KEYS)["type"].choice(_TYPES), tuple(entry["values"].texts())
        if values and type_ != "category":
            entry["values"].fail("only a category lists its values")
        outputs[name] = NamedOutput(type_, None, values)
        if entry["default"]:
            outputs[name] = NamedOutput(
                type_, read_setting(entry["default"], name, outputs), values
            )
    return outputs


def read_setting(setting: Setting, name: str, outputs: Mapping[str, NamedOutput]) -> Value:
    return setting.read(lambda text: read_output(name, text, outputs))


def read_output(
    name: str, text: str, outputs: Mapping[str, NamedOutput], mark: str | None = None
) -> Value:
    """The value of a threshold, a loan's term or one of `outputs`. Raises a ValueError."""
    if name in THRESHOLDS:
        return (
            OFF if text.lower() == OFF else _within(text, mark, 0, 1, "a score from 0 to 1, or off")
        )
    if name == "max_amount":
        return _within(text, mark, 0.01, 1e12, "an amount above 0")
    if name == "max_term":
        if (months := _within(text, mark, 1, _LONGEST_MONTHS, "a number of months")) % 1:
            raise ValueError(f"'{text}' is not a whole number of months")
        return months
    if name in LOAN_TERMS:
        return _within(text, mark, 0, 10 if "%" in text else 1, "a yearly rate, like 9.9%")
    output = outputs[name]
    if output.type == "number":
        return _within(text, mark, -math.inf, math.inf, "a number")
    if output.type == "boolean":
        if text.lower() not in _TRUTHS:
            raise ValueError(f"'{text}' is not true or false")
        return _TRUTHS[text.lower()]
    if output.values and text not in output.values:
        raise ValueError(f"'{text}' is not one of its values{suggest(text, output.values)}")
    if len(text) > _MAX_LENGTH or has_long_number([text]):
        raise ValueError(f"a value has at most {_MAX_LENGTH} characters, and no long number")
    return text


def _within(text: str, mark: str | None, low: float, high: float, what: str) -> float:
    if not low <= (number := read_amount(text, mark)) <= high:
        raise ValueError(f"'{text}' is not {what}")
    return number
