"""The arguments that several tools share. Their descriptions are what an assistant reads."""

from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Annotated

from msgspec import Meta, Struct, field

from riskstream.core.errors import name_some
from riskstream.core.project.model import Flow, Project
from riskstream.core.times import SECOND, now_us, parse_moment, to_us
from riskstream.web.mcp.answer import CallError, Period

MOST_RECORDS = 100
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_LAST_US = to_us(datetime(9000, 1, 1, tzinfo=UTC), UTC)

Text = Annotated[str, Meta(max_length=1000)]
OnlyFlow = Annotated[Text, Meta(description="Only this flow. Default: every flow.")]
Limit = Annotated[int, Meta(ge=1, le=MOST_RECORDS, description="The most records to return.")]
After = Annotated[Text, Meta(description="An earlier answer's `after`, for the next page.")]
_Day = Annotated[
    Text,
    Meta(
        description="One day in the project's time zone: a date like 2025-03-04, today, "
        "yesterday, or a weekday like tuesday, which is the latest one up to today."
    ),
]
_From = Annotated[
    Text,
    Meta(
        description="Instead of day: the first time to include, like 2025-03-01 or "
        "2025-03-01T14:30. Without an offset it is in the project's time zone."
    ),
]
_Until = Annotated[Text, Meta(description="The first time that is left out, written like from.")]


class Arguments(Struct, kw_only=True, forbid_unknown_fields=True):
    """A tool's arguments. An empty text counts as left out."""


class InPeriod(Arguments, kw_only=True):
    """Arguments that can name a day or a period."""

    day: _Day = ""
    start: _From = field(default="", name="from")
    until: _Until = ""

    def period(self, zone: tzinfo) -> Period:
        if self.day and (self.start or self.until):
            raise CallError("give either day, or from and until")
        if self.day:
            day = day_named(self.day, datetime.fromtimestamp(now_us() // SECOND, zone).date())
            start_us = _checked("day", to_us(datetime.combine(day, time()), zone))
            return Period(start_us, to_us(datetime.combine(day + timedelta(1), time()), zone))
        from_us, until_us = _moment("from", self.start, zone), _moment("until", self.until, zone)
        if from_us is not None and until_us is not None and until_us <= from_us:
            raise CallError("until must be after from: it is the first time that is left out")
        return Period(from_us, until_us)


def day_named(text: str, today: date) -> date:
    """The date that an argument `day` stands for."""
    word = text.strip().lower()
    days_ago = {name: (today.weekday() - n) % 7 for n, name in enumerate(_WEEKDAYS)}
    days_ago |= {"today": 0, "yesterday": 1}
    if word in days_ago:
        return today - timedelta(days_ago[word])
    try:
        return date.fromisoformat(word)
    except ValueError:
        raise CallError("day: write it like 2025-03-04, today, yesterday or tuesday") from None


def _moment(name: str, text: str, zone: tzinfo) -> int | None:
    try:
        return _checked(name, parse_moment(text, zone)) if text else None
    except ValueError:
        raise CallError(f"{name}: write it like 2025-03-01 or 2025-03-01T14:30") from None


def _checked(name: str, time_us: int) -> int:
    if not 0 <= time_us < _LAST_US:
        raise CallError(f"{name}: give a time after 1970 began, and before the year 9000")
    return time_us


def flows_named(project: Project, name: str) -> list[Flow]:
    """The flow of that name, or with no name all of them."""
    if name and name not in project.flows:
        raise CallError(f"flow: choose from {name_some(list(project.flows))}")
    return [project.flows[name]] if name else list(project.flows.values())
