"""Errors that are shown to the user as a message, without a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class RiskstreamError(Exception):
    """The base of riskstream's errors, whose text a command prints. By itself: the work failed."""

    exit_status = 1


class InputError(RiskstreamError):
    """The call was wrong, or its input cannot be used."""

    exit_status = 2


class SettingError(InputError):
    """A value of the project file cannot be used. Its text also names the file and the line."""

    key = ""
    problem = ""


class MissingKeyError(InputError):
    """A card key or an audit key that was in use is not here."""


class ServiceError(RiskstreamError):
    """A service did not do what was asked. Trying again later may work."""

    def __init__(self, service: str, address: str, problem: object) -> None:
        super().__init__(f"{service} at {address}: {' '.join(str(problem).split())}")
        self.service = service
        """Such as Kafka, Redis or the archive."""
        self._parts = service, address, str(problem)

    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        """Lets it cross from one process of a pool to another."""
        return type(self), self._parts


def name_some(names: Sequence[str], most: int = 12) -> str:
    """The first few names for a message, and how many more there are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or a list of them."""
    by_folded = {name.casefold(): name for name in known}
    if close := get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.7):
        return f"; did you mean '{by_folded[close[0]]}'?"
    names = list(by_folded.values())
    if not names:
        return ""
    return f"; choose from {', '.join(names[:25])}{', …' if len(names) > 25 else ''}"
