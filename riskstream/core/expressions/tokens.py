"""Splits an expression's text into words, values and signs. It accepts any text."""

import re
from typing import NamedTuple

_QUOTED = "|".join(rf"{q}(?:\\.|(?!{q})[^\\])*{q}" for q in ("'''", '"""', "'", '"'))
_TOKEN = re.compile(
    rf"(?P<text>[rRuU]?(?:{_QUOTED}))"
    r"|(?P<number>(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"
    r"|(?P<word>\w+)"
    r"|(?P<sign>[=!]==|[=!<>]=|=[<>~]|<>|&&|\|\||\*\*|//|\S)"
)


class Token(NamedTuple):
    kind: str
    """text, number, word or sign. What stands before the first and after the last is an edge."""
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def tokens_of(text: str) -> list[Token]:
    return [Token(str(own.lastgroup), own[0], own.start()) for own in _TOKEN.finditer(text)]
