"""Searching texts for patterns. Only RE2 runs them, so none takes more than linear time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from riskstream.core.columns import Numbers, Texts, texts
from riskstream.core.expressions.expression import ExpressionError

_SET_BYTES = 32 << 20
_SURROGATE = re.compile("[\ud800-\udfff]")
_LINEAR = "which patterns cannot have, as they must run in linear time"
_ADVICE = {
    r"escape sequence: \\[1-9gk]|operator: \(\?P": f"a back-reference, {_LINEAR}; write it out",
    r": \(\?<?[=!]": f"a look-around, {_LINEAR}; join two tests with 'and' or 'and not'",
    r"escape sequence: \\[uU]": r"an escape that RE2 lacks; write the character, or \x{e9}",
    r"escape sequence: \\Z": r"\Z, which RE2 lacks; write $",
    "no argument for repetition": r"nothing to repeat; write .* for any text, and \+ for a plus",
    "trailing": r"a backslash at its end; write \x5c to search for one",
    "repetition size|too large": "too many repeats; allow fewer, and at most 1000",
}


@dataclass(frozen=True)
class Patterns:
    """The test of whether any of some patterns is found in a text."""

    patterns: tuple[str, ...]

    @classmethod
    def checked(cls, patterns: Sequence[str]) -> "Patterns":
        for pattern in patterns:
            _check(pattern)
        return cls(tuple(patterns))

    @classmethod
    def of_affixes(cls, shape: str, affixes: Sequence[str]) -> "Patterns":
        """The test for texts as they are. `shape` has the anchors around them, as in `^%s`."""
        if any(map(_SURROGATE.search, affixes)):
            raise ExpressionError("a text has half of a surrogate pair, which is no character")
        escaped = ("".join(rf"\x{{{ord(c):x}}}" for c in affix) for affix in affixes)
        return cls((shape % f"(?:{'|'.join(escaped)})",))

    def __call__(self, column: Texts) -> Numbers:
        import pyarrow as pa
        import pyarrow.compute as pc

        values = [value if isinstance(value, str) else None for value in column.tolist()]
        try:
            array = pa.array(values, pa.large_string())
        except UnicodeEncodeError:
            array = pa.array([value and _utf8(value) for value in values], pa.large_string())
        found = (pc.match_substring_regex(array, pattern) for pattern in self.patterns)
        truths = [own.cast(pa.float64()).to_numpy(zero_copy_only=False) for own in found]
        return np.asarray(np.max(truths, axis=0))


def _utf8(text: str) -> bytes:
    """A text as RE2 reads it, with the replacement character for a lone surrogate."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text).encode()


def _check(pattern: str) -> None:
    try:
        Patterns((pattern,))(texts([""]))
    except ValueError as error:
        problem = str(error).removeprefix("Invalid regular expression: ")
        known = (advice for sign, advice in _ADVICE.items() if re.search(sign, problem))
        advice = next(known, f"an error ({problem}); to search for a sign, put \\ before it")
        raise ExpressionError(f"the pattern '{pattern}' has {advice}") from None


class PatternIndex:
    """Many tests for patterns, which one pass over a text answers together."""

    def __init__(self, tests: Sequence[Patterns]) -> None:
        self._tests = tests
        self._owners = [place for place, test in enumerate(tests) for _ in test.patterns]
        self._set = _compiled_set(tuple(own for test in tests for own in test.patterns))

    def find(self, values: Sequence[str]) -> Sequence[Sequence[int] | None]:
        """For each value, the places of the tests that it passes."""
        if self._set is not None:
            try:
                encoded = list(map(str.encode, values))
            except UnicodeEncodeError:
                encoded = list(map(_utf8, values))
            found = list(map(self._set.Match, encoded))
            if all(found):
                owners = self._owners
                return [[owners[n - 1] for n in own if n] if len(own) > 1 else () for own in found]
        column = texts(values)
        passed: list[list[int]] = [[] for _ in values]
        for place, test in enumerate(self._tests):
            for row in np.flatnonzero(test(column)).tolist():
                passed[row].append(place)
        return passed


@lru_cache(32)
def _compiled_set(patterns: tuple[str, ...]) -> Any:
    """RE2's set of the patterns, or None if there can be none, and each must run by itself.

    A set that runs out of memory reports no match. To tell that apart, its first pattern is one
    that every text matches.
    """
    import re2

    options = re2.Options()
    options.max_mem = _SET_BYTES
    options.log_errors = False
    together = re2.Set.SearchSet(options)
    try:
        for pattern in ("^", *patterns):
            together.Add(pattern)
        together.Compile()
    except re2.error:
        return None
    return together
