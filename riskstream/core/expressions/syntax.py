"""Reads an expression's text as a syntax tree. Python's parser does that, and runs nothing."""

import ast
import re
import warnings
from collections.abc import Container, Iterator
from itertools import pairwise

from riskstream.core.expressions.expression import ExpressionError
from riskstream.core.expressions.slips import at_place, first_slip
from riskstream.core.expressions.tokens import Token, tokens_of

MAX_LENGTH = 4000
MAX_DEPTH = 64
_TOO_LONG = f"it is longer than {MAX_LENGTH} characters; use a named list"


def parse_expression(text: str, plugins: Container[str] = ()) -> ast.expr:
    """A text's syntax tree, not yet checked for names or types. It may raise `ExpressionError`.

    `plugins` has the names of the plugins' functions.
    """
    if len(text) > MAX_LENGTH:
        raise ExpressionError(_TOO_LONG)
    text = on_one_line(text)
    tokens = tokens_of(text)
    patterns = [] if "matches" in plugins else list(_patterns(tokens))
    source = text
    for token in reversed(patterns):
        source = source[: token.start] + repr(_as_pattern(token.text)) + source[token.end :]
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, mode="eval").body
    except SyntaxError as error:
        raise ExpressionError(first_slip(text) or _unreadable(text, error)) from None
    except (ValueError, RecursionError, MemoryError):
        raise ExpressionError(first_slip(text) or "cannot read it") from None
    _check_nothing_is_lost(tokens)
    if _is_deeper_than(tree, MAX_DEPTH):
        raise ExpressionError(f"it is nested more than {MAX_DEPTH} deep")
    if patterns and len(ast.unparse(tree)) > MAX_LENGTH:  # A replay reads that form.
        raise ExpressionError(f"{_TOO_LONG}, or several rules (a backslash counts twice)")
    return tree


def on_one_line(text: str) -> str:
    return " ".join(text.splitlines()).strip()


def _unreadable(text: str, error: SyntaxError) -> str:
    if "unicode error" in error.msg:
        return at_place(text, text.find("\\"), "write a backslash in a text twice")
    start = min((error.offset or len(text) + 1) - 1, len(text))
    operators = "== != < <= > >= + - * / % and or not in is"
    return at_place(text, start, f"cannot read it; the operators are {operators}")


def _patterns(tokens: list[Token]) -> Iterator[Token]:
    """The texts that are written out after the first argument of `matches`."""
    calls: list[str] = []
    for before, token in pairwise([Token("edge", "", 0), *tokens]):
        if token.text in ("(", "["):
            is_inside = calls[-1:] == ["patterns"]
            calls.append("patterns" if is_inside else "call" if before.text == "matches" else "")
        elif token.text in (")", "]"):
            del calls[-1:]
        elif token.text == "," and calls[-1:] == ["call"]:
            calls[-1] = "patterns"
        elif token.kind == "text" and calls[-1:] == ["patterns"]:
            yield token


def _as_pattern(quoted: str) -> str:
    r"""The pattern in a pair of quotes, where `\b` is RE2's and no backspace.

    A doubled backslash counts as one, since that is how `Expression.text` writes it.
    """
    body = quoted.lstrip("rRuU")
    quotes = 3 if body[:3] in ("'''", '"""') else 1
    body = body[quotes:-quotes]
    if "\b" in body:
        raise ExpressionError(
            r"between double quotes, YAML has read the pattern's \b as a backspace; write \\b "
            "there, or leave the double quotes out"
        )
    if quoted[0] not in "rR":
        body = re.sub(r"""\\([\\'"])""", r"\1", body)
    return "".join(c if c.isprintable() else rf"\x{{{ord(c):x}}}" for c in body)


def _check_nothing_is_lost(tokens: list[Token]) -> None:
    """Refuses the two slips that Python's parser would pass over in silence."""
    for before, token in pairwise(tokens):
        if token.text == "#":
            raise ExpressionError("'#' would hide the rest of it; put the comment above the key")
        if before.kind == token.kind == "text":
            raise ExpressionError(f"a comma is missing between {before.text} and {token.text}")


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
