"""The short way to the windows of a lone event, which is the usual batch when traffic is light.

`reading.py` groups a batch's rows by entity and deals the results back, in some thirty numpy calls
for each series. One event needs none of that. It makes the same calls of the script and the kernel.
"""

import struct
from collections.abc import Sequence

import numpy as np

from riskstream.core.columns import Numbers
from riskstream.core.readers.events import Events
from riskstream.core.redis.keyspace import Keyspace
from riskstream.feature_store.askers import Askers
from riskstream.feature_store.logs import ScriptCall, SeriesLogs
from riskstream.feature_store.reading import Answered, SeriesReading, complete
from riskstream.feature_store.series import lone_value
from riskstream.feature_store.slots import GIVEN

_pack_given = struct.Struct("<8sdd").pack
_FIRST = np.zeros(1, np.int64)
_PLAIN = Askers()


def suits(logs: SeriesLogs) -> bool:
    """Whether the kernel computes the series, from nothing but the event's own row."""
    is_plain = not any(window.has_fixed_starts for window in logs.feed.windows)
    return logs.scanner is not None and is_plain and not logs.series.is_joined


def lone_call(logs: SeriesLogs, event: Events) -> ScriptCall | None:
    """The call that counts the event and reads its log. None if it lacks the entity."""
    name = [event.columns[by].item() for by in logs.series.by]
    if None in name:
        return None
    keys = logs.keys(logs.digests(name if len(name) == 1 else [tuple(name)]))
    row = _pack_given(
        event.digests[0], event.columns["time"].item(), lone_value(logs.series, event)
    )
    return ScriptCall(logs, keys, [1], np.frombuffer(row, GIVEN), _FIRST, True, True)


async def lone_windows(
    keyspace: Keyspace,
    event: Events,
    series: Sequence[SeriesLogs],
    answered: Answered,
) -> dict[str, Numbers]:
    """The event's windows over these series, given the replies to its calls."""
    windows: dict[str, Numbers] = {}
    replies = {call.logs: (call, reply) for call, reply in answered}
    for logs in series:
        if logs not in replies:
            windows.update(zip(logs.names, np.full((len(logs.names), 1), np.nan), strict=True))
            continue
        assert logs.scanner
        call, reply = replies[logs]
        found, (is_stuck,) = logs.scanner.scan(call.unpack(reply), _PLAIN)
        if is_stuck:
            reading = SeriesReading(logs, event)
            windows |= await complete(keyspace, "update", [reading], [(call, reply)])
        else:
            windows.update(zip(logs.names, found.T, strict=True))
    return windows
