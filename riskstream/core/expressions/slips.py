"""Says where an expression's text goes wrong, and what to write instead."""

import keyword
import re
import unicodedata
from collections.abc import Iterator

from riskstream.core.expressions.tokens import Token, tokens_of
from riskstream.core.privacy import mask_long_numbers

_SHOWN = 24
_CLOSING = {"(": ")", "[": "]"}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_WORDS = ("and", "or", "not", "in", "is", "if", "else")
_BETWEEN_VALUES = {*_COMPARISONS, *"+-*/%,", *_WORDS}
_BEFORE_A_VALUE = ("not", "-")
_RESPELLED = {
    **dict.fromkeys(("=", "==="), "=="),
    **dict.fromkeys(("<>", "!==", "≠"), "!="),
    **dict.fromkeys(("=>", "≥"), ">="),
    **dict.fromkeys(("=<", "≤"), "<="),
    **dict.fromkeys(("&&", "&"), "and"),
    **dict.fromkeys(("||", "|"), "or"),
    **dict.fromkeys("\u2212\u2013\u2014", "-"),
    "!": "not",
}
_SEARCH = "contains(memo, 'gift'), starts_with, ends_with or matches"
_PATTERN = "write matches(memo, 'gift ?card')"
_ADVICE = {
    **dict.fromkeys("\u2018\u2019\u201c\u201d\u201e`", "write straight quotes, like 'US'"),
    **dict.fromkeys("{}", "write a list in square brackets, like ['US', 'CA']"),
    **dict.fromkeys(("**", "^"), "multiply instead, like x * x"),
    **dict.fromkeys(("~", "=~"), _PATTERN),
    "//": "write floor(a / b)",
    "?": "write 'a if condition else b'",
    ";": "join conditions with 'and' or 'or'",
}
_OPERATORS_ELSEWHERE = {
    **dict.fromkeys(("like", "ilike"), f"use {_SEARCH}"),
    **dict.fromkeys(("matches", "regexp", "rlike"), _PATTERN),
    **dict.fromkeys(("contains", "includes"), "write contains(memo, 'gift')"),
    **dict.fromkeys(("starts_with", "startswith"), "write starts_with(phone, '+44')"),
    **dict.fromkeys(("ends_with", "endswith"), "write ends_with(email, '.example')"),
    "between": "write a range like 10 <= amount <= 20",
    "then": "give the outcome under the key 'then'",
}
_METHODS = {
    **{name: f"{name}(%s)" for name in ("lower", "trim", "length")},
    **dict.fromkeys(("upper", "tolowercase", "casefold"), "lower(%s)"),
    **dict.fromkeys(("startswith", "starts_with"), "starts_with(%s, 'text')"),
    **dict.fromkeys(("endswith", "ends_with"), "ends_with(%s, 'text')"),
    **dict.fromkeys(("contains", "includes"), "contains(%s, 'text')"),
    **dict.fromkeys(("match", "matches"), "matches(%s, 'pattern')"),
    "strip": "trim(%s)",
}
_GROUPED = re.compile(r"[0-9]{1,3}(,[0-9]{3})+(\.[0-9]+)?(?![0-9])")
_FOREIGN = "is not part of the rule language"


def first_slip(text: str) -> str | None:
    """The first thing that is wrong with how the text is written, with its place."""
    return next((at_place(text, *found) for found in _slips(text)), None)


def at_place(text: str, start: int, problem: str) -> str:
    """A problem, after its place and the text that leads up to it."""
    # Masked before it is cut, so that no part of a card number is left.
    before = mask_long_numbers(text[:start]).strip()
    before = re.sub(r"[0-9][0-9 -]{5,}$", "…", before)
    shown = before if len(before) <= _SHOWN else f"…{before[-_SHOWN:]}"
    shown = "".join(c if c.isprintable() else "?" for c in shown)
    after = f', after "{shown}"' if shown else ""
    return f"at character {start + 1}{after}: {mask_long_numbers(problem)}"


def _slips(text: str) -> Iterator[tuple[int, str]]:
    tokens = [Token("edge", "", 0), *tokens_of(text), Token("edge", "", len(text))]
    opened: list[Token] = []
    holds_list: list[bool] = []
    for before, token, after in zip(tokens, tokens[1:], [*tokens[2:], tokens[-1]], strict=False):
        if token.kind == "number" and not any(holds_list[-1:]):
            if grouped := _GROUPED.match(text, token.start):
                yield token.start, f"write {grouped[0].replace(',', '')}, without commas"
            elif after.text == "," and text[after.end : after.end + 1].isdigit():
                yield after.start, "write a decimal with a point, like 1.5"
        if problem := _misspelled(before, token, after) or _misplaced(before, token, after):
            yield token.start, problem
        if token.text in _CLOSING:
            opened.append(token)
            holds_list.append(token.text == "[" or before.text == "in" or _ends_value(before))
        elif token.text in _CLOSING.values():
            if not opened:
                yield token.start, f"this '{token.text}' closes nothing; remove it, or open it"
            elif (wanted := _CLOSING[opened.pop().text]) != token.text:
                yield token.start, f"write '{wanted}' in place of '{token.text}'"
            del holds_list[-1:]
        elif token.text == "," and not any(holds_list[-1:]):
            yield token.start, "join conditions with 'and' or 'or', and put a list in [ ]"
    for token in opened[-1:]:
        yield token.start, f"this '{token.text}' is never closed; add '{_CLOSING[token.text]}'"
    words = [token.text for token in tokens]
    if words.count("if") > words.count("else"):
        yield tokens[words.index("if")].start, "'if' needs an 'else', as in 'a if condition else b'"


