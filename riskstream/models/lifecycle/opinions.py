"""What a model makes of past decisions, worked out by whichever worker read them.

An opinion travels as extra columns of the events, named after its model and policy. Whoever needs
it works out the rows that are missing, so an opinion that is absent or outdated only costs time.
"""

from collections.abc import Callable

import numpy as np

from riskstream.core.columns import Columns, Mask, Numbers
from riskstream.core.readers.events import Events
from riskstream.models.lifecycle.offline_decider import OfflineDecider


def opinion(decider: OfflineDecider, events: Events, wanted: Mask) -> Columns:
    """The columns with the decider's scores and declines of the wanted events."""
    scores, declines = np.full((2, len(events)), np.nan)
    own = events.take(np.flatnonzero(wanted))
    scores[wanted] = decider.scores(own)
    declines[wanted] = decider.declines(own, scores[wanted])
    return {_column(decider, "score"): scores, _column(decider, "declines"): declines}


def scores_of(decider: OfflineDecider, events: Events) -> Numbers:
    return _completed(events, _column(decider, "score"), decider.scores)


def declines_of(decider: OfflineDecider, events: Events) -> Mask:
    return np.asarray(_completed(events, _column(decider, "declines"), decider.declines) == 1)


def _column(decider: OfflineDecider, what: str) -> str:
    """A name that no field or feature can have."""
    return f"{what} of {decider.model.name} under {decider.policy.version}"


def _completed(events: Events, column: str, compute: Callable[[Events], Numbers | Mask]) -> Numbers:
    values = np.full(len(events), np.nan)
    values[:] = events.columns.get(column, np.nan)
    if len(missing := np.flatnonzero(np.isnan(values))):
        values[missing] = compute(events.take(missing))
    return values
