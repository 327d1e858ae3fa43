"""Turns an expression's text into type-checked column operations.

Python's parser reads the text, but nothing in it is run: each allowed node maps to a step,
and any other node is refused.
"""

import ast
import io
import math
import operator
import tokenize
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from riskstream.core.calendar import in_own_zones, zone_named
from riskstream.core.columns import Column
from riskstream.core.errors import suggest
from riskstream.core.expressions import decimals, steps
from riskstream.core.expressions.expression import (
    DETAILS,
    Expression,
    ExpressionError,
    Kind,
    Scope,
    Step,
)
from riskstream.core.expressions.functions.plugin import PluginFunction
from riskstream.core.expressions.functions.registry import FUNCTIONS, function_names
from riskstream.core.expressions.list_tests import ListLookup, read_members
from riskstream.core.personal_details import hash_detail
from riskstream.core.privacy import CardHasher, hash_card_numbers
from riskstream.core.times import parse_moment, wall_clock

MAX_LENGTH = 4000
MAX_DEPTH = 64
RESERVED = frozenset({"true", "false", "missing", "null", "score", "event_id"})

_TOO_LARGE = "a result is too large"
_ARITHMETIC: dict[type[ast.operator], tuple[Callable[..., Any], Callable[..., Any], str]] = {
    ast.Add: (decimals.add, np.add, _TOO_LARGE),
    ast.Sub: (decimals.subtract, np.subtract, _TOO_LARGE),
    ast.Mult: (decimals.multiply, np.multiply, _TOO_LARGE),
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


def parse_expression(text: str) -> ast.expr:
    """A text's syntax tree, not yet checked for names or types. It may raise `ExpressionError`."""
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"it is longer than {MAX_LENGTH} characters; use a named list")
    text = " ".join(text.splitlines()).strip()
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval").body
    except SyntaxError as error:
        hint = "; the operators are == != < <= > >= + - * / % and or not in is"
        raise ExpressionError(f"cannot read it at character {error.offset or 1}{hint}") from None
    except (ValueError, RecursionError, MemoryError):
        raise ExpressionError("cannot read it") from None
    _check_nothing_is_lost(text)
    if _is_deeper_than(tree, MAX_DEPTH):
        raise ExpressionError(f"it is nested more than {MAX_DEPTH} deep")
    return tree


def compile_expression(text: str, scope: Scope, expect: Kind | None = None) -> Expression:
    """Compiles a text, or raises an `ExpressionError`. `expect` is the kind that it must give."""
    tree = parse_expression(text)
    compiler = _Compiler(scope)
    typed = compiler.compile(tree)
    if expect not in (None, typed.kind):
        raise ExpressionError(f"it must be {expect.value}, but it is {typed.kind.value}")
    names, list_kinds = frozenset(compiler.names), frozenset(compiler.list_kinds)
    lookups = tuple(compiler.lookups.values())
    lists = frozenset({*(name for name, _ in list_kinds), *(own.list_name for own in lookups)})
    text = ast.unparse(tree)
    uses_zone, plugins = compiler.uses_zone, dict(sorted(compiler.plugins.items()))
    return Expression(
        text, typed.kind, names, lists, uses_zone, typed.step, list_kinds, plugins, lookups
    )


def _check_nothing_is_lost(text: str) -> None:
    """Refuses the two slips that Python's parser would pass over in silence."""
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    for before, token in pairwise(tokens):
        if token.type == tokenize.COMMENT:
            raise ExpressionError("'#' would hide the rest of it; put the comment above the key")
        if before.type == token.type == tokenize.STRING:
            raise ExpressionError(f"a comma is missing between {before.string} and {token.string}")


def _is_deeper_than(node: ast.AST, limit: int) -> bool:
    return limit < 0 or any(_is_deeper_than(c, limit - 1) for c in ast.iter_child_nodes(node))


def literal_text(node: ast.expr) -> str | None:
    """The text of a string or a number that is written out."""
    match node:
        case ast.Constant(value=str() | int() | float() as value) if not isinstance(value, bool):
            return str(value)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return str(-number)
    return None


@dataclass(frozen=True)
class _TypedStep:
    """A compiled part of an expression, with the kind of value that it gives."""

    kind: Kind
    step: Step


def _step_of(node: ast.expr, typed: _TypedStep, kind: Kind) -> Step:
    """The step of a compiled node that must be of this kind."""
    if typed.kind is not kind:
        raise ExpressionError(
            f"'{ast.unparse(node)}' is {typed.kind.value} where {kind.value} is needed"
        )
    return typed.step


