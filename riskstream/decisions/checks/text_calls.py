"""Finding uses of the text functions that cannot do what their author meant."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator

from riskstream.core.columns import texts
from riskstream.core.expressions.compiler import literal_text
from riskstream.core.expressions.expression import Expression
from riskstream.core.expressions.patterns import Patterns
from riskstream.core.names import plain_name
from riskstream.core.project.model import DerivedFeature, Flow
from riskstream.decisions.checks.comparisons import comparisons, tree_of

_AFFIX_TESTS = ("starts_with", "ends_with", "contains")
_NO_LETTERS = re.compile(r"\\[pPx]\{[^}]*\}|\\x..|\\[pP]?.|\(\?P?<\w+>|\(\?[a-zA-Z-]+")
"""The parts of a pattern in which a capital does not stand for itself."""
_CLASS = re.compile(r"\[[^\]]*\]")
_CAPITALS = re.compile(r"\[(?:[A-Z](?:-[A-Z])?)+\]")
_IGNORES_CASE = re.compile(r"\(\?[a-zA-Z]*i")
_WILDCARD = re.compile(r"%[^%]+%|\*[^*]+\*|\*[.@].*|%[.@].*|\^\w.*|.*\.\*.*")


def hopeless_texts(flow: Flow, condition: Expression) -> Iterator[str]:
    """What is wrong with each written-out text that a function can never give, or never find."""
    plugins = condition.plugins
    for own in comparisons(condition):
        yield from never_given(flow, own.term, own.values, plugins)
    for node in ast.walk(tree_of(condition)):
        match node:
            case ast.Call(func=ast.Name(id=name), args=[first, second]) if name not in plugins:
                items = second.elts if isinstance(second, ast.List | ast.Tuple) else [second]
                written = [text for text in map(literal_text, items) if text is not None]
                is_lower = _is_lower(_calls_behind(flow, first, plugins))
                for text in written:
                    if problem := _never_found(name, text, ast.unparse(first), is_lower):
                        yield problem


def never_given(
    flow: Flow, term: ast.expr, values: Iterable[str], plugins: Collection[str]
) -> Iterator[str]:
    """What is wrong with each of the values that the term, by its functions, can never equal."""
    calls = _calls_behind(flow, term, plugins)
    for text in values if calls else ():
        given = text.lower() if _is_lower(calls) else text
        given = given.strip() if {"trim", "domain"} & calls else given
        given = given.rpartition("@")[2] if "domain" in calls else given
        if given != text:
            yield f"{ast.unparse(term)} is never '{text}'; write '{given}'"


def _calls_behind(flow: Flow, term: ast.expr, plugins: Collection[str]) -> set[str]:
    """The built-in functions that a text has last been through."""
    match term:
        case ast.Call(func=ast.Name(id="lower" | "trim" | "domain" as name), args=[inner]):
            return set() if name in plugins else {name} | _calls_behind(flow, inner, plugins)
        case ast.Name(id=name) if isinstance(feature := flow.features.get(name), DerivedFeature):
            return _calls_behind(flow, tree_of(feature.expression), feature.expression.plugins)
    return set()


def _is_lower(calls: set[str]) -> bool:
    return bool({"lower", "domain"} & calls)


def _never_found(function: str, text: str, subject: str, is_lower: bool) -> str | None:
    if function == "similarity" and not plain_name(text):
        return f"'{text}' is a blank name, so its similarity is always missing"
    if function in _AFFIX_TESTS:
        if is_lower and text != text.lower():
            return f"{subject} has no capitals, so it never has '{text}'; write '{text.lower()}'"
        if _WILDCARD.fullmatch(text):
            return f"{function} has no wildcards, so it looks for '{text}' as it is; use matches"
    if function == "matches":
        if Patterns((text,))(texts(["", "a", " \n", "\ufffd7"])).all():
            return f"the pattern '{text}' is found in any text; look for a stray |, * or ?"
        letters = _NO_LETTERS.sub("", text)
        letters = _CLASS.sub(lambda own: own[0] * bool(_CAPITALS.fullmatch(own[0])), letters)
        if is_lower and letters != letters.lower() and not _IGNORES_CASE.search(text):
            return f"{subject} has no capitals, which '{text}' asks for; write it in lower case"
    return None
