"""Telling whether a consumer is making progress, and if not, why it is stalled."""

from dataclasses import dataclass, field

STALLED_AFTER_S = 10.0
_REBALANCE_STALLED_AFTER_S = 25.0
"""A rebalance may wait 10 seconds for a killed worker, and as long again for its transaction."""


@dataclass(frozen=True)
class Stall:
    """Why a consumer makes no progress, in words for the operator."""

    text: str
    is_explained: bool = False
    """Whether a service is to blame and is being retried, so that a restart would not help."""


@dataclass
class ConsumerProgress:
    """What a consumer is waiting for, and since when. Every time is on the monotonic clock."""

    joining_since: float | None
    working_since: float | None = None
    failure: str | None = None
    is_full: bool = False
    has_unstable_offsets: bool = False
    """Whether the broker withholds the group's offsets, as it does while a transaction has them."""
    _last: Stall | None = None
    _answers: dict[int, tuple[int, float]] = field(default_factory=dict)

    def joined(self, partitions: list[int], now: float) -> None:
        self.joining_since, self.failure, self.is_full = None, None, False
        self._answers = dict.fromkeys(partitions, (0, now))

    def fetched(self, partition: int, answers: int, is_wanted: bool, now: float) -> None:
        """Notes a fetch. A partition that is wanted and whose leader has not answered
        stays silent.
        """
        if not is_wanted or answers != self._answers[partition][0]:
            self._answers[partition] = answers, now

    def stall(
        self, now: float, heartbeat_at: float, unacknowledged_since: float | None
    ) -> Stall | None:
        """The present stall, if any."""
        found = self._find(now, heartbeat_at, unacknowledged_since)
        if found or self.joining_since is None:  # Beginning to join again is not yet progress.
            self._last = found
        return self._last

    def _find(
        self, now: float, heartbeat_at: float, unacknowledged_since: float | None
    ) -> Stall | None:
        if self.working_since is not None and now - self.working_since > STALLED_AFTER_S:
            return Stall("a batch does not finish")
        if self.joining_since is not None:
            is_stuck = now - self.joining_since > _REBALANCE_STALLED_AFTER_S
            is_stuck |= self._was_cut_off(heartbeat_at) and now - heartbeat_at > STALLED_AFTER_S
            return Stall("it cannot join its consumer group") if is_stuck else None
        if now - heartbeat_at > STALLED_AFTER_S:
            return Stall("Kafka does not answer")
        if self.failure:
            return Stall(self.failure, is_explained=True)
        if unacknowledged_since is not None and now - unacknowledged_since > STALLED_AFTER_S:
            return Stall("Kafka does not acknowledge its outputs")
        if self.is_full:
            return Stall("its earlier batches are not stored yet", is_explained=True)
        silent = [
            n for n, (_, at) in self._answers.items() if now - at > _REBALANCE_STALLED_AFTER_S
        ]
        if silent and self.has_unstable_offsets:
            return Stall(
                "the broker does not end a transaction that holds the group's offsets; find it "
                "with 'kafka-transactions.sh find-hanging'"
            )
        return Stall(f"partition {silent[0]} cannot be read") if silent else None

    def _was_cut_off(self, heartbeat_at: float) -> bool:
        """Whether the coordinator had fallen silent before this join began."""
        return 0 < heartbeat_at < (self.joining_since or 0) - 3
