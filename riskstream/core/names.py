"""Comparing the names of people and firms, for `similarity` in rules and for lists of names."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist

MAX_WORDS = 12
_PER_EXTRA_WORD = 0.97
"""The factor for each word that only the longer name has, such as a middle name."""
_TITLES = frozenset({"mr", "mrs", "ms", "miss", "mx", "dr", "prof", "herr", "frau", "mme"})
_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe", "\u0131": "i"}
    | dict.fromkeys("'\u2019\u02bc`", "")
)
_ACCENTS_AND_INVISIBLES = re.compile("[\u0300-\u036f\u00ad\u200b-\u200f\u2060\ufeff]")


def plain_name(text: str) -> str:
    """A name in lower case, without accents, punctuation and titles. Its words keep their order.

    >>> plain_name("Dr. José  O'Neill-Díaz")
    'jose oneill diaz'
    """
    text = unicodedata.normalize("NFKD", text).casefold().translate(_LETTERS)
    text = _ACCENTS_AND_INVISIBLES.sub("", text)
    words = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text).split()
    if len(words) > 2 and words[0] in _TITLES:
        del words[0]
    return " ".join(words[:MAX_WORDS])


def similarity(first: str, second: str) -> float:
    """How alike two plain names are, from 0 to 1, whatever the order of their words.

    It is the best of three measures: the share of letters that the names have in common in their
    own order, the same with their words sorted, and how well each word of the name with fewer words
    is found in the other. That last one needs two words, as a given name alone identifies nobody.
    """
    ours, theirs = _words(first), _words(second)
    best = max(map(Indel.normalized_similarity, _spellings(first), _spellings(second)))
    for few, many in ((ours, theirs), (theirs, ours)):
        if 2 <= len(few) <= len(many):
            found = (max(Indel.normalized_similarity(a, b) for b in many) * len(a) for a in few)
            mean = sum(found) / sum(map(len, few))
            best = max(best, mean * _PER_EXTRA_WORD ** (len(many) - len(few)))
    return round(best, 4)


def _words(name: str) -> list[str]:
    return list(dict.fromkeys(name.split()))


def _spellings(name: str) -> tuple[str, str]:
    """A name without its spaces: in its own order, and with its words sorted."""
    return name.replace(" ", ""), "".join(sorted(name.split()))


class NameIndex:
    """Many plain names, arranged to find those that are like a given one without trying each."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = list(names)
        self._spellings = [list(own) for own in zip(*map(_spellings, names), strict=True)]
        split = list(map(_words, names))
        self._vocabulary = sorted({word for words in split for word in words})
        numbers = {word: number for number, word in enumerate(self._vocabulary)}
        # Shorter names are padded with a word that has no letters, and is like no other.
        self._words = np.full((max(map(len, split), default=0), len(split)), len(numbers))
        for place, words in enumerate(split):
            self._words[: len(words), place] = [numbers[word] for word in words]
        self._lengths = np.array([*map(len, self._vocabulary), 0])

    def alike(self, names: Sequence[str], least: float) -> list[list[str]]:
        """For each name, all whose `similarity` to it is at least `least`, the closest first."""
        if not self._names or not names:
            return [[] for _ in names]
        bound = least - 0.001  # Rounding must lose no candidate.
        spelled = zip(zip(*map(_spellings, names), strict=True), self._spellings, strict=True)
        as_whole = np.any([_scores(ours, theirs, bound) >= bound for ours, theirs in spelled], 0)
        found = []
        for name, is_candidate in zip(names, as_whole, strict=True):
            is_candidate[self._alike_by_words(_words(name), bound)] = True
            others = (self._names[place] for place in np.flatnonzero(is_candidate).tolist())
            ranked = sorted((-similarity(name, other), other) for other in others)
            found.append([other for score, other in ranked if -score >= least])
        return found

    def _alike_by_words(self, words: list[str], bound: float) -> Any:
        """The places of the names that could reach the bound word by word."""
        if len(words) < 2:
            return []
        scores = np.pad(_scores(words, self._vocabulary, 0), ((0, 0), (0, 1)))
        # A mean can reach the bound only if one word does.
        places = np.flatnonzero((scores.max(axis=0) >= bound)[self._words].any(axis=0))
        theirs = self._words[:, places]
        pairs = scores[:, theirs]
        own_lengths, lengths = np.array(list(map(len, words))), self._lengths[theirs]
        of_ours = own_lengths @ pairs.max(axis=1) / own_lengths.sum()
        of_theirs = (pairs.max(axis=0) * lengths).sum(axis=0) / lengths.sum(axis=0)
        counts = (lengths > 0).sum(axis=0)
        best = np.maximum(of_ours * (counts >= len(words)), of_theirs * (counts <= len(words)))
        return places[(best >= bound) & (counts >= 2)]


def _scores(ours: Sequence[str], theirs: Sequence[str], cutoff: float) -> Any:
    return cdist(ours, theirs, scorer=Indel.normalized_similarity, score_cutoff=cutoff)
