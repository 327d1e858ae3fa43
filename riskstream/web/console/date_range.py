"""The dates in a page's query: `from` is the first day, and `until` the first that is left out."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, tzinfo

from riskstream.core.errors import InputError
from riskstream.core.times import to_us


@dataclass(frozen=True)
class DateRange:
    """A period of whole days. Either end can be open."""

    texts: dict[str, str | None]
    """By the query's names, for links and forms."""
    from_us: int | None
    until_us: int | None

    @classmethod
    def of(cls, query: Mapping[str, str], zone: tzinfo) -> "DateRange":
        try:
            days = {
                name: date.fromisoformat(text) if (text := query.get(name)) else None
                for name in ("from", "until")
            }
            from_us, until_us = (
                to_us(datetime.combine(day, time()), zone) if day else None for day in days.values()
            )
        except (ValueError, OverflowError):
            raise InputError("write the dates like 2025-03-01") from None
        texts = {name: day.isoformat() if day else None for name, day in days.items()}
        return cls(texts, from_us, until_us)
