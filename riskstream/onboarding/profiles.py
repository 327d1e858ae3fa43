"""What each column of a file seems to hold."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC
from functools import cached_property
from pathlib import Path
from typing import Any

from riskstream.errors import InputError
from riskstream.privacy import is_card_number, words_of
from riskstream.readers.files import is_parquet, parquet_value_counts, read_chunks
from riskstream.readers.history import report_faults
from riskstream.readers.mapping import Document, pick
from riskstream.readers.values import (
    MISSING_WORDS,
    TRUTHS,
    UnreadableError,
    read_number,
    read_text,
    read_time,
)
from riskstream.times import DAY

FEW_VALUES = 50
_CHECKED = 2000
_DATES = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y/%m/%d", "%Y-%m-%d"),
    *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b-%Y", "%b %Y", "%Y-%m"),
)
_CLOCKS = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p")
_VALUE_AS_NAME = re.compile(r"[-+]?[0-9][-+0-9.:/ TZ]*")
_TIME_WORDS = re.compile(r"time|date|created|epoch|(^|_)(ts|dt|at|when)$")


@dataclass
class Profile:
    path: str
    sample: list[Any]
    """Values from the first rows, without the empty ones."""
    rows_sampled: int
    counts: Counter[str | None] | None = field(default_factory=Counter)
    """Over the whole file, or None if there are more than a few different values."""

    @cached_property
    def words(self) -> str:
        return words_of(self.path)

    def is_named(self, pattern: str) -> bool:
        """Whether its whole path, or the last key of a nested one, matches."""
        leaf = words_of(self.path.rpartition(".")[2])
        return any(re.fullmatch(pattern, words) for words in (self.words, leaf))

    @cached_property
    def distinct(self) -> int:
        return len(set(map(str, self.sample)))

    @property
    def is_unique(self) -> bool:
        return self.distinct >= 0.9 * self.rows_sampled

    @cached_property
    def texts(self) -> list[str]:
        words = (str(value).strip() for value in self.sample)
        return [word for word in words if word.lower() not in MISSING_WORDS]

    @cached_property
    def _spread(self) -> list[Any]:
        values = [v for v in self.sample if str(v).strip().lower() not in MISSING_WORDS]
        return values[:: len(values) // _CHECKED + 1]

    def share(self, test: Callable[[Any], object], limit: int = _CHECKED) -> float:
        def passes(value: Any) -> bool:
            try:
                return test(value) is not False
            except UnreadableError:
                return False

        values = self._spread[:limit]
        return sum(map(passes, values)) / max(len(values), 1)

    @cached_property
    def is_number(self) -> bool:
        return self.share(read_number) >= 0.8

    @property
    def is_truth(self) -> bool:
        return not self.is_number and self.share(lambda v: str(v).strip().lower() in TRUTHS) == 1

    @cached_property
    def holds_cards(self) -> bool:
        # One in ten other numbers passes the check by chance.
        return self.share(lambda value: is_card_number(str(value)), 200) > 0.6

    @property
    def has_leading_zeros(self) -> bool:
        return self.share(lambda value: bool(re.fullmatch(r"0[0-9]+", str(value)))) > 0

    @cached_property
    def time_formats(self) -> list[str | None]:
        """Those that fit best. None stands for RFC 3339 or epoch time, which need no format."""
        if self.is_number:
            if not _TIME_WORDS.search(self.words):
                return []
            if self.share(lambda value: 19_000_101 <= read_number(value) <= 20_991_231) > 0.9:
                return ["%Y%m%d"]
            if self.share(lambda value: 1.9e13 < read_number(value) < 2.1e13) > 0.9:
                return ["%Y%m%d%H%M%S"]
            # From 1990 on. Smaller numbers are durations, or times of day.
            return (
                [None] if self.share(lambda v: read_time(v, None, UTC) > 7300 * DAY) > 0.9 else []
            )
        if self.share(lambda value: bool(re.search(r"[0-9]{2}", str(value))), 50) < 0.5:
            return []
        if self._fit(None) >= 0.8:
            return [None]
        candidates = [date + clock for date in _DATES for clock in _CLOCKS]
        fits = {c: self._fit(c) for c in candidates if self._fit(c, 20) > 0}
        return [c for c, fit in fits.items() if fit == max(fits.values()) and fit >= 0.8]

    def _fit(self, time_format: str | None, limit: int = _CHECKED) -> float:
        return self.share(lambda value: read_time(value, time_format, UTC), limit)

    @property
    def has_time_of_day(self) -> bool:
        time_format = self.time_formats[0] if self.time_formats else None
        return self.share(lambda value: read_time(value, time_format, UTC) % DAY != 0) > 0.5


def profile_file(file: Path) -> dict[str, Profile]:
    profiles: dict[str, Profile] = {}
    unreadable = []
    for chunk in read_chunks(file):
        unreadable += chunk.unreadable
        documents = chunk.documents
        if not profiles:
            for path in dict.fromkeys(p for document in documents[:5000] for p in _paths(document)):
                values = [v for v in pick(documents, path) if v is not None and v != ""]
                profiles[path] = Profile(path, values, len(documents))
            _check_header(file, list(profiles))
        few = [profile for profile in profiles.values() if profile.counts is not None]
        if chunk.numbers[:1] != [1] and is_parquet(file):
            # Parquet can count a column without making a document of each row.
            for profile in few:
                profile.counts = Counter()
                _count(profile, parquet_value_counts(file, profile.path, 2 * FEW_VALUES))
            break
        for profile in few:
            _count(profile, _tally(pick(documents, profile.path)))
    if not profiles:
        why = f": line {unreadable[0][0]}: {unreadable[0][1].message}" if unreadable else ""
        raise InputError(f"{file} has no readable row{why}")
    report_faults(str(file), unreadable)
    return profiles


def _check_header(file: Path, names: list[str]) -> None:
    if 2 * sum(bool(_VALUE_AS_NAME.fullmatch(name)) for name in names) >= len(names) > 0:
        raise InputError(f"{file}: the first line holds data; add a line of column names")


def _tally(values: list[Any]) -> Mapping[Any, int] | None:
    try:
        return Counter(values)
    except TypeError:  # An object or an array.
        return None


def _count(profile: Profile, tally: Mapping[Any, int] | None) -> None:
    if profile.counts is None or tally is None:
        profile.counts = None
        return
    try:
        for value, count in tally.items():
            profile.counts[None if value is None else read_text(value)] += count
    except UnreadableError:
        profile.counts = None
    if profile.counts and len(profile.counts) > FEW_VALUES:
        profile.counts = None


def _paths(document: Document, above: str = "") -> Iterator[str]:
    for key, value in document.items():
        if isinstance(value, dict):
            yield from _paths(value, f"{above}{key}.")
        elif not isinstance(value, list):
            yield f"{above}{key}"
