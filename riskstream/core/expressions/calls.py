"""Compiles the calls in an expression: of the built-in functions, and of plugins."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from riskstream.core.calendar import in_own_zones, zone_named
from riskstream.core.errors import suggest
from riskstream.core.expressions.expression import ExpressionError, Kind, Scope
from riskstream.core.expressions.functions.plugin import PluginFunction
from riskstream.core.expressions.functions.registry import FUNCTIONS, RuleFunction, function_names
from riskstream.core.expressions.steps import Calculate, Opaque, Operation, WithOptions
from riskstream.core.expressions.syntax import literal_text
from riskstream.core.privacy import hash_card_numbers
from riskstream.core.times import wall_clock

TOO_LARGE = "a result is too large"
_IN_OWN_ZONES = partial(in_own_zones, wall_clock)
_KNOWN_AS = {
    **dict.fromkeys(("regex", "regexp", "regexp_like", "like", "search"), "matches"),
    **dict.fromkeys(("upper", "lowercase", "casefold"), "lower"),
    **dict.fromkeys(("ifnull", "nvl"), "coalesce"),
    "len": "length",
    "strip": "trim",
    "hash": "bucket",
}


@dataclass(frozen=True)
class TypedStep:
    """A compiled part of an expression, with the kind of value that it gives."""

    kind: Kind
    step: Operation


def step_of(node: ast.expr, typed: TypedStep, kind: Kind) -> Operation:
    """The step of a compiled node that must be of this kind."""
    if typed.kind is kind:
        return typed.step
    hint = "; compare it with something" if kind is Kind.TRUTH else ""
    if kind is Kind.TRUTH and literal_text(node) is not None:
        hint = "; to allow several values, write x in ['US', 'CA']"
    elif kind is Kind.TEXT and isinstance(node, ast.Name):
        hint = "; if it is a code, give the field the type category"
    raise ExpressionError(
        f"'{ast.unparse(node)}' is {typed.kind.value} where {kind.value} is needed{hint}"
    )


class Calls:
    """Compiles one expression's calls, and notes which plugins and zone they use."""

    def __init__(self, scope: Scope, compile_argument: Callable[[ast.expr], TypedStep]) -> None:
        self._scope, self._compile = scope, compile_argument
        self.uses_zone = False
        self.plugins: dict[str, str] = {}

    def compile(self, name: str, arguments: list[ast.expr]) -> TypedStep:
        if name in self._scope.plugins:
            return self._plugin(self._scope.plugins[name], arguments)
        if name not in function_names():
            hint = suggest(_KNOWN_AS.get(name, name), [*function_names(), *self._scope.plugins])
            raise ExpressionError(f"unknown function '{name}'{hint}")
        counts = range(2, 3) if name == "coalesce" else FUNCTIONS[name].counts
        if len(arguments) not in counts:
            wanted = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
            takes_list = name in FUNCTIONS and FUNCTIONS[name].read_targets and len(arguments) > 2
            hint = "; write several texts as a list, like ['a', 'b']" if takes_list else ""
            raise ExpressionError(f"{name} takes {wanted} argument(s), not {len(arguments)}{hint}")
        function = FUNCTIONS[name]
        failure = function.failure or f"{name} is not defined for this value"
        if function.read_targets and (targets := self._targets(function, arguments[1])):
            subject = self._argument(name, arguments[0], Kind.TEXT)
            step = Calculate((subject,), function.read_targets(targets), failure)
            return TypedStep(function.gives, step)
        assert function.apply
        further = arguments[len(function.takes) :]
        zone = further.pop() if function.on_wall_clock and len(arguments) == counts[-1] else None
        operands = []
        for argument, kind in zip(arguments, function.takes, strict=False):
            operand = self._argument(name, argument, kind)
            if function.on_wall_clock and kind is Kind.TIME:
                operand = self._on_wall_clock(name, operand, zone)
            operands.append(operand)
        allowed = function.options[len(further) - 1] if further else ()
        apply = WithOptions(
            function.apply, tuple(map(partial(self._option, name), further, allowed))
        )
        step = Calculate(tuple(operands), apply, failure, function.gives.is_text)
        return TypedStep(function.gives, step)

    def _targets(self, function: RuleFunction, node: ast.expr) -> list[str] | None:
        """The texts that a test looks for, or None if it takes them from a column."""
        is_list = isinstance(node, ast.List | ast.Tuple)
        items = node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
        written = [text for text in map(literal_text, items) if text is not None]
        if len(written) < len(items):
            if function.apply and not is_list:
                return None
            raise ExpressionError(
                f"in {function.name}, '{ast.unparse(node)}' must be written out, as a text in "
                "quotes or a list of them"
            )
        if not written or not all(written):
            problem = "an empty text, which every text has" if written else "an empty list"
            raise ExpressionError(f"{function.name} is given {problem}; say what to look for")
        # Events' texts and stored policies hold a card number as its hash.
        return [hash_card_numbers(text, self._scope.hash_card) for text in written]

    def _option(self, function: str, node: ast.expr, allowed: range | type[str]) -> int | str:
        value = node.value if isinstance(node, ast.Constant) else None
        if not isinstance(allowed, range):
            if isinstance(value, str):
                return hash_card_numbers(value, self._scope.hash_card)
            wanted = "a text in quotes"
        elif type(value) is int and value in allowed:
            return value
        else:
            wanted = f"a whole number from {allowed[0]} to {allowed[-1]}"
        raise ExpressionError(f"in {function}, '{ast.unparse(node)}' must be {wanted}, written out")

    def _argument(self, function: str, node: ast.expr, kind: Kind | None) -> Operation:
        typed = self._compile(node)
        if kind is Kind.TEXT and typed.kind.is_hashed:
            advice = "have the producer send the part that you need as a field of its own"
            if typed.kind is Kind.CARD:
                advice = (
                    "add a field with 'part: first_6' or 'part: last_4', like "
                    "bin: {type: category, from: card_number, part: first_6}"
                )
            raise ExpressionError(
                f"'{ast.unparse(node)}' is kept only as a keyed hash, which {function} cannot "
                f"read; {advice}"
            )
        return step_of(node, typed, kind or typed.kind)

    def _on_wall_clock(self, function: str, times: Operation, zone: ast.expr | None) -> Operation:
        """The times as clocks show them in the zone that `zone` names, or else in the project's."""
        if zone is None:
            self.uses_zone = True
            return Calculate((times,), WithOptions(wall_clock, (self._scope.zone,)), TOO_LARGE)
        names = self._argument(function, zone, Kind.TEXT)
        _check_written_zones(zone)
        failure = f"{ast.unparse(zone)} is not the name of a time zone, like Europe/Berlin"
        return Calculate((times, names), _IN_OWN_ZONES, failure)

    def _plugin(self, function: PluginFunction, arguments: list[ast.expr]) -> TypedStep:
        if len(arguments) not in function.counts:
            wanted = function.counts[0]
            raise ExpressionError(
                f"{function.name} takes {wanted} argument(s), not {len(arguments)}"
            )
        self.plugins[function.name] = function.source_hash
        operands = [(typed.kind, typed.step) for typed in map(self._compile, arguments)]
        step = function.step(operands, self._scope.hash_card)
        key = function.name, function.source_hash, *operands
        return TypedStep(function.gives, Opaque((), step, key, function.gives.is_text))


def _check_written_zones(node: ast.expr) -> None:
    """Refuses an unknown zone that is written out, also as a fallback or as a branch."""
    match node:
        case ast.Call(func=ast.Name(id="coalesce"), args=[a, b]) | ast.IfExp(body=a, orelse=b):
            _check_written_zones(a)
            _check_written_zones(b)
        case _ if (name := literal_text(node)) is not None and not zone_named(name):
            raise ExpressionError(f"'{name}' is not a time zone; write it like 'Europe/Berlin'")
