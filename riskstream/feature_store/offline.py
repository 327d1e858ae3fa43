"""Windows over a whole history in memory, with no service."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from riskstream.columns import Integers, Numbers
from riskstream.feature_store.aggregates import aggregate
from riskstream.feature_store.log import MAX_ENTITIES, STRIDE, Log
from riskstream.feature_store.series import entries_of
from riskstream.project.model import Flow
from riskstream.readers.events import Events
from riskstream.readers.labels import NO_MARKS, Marks
from riskstream.telemetry import progress

_ROWS_AT_ONCE = 30_000
"""Small enough for the working arrays to stay in the processor's cache."""


def offline_windows(flow: Flow, events: Events, marks: Marks = NO_MARKS) -> dict[str, Numbers]:
    """Each event's windows as Redis would give them, had the events arrived in this order."""
    results: dict[str, Numbers] = {}
    with progress("Computing windows", len(events) * len(flow.windows)) as advance:
        for series, windows in flow.windows.items():
            entries = entries_of(series, events)
            # An event's values lie side by side, so that storing them is one trip to memory.
            table = np.full((len(events), len(windows)), np.nan)
            results |= {window.name: table[:, place] for place, window in enumerate(windows)}
            times_us = events.columns["time"][entries.rows].astype(np.int64)
            own_marks = marks.of_events(entries.rows, len(events))
            for start, end in pairwise(_cuts(entries.entity)):
                entity = entries.entity[start:end]
                key = (entity - entity[0]) * STRIDE + times_us[start:end]
                order = np.argsort(key, kind="stable")
                part = own_marks.take(np.arange(*np.searchsorted(own_marks.event, [start, end])))
                part = Marks(part.event - start, part.known_us, part.state)
                log = Log(
                    key[order],
                    arrival=order,
                    value=entries.value[start:end][order],
                    asking=np.arange(end - start),
                    marks=part.of_events(order, end - start),
                )
                values = aggregate(log, windows, flow.labelling.maturity_us).values()
                table[entries.rows[start:end][order]] = np.column_stack(list(values))
                advance(end - start)
    return results


def _cuts(entity: Integers) -> Iterator[int]:
    """Places that divide the rows into logs without dividing an entity."""
    cut = 0
    yield cut
    while cut < len(entity):
        last = min(
            entity[min(cut + _ROWS_AT_ONCE, len(entity) - 1)], entity[cut] + MAX_ENTITIES - 1
        )
        cut = int(np.searchsorted(entity, last, side="right"))
        yield cut
