"""The webhook agent: one sender for each webhook that the project file has at the moment."""

import asyncio
from collections.abc import Callable

from riskstream.agents.periodic import PeriodicTask
from riskstream.agents.webhooks.sender import WebhookSender
from riskstream.agents.webhooks.store import OutboxStore
from riskstream.core.project.model import Project
from riskstream.core.redis.keyspace import Keyspace


class WebhookAgent:
    """Starts, replaces and ends senders as the project changes. With no webhook it does nothing."""

    def __init__(self, kafka: str, keyspace: Keyspace) -> None:
        self._kafka = kafka
        self._keyspace = keyspace
        self._senders: dict[str, WebhookSender] = {}
        self._removed: dict[str, OutboxStore] = {}
        """The stores of removed webhooks, until they have been emptied."""

    def task(self, project: Callable[[], Project]) -> PeriodicTask:
        return PeriodicTask("webhooks", lambda: self.follow(project()), 0.5)

    async def follow(self, project: Project) -> None:
        for name, sender in list(self._senders.items()):
            if project.webhooks.get(name) != sender.webhook:
                await sender.close()
                del self._senders[name]
                self._removed[name] = sender.store
        for name, webhook in project.webhooks.items():
            self._removed.pop(name, None)
            if name not in self._senders:
                self._senders[name] = WebhookSender(project, self._kafka, self._keyspace, webhook)
        for name, store in list(self._removed.items()):
            # A process that has the lease still has the webhook, and forgets it in its turn.
            if await store.lease.hold():
                await store.forget()
                await store.lease.release()
            del self._removed[name]

    async def close(self) -> None:
        await asyncio.gather(*(sender.close() for sender in self._senders.values()))
