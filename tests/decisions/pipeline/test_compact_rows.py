import numpy as np

from riskstream.core.columns import texts
from riskstream.core.readers.events import Events
from riskstream.decisions.pipeline.decider import _compact_rows


def test_a_lone_events_features_are_stored_as_those_of_a_large_batch():
    numbers = np.array([0.0, -0.0, 3, -2.5, np.nan, np.inf, 2.0**53, 2.0**53 - 1])
    columns = {"n": numbers, "t": texts(["1", None] * 4), "b": numbers > 0}
    events = Events(list("abcdefgh"), columns)
    together = _compact_rows(events, list(columns))
    alone = [_compact_rows(events.take([row]), list(columns))[0] for row in range(8)]
    assert repr(alone) == repr(together)
    assert repr(together[2:5]) == "[[3, '1', 1], [-2.5, None, 0], [None, '1', 0]]"
