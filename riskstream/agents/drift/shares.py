"""Shares: stretches of the audit topic that a worker has read into columns for the drift agent."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from hashlib import blake2b
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from riskstream.audit.columns import LoggedDecisions
from riskstream.audit.parsed import ParsedAudits
from riskstream.audit.parsed_columns import DecisionReader
from riskstream.core.columns import Column, Integers, texts
from riskstream.core.project.model import Project
from riskstream.core.readers.events import Events
from riskstream.decisions.pipeline.parser import Message

_ARRAYS = [field.name for field in fields(LoggedDecisions) if field.name != "events"]
_Array = tuple[str, bytes | list[str | None]]
"""A column's type, and its bytes or its texts."""


class FlowRows(NamedTuple):
    """One flow's decisions in a share, and the offset of each."""

    offsets: Integers
    logged: LoggedDecisions


@dataclass(frozen=True)
class Share:
    """All that drift needs of one partition's records from offset `start` until before `end`."""

    partition: int
    start: int
    end: int
    offsets: Integers
    """Of all its messages. Transactions leave holes between them."""
    stamps_ms: Integers
    flows: dict[str, FlowRows]
    safe_us: float
    """Redis has confirmed all its decisions, and none is older. Minus infinity if that is
    unsure.
    """


class _StoredRows(Struct, array_like=True):
    offsets: _Array
    ids: list[str]
    columns: dict[str, _Array]
    arrays: list[_Array]


class _StoredShare(Struct, array_like=True):
    """A share on its way through Redis."""

    layout: str
    partition: int
    start: int
    end: int
    offsets: _Array
    stamps_ms: _Array
    flows: dict[str, _StoredRows]
    safe_us: float


class ShareFormat:
    """Makes, encodes and decodes the shares of one project's flows."""

    def __init__(self, project: Project) -> None:
        self._readers = {name: DecisionReader(flow) for name, flow in project.flows.items()}
        columns = sorted(
            (flow.name, name, own.kind.value, name in flow.computed)
            for flow in project.flows.values()
            for name, own in flow.variables.items()
        )
        self._layout = blake2b(msgspec.json.encode([_ARRAYS, columns]), digest_size=8).hexdigest()

    def make(
        self,
        messages: Sequence[Message],
        parsed: ParsedAudits,
        spans: Mapping[int, tuple[int, int]],
    ) -> list[Share]:
        """A share for each partition's span of offsets. `messages` must be all that lie in them."""
        partitions = np.array([message.partition for message in messages], np.int64)
        offsets = np.array([message.offset for message in messages], np.int64)
        stamps_ms = np.array([message.timestamp or 0 for message in messages], np.int64)
        is_sure = all(parsed["recorded"]) and not parsed.rejected
        safe_us = float(min(parsed.decided_us, default=math.inf)) if is_sure else -math.inf
        shares = []
        for partition, span in spans.items():
            own = partitions == partition
            shares.append(Share(partition, *span, offsets[own], stamps_ms[own], {}, safe_us))
        for name in self._readers.keys() & parsed["flow"]:
            rows, logged = self._readers[name].read(parsed)
            places = np.array(parsed.places)[rows]
            for share in shares:
                if len(taken := np.flatnonzero(partitions[places] == share.partition)):
                    share.flows[name] = FlowRows(offsets[places[taken]], logged.take(taken))
        return shares

    def encode(self, share: Share) -> bytes:
        flows = {name: _stored_rows(rows) for name, rows in share.flows.items()}
        place = share.partition, share.start, share.end
        order = _stored(share.offsets), _stored(share.stamps_ms)
        stored = _StoredShare(self._layout, *place, *order, flows, share.safe_us)
        return msgspec.msgpack.encode(stored)

    def decode(self, content: bytes) -> Share | None:
        """None if it is damaged, or is from a worker whose flows have other columns."""
        try:
            stored = msgspec.msgpack.decode(content, type=_StoredShare)
            if stored.layout != self._layout:
                return None
            flows = {name: _flow_rows(rows) for name, rows in stored.flows.items()}
            place = stored.partition, stored.start, stored.end
            return Share(
                *place, _array(stored.offsets), _array(stored.stamps_ms), flows, stored.safe_us
            )
        except (ValueError, TypeError):
            return None


def _stored_rows(rows: FlowRows) -> _StoredRows:
    events = rows.logged.events
    columns = {name: _stored(column) for name, column in events.columns.items()}
    arrays = [_stored(getattr(rows.logged, name)) for name in _ARRAYS]
    return _StoredRows(_stored(rows.offsets), events.ids, columns, arrays)


def _flow_rows(stored: _StoredRows) -> FlowRows:
    events = Events(stored.ids, {name: _array(own) for name, own in stored.columns.items()})
    return FlowRows(_array(stored.offsets), LoggedDecisions(events, *map(_array, stored.arrays)))


def _stored(array: Column) -> _Array:
    return array.dtype.str, array.tolist() if array.dtype == object else array.tobytes()


def _array(stored: _Array) -> Column:
    kind, content = stored
    return np.frombuffer(content, kind) if isinstance(content, bytes) else texts(content)
