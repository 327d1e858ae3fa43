"""Reads an experiment's `guardrail`: the harm at which it is ended."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from riskstream.core.project.settings import Setting

if TYPE_CHECKING:
    from riskstream.core.project.model import Flow

_MOST_TIMES = 100


@dataclass(frozen=True)
class Limit:
    """The most that the treatment's figure may be: `times` the control's, plus `points`."""

    times: float = 1
    points: float = 0

    def __str__(self) -> str:
        base = "the control's" if self.times == 1 else f"{self.times:g} times the control's"
        return f"{self.points * 100:g} points above {base}" if self.points else base


Guardrail = Mapping[str, Limit]
"""The limits that are on, by key."""
DEFAULT_LIMITS: Guardrail = {
    "decline_rate": Limit(points=0.05),
    "review_rate": Limit(points=0.05),
    "challenge_rate": Limit(points=0.2),
    "bad_rate": Limit(times=1.5),
    "money_lost": Limit(times=1.5),
}


def read_guardrail(setting: Setting, flow: "Flow") -> Guardrail:
    if setting and not setting.is_list and setting.is_off:
        return {}
    if setting and not setting.is_mapping:
        setting.fail("expected off, or limits like {decline_rate: 2%, bad_rate: 1.5x}")
    setting.only(*DEFAULT_LIMITS)
    limits = dict(DEFAULT_LIMITS)
    if "amount" not in flow.fields:
        del limits["money_lost"]
    for key, own in setting.entries().items():
        if own.is_off:
            limits.pop(key, None)
        elif key not in limits:
            own.fail("the flow has no amount, so no money is counted")
        else:
            limits[key] = _read_limit(own, is_rate=key != "money_lost")
    return limits


def _read_limit(setting: Setting, is_rate: bool) -> Limit:
    text = setting.text()
    if multiple := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?x", text):
        times = float(multiple[1])
        if not 1 <= times <= _MOST_TIMES:
            setting.fail(f"'{text}' must be from 1x to {_MOST_TIMES}x")
        return Limit(times=times)
    if not is_rate:
        setting.fail(f"write a multiple of the control's, like 1.5x, or off; not '{text}'")
    if not re.fullmatch(r"[0-9]*\.?[0-9]+%|0|0?\.[0-9]+", text):
        setting.fail(
            "write points above the control's rate, like 2%, a multiple of it, like 1.5x, or "
            f"off; not '{text}'"
        )
    return Limit(points=setting.share(0, 0.99))
