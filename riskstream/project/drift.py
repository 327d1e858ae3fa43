"""The `drift` section of a flow."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import tzinfo
from typing import TYPE_CHECKING

from riskstream.project.settings import Setting
from riskstream.times import parse_moment

if TYPE_CHECKING:
    from riskstream.project.model import Term

KEYS = ("false_alerts_a_month", "windows", "segments", "ignore", "silences")


@dataclass(frozen=True)
class Silence:
    """A planned peak, in event time."""

    from_us: int
    until_us: int


@dataclass(frozen=True)
class DriftSettings:
    false_alerts_a_month: float = 1
    windows: tuple[int, ...] = (512, 2048, 8192)
    segments: tuple[str, ...] = ()
    ignore: frozenset[str] = frozenset()
    silences: tuple[Silence, ...] = ()


def read_drift(setting: Setting, terms: Mapping[str, "Term"], zone: tzinfo) -> DriftSettings:
    setting.only(*KEYS)
    usual, budget = DriftSettings(), setting["false_alerts_a_month"]
    silences = tuple(
        Silence(
            *(entry[end].read(lambda text: parse_moment(text, zone)) for end in ("from", "until"))
        )
        for entry in setting["silences"]
    )
    return DriftSettings(
        false_alerts_a_month=budget.number(0.01, 100) if budget else usual.false_alerts_a_month,
        windows=tuple(int(item.number(64, 65536)) for item in setting["windows"]) or usual.windows,
        segments=tuple(item.choice(terms) for item in setting["segments"]),
        ignore=frozenset(item.choice([*terms, "score"]) for item in setting["ignore"]),
        silences=silences,
    )
