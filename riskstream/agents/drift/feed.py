"""The drift agent's input: all workers' shares in order, with what is missing read from Kafka."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping

from riskstream.agents.drift.exchange import ShareExchange
from riskstream.agents.drift.merger import MergedBatch, ShareMerger
from riskstream.agents.drift.shares import Share
from riskstream.audit.parsed import ParsedAudits
from riskstream.core.errors import ServiceError
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.core.runtime.pacing import Throttle
from riskstream.decisions.monitoring.metrics import SHARED_WORK
from riskstream.streams.range_reader import RangeReader

log = logging.getLogger(__name__)
PATIENCE_S = 5.0
"""How long it waits for a partition's next share."""
MISSING_S = 30.0
"""Standing in for an archiver for so long is an impairment. A rebalance takes less."""
_SPELL_S = 30.0
"""After so long without standing in for a partition, the next time counts as the first."""
_NEAR = 50_000
"""An archiver that is this few records behind, as after a restart, is worth waiting for."""
_TURN_S = 2
_READ_AT_ONCE = 4096


class DriftFeed:
    """Gives every audit record once, whichever workers have read it, or none.

    It works in rounds. A round asks Kafka where the partitions end, and is over when everything
    before that has been given. So a silent worker is never taken for a quiet partition.
    """

    def __init__(
        self, reader: RangeReader, exchange: ShareExchange, offsets: Mapping[int, int]
    ) -> None:
        self._reader = reader
        self._exchange = exchange
        self._merger = ShareMerger(offsets)
        self._ends: dict[int, int] | None = None
        self._began_s = 0.0
        self.whole_s = 0.0
        """All that was on the topic at this wall-clock time has been given."""
        self._offered: dict[int, int] = {}
        """By partition, where the last share ended."""
        self._heard_s: dict[int, float] = {}
        self._missing_since_s: dict[int, float] = {}
        self._stood_in_s: dict[int, float] = {}
        self._first_ends: dict[int, int] | None = None
        """The shares of what lies before these may have gone to the lease's last holder."""
        self._warnings = Throttle()

    @property
    def offsets(self) -> dict[int, int]:
        """Where to go on from, after what has been given."""
        return self._merger.offsets

    async def batches(self) -> AsyncIterator[MergedBatch]:
        """Yields what is ready, for up to two seconds."""
        until = time.monotonic() + _TURN_S
        if self._ends is None:
            await self._begin_round()
        await self._collect()
        while self._ends is not None and time.monotonic() < until:
            if batch := self._merger.take(self._ends):
                yield batch
            elif not self._merger.lacking:
                self.whole_s = self._began_s
                self._ends = None
            elif not await self._collect() and not await self._stand_in(self._ends):
                break
        if self._ends is None:  # Its shares will have come by the next call.
            await self._begin_round()

    def close(self) -> None:
        self._reader.close()

    async def _begin_round(self) -> None:
        began_s = time.time()
        try:
            self._ends = await self._reader.ends()
        except ServiceError as error:  # The lag grows meanwhile, and is reported.
            if self._warnings.allows():
                log.warning("drift: %s; trying again", error)
            return
        self._began_s = began_s
        if self._first_ends is None:
            self._first_ends = dict(self._ends)
        for partition, end in self._ends.items():
            if end < self.offsets.get(partition, 0):  # The topic was deleted and made again.
                self._merger.rewind(partition)
                self._offered.pop(partition, None)
                self._first_ends.pop(partition, None)

    async def _collect(self) -> bool:
        shares = await self._exchange.collect()
        for share in shares:
            self._merger.add(share)
            self._offered[share.partition] = share.end
            if share.end + _NEAR > self.offsets.get(share.partition, 0):
                self._heard_s[share.partition] = time.time()
                self._missing_since_s.pop(share.partition, None)
        return bool(shares)

    async def _stand_in(self, ends: Mapping[int, int]) -> bool:
        """Reads what no share will bring, or what is overdue. Returns whether there was any."""
        has_read = False
        for partition, start in self._merger.lacking.items():
            end = min(ends[partition], self._merger.next_start(partition, start))
            silent_s = time.time() - max(self._began_s, self._heard_s.get(partition, 0))
            if is_passed := self._offered.get(partition, 0) > start:
                end = min(end, self._offered[partition])
            elif silent_s < PATIENCE_S:
                continue
            share = await asyncio.to_thread(self._read, partition, start, int(end))
            if not is_passed and self._was_due(share):
                self._report_missing(partition)
            SHARED_WORK["drift_stand_in",] += len(share.offsets)
            self._merger.add(share, is_vital=True)
            has_read |= share.end > start
        return has_read

    def _read(self, partition: int, start: int, end: int) -> Share:
        messages, reached = self._reader.read(partition, start, end, _READ_AT_ONCE)
        parsed = ParsedAudits(message.value for message in messages)
        return self._exchange.format.make(messages, parsed, {partition: (start, reached)})[0]

    def _was_due(self, share: Share) -> bool:
        """Whether an archiver should have sent it here. None is sent for transactions' markers."""
        first_end = (self._first_ends or {}).get(share.partition, 0)
        return bool((share.offsets >= first_end).any())

    def _report_missing(self, partition: int) -> None:
        now_s = time.time()
        for number, last_s in self._stood_in_s.items():
            if now_s - last_s > _SPELL_S:
                self._missing_since_s.pop(number, None)
        self._stood_in_s[partition] = now_s
        if partition not in self._missing_since_s:
            self._missing_since_s[partition] = now_s
            log.info("drift: no share of audit partition %d has come; reading it here", partition)
        missing = [
            n for n, since_s in self._missing_since_s.items() if now_s - since_s >= MISSING_S
        ]
        if partition in missing:
            text = (
                f"no archiver passes on the audit partition(s) {sorted(missing)}, so the drift "
                "agent reads them itself and may fall behind; look for an archiving process that "
                "is stalled, far behind, or on another release or project file"
            )
            IMPAIRMENTS.report("share_missing", "drift", text, "warning", 6 * PATIENCE_S + 1)
