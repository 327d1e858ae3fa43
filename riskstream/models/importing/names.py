"""Matching the names of a foreign model's inputs to a flow's fields and features."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from riskstream.core.errors import InputError, name_some, suggest
from riskstream.core.project.model import Flow


class Match(NamedTuple):
    """The variable behind one of a model's inputs."""

    variable: str
    dummy: str | None = None
    """If the input is one of the variable's one-hot columns, the value that it marks."""


def match_names(flow: Flow, names: Sequence[str]) -> list[Match]:
    """Finds each name among the variables, their columns, or their one-hot columns."""
    spellings = {name: name for name in flow.variables}
    for field in flow.fields.values():
        for origin in field.origins:
            if not origin.aggregate and not origin.part:  # Or its path does not say which is meant.
                spellings.setdefault(origin.path, field.name)
    for text, name in list(spellings.items()):
        spellings.setdefault(folded(text), name)
    found = {name: _match(flow, spellings, name) for name in names}
    if unknown := [name for name, match in found.items() if not match]:
        hint = suggest(unknown[0], flow.model_inputs)
        raise InputError(
            f"the model needs {name_some([repr(name) for name in unknown])}, which the flow has no "
            f"field or feature for{hint}{'' if hint.endswith('?') else '.'} Add what is "
            "lacking to the project file, or name the model's inputs in its order with --inputs"
        )
    matches = [match for name in names if (match := found[name])]
    for name, match in zip(names, matches, strict=True):
        _check_allowed(flow, name, match.variable)
    return matches


def folded(name: str) -> str:
    """A name without what libraries and exports change in it: case, spaces and signs."""
    return re.sub(r"[\W_]+", "_", name).strip("_").casefold()


def _match(flow: Flow, spellings: dict[str, str], name: str) -> Match | None:
    if variable := spellings.get(name) or spellings.get(folded(name)):
        return Match(variable)
    for sign in reversed(list(re.finditer("[_=]", name))):
        stem, value = name[: sign.start()], name[sign.end() :]
        variable = spellings.get(stem) or spellings.get(folded(stem))
        # Not a number's: amount_30 is far more likely a feature that the flow lacks.
        if variable and value and flow.variables[variable].kind.is_text:
            return Match(variable, value)
    return None


def _check_allowed(flow: Flow, name: str, variable: str) -> None:
    if variable in flow.model_inputs:
        return
    if variable in flow.protected:
        why = (
            "is a protected attribute, or is computed from one; if the law lets you use it, allow "
        )
        why += "it under the flow's protected"
    elif variable in flow.fields and flow.fields[variable].type in ("entity", "card", "time"):
        why = f"is of the type {flow.fields[variable].type}, which no model is given; map the "
        why += "column as a category or a number too, and name that with --inputs"
    else:
        why = "the flow keeps from its models; see model.exclude"
    raise InputError(f"the model needs '{name}', which {why}")
