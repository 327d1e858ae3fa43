"""A webhook's outbox: how far it has read, what waits to be sent, and the record of the rest.

It is stored as a whole, so a position never runs ahead of the deliveries that were read before it.
A delivery names its record's place in Kafka, and holds none of its content.
"""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from riskstream.agents.webhooks.endpoint import Attempt
from riskstream.core.project.sections.webhooks import Webhook
from riskstream.core.times import MINUTE, SECOND

MAX_WAITING = 250
"""For each kind of event. The rest wait in Kafka."""
MAX_DELIVERED, MAX_GIVEN_UP = 500, 1000
FAILING_AFTER = 3
"""The failed attempts in a row that make an endpoint count as failing."""
_LONGEST_RETRY_US, _LONGEST_PAUSE_US = 10 * MINUTE, MINUTE

DeliveryState = Literal["waiting", "delivered", "given_up"]
Positions = dict[str, dict[int, int]]
"""By topic and partition, the next offset to read."""


class Delivery(Struct, kw_only=True, gc=False):
    """One message's way to one endpoint."""

    id: str
    event: str
    flow: str | None
    subject: str
    topic: str
    partition: int
    offset: int
    queued_us: int
    """When its record was published, or when it was last asked to be resent."""
    state: DeliveryState = "waiting"
    is_resent: bool = False
    attempts: int = 0
    due_us: int = 0
    changed_us: int = 0
    """When it was last tried, or given up."""
    result: str = ""


class Outbox(Struct, kw_only=True):
    """All that is kept for one webhook. Each of its three tables is by id, the oldest first."""

    format: Literal[1] = 1
    saved_us: int = 0
    positions: Positions = {}
    caught_up_us: dict[str, int] = {}
    """By topic, when all of it had last been read."""
    waiting: dict[str, Delivery] = {}
    delivered: dict[str, Delivery] = {}
    given_up: dict[str, Delivery] = {}
    delivered_count: int = 0
    given_up_count: int = 0
    failures: int = 0
    """The failed attempts since the last good one."""
    last_failure: str = ""
    paused_until_us: int = 0
    obstacles: dict[str, str] = {}
    """What keeps it from working, such as a missing secret, by the part that found it."""
    skipped: str = ""
    """The latest records that could not be made into messages."""
    skipped_us: int = 0

    def adapt(self, webhook: Webhook, topics: Collection[str]) -> None:
        """Forgets what the webhook no longer takes, and tries the rest at once."""
        self.positions = {t: own for t, own in self.positions.items() if t in topics}
        self.caught_up_us = {t: own for t, own in self.caught_up_us.items() if t in topics}
        self.waiting = {i: d for i, d in self.waiting.items() if webhook.wants(d.event, d.flow)}
        self.obstacles = {}
        self._end_pauses()

    def room(self, event: str) -> int:
        return MAX_WAITING - sum(own.event == event for own in self.waiting.values())

    def add(self, delivery: Delivery) -> bool:
        """Queues a delivery, unless it repeats one that is known. Returns whether it was new."""
        if any(delivery.id in table for table in (self.waiting, self.delivered, self.given_up)):
            return False
        self.waiting[delivery.id] = delivery
        return True

    def next_due(self, now_us: int, busy: Collection[str]) -> Delivery | None:
        """The oldest delivery whose turn has come, apart from those being sent.

        After a failure it is the least tried, since one message can look like an outage.
        """
        if now_us < self.paused_until_us:
            return None
        due = (own for own in self.waiting.values() if own.due_us <= now_us and own.id not in busy)
        if self.failures:
            return min(due, key=lambda own: own.attempts, default=None)
        return next(due, None)

    def note(self, delivery: Delivery, attempt: Attempt, now_us: int) -> None:
        """Records an attempt. A failure puts off the message, and an outage all the others too."""
        delivery.attempts += 1
        delivery.changed_us, delivery.result = now_us, attempt.text
        if attempt.is_delivered:
            self._finish(delivery, "delivered", self.delivered, MAX_DELIVERED)
            self.delivered_count += 1
            if self.failures >= FAILING_AFTER:
                self._end_pauses()
            self.failures = 0
            return
        self.failures += 1
        self.last_failure = attempt.text
        delivery.due_us = now_us + _doubled(delivery.attempts, _LONGEST_RETRY_US)
        if attempt.is_outage:
            asked_us = min(attempt.retry_after_us, _LONGEST_RETRY_US)
            pause_us = max(_doubled(self.failures, _LONGEST_PAUSE_US), asked_us)
            self.paused_until_us = max(self.paused_until_us, now_us + pause_us)

    def give_up(self, delivery: Delivery, why: str, now_us: int) -> None:
        delivery.changed_us, delivery.result = now_us, why
        self._finish(delivery, "given_up", self.given_up, MAX_GIVEN_UP)
        self.given_up_count += 1

    def give_up_overdue(self, retry_for_us: int, now_us: int, busy: Collection[str]) -> None:
        for own in list(self.waiting.values()):
            if own.queued_us + retry_for_us < now_us and own.id not in busy:
                self.give_up(own, own.result or "too old by its turn", now_us)

    def resend(self, message_id: str, now_us: int) -> None:
        """Makes a recorded delivery due at once, with its whole time for retries."""
        finished = self.given_up.pop(message_id, None) or self.delivered.pop(message_id, None)
        if finished:
            finished.state, finished.is_resent, finished.queued_us = "waiting", True, now_us
            self.waiting[message_id] = finished
        if delivery := self.waiting.get(message_id):
            delivery.due_us = self.paused_until_us = 0

    def note_skipped(self, text: str, now_us: int) -> None:
        self.skipped, self.skipped_us = text, now_us

    def safe_positions(self) -> Positions:
        """The positions from which reading again would find all that has yet to be sent once."""
        positions = {topic: dict(offsets) for topic, offsets in self.positions.items()}
        for own in self.waiting.values():
            if not own.is_resent and own.topic in positions:
                offsets = positions[own.topic]
                offsets[own.partition] = min(offsets.get(own.partition, 0), own.offset)
        return positions

    def deliveries(self, state: DeliveryState | None = None) -> list[Delivery]:
        """The record, the latest first."""
        every = [*self.delivered.values(), *self.given_up.values(), *self.waiting.values()]
        chosen = [own for own in reversed(every) if state in (None, own.state)]
        return sorted(chosen, key=lambda own: own.queued_us, reverse=True)

    def _finish(
        self, delivery: Delivery, state: DeliveryState, table: dict[str, Delivery], most: int
    ) -> None:
        delivery.state = state
        table[delivery.id] = self.waiting.pop(delivery.id)
        if len(table) > most:
            del table[next(iter(table))]

    def _end_pauses(self) -> None:
        self.paused_until_us = 0
        for delivery in self.waiting.values():
            delivery.due_us = 0


def _doubled(failures: int, longest_us: int) -> int:
    """The pause after that many failures: a second, then two, then four."""
    return min(SECOND << min(failures - 1, 20), longest_us)
