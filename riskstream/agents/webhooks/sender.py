"""The sender of one webhook: it reads, posts and records, while it holds the webhook's lease."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from riskstream.agents.periodic import PeriodicTask, repeat
from riskstream.agents.webhooks import status
from riskstream.agents.webhooks.endpoint import Endpoint, check_secrets
from riskstream.agents.webhooks.feed import Feed
from riskstream.agents.webhooks.outbox import Delivery, Outbox, Positions
from riskstream.agents.webhooks.store import OutboxStore
from riskstream.core.errors import InputError, RiskstreamError, ServiceError
from riskstream.core.privacy import scrub
from riskstream.core.project.model import Project
from riskstream.core.project.sections.webhooks import Webhook
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.core.runtime.pacing import Throttle
from riskstream.core.times import SECOND, now_us

log = logging.getLogger(__name__)
_LEAD_EVERY_S, _READ_EVERY_S, _SEND_EVERY_S = 0.5, 0.5, 0.2
_BOOKMARK_EVERY_S = 60
_IDLE_SAVE_US = 5 * SECOND
_SECRETS = "secrets"


class WebhookSender:
    """Runs one webhook, from the moment that it is made until it is closed.

    Delivery is at least once: a message leaves the stored outbox only after the endpoint took it.
    """

    def __init__(self, project: Project, kafka: str, keyspace: Keyspace, webhook: Webhook) -> None:
        self.webhook = webhook
        self.store = OutboxStore(project, keyspace, webhook.name)
        self._endpoint = Endpoint(webhook)
        self._feeds: dict[str, Feed] = {
            event: Feed(project, kafka, webhook, event) for event in webhook.events
        }
        self._outbox: Outbox | None = None
        self._term = 0
        """The lease's term in which the outbox was loaded."""
        self._busy: set[str] = set()
        """The ids of the deliveries that are being sent."""
        self._saved: object = None
        self._bookmark: Positions = {}
        self._bookmarks = Throttle(_BOOKMARK_EVERY_S)
        self._title = f"webhook {webhook.name}"
        self._work: list[asyncio.Task[None]] = []
        self._leading = _repeated(self._title, self._lead, _LEAD_EVERY_S)

    async def close(self) -> None:
        """Stops, saves, and frees the lease. A request that is under way is made again later."""
        await _cancel([self._leading])
        await self._stop_work()
        if self._outbox:
            with suppress(ServiceError):
                await self.store.save(self._outbox)
        await self.store.lease.release()
        await self._endpoint.close()
        for feed in self._feeds.values():
            feed.close()
        self._report(None)

    async def _lead(self) -> None:
        """Renews the lease, and while it is held keeps the work going and the outbox saved."""
        try:
            if not await self.store.lease.hold():
                await self._stop_work()
                self._outbox = None
                self._report(None)
                return
            outbox = await self._take_over()
            self._check_secrets(outbox)
            self._work = self._work or self._start_work(outbox)
            await self._save(outbox)
        except ServiceError:  # Another process may get the lease meanwhile.
            await self._stop_work()
            raise
        self._report(outbox)

    async def _take_over(self) -> Outbox:
        """The outbox, which is loaded if another process may have had it since we did."""
        if self._outbox and self._term == self.store.lease.term:
            return self._outbox
        await self._stop_work()
        outbox = await self.store.load() or self._outbox
        if not outbox:
            outbox = Outbox(positions=await self.store.read_bookmark())
            if outbox.positions:
                log.warning("%s: Redis has lost its record; going on from a bookmark", self._title)
        outbox.adapt(self.webhook, [feed.topic for feed in self._feeds.values()])
        self._outbox, self._term, self._saved = outbox, self.store.lease.term, None
        return outbox

    def _check_secrets(self, outbox: Outbox) -> None:
        try:
            check_secrets(self.webhook)
            self._endpoint.open()
        except InputError as error:
            outbox.obstacles[_SECRETS] = str(error)
        else:
            outbox.obstacles.pop(_SECRETS, None)

    def _start_work(self, outbox: Outbox) -> list[asyncio.Task[None]]:
        def start(
            part: str, work: Callable[[Outbox], Awaitable[None]], every_s: float
        ) -> asyncio.Task[None]:
            noting = partial(_noting_obstacles, outbox, part, work)
            return _repeated(f"{self._title}, {part}", noting, every_s)

        senders = range(1, self.webhook.concurrency + 1)
        return [
            *(start(event, feed.fill, _READ_EVERY_S) for event, feed in self._feeds.items()),
            *(start(f"sender {n}", self._send_due, _SEND_EVERY_S) for n in senders),
            start("bookmark", self._keep_bookmark, _LEAD_EVERY_S),
        ]

    async def _stop_work(self) -> None:
        await _cancel(self._work)
        self._work = []

    async def _send_due(self, outbox: Outbox) -> None:
        while due := self._next_due(outbox):
            self._busy.add(due.id)
            try:
                await self._send(outbox, due)
            finally:
                self._busy.discard(due.id)

    def _next_due(self, outbox: Outbox) -> Delivery | None:
        outbox.give_up_overdue(self.webhook.retry_for_us, now_us(), self._busy)
        return None if _SECRETS in outbox.obstacles else outbox.next_due(now_us(), self._busy)

    async def _send(self, outbox: Outbox, delivery: Delivery) -> None:
        if not self.webhook.wants(delivery.event, delivery.flow):
            outbox.give_up(delivery, "the webhook no longer takes it", now_us())
            return
        try:
            message = await self._feeds[delivery.event].message(delivery)
        except ServiceError:  # Those of other topics must get their turn.
            delivery.due_us = now_us() + 10 * SECOND
            raise
        if message:
            attempt = await self._endpoint.post(message)
            outbox.note(delivery, attempt, now_us())
        else:
            outbox.give_up(delivery, "Kafka no longer has its record", now_us())

    async def _save(self, outbox: Outbox) -> None:
        """Takes up the requests to resend, and saves if more than positions has changed."""
        requests = await self.store.resend_requests()
        for message_id in requests:
            outbox.resend(message_id, now_us())
        counts = outbox.delivered_count, outbox.given_up_count, outbox.failures
        news = counts, len(outbox.waiting), list(outbox.positions), dict(outbox.obstacles)
        if not requests and news == self._saved and now_us() - outbox.saved_us < _IDLE_SAVE_US:
            return
        outbox.saved_us = now_us()
        if await self.store.save(outbox):
            self._saved = news
            if requests:
                await self.store.end_resend_requests(requests)

    async def _keep_bookmark(self, outbox: Outbox) -> None:
        positions = outbox.safe_positions()
        has_other_topics = positions.keys() != self._bookmark.keys()
        if positions != self._bookmark and (has_other_topics or self._bookmarks.allows()):
            self._bookmark = {}  # So that a write that fails is soon made again.
            await self.store.write_bookmark(positions)
            self._bookmark = positions

    def _report(self, outbox: Outbox | None) -> None:
        name = self.webhook.name
        found = status.problems(name, outbox, now_us()) if outbox else {}
        for kind in status.KINDS:
            if kind in found:
                IMPAIRMENTS.report(kind, name, found[kind], "warning")
            else:
                IMPAIRMENTS.clear(kind, name)


async def _noting_obstacles(
    outbox: Outbox, part: str, work: Callable[[Outbox], Awaitable[None]]
) -> None:
    """Does one round of a part of the work. Its error is kept in the outbox, for all to see."""
    try:
        await work(outbox)
    except RiskstreamError as error:
        outbox.obstacles[part] = scrub(str(error))
    else:
        outbox.obstacles.pop(part, None)


def _repeated(name: str, work: Callable[[], Awaitable[None]], every_s: float) -> asyncio.Task[None]:
    return asyncio.create_task(repeat(PeriodicTask(name, work, every_s)), name=name)


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
        IMPAIRMENTS.clear("task_failing", task.get_name())
    await asyncio.gather(*tasks, return_exceptions=True)
