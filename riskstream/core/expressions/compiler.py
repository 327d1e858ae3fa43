"""Turns an expression's text into type-checked column operations.

Nothing in the text is run: each allowed node of its syntax tree maps to a step, and any other node
is refused.
"""

import ast
import math
import operator
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from riskstream.core.errors import suggest
from riskstream.core.expressions import decimals, steps
from riskstream.core.expressions.calls import TOO_LARGE, Calls, TypedStep, step_of
from riskstream.core.expressions.expression import (
    DETAILS,
    Expression,
    ExpressionError,
    Kind,
    Scope,
)
from riskstream.core.expressions.list_tests import ListLookup, read_members
from riskstream.core.expressions.slips import first_slip
from riskstream.core.expressions.steps import Operation
from riskstream.core.expressions.syntax import literal_text, on_one_line, parse_expression
from riskstream.core.personal_details import hash_detail
from riskstream.core.privacy import CardHasher, hash_card_numbers
from riskstream.core.times import parse_moment

__all__ = ["RESERVED", "compile_expression", "literal_text", "parse_expression"]

RESERVED = frozenset({"true", "false", "missing", "null", "score", "event_id"})

_ARITHMETIC: dict[type[ast.operator], tuple[Callable[..., Any], Callable[..., Any], str]] = {
    ast.Add: (decimals.add, np.add, TOO_LARGE),
    ast.Sub: (decimals.subtract, np.subtract, TOO_LARGE),
    ast.Mult: (decimals.multiply, np.multiply, TOO_LARGE),
    ast.Div: (decimals.divide, np.divide, "division by zero"),
    ast.Mod: (decimals.remainder, np.mod, "division by zero"),
}
"""Each operator in decimal and in plain floats, and why its result can be missing."""
_EQUALITY = {ast.Eq: operator.eq, ast.NotEq: operator.ne}
_COMPARISONS: dict[Any, Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    **_EQUALITY,
}


def compile_expression(text: str, scope: Scope, expect: Kind | None = None) -> Expression:
    """Compiles a text, or raises an `ExpressionError`. `expect` is the kind that it must give."""
    tree = parse_expression(text, scope.plugins)
    compiler = _Compiler(scope, on_one_line(text))
    typed = compiler.compile(tree)
    if expect not in (None, typed.kind):
        raise ExpressionError(f"it must be {expect.value}, but it is {typed.kind.value}")
    names, list_kinds = frozenset(compiler.names), frozenset(compiler.list_kinds)
    lookups = tuple(compiler.lookups.values())
    lists = frozenset({*(name for name, _ in list_kinds), *(own.list_name for own in lookups)})
    text = ast.unparse(tree)
    uses_zone = compiler.uses_zone or compiler.calls.uses_zone
    plugins = dict(sorted(compiler.calls.plugins.items()))
    return Expression(
        text, typed.kind, names, lists, uses_zone, typed.step, list_kinds, plugins, lookups
    )


