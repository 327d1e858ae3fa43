"""The gate's check that a challenger's gain holds without the merchants that may be breached.

A breached merchant has weeks of fraud. A challenger that was trained on the start of that beats the
champion on the rest, and goes on declining there once it is over.
"""

import numpy as np

from riskstream.core.columns import Mask, Numbers, factorize
from riskstream.core.project.model import Flow
from riskstream.core.records import Check
from riskstream.core.times import DAY
from riskstream.models.lifecycle.quality import quality_check
from riskstream.models.training.training_set import TrainingSet

RECENT_US = 14 * DAY
"""Breaches are looked for in this much time before the gate's events."""
_LEAST_CARDS, _LEAST_RATIO = 2, 5


def breached_merchants(recent: TrainingSet) -> frozenset[str]:
    """The merchants with several bad cards, and far more than their share of payments explains."""
    if "merchant" not in recent.events.columns:
        return frozenset()
    merchants, names = factorize(recent.events.columns["merchant"].tolist())
    pairs = np.unique(np.column_stack([merchants, recent.customers])[recent.is_bad], axis=0)
    volumes = np.bincount(merchants, recent.weights)
    cards = np.bincount(pairs[:, 0], minlength=len(names))
    is_high = cards * volumes.sum() >= _LEAST_RATIO * cards.sum() * volumes
    found = np.flatnonzero(is_high & (cards >= _LEAST_CARDS))
    return frozenset(names[n] for n in found if names[n] is not None)


def breach_checks(
    flow: Flow,
    held_out: TrainingSet,
    old: Numbers,
    new: Numbers,
    imputed: int,
    breached: frozenset[str],
) -> list[Check]:
    """The gate's test of quality, without the events at the `breached` merchants.

    If they have most of the bad cards, that may be the flow's usual fraud, and it only says so.
    """
    if flow.kind != "payments" or not breached:
        return []
    is_kept = np.array([name not in breached for name in held_out.events.columns["merchant"]])
    labelled = np.arange(len(held_out)) < len(held_out) - 2 * imputed

    def bad_cards(chosen: Mask) -> int:
        return len(np.unique(held_out.customers[chosen & held_out.is_bad]))

    if is_kept.all():
        return []
    merchants = f"{len(breached):,} merchant(s) with a high recent share of fraud"
    if 2 * bad_cards(labelled & is_kept) < bad_cards(labelled):
        text = (
            f"not checked, as most bad cards were at {merchants}; if those were breached, the gain "
            "will end with the breach"
        )
        return [Check("breaches", True, text)]
    rest, declines = held_out.take(np.flatnonzero(is_kept)), int(np.sum(is_kept & ~labelled)) // 2
    found = quality_check(flow, rest, old[is_kept], new[is_kept], imputed=declines)
    return [Check("breaches", found.passed, f"without {merchants}, {found.text}")]
