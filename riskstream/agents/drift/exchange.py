"""Passing a worker's shares to the drift agent: in memory if it is here, or else through Redis.

A share is only a copy of what the audit topic has, so losing one costs time and nothing else.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from riskstream.agents.drift.merger import MOST_HELD
from riskstream.agents.drift.second_opinions import SecondOpinions
from riskstream.agents.drift.shares import Share, ShareFormat
from riskstream.audit.parsed import ParsedAudits
from riskstream.core.project.model import Project
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.lua import LuaScript
from riskstream.core.runtime.pacing import Throttle
from riskstream.decisions.monitoring.metrics import SHARED_WORK
from riskstream.streams.consumer.backlog import Membership, RecordBatch

log = logging.getLogger(__name__)
_SCRIPT = LuaScript(Path(__file__).with_name("exchange.lua"))
_MOST_BYTES, _KEPT_S = 16 << 20, 60
_SENT_AT_ONCE = 4096
_LENGTH_BYTES = 4


class ShareExchange:
    """Makes shares of the batches that this process archives, and sends or collects shares."""

    def __init__(self, project: Project, keyspace: Keyspace, opinions: SecondOpinions) -> None:
        self.format = ShareFormat(project)
        self._keyspace = keyspace
        self._key = keyspace.key("drift-shares-1")
        self._opinions = opinions
        self._own: deque[Share] = deque()
        self._own_size = 0
        self._unsent = b""
        self._membership: Membership | None = None
        self._ends: dict[int, int] = {}
        """By partition, where the last batch of this membership ended."""
        self._warnings = Throttle()

    def offer(self, batch: RecordBatch, parsed: ParsedAudits) -> None:
        """Takes the archiver's next batch. It does no I/O, and never stops the archiving."""
        spans = self._spans(batch)
        try:
            shares = self.format.make(batch.records, parsed, spans)
        except Exception:  # The drift agent then reads these records, and reports what is wrong.
            if self._warnings.allows():
                log.exception("drift: some audit records could not be read into columns")
            return
        SHARED_WORK["drift",] += len(batch.records)
        self._own += shares
        self._own_size += sum(map(_size, shares))
        while self._own_size > MOST_HELD:
            self._pop()

    async def send(self) -> None:
        """Sends this process's shares to the drift agent in another, as far as there is room."""
        while self._unsent or self._own:
            if not self._unsent:
                self._unsent = await asyncio.to_thread(self._encode, self._next_shares())
            request = [self._key], (self._unsent, _MOST_BYTES, _KEPT_S)
            if await self._keyspace.run(_SCRIPT, [request]) == [0]:
                return
            self._unsent = b""

    async def collect(self) -> list[Share]:
        """All processes' shares since the last call."""
        (content,) = await self._keyspace.run(_SCRIPT, [([self._key], [])])
        frames = [*_frames(content or b""), *_frames(self._unsent)]
        self._unsent = b""
        own = [self._pop() for _ in range(len(self._own))]
        return [*own, *filter(None, map(self.format.decode, frames))]

    def _spans(self, batch: RecordBatch) -> dict[int, tuple[int, int]]:
        """The offsets that a batch covers. After a rebalance, they begin at its first records."""
        if batch.membership is not self._membership:
            self._membership, self._ends = batch.membership, {}
        firsts = {record.partition: record.offset for record in reversed(batch.records)}
        spans = {
            n: (min(firsts.get(n, end), self._ends.get(n, end)), end)
            for n, end in batch.offsets.items()
        }
        news = {n: span for n, span in spans.items() if span[0] < span[1] or n not in self._ends}
        self._ends |= batch.offsets
        return news

    def _pop(self) -> Share:
        self._own_size -= _size(self._own[0])
        return self._own.popleft()

    def _next_shares(self) -> list[Share]:
        left = max(self._own_size - _SENT_AT_ONCE, 0)
        shares = []
        while self._own_size > left:
            shares.append(self._pop())
        return shares

    def _encode(self, shares: Sequence[Share]) -> bytes:
        frames = (self.format.encode(self._opinions.added_to(share)) for share in shares)
        return b"".join(len(frame).to_bytes(_LENGTH_BYTES) + frame for frame in frames)


def _size(share: Share) -> int:
    """In records. A share weighs as much as a few, even if it has none."""
    return len(share.offsets) + 16


def _frames(content: bytes) -> Iterator[bytes]:
    end = 0
    while end < len(content):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(content[end:start])
        yield content[start:end]
