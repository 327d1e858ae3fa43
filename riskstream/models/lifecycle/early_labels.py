"""Learning from payments whose chargebacks are still coming.

If a third of chargebacks come within four days, then payments of that age show a third of their
fraud. So each of them that has no label counts as a third of a good payment, and the share of fraud
comes out right. This is the exposure of survival analysis.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from riskstream.audit.columns import LoggedDecisions
from riskstream.audit.reviews.verdicts import LABEL_KIND
from riskstream.core.columns import Integers, Mask, Numbers, factorize
from riskstream.core.project.model import Flow
from riskstream.core.readers.events import customers_of
from riskstream.core.readers.label_delays import LabelDelays, measure_delays
from riskstream.core.readers.label_reports import LabelReport
from riskstream.core.readers.labels import BAD, known_times
from riskstream.core.times import DAY, format_duration
from riskstream.inference.registry.model import Manifest

_SPREE_US = DAY
"""A young payment that is this near a fraud on its card is likely to be one too."""
_NEARLY_ALL = 0.9
_QUORUM = 3
"""So many chargebacks show that the feed is alive. One could be wrongly dated."""


def known_delays(flow: Flow, champion: Manifest | None) -> LabelDelays:
    """How long the flow's labels take, by its settings and its champion's training data."""
    labelling = flow.labelling
    if labelling.maturity_us is None or not champion:
        wait_us = labelling.delay_us if "time" in flow.fields else 0
        return LabelDelays(labelling.maturity_us or wait_us)
    maturity_us = max(labelling.maturity_us, champion.training.label_days * DAY)
    return LabelDelays(maturity_us, champion.training.label_delays)


def usable_delays(flow: Flow, champion: Manifest | None) -> LabelDelays:
    """The known delays, as far as retraining may rely on them."""
    delays = known_delays(flow, champion)
    return delays if flow.retraining.early_labels else replace(delays, days=())


@dataclass(frozen=True)
class YoungEvents:
    """What each logged event counts for, given its age."""

    shares: Numbers
    """Of its chargebacks that have come."""
    weights: Numbers
    delay_days: Sequence[float]
    notes: Sequence[str] = ()

    @classmethod
    def none(cls, count: int, delay_days: Sequence[float]) -> "YoungEvents":
        """For events that are all mature."""
        return cls(np.ones(count), np.ones(count), delay_days)


def weigh_young_events(
    flow: Flow,
    logged: LoggedDecisions,
    labels: Sequence[LabelReport],
    states: Integers,
    delays: LabelDelays,
    now_us: float,
) -> YoungEvents:
    """Weighs events by the archive's own delays or, if it has too few labels, by `delays`."""
    row_of = {event_id: row for row, event_id in enumerate(logged.events.ids)}
    chargebacks = [label for label in labels if label.bad and label.kind != LABEL_KIND]
    known_us = np.array([label.known_us for label in chargebacks])
    times_us = logged.times_us[[row_of[label.event_id] for label in chargebacks]]
    measured = measure_delays(flow.labelling, times_us, known_us, now_us)
    delays = replace(delays, days=measured or delays.days)
    if not delays.days:
        shares = delays.share(now_us - logged.times_us)
        text = (
            f"Payments under {format_duration(delays.maturity_us)} old are left out, as too few "
            "labels say when they came to tell how long chargebacks take."
        )
        return YoungEvents(shares, shares, (), [text])

    heard_us = _last_heard_us(known_times(flow.labelling, known_us, times_us), now_us)
    shares = delays.share(heard_us - logged.times_us)
    is_bad = states == BAD
    is_suspect = (shares < _NEARLY_ALL) & _is_near_fraud(flow, logged, is_bad)
    weights = np.where(is_bad, shares > 0, shares * ~is_suspect)
    # A verdict comes at any age. At full weight, the review queue would outweigh all other traffic.
    judged = [row_of[label.event_id] for label in labels if label.kind == LABEL_KIND]
    weights[judged] = shares[judged]
    text = (
        "A young payment with no label counts as good by the share of chargebacks that come within "
        f"its age. Half of them take {np.median(delays.days):.1f} days."
    )
    return YoungEvents(shares, weights, delays.days, [text])


def _last_heard_us(known_us: Numbers, now_us: float) -> float:
    """When chargebacks last came. Ages count up to then, or a stopped feed would hide fraud."""
    latest_us = np.sort(known_us[known_us <= now_us])[-_QUORUM:]
    return float(latest_us[0]) if len(latest_us) else -np.inf


def _is_near_fraud(flow: Flow, logged: LoggedDecisions, is_bad: Mask) -> Mask:
    """Which events are within `_SPREE_US` of a bad one of the same customer."""
    customers, _ = factorize(customers_of(flow, logged.events))
    order = np.lexsort((logged.times_us, customers))
    # On one axis, with a gap between customers that is too wide to reach across.
    steps_us = np.diff(logged.times_us[order], prepend=0)
    is_first = np.diff(customers[order], prepend=-1) != 0
    places = np.empty(len(order))
    places[order] = np.where(is_first, 2, np.minimum(steps_us / _SPREE_US, 2)).cumsum()
    bad = np.sort(places[is_bad])
    return np.asarray(bad.searchsorted(places + 1, "right") > bad.searchsorted(places - 1))