def _read_option(function: str, node: ast.expr, allowed: range) -> int:
    match node:
        case ast.Constant(value=number) if type(number) is int and number in allowed:
            return number
    raise ExpressionError(
        f"in {function}, '{ast.unparse(node)}' must be a whole number from {allowed[0]} to "
        f"{allowed[-1]}, written out"
    )


def _check_written_zones(node: ast.expr) -> None:
    """Refuses an unknown zone that is written out, also as a fallback or as a branch."""
    match node:
        case ast.Call(func=ast.Name(id="coalesce"), args=[a, b]) | ast.IfExp(body=a, orelse=b):
            _check_written_zones(a)
            _check_written_zones(b)
        case _ if (name := literal_text(node)) is not None and not zone_named(name):
            raise ExpressionError(f"'{name}' is not a time zone; write it like 'Europe/Berlin'")


class _Compiler:
    """Walks one expression's syntax tree, and notes which variables, lists and zone it uses."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.names: set[str] = set()
        self.list_kinds: set[tuple[str, Kind]] = set()
        self.uses_zone = False
        self.plugins: dict[str, str] = {}
        self.lookups: dict[str, ListLookup] = {}

    def compile(self, node: ast.expr) -> _TypedStep:
        match node:
            case ast.Constant(value=bool() as truth):
                return _TypedStep(Kind.TRUTH, steps.constant(float(truth)))
            case ast.Name(id="true" | "false" as word):
                return _TypedStep(Kind.TRUTH, steps.constant(float(word == "true")))
            case ast.Constant(value=int() | float() as number):
                return _TypedStep(Kind.NUMBER, steps.constant(self._read(str(number), Kind.NUMBER)))
            case ast.Constant(value=str() as text):
                return _TypedStep(Kind.TEXT, steps.constant(text))
            case ast.Constant(value=None) | ast.Name(id="missing" | "null"):
                raise ExpressionError("test for a missing value with 'is missing'")
            case ast.Name(id=name):
                return self._name(name)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return _TypedStep(Kind.TRUTH, steps.negate(self._compile_as(operand, Kind.TRUTH)))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._arithmetic(np.negative, _TOO_LARGE, operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                in_decimal, in_floats, failure = _ARITHMETIC[type(op)]
                apply = in_decimal if self._scope.is_decimal else in_floats
                return self._arithmetic(apply, failure, left, right)
            case ast.BoolOp(op=op, values=operands):
                combine = steps.all_of if isinstance(op, ast.And) else steps.any_of
                return _TypedStep(
                    Kind.TRUTH, combine([self._compile_as(o, Kind.TRUTH) for o in operands])
                )
            case ast.Compare(left=left, ops=ops, comparators=rest):
                pairs = zip(ops, pairwise([left, *rest]), strict=True)
                return _TypedStep(
                    Kind.TRUTH, steps.all_of([self._test(op, *ab) for op, ab in pairs])
                )
            case ast.IfExp(test=test, body=body, orelse=orelse):
                kind, a, b = self._alike(body, orelse)
                return _TypedStep(kind, steps.choose(self._compile_as(test, Kind.TRUTH), a, b))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self._call(name, arguments)
        raise ExpressionError(f"'{ast.unparse(node)}' is not part of the rule language")

    def _compile_as(self, node: ast.expr, kind: Kind) -> Step:
        """Compiles a node that must be of this kind."""
        return _step_of(node, self.compile(node), kind)

    def _name(self, name: str) -> _TypedStep:
        if name not in self._scope.kinds:
            raise ExpressionError(f"unknown name '{name}'{suggest(name, self._scope.kinds)}")
        self.names.add(name)
        return _TypedStep(self._scope.kinds[name], steps.named(name))

    def _arithmetic(self, apply: Callable[..., Any], failure: str, *nodes: ast.expr) -> _TypedStep:
        operands = [self._compile_as(node, Kind.NUMBER) for node in nodes]
        return _TypedStep(Kind.NUMBER, steps.calculate(apply, operands, failure))

    def _test(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> Step:
        """Compiles one comparison, `in` or `is missing`."""
        if isinstance(op, ast.Is | ast.IsNot):
            if ast.unparse(right) not in ("missing", "null", "None"):
                raise ExpressionError("'is' only goes with 'missing'; compare values with ==")
            step = steps.missing(self.compile(left).step)
        elif isinstance(op, ast.In | ast.NotIn):
            item = self.compile(left)
            lookup = self._lookup(left, item, right)
            step = (
                lookup.step if lookup else steps.member(item.step, self._members(right, item.kind))
            )
        else:
            kind, a, b = self._alike(left, right)
            if kind not in (Kind.NUMBER, Kind.TIME) and type(op) not in _EQUALITY:
                raise ExpressionError(f"'{ast.unparse(left)}' is {kind.value}, which has no order")
            step = steps.compare(_COMPARISONS[type(op)], a, b)
        return steps.negate(step) if isinstance(op, ast.IsNot | ast.NotIn) else step

    def _lookup(self, left: ast.expr, item: _TypedStep, right: ast.expr) -> ListLookup | None:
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
        raise ExpressionError("'in' needs the name of a list, or values like ['US', 'CA']")

    def _alike(self, left: ast.expr, right: ast.expr) -> tuple[Kind, Step, Step]:
        """Two operands of one kind. A written-out value is read as a value of the other's kind."""
        a, b = self.compile(left), self.compile(right)
        if a.kind is b.kind:
            return a.kind, a.step, b.step
        left_text, right_text = literal_text(left), literal_text(right)
        if right_text is not None and left_text is None:
            return a.kind, a.step, steps.constant(self._read_literal(right, a.kind))
        if left_text is not None and right_text is None:
            return b.kind, steps.constant(self._read_literal(left, b.kind)), b.step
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

    def _call(self, name: str, arguments: list[ast.expr]) -> _TypedStep:
        if name in self._scope.plugins:
            return self._call_plugin(self._scope.plugins[name], arguments)
        if name not in function_names():
            known = [*function_names(), *self._scope.plugins]
            raise ExpressionError(f"unknown function '{name}'{suggest(name, known)}")
        counts = range(2, 3) if name == "coalesce" else FUNCTIONS[name].counts
        if len(arguments) not in counts:
            wanted = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
            raise ExpressionError(f"{name} takes {wanted} argument(s), not {len(arguments)}")
        if name == "coalesce":
            kind, first, fallback = self._alike(*arguments)
            return _TypedStep(kind, steps.coalesce(first, fallback))
        function = FUNCTIONS[name]
        further = arguments[len(function.takes) :]
        zone = further.pop() if function.on_wall_clock and len(arguments) == counts[-1] else None
        operands = []
        for argument, kind in zip(arguments, function.takes, strict=False):
            operand = self._argument(name, argument, kind)
            if function.on_wall_clock and kind is Kind.TIME:
                operand = self._on_wall_clock(name, operand, zone)
            operands.append(operand)
        allowed = function.options[len(further) - 1] if further else ()
        options = list(map(partial(_read_option, name), further, allowed))

        def apply(*columns: Column) -> Column:
            return function.apply(*columns, *options)

        failure = function.failure or f"{name} is not defined for this value"
        return _TypedStep(function.gives, steps.calculate(apply, operands, failure))

    def _argument(self, function: str, node: ast.expr, kind: Kind) -> Step:
        typed = self.compile(node)
        if kind is Kind.TEXT and typed.kind.is_hashed:
            raise ExpressionError(
                f"'{ast.unparse(node)}' is kept only as a keyed hash, which {function} cannot "
                "read; have the producer send the part that you need as a field of its own"
            )
        return _step_of(node, typed, kind)

    def _on_wall_clock(self, function: str, times: Step, zone: ast.expr | None) -> Step:
        """The times as clocks show them in the zone that `zone` names, or else in the project's."""
        if zone is None:
            self.uses_zone = True
            return steps.calculate(partial(wall_clock, zone=self._scope.zone), [times], _TOO_LARGE)
        names = self._argument(function, zone, Kind.TEXT)
        _check_written_zones(zone)
        failure = f"{ast.unparse(zone)} is not the name of a time zone, like Europe/Berlin"
        return steps.calculate(partial(in_own_zones, wall_clock), [times, names], failure)

    def _call_plugin(self, function: PluginFunction, arguments: list[ast.expr]) -> _TypedStep:
        if len(arguments) not in function.counts:
            wanted = function.counts[0]
            raise ExpressionError(
                f"{function.name} takes {wanted} argument(s), not {len(arguments)}"
            )
        self.plugins[function.name] = function.source_hash
        operands = [(typed.kind, typed.step) for typed in map(self.compile, arguments)]
        return _TypedStep(function.gives, function.step(operands, self._scope.hash_card))
