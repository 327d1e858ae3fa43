"""A flow's window features, and the series that the feature store logs for them.

Times and durations are in microseconds.
"""

from __future__ import annotations

from dataclasses import dataclass
from datetime import tzinfo

from riskstream.core.aggregates.registry import AGGREGATES
from riskstream.core.calendar import Period
from riskstream.core.expressions.expression import Expression
from riskstream.core.records import Outcome


@dataclass(frozen=True)
class Window:
    """A feature that aggregates an entity's recent events, such as a card's count in a day.

    For an event at `t` it covers the times after `t - delay - window`, up to `t - delay`. With a
    `period` it covers that period from its first moment, up to `t`. With a `step_us` it leaves out
    the step that its far edge has begun to pass.
    """

    name: str
    series: Series
    aggregate: str
    """A name in the registry of aggregates."""
    window_us: int
    delay_us: int = 0
    only_good: bool = False
    """Whether just the events that are known to be good count."""
    period: Period | None = None
    """With one, `window_us` is the longest that it can be."""
    zone: tzinfo | str | None = None
    """The period's time zone, or the name of the variable that holds it."""

    @property
    def reach_us(self) -> int:
        """How far back it looks."""
        return self.window_us + self.delay_us

    @property
    def step_us(self) -> int:
        """The steps in which its far edge moves, or 0 if that slides."""
        coarse = self.series.coarse
        return coarse.step_us if coarse and self.reach_us > coarse.after_us else 0

    @property
    def has_fixed_starts(self) -> bool:
        """Whether it begins at set moments, so that how far back it looks varies."""
        return bool(self.period or self.step_us)

    @property
    def can_be_coarse(self) -> bool:
        """Whether the summaries of a coarse tail give its aggregate exactly."""
        return self.aggregate in (COARSE_GOOD if self.only_good else COARSE)

    @property
    def uses_labels(self) -> bool:
        return self.only_good or AGGREGATES[self.aggregate].uses_labels

    @property
    def takes_good(self) -> bool:
        """Whether it takes only the log's rows in the state `GOOD`.

        In a deferred series that state means that no refund or result has replaced the row.
        """
        return self.only_good or self.series.is_deferred

    @property
    def holds_asking_row(self) -> bool:
        """Whether the row of the event that is being decided can count."""
        return not self.only_good and not self.series.only


COARSE_GOOD = ("count", "sum", "mean", "std")
"""A late label takes its event out of a summary's totals, but cannot out of its extremes."""
COARSE = (
    *(*COARSE_GOOD, "min", "max", "since_first", "since_last"),
    *("bad_count", "bad_share", "since_last_bad"),
)


@dataclass(frozen=True)
class CoarseTail:
    """The age beyond which a series may keep one summary for each step, in place of events."""

    after_us: int
    step_us: int
    """Steps are counted from the start of 1970, in UTC."""


@dataclass(frozen=True)
class Series:
    """What the feature store logs for windows: one value for each event, kept by entity.

    Windows with the same `by`, `of`, `where` and `coarse` share a series, and so one log for each
    entity.
    """

    id: str
    """A hash of everything that decides what the log holds."""
    by: tuple[str, ...]
    """The entity, or the entities whose combination has a log."""
    of: str | None
    """The variable that is logged. With None, only the times matter."""
    where: Expression | None
    key: tuple[str, ...]
    """For each of `by`, the variable of the event being decided that says which log is read."""
    maturity_us: int | None
    """The age at which a logged event with no label counts as good. None for never."""
    source: str | None = None
    """The other flow or the stream whose events are logged. `by`, `of` and `where` are its."""
    only: Outcome | None = None
    """The outcome that an event must have had to count."""
    is_net: bool = False
    """Whether refunds and reversals are taken out."""
    coarse: CoarseTail | None = None

    @property
    def is_joined(self) -> bool:
        """Whether an event reads another log than the one that it is counted into."""
        return self.source is not None or self.key != self.by

    @property
    def is_deferred(self) -> bool:
        """Whether an event is logged only once it has been decided."""
        return self.only is not None or self.is_net

    @property
    def is_settled(self) -> bool:
        """Whether a challenge's result or a verdict can change what it holds."""
        return self.only in ("approve", "decline")


@dataclass(frozen=True)
class Feed:
    """A series with its windows, as whoever writes to its logs must know it."""

    reader: str
    """The flow that the windows belong to."""
    series: Series
    windows: tuple[Window, ...]
    lateness_us: int

    @property
    def kept_us(self) -> int:
        """How long a row must stay in its log."""
        return max(window.reach_us for window in self.windows) + self.lateness_us
