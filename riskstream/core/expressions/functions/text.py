"""The rule functions that read texts: their letters, their parts, and how alike two names are."""

from collections.abc import Callable
from functools import partial

import numpy as np

from riskstream.core.columns import Numbers, Texts, factorize, texts
from riskstream.core.expressions.expression import Kind
from riskstream.core.expressions.functions.registry import RuleFunction, register_function
from riskstream.core.expressions.patterns import Patterns
from riskstream.core.names import plain_name, similarity

_ONE, _TWO = (Kind.TEXT,), (Kind.TEXT, Kind.TEXT)


def _changed(change: Callable[[str], str], column: Texts) -> Texts:
    # Copying the texts to Arrow and back would take longer than this does.
    return texts([change(own) if isinstance(own, str) else None for own in column.tolist()])


def _length(column: Texts) -> Numbers:
    return np.array([len(own) if isinstance(own, str) else None for own in column.tolist()], float)


def _of_pairs(measure: Callable[[str, str], float | None], first: Texts, second: Texts) -> Numbers:
    """`measure` of each pair with both its values. Equal pairs are measured once."""
    places, pairs = factorize(list(zip(first.tolist(), second.tolist(), strict=True)))
    found = [measure(a, b) if isinstance(a, str) and isinstance(b, str) else None for a, b in pairs]
    return np.array(found, float)[places]


def _similarity(first: str, second: str) -> float | None:
    first, second = plain_name(first), plain_name(second)
    return similarity(first, second) if first and second else None


def _affix_test(name: str, test: Callable[[str, str], bool], shape: str) -> RuleFunction:
    return RuleFunction(
        name,
        _TWO,
        partial(_of_pairs, test),
        Kind.TRUTH,
        yields_to_plugin=True,
        read_targets=partial(Patterns.of_affixes, shape),
    )


for _function in (
    RuleFunction("lower", _ONE, partial(_changed, str.lower), Kind.TEXT, yields_to_plugin=True),
    RuleFunction("trim", _ONE, partial(_changed, str.strip), Kind.TEXT, yields_to_plugin=True),
    RuleFunction("length", _ONE, _length, yields_to_plugin=True),
    _affix_test("starts_with", str.startswith, "^%s"),
    _affix_test("ends_with", str.endswith, "%s$"),
    _affix_test("contains", str.__contains__, "%s"),
    RuleFunction(
        "matches", _TWO, None, Kind.TRUTH, yields_to_plugin=True, read_targets=Patterns.checked
    ),
    RuleFunction(
        "similarity",
        _TWO,
        partial(_of_pairs, _similarity),
        yields_to_plugin=True,
        failure="similarity was given a blank name",
    ),
):
    register_function(_function)