def _misspelled(before: Token, token: Token, after: Token) -> str | None:
    """What is wrong with a token that another language, or a word processor, would write."""
    own, folded = token.text, token.text.lower()
    if own in _RESPELLED:
        return f"'{own}' {_FOREIGN}; write '{_RESPELLED[own]}'"
    if own in _ADVICE:
        return f"'{own}' {_FOREIGN}; {_ADVICE[own]}"
    if own in ("'", '"'):
        return f"this quote is never closed; end the text with {own}"
    if own == "%" and before.kind == "number" and not _starts_value(after):
        return f"write a share as a fraction: {float(before.text.replace('_', '')) / 100:g}"
    if own == "." and after.kind == "word":
        if call := _METHODS.get(after.text.lower()):
            subject = before.text if before.kind == "word" else "x"
            return f"'.{after.text}' {_FOREIGN}; write {call % subject}"
        return f"'.{after.text}' {_FOREIGN}; give a nested value a name under 'fields'"
    if token.kind == "sign" and unicodedata.category(own[0]) == "Sc":
        return f"write the amount without '{own}'"
    if token.kind == "sign" and own not in {*_BETWEEN_VALUES, *"()[]"}:
        return f"{own!r} {_FOREIGN}; remove it, or put the text that it is part of in quotes"
    if token.kind == "number" and re.fullmatch(r"0+[1-9][0-9]*", own):
        return "a number cannot start with 0; put a code, a date or a time in quotes"
    if token.kind == "number" and before.kind == "number" and before.end == token.start:
        return "put an address or a version in quotes, like '192.0.2.1'"
    if folded in _WORDS and own != folded:
        if folded == "is":
            return "write 'is missing' or 'is not missing', in lower case"
        return f"write '{folded}' in lower case"
    if folded in _OPERATORS_ELSEWHERE and (_ends_value(before) or before.text == "not"):
        is_call = before.text == "not" and after.text == "("
        return None if is_call else f"'{own}' is not an operator; {_OPERATORS_ELSEWHERE[folded]}"
    if keyword.iskeyword(own) and own not in (*_WORDS, "True", "False", "None"):
        return f"'{own}' {_FOREIGN}; if it is a field, give that another name"
    return None


def _misplaced(before: Token, token: Token, after: Token) -> str | None:
    """What is missing between two tokens."""
    if _ends_value(before):
        if token.text == "[":
            return f"taking a part with [ ] {_FOREIGN}; use starts_with, or 'in' before a list"
        if token.text == "not" and after.text.lower() not in ("in", *_OPERATORS_ELSEWHERE):
            return "'and' or 'or' is missing before 'not'; to compare, write '!='"
        if before.kind == "number" and token.kind == "word" and before.end == token.start:
            return f"write the number in full, without '{token.text}'"
        if _starts_value(token) and not (token.text == "(" and before.kind == "word"):
            return "an operator is missing here, such as 'and', '==' or a comma"
        return None
    is_empty = token.text in _CLOSING.values() and before.text in (*_CLOSING, ",")
    if _starts_value(token) or is_empty or token.text in _BEFORE_A_VALUE:
        is_negated = token.text == "not" and before.text in _COMPARISONS
        return "put 'not' before the whole comparison" if is_negated else None
    if (before.text, token.text) == ("not", "in"):
        return None
    if before.kind == "edge":
        return f"something is missing before '{token.text}'" if token.text else "it is empty"
    if before.text in ("and", "or") and token.text in _COMPARISONS:
        return f"name the value again before '{token.text}', or write a range like 1 < amount < 5"
    if before.text in _CLOSING and token.kind == "edge":
        return None
    if before.text in ("and", "or", "not", "if"):
        return f"a condition is missing after '{before.text}'; add one, or remove '{before.text}'"
    wanted = {"in": "a list", "is": "the word 'missing'"}.get(before.text, "a value")
    return f"{wanted} is missing after '{before.text}'; add it"


def _is_value(token: Token) -> bool:
    return token.kind in ("text", "number", "word") and token.text.lower() not in _WORDS


def _starts_value(token: Token) -> bool:
    return _is_value(token) or token.text in _CLOSING


def _ends_value(token: Token) -> bool:
    return _is_value(token) or token.text in _CLOSING.values()
