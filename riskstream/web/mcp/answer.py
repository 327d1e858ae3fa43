"""What a tool finds: records with their ids, and what could not be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from riskstream.core.errors import InputError, RiskstreamError


class CallError(InputError):
    """A call is refused. The text is wholly ours: it quotes no event and nothing that was typed."""


@dataclass(frozen=True)
class Record:
    """One stored record, or figures that were computed from some."""

    id: str
    """Like `change:17`. It holds no text from an event or a person."""
    data: object
    """What the record says. Strangers may have written any text in it."""
    time: str | None = None
    computed_from: str | None = None


@dataclass(frozen=True)
class Gap:
    """Something that an answer lacks."""

    what: str
    cause: str | None = None
    """An error's text, which may quote anything."""


@dataclass(frozen=True)
class Period:
    """A span of time. Either end can be open, and `until_us` is the first moment left out."""

    from_us: int | None
    until_us: int | None

    def has(self, time_us: int) -> bool:
        is_early = self.from_us is not None and time_us < self.from_us
        is_late = self.until_us is not None and time_us >= self.until_us
        return not is_early and not is_late


@dataclass
class Answer:
    """A tool's answer, before it is cleaned and cut to size."""

    records: list[Record] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """How to read the records, in our own words."""
    period: Period | None = None
    is_paged: bool = False
    """Whether the tool takes `after`, to go on from a record."""
    has_more: bool = False

    @contextmanager
    def or_gap(self, what: str) -> Iterator[None]:
        """Reads one source. If that fails, the answer goes on, and says that it lacks `what`."""
        try:
            yield
        except RiskstreamError as error:
            self.gaps.append(Gap(what, str(error)))

    def add_page(self, records: list[Record], after: str | None, limit: int) -> None:
        """Adds up to `limit` records, the latest first, that follow the one with the id `after`."""
        ordered = sorted(records, key=lambda record: record.time or "")[::-1]
        ids = [record.id for record in ordered]
        if after and after not in ids:
            raise CallError("after: no such record was found this time; ask again without it")
        rest = ordered[ids.index(after) + 1 :] if after else ordered
        self.records += rest[:limit]
        self.is_paged = True
        self.has_more = len(rest) > limit
