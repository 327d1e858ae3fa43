"""What is added up for each arm of an experiment, and the measures that are ratios of those sums.

Units (cards or applicants) are hashed into `GROUPS` groups, and each sum is kept by group. Events
of one unit are not independent, but groups are, so intervals come from how the groups differ, in
memory that does not grow.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from riskstream.core.columns import Integers, Mask, Numbers
from riskstream.core.readers.labels import BAD, GOOD, UNKNOWN
from riskstream.core.records import OUTCOMES

ARMS = ("control", "treatment")
GROUPS = 1024
NO_VERDICT = -1
NO_LABEL = 0
SUMS = (
    *("events", *OUTCOMES, "approved_money", "declined_money"),
    *("through", "bad", "lost"),
    *("matured", "matured_known", "matured_bad", "matured_lost"),
)
_APPROVE, _DECLINE = OUTCOMES.index("approve"), OUTCOMES.index("decline")


class Measure(NamedTuple):
    """One row of a comparison: the sum `of`, for each one of the sum `per`."""

    title: str
    of: str
    per: str
    is_money: bool = False


MEASURES = {
    **{f"{own}_rate": Measure(f"{own.title()} rate", own, "events") for own in OUTCOMES},
    "money_approved": Measure("Money approved, per event", "approved_money", "events", True),
    "money_declined": Measure("Money declined, per event", "declined_money", "events", True),
    "bad_rate": Measure("Bad rate, matured", "matured_bad", "matured_known"),
    "money_lost": Measure("Money lost, per matured event", "matured_lost", "matured", True),
    "bad_rate_so_far": Measure("Bad rate so far", "bad", "through"),
    "money_lost_so_far": Measure("Money lost so far, per event", "lost", "events", True),
}


@dataclass(frozen=True)
class CountedEvents:
    """Events of an experiment as columns. Outcomes and verdicts are places in `OUTCOMES`."""

    arm: Integers
    group: Integers
    time_us: Numbers
    outcome: Integers
    asked: Numbers
    amount: Numbers
    """What is at stake if it goes through: for a loan, the amount that was offered."""
    verdict: Integers
    label: Integers
    """The state that its labels give it, or `NO_LABEL`."""

    def sums(self, matured_until_us: float | None) -> Numbers:
        """`SUMS` by arm, sum and group. With None, as for loans, only a label matures an event."""
        final = np.where(self.verdict == NO_VERDICT, self.outcome, self.verdict)
        is_declined = final == _DECLINE
        is_through = ~is_declined & (self.label != UNKNOWN)
        is_bad = is_through & (self.label == BAD)
        if matured_until_us is None:
            is_matured = is_through & np.isin(self.label, (GOOD, BAD))
        else:
            is_matured = self.time_us <= matured_until_us
        values: dict[str, Numbers | Mask] = {
            "events": np.ones(len(final)),
            **{name: self.outcome == place for place, name in enumerate(OUTCOMES)},
            "approved_money": (final == _APPROVE) * self.amount,
            "declined_money": is_declined * self.asked,
            "through": is_through,
            "bad": is_bad,
            "lost": is_bad * self.amount,
            "matured": is_matured,
            "matured_known": is_matured & is_through,
            "matured_bad": is_matured & is_bad,
            "matured_lost": (is_matured & is_bad) * self.amount,
        }
        cells = self.arm * GROUPS + self.group
        totals = [np.bincount(cells, values[name], len(ARMS) * GROUPS) for name in SUMS]
        return np.array(totals, float).reshape(len(SUMS), len(ARMS), GROUPS).swapaxes(0, 1)


@dataclass(frozen=True)
class ArmSums:
    """One arm's `SUMS` by group, and how many units it has."""

    by_group: Numbers
    units: int

    def __getitem__(self, name: str) -> Numbers:
        # Taking a reversed label's amount out again can leave a trace of rounding.
        return np.asarray(np.maximum(self.by_group[SUMS.index(name)].round(6), 0))

    def since(self, earlier: "ArmSums") -> "ArmSums":
        """What has been added. Its units are at least as many as the groups that have events."""
        added = self.by_group - earlier.by_group
        return ArmSums(added, int(np.count_nonzero(added[SUMS.index("events")])))

    def count(self, name: str) -> int:
        return round(float(self[name].sum()))
