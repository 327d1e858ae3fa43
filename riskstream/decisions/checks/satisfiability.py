"""Finding conditions that can never be true, or never false.

Each term that is compared with written-out values is given every value that could make a
difference, and the condition is evaluated on all their combinations. Anything else is taken to be
free to be true or false, so a finding is certain, though not every such condition is found.
"""

import ast
import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from riskstream.core.expressions.compiler import compile_expression
from riskstream.core.expressions.expression import Expression, ExpressionError, Kind, Scope
from riskstream.core.expressions.functions.buckets import DEFAULT_COUNT
from riskstream.core.expressions.functions.registry import FUNCTIONS
from riskstream.core.project.model import DerivedFeature, Flow
from riskstream.core.project.windows import Window
from riskstream.decisions.checks.comparisons import Comparison, comparisons, split_chain, tree_of
from riskstream.decisions.checks.text_calls import hopeless_texts

_MOST_COMBINATIONS = 20_000


class _Range(NamedTuple):
    """The values that a number can have."""

    low: float = -math.inf
    high: float = math.inf
    is_whole: bool = False

    def __str__(self) -> str:
        whole = "a whole number " * self.is_whole
        end = f"to {self.high:.12g}" if self.high < math.inf else "up"
        return f"{whole}from {self.low:g} {end}"


_SHARE, _COUNT, _SIZE = _Range(0, 1), _Range(0, is_whole=True), _Range(0)
_OF_FUNCTIONS = {
    "hour": _Range(0, 23, True),
    "weekday": _Range(1, 7, True),
    "day": _Range(1, 31, True),
    "month": _Range(1, 12, True),
    "length": _COUNT,
    "similarity": _SHARE,
    **dict.fromkeys(("abs", "sqrt", "distance_km"), _SIZE),
}
_OF_AGGREGATES = {
    "bad_share": _SHARE,
    **dict.fromkeys(("count", "distinct", "bad_count", "bad_run"), _COUNT),
    **dict.fromkeys(("std", "since_first", "since_last", "since_last_bad"), _SIZE),
    **dict.fromkeys(("since_last_good", "bad_run_age"), _SIZE),
}


def constant_parts(flow: Flow, condition: Expression) -> Iterator[str]:
    """What is wrong with each comparison that has one result only, or else with the whole."""
    yield from hopeless_texts(flow, condition)
    has_found, plugins = False, condition.plugins
    for own in comparisons(condition):
        span = _range_of(flow, own.term, plugins)
        results = _Abstraction(flow, plugins).results(own.node)
        is_percent = span == _SHARE and any(float(text) > 1 for text in own.values)
        if results is not None and (True not in results or (is_percent and False not in results)):
            why = f", as {ast.unparse(own.term)} is {span}" if span != _Range() else ""
            why = ", as it is required" if own.tests_missing else why
            has_found = True
            yield f"'{own.text}' is {'always' if True in results else 'never'} true{why}"
        elif isinstance(own.node.ops[0], ast.In | ast.NotIn) and span != _Range():
            for text in (text for text in own.values if not span.low <= float(text) <= span.high):
                yield f"{ast.unparse(own.term)} is never {text}, as it is {span}"
    if not has_found and condition.names:
        results = _Abstraction(flow, plugins).results(tree_of(condition))
        if results is not None and True not in results:
            yield "its conditions contradict each other, so it is never true"
        elif results == {True} and isinstance(tree_of(condition), ast.BoolOp):
            yield "one of its conditions always holds, so it is true for every event"


def _range_of(flow: Flow, term: ast.expr, plugins: Collection[str]) -> _Range:
    match term:
        case ast.Name(id="score"):
            return _SHARE
        case ast.Call(func=ast.Name(id=function)) if function in plugins:
            return _Range()
        case ast.Call(func=ast.Name(id="bucket"), args=[_, ast.Constant(value=int() as count), *_]):
            return _Range(0, count - 1, True)
        case ast.Call(func=ast.Name(id="bucket")):
            return _Range(0, DEFAULT_COUNT - 1, True)
        case ast.Call(func=ast.Name(id=function)):
            return _OF_FUNCTIONS.get(function, _Range())
        case ast.Name(id=name) if isinstance(feature := flow.features.get(name), Window):
            return _OF_AGGREGATES.get(feature.aggregate, _Range())
        case ast.Name(id=name) if isinstance(feature := flow.features.get(name), DerivedFeature):
            return _range_of(flow, tree_of(feature.expression), feature.expression.plugins)
    return _Range()