class _Compiler:
    """Walks one expression's syntax tree, and notes which variables, lists and zone it uses."""

    def __init__(self, scope: Scope, text: str) -> None:
        self._scope, self._text = scope, text
        self.names: set[str] = set()
        self.list_kinds: set[tuple[str, Kind]] = set()
        self.uses_zone = False
        self.calls = Calls(scope, self.compile)
        self.lookups: dict[str, ListLookup] = {}

    def compile(self, node: ast.expr) -> TypedStep:
        match node:
            case ast.Constant(value=bool() as truth):
                return TypedStep(Kind.TRUTH, steps.Constant((), float(truth)))
            case ast.Name(id="true" | "false" as word):
                return TypedStep(Kind.TRUTH, steps.Constant((), float(word == "true")))
            case ast.Constant(value=int() | float() as number):
                return TypedStep(
                    Kind.NUMBER, steps.Constant((), self._read(str(number), Kind.NUMBER))
                )
            case ast.Constant(value=str() as text):
                return TypedStep(Kind.TEXT, steps.Constant((), text))
            case ast.Constant(value=None) | ast.Name(id="missing" | "null"):
                raise ExpressionError("test for a missing value with 'is missing'")
            case ast.Name(id=name):
                return self._name(name)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return TypedStep(Kind.TRUTH, steps.Not((self._compile_as(operand, Kind.TRUTH),)))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._arithmetic(np.negative, TOO_LARGE, operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                in_decimal, in_floats, failure = _ARITHMETIC[type(op)]
                apply = in_decimal if self._scope.is_decimal else in_floats
                return self._arithmetic(apply, failure, left, right)
            case ast.BoolOp(op=op, values=operands):
                combine = steps.AllOf if isinstance(op, ast.And) else steps.AnyOf
                parts = tuple(self._compile_as(operand, Kind.TRUTH) for operand in operands)
                return TypedStep(Kind.TRUTH, combine(parts))
            case ast.Compare(left=left, ops=ops, comparators=rest):
                pairs = zip(ops, pairwise([left, *rest]), strict=True)
                tests = tuple(self._test(op, *sides) for op, sides in pairs)
                return TypedStep(Kind.TRUTH, steps.AllOf(tests) if len(tests) > 1 else tests[0])
            case ast.IfExp(test=test, body=body, orelse=orelse):
                kind, a, b = self._alike(body, orelse)
                return TypedStep(kind, steps.Choose((self._compile_as(test, Kind.TRUTH), a, b)))
            case ast.Call(func=ast.Name(id="coalesce"), args=[first, fallback], keywords=[]):
                kind, a, b = self._alike(first, fallback)
                return TypedStep(kind, steps.Coalesce((a, b)))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self.calls.compile(name, arguments)
            case ast.Call(func=ast.Name(id=name)):
                raise ExpressionError(f"give the arguments of {name} in order, without names")
            case ast.List():
                raise ExpressionError(f"to compare a value with {ast.unparse(node)}, write 'in'")
        refusal = f"'{ast.unparse(node)}' is not part of the rule language"
        raise ExpressionError(first_slip(self._text) or refusal)

    def _compile_as(self, node: ast.expr, kind: Kind) -> Operation:
        """Compiles a node that must be of this kind."""
        return step_of(node, self.compile(node), kind)

    def _name(self, name: str) -> TypedStep:
        if name not in self._scope.kinds:
            hint = suggest(name, self._scope.kinds)
            if name.lower() in ("true", "false"):
                hint = f"; write '{name.lower()}'"
            elif name in self._scope.lists or name in self._scope.typed_lists:
                hint = f"; it is a list, which only goes after 'in', as in 'x in {name}'"
            elif name.isupper() and "did you mean" not in hint:
                hint = f"; if it is a text, put it in quotes, or else{hint[1:] or ' define it'}"
            raise ExpressionError(f"unknown name '{name}'{hint}")
        self.names.add(name)
        kind = self._scope.kinds[name]
        return TypedStep(kind, steps.Named((), name, kind.is_text))

    def _arithmetic(self, apply: Callable[..., Any], failure: str, *nodes: ast.expr) -> TypedStep:
        operands = tuple(self._compile_as(node, Kind.NUMBER) for node in nodes)
        return TypedStep(Kind.NUMBER, steps.Calculate(operands, apply, failure))

    def _test(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> Operation:
        """Compiles one comparison, `in` or `is missing`."""
        step: Operation
        if isinstance(op, ast.Is | ast.IsNot):
            if ast.unparse(right) not in ("missing", "null", "None"):
                raise ExpressionError("'is' only goes with 'missing'; compare values with ==")
            step = steps.IsMissing((self.compile(left).step,))
        elif isinstance(op, ast.In | ast.NotIn):
            item = self.compile(left)
            if lookup := self._lookup(left, item, right):
                step = steps.Opaque((), lookup.step, lookup.text)
            else:
                step = steps.Member((item.step,), self._members(right, item.kind))
        else:
            kind, a, b = self._alike(left, right)
            if kind not in (Kind.NUMBER, Kind.TIME) and type(op) not in _EQUALITY:
                raise ExpressionError(f"'{ast.unparse(left)}' is {kind.value}, which has no order")
            step = steps.Compare((a, b), _COMPARISONS[type(op)])
        return steps.Not((step,)) if isinstance(op, ast.IsNot | ast.NotIn) else step

    def _lookup(self, left: ast.expr, item: TypedStep, right: ast.expr) -> ListLookup | None:
        """The look-up, if `right` names a list whose type takes the item."""
        scope = self._scope
        if not isinstance(right, ast.Name) or not (matcher := scope.typed_lists.get(right.id)):
            return None
        if refusal := matcher.refusal(item.kind):
            if right.id in scope.lists:
                return None
            raise ExpressionError(f"'{ast.unparse(left)}' is {item.kind.value}, but {refusal}")
        text = f"{hash_card_numbers(ast.unparse(left), scope.hash_card)} in {right.id}"
        names = frozenset(n.id for n in ast.walk(left) if isinstance(n, ast.Name)) & self.names
        variable = left.id if isinstance(left, ast.Name) else None
        self.lookups[text] = ListLookup(
            text, right.id, matcher, item.step, item.kind, names, variable
        )
        return self.lookups[text]

    def _members(self, node: ast.expr, kind: Kind) -> frozenset[Any]:
        scope = self._scope
        if isinstance(node, ast.Name):
            if node.id not in scope.lists and scope.kinds.get(node.id) is Kind.TEXT:
                raise ExpressionError(
                    f"'{node.id}' is no list; to search in it, write contains({node.id}, 'text')"
                )
            if node.id not in scope.lists:
                known = {*scope.lists, *scope.typed_lists}
                hint = suggest(node.id, sorted(known)) or "; define it under 'lists'"
                raise ExpressionError(f"unknown list '{node.id}'{hint}")
            self.list_kinds.add((node.id, kind))
            members, read = scope.lists[node.id], partial(self._read, kind=kind)
            if kind.is_text and isinstance(scope.hash_card, CardHasher):
                purpose = node.id, kind, scope.hash_card.key_id, scope.calling_code
                return frozenset(read_members(members, read, purpose).values())
            return frozenset(map(read, members))
        if isinstance(node, ast.List | ast.Tuple) and None not in map(literal_text, node.elts):
            return frozenset(self._read_literal(item, kind) for item in node.elts)
        refusal = "'in' needs the name of a list, or values like ['US', 'CA']"
        raise ExpressionError(first_slip(self._text) or refusal)

    def _alike(self, left: ast.expr, right: ast.expr) -> tuple[Kind, Operation, Operation]:
        """Two operands of one kind. A written-out value is read as a value of the other's kind."""
        a, b = self.compile(left), self.compile(right)
        if a.kind is b.kind:
            return a.kind, a.step, b.step
        left_text, right_text = literal_text(left), literal_text(right)
        if right_text is not None and left_text is None:
            return a.kind, a.step, steps.Constant((), self._read_literal(right, a.kind))
        if left_text is not None and right_text is None:
            return b.kind, steps.Constant((), self._read_literal(left, b.kind)), b.step
        raise ExpressionError(
            f"'{ast.unparse(left)}' is {a.kind.value}, but '{ast.unparse(right)}' is {b.kind.value}"
        )

    def _read_literal(self, node: ast.expr, kind: Kind) -> Any:
        """Reads a written-out value. A personal detail is also hashed in the expression's text."""
        value = self._read(str(literal_text(node)), kind)
        if kind in DETAILS.values() and isinstance(node, ast.Constant):
            node.value = value
        return value

    def _read(self, text: str, kind: Kind) -> Any:
        """A written-out value as the events hold it: a card hashed, a time in microseconds."""
        if kind is Kind.CARD:
            return self._scope.hash_card(text)
        if kind.is_hashed:
            scope = self._scope
            if hashed := hash_detail(kind.name.lower(), text, scope.calling_code, scope.hash_card):
                return hashed
            raise ExpressionError(f"'{text}' is not {kind.value}, so it could never match")
        if kind is Kind.TEXT:
            return hash_card_numbers(text, self._scope.hash_card)
        try:
            if kind is Kind.TIME:
                self.uses_zone = True
                return float(parse_moment(text, self._scope.zone))
            number = float(text)
        except ValueError:
            number = math.nan
        if not math.isfinite(number) or (kind is Kind.TRUTH and number not in (0, 1)):
            raise ExpressionError(f"'{text}' is not {kind.value}")
        return number
