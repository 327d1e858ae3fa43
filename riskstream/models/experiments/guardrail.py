"""The guardrail's test: whether a treatment is shown to be worse than its limits allow.

It looks again after every archived file, and a fixed interval would then be crossed by chance
sooner or later. So its intervals form a confidence sequence, with the one-sided normal-mixture
boundary: the chance that it is ever crossed, by a treatment that is just at its limits, is about
`FALSE_STOP_RATE` at most. That rests on a normal approximation, which the tests check.
"""

import math
from dataclasses import replace

from msgspec import Struct

from riskstream.core.project.sections.guardrail import DEFAULT_LIMITS, Guardrail
from riskstream.models.experiments.intervals import arm_estimates, difference
from riskstream.models.experiments.sums import MEASURES, ArmSums
from riskstream.models.experiments.wording import figure

FALSE_STOP_RATE = 0.01
"""For a whole experiment: all its limits, and all looks."""
LEAST_UNITS = 20
"""In each arm, before anything is judged."""
_GROSS_POINTS = 0.25
_PERIOD_S, _PERIOD_EVENTS = 60, 200
_PRIOR_EVENTS = 20
"""Sets the mixture's width. The boundary is tightest at about ten times as many events."""
_JUDGED_BY = {"bad_rate": "bad_rate_so_far", "money_lost": "money_lost_so_far"}
"""Both arms wait equally long for labels, so those that are in can be compared before maturity."""


class LimitCheck(Struct, frozen=True):
    """One limit, held against the evidence. `state` is waiting, within, above or broken.

    A figure that is `above` its limit is not yet shown to be so by more than chance.
    """

    name: str
    state: str
    text: str


def check_limits(limits: Guardrail, control: ArmSums, treatment: ArmSums) -> list[LimitCheck]:
    z = _boundary(min(control.count("events"), treatment.count("events")))
    checks = []
    for name, limit in limits.items():
        measure = MEASURES[_JUDGED_BY.get(name, name)]
        usual, tried = arm_estimates(measure, control, treatment, z)
        if not usual or not tried or min(control.units, treatment.units) < LEAST_UNITS:
            text = f"{measure.title}: too few events to judge. The limit is {limit}."
            checks.append(LimitCheck(name, "waiting", text))
            continue
        if name in _JUDGED_BY and not usual.value and not tried.value:
            text = f"{measure.title}: no bad label has come in. The limit is {limit}."
            checks.append(LimitCheck(name, "waiting", text))
            continue
        excess = difference(usual, tried, limit.times)
        state = "above" if excess.value > limit.points else "within"
        if excess.low is not None and excess.low > limit.points:
            state = "broken"
        text = (
            f"{measure.title}: {figure(tried.value, measure.is_money)} in the treatment, against "
            f"{figure(usual.value, measure.is_money)} in the control. The limit is {limit}."
        )
        checks.append(LimitCheck(name, state, text))
    return checks


class SuddenHarm:
    """Finds gross harm among the latest events, which a long and harmless past would hide.

    A period lasts a minute, or longer until each arm has enough events. Its limits are so much
    wider that it adds next to nothing to the false stops.
    """

    def __init__(self) -> None:
        self._start: tuple[float, ArmSums, ArmSums] | None = None

    def reason_to_end(
        self, limits: Guardrail, control: ArmSums, treatment: ArmSums, now_s: float
    ) -> str | None:
        start_s, usual, tried = self._start = self._start or (now_s, control, treatment)
        latest = control.since(usual), treatment.since(tried)
        is_full = min(arm.count("events") for arm in latest) >= _PERIOD_EVENTS
        if is_full and now_s - start_s >= _PERIOD_S:
            self._start = now_s, control, treatment
        gross = {
            name: replace(limit, points=limit.points + _GROSS_POINTS)
            for name, limit in limits.items()
            if name not in _JUDGED_BY  # The latest labels are not those of the latest events.
        }
        return reason_to_end(check_limits(gross, *latest), *latest, "the latest ")


def reason_to_end(
    checks: list[LimitCheck], control: ArmSums, treatment: ArmSums, which: str = ""
) -> str | None:
    if not (broken := [check.text for check in checks if check.state == "broken"]):
        return None
    events = control.count("events") + treatment.count("events")
    return f"Over {which}{events:,} events, the harm is beyond chance. {' '.join(broken)}"


def _boundary(events: int) -> float:
    """How many standard errors a figure must be past its limit, with so many events in an arm."""
    information = max(events, LEAST_UNITS) / _PRIOR_EVENTS
    each = FALSE_STOP_RATE / len(DEFAULT_LIMITS)
    odds = math.log1p(math.sqrt(1 + information) / (2 * each))
    return math.sqrt(2 * (1 + 1 / information) * odds)