class _Abstraction:
    """One condition with a fresh variable in place of each term, and the values to try for each."""

    def __init__(self, flow: Flow, plugins: Collection[str]) -> None:
        self._flow, self._plugins = flow, plugins
        self._terms: dict[str, tuple[str, ast.expr, Kind]] = {}
        self._written: dict[str, set[str]] = defaultdict(set)

    def results(self, node: ast.expr) -> set[bool] | None:
        """Which of true and false the condition can be. None if that is too much work to tell."""
        text = ast.unparse(self._rewritten(node))
        try:
            values = {name: self._values(name, *own) for name, *own in self._terms.values()}  # type: ignore[arg-type]
            kinds = {name: kind for name, _, kind in self._terms.values()}
            condition = compile_expression(text, Scope(kinds))
        except (ExpressionError, ValueError):  # Such as a time that is compared with a text.
            return None
        if (size := math.prod(map(len, values.values()))) > _MOST_COMBINATIONS:
            return None
        rows = zip(*product(*values.values()), strict=True)
        columns = {
            name: np.array(own, object if kinds[name] is Kind.TEXT else float)
            for name, own in zip(values, rows, strict=True)
        }
        truths = condition.evaluate(columns, size)
        return {bool(truth) for truth in np.unique(truths[~np.isnan(truths)])}

    def _rewritten(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.BoolOp(op=op, values=parts):
                return ast.BoolOp(op, list(map(self._rewritten, parts)))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return ast.UnaryOp(ast.Not(), self._rewritten(operand))
            case ast.Compare():
                return ast.BoolOp(ast.And(), list(map(self._compared, split_chain(node))))
            case ast.Constant() | ast.Name(id="true" | "false"):
                return node
        return self._variable(node, Kind.TRUTH)

    def _compared(self, own: Comparison) -> ast.expr:
        kind = self._kind(own)
        is_empty = isinstance(own.node.comparators[0], ast.List | ast.Tuple) and not own.values
        if kind not in (Kind.NUMBER, Kind.TEXT) or not (
            own.values or own.tests_missing or is_empty
        ):
            return self._variable(own.node, Kind.TRUTH)
        name = self._variable(own.term, kind)
        self._written[name.id].update(own.values)
        sides = [
            name if side is own.term else side for side in (own.node.left, *own.node.comparators)
        ]
        return ast.Compare(sides[0], own.node.ops, sides[1:])

    def _kind(self, own: Comparison) -> Kind:
        """The kind of the term. One that may be a time is taken for one, and so is left alone."""
        match own.term:
            case ast.Name(id=name) if name in self._flow.variables:
                return self._flow.variables[name].kind
            case ast.Call(func=ast.Name(id=name)) if name in FUNCTIONS.keys() - self._plugins:
                return FUNCTIONS[name].gives
        has_text = any(isinstance(getattr(n, "value", 0), str) for n in ast.walk(own.node))
        return Kind.TIME if has_text else Kind.NUMBER

    def _variable(self, term: ast.expr, kind: Kind) -> ast.Name:
        fresh = f"term_{len(self._terms)}"
        return ast.Name(self._terms.setdefault(ast.unparse(term), (fresh, term, kind))[0])

    def _values(self, name: str, term: ast.expr, kind: Kind) -> list[Any]:
        field = self._flow.fields.get(ast.unparse(term))
        may_be_missing = not field or not field.required or bool(field.special)
        if kind is Kind.TRUTH:
            return [0, 1, math.nan]
        if kind is Kind.TEXT:
            return [*self._written[name], "\0", *[None] * may_be_missing]
        span = _range_of(self._flow, term, self._plugins)
        marks = sorted({0, *map(float, self._written[name]), *filter(math.isfinite, span[:2])})
        points = {*marks, *((a + b) / 2 for a, b in pairwise(marks))}
        points |= {2 * marks[0] - 1, 2 * marks[-1] + 1}
        if span.is_whole:
            points = {whole(point) for point in points for whole in (math.floor, math.ceil)}
        return [*(p for p in points if span.low <= p <= span.high), *[math.nan] * may_be_missing]
