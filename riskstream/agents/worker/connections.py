"""A process's connections to Kafka and Redis, and the periodic tasks that every process has."""

import logging
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial

from riskstream.agents.periodic import PeriodicTask
from riskstream.agents.webhooks.agent import WebhookAgent
from riskstream.agents.worker.card_key import CardKeyCheck
from riskstream.agents.worker.redis_startup import RedisStartup
from riskstream.core.addresses import service_address
from riskstream.core.errors import InputError, ServiceError
from riskstream.core.project.model import Project
from riskstream.core.project.watcher import ProjectWatcher
from riskstream.core.redis.keyspace import Keyspace, open_keyspace
from riskstream.decisions.monitoring.meter import METER
from riskstream.decisions.monitoring.tallies import ProcessRole
from riskstream.streams.admin import ensure_topics
from riskstream.streams.producer.publisher import Publisher

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Connections:
    """The clients that all of a process's agents share."""

    kafka: str
    keyspace: Keyspace
    publisher: Publisher
    startup: RedisStartup
    card_key: CardKeyCheck
    role: ProcessRole
    webhooks: WebhookAgent | None = None
    """Only an archiving process sends webhooks, so that they take nothing from deciding."""

    def periodic_tasks(self, watcher: ProjectWatcher) -> list[PeriodicTask]:
        return [
            *([self.webhooks.task(lambda: watcher.project)] if self.webhooks else []),
            self.card_key.task(lambda: watcher.project),
            PeriodicTask("starting in Redis", self.startup.attempt, 0.5),
            PeriodicTask("tallies", partial(METER.report, self.keyspace, self.role), 1),
        ]


async def connect(project: Project, role: ProcessRole, resources: AsyncExitStack) -> Connections:
    """Connects to Kafka and Redis, and creates the topics that are missing. Redis may be away."""
    if not project.flows:
        raise InputError("the project has no flow; add one with: riskstream init FLOW FILE")
    kafka, redis = (service_address(name, project.folder, project) for name in ("kafka", "redis"))
    opening = open_keyspace(redis, project.name, may_be_away=True, tags=project.redis_tags)
    keyspace = await resources.enter_async_context(opening)
    card_key = CardKeyCheck(project, keyspace)
    await card_key.require()
    create_topics(kafka, project)
    # The API's callers wait until the broker has their records.
    publisher = Publisher(kafka, is_awaited=role == "api", is_prompt=role != "archiver")
    resources.callback(publisher.close)
    startup = RedisStartup(project, kafka, keyspace)
    with suppress(ServiceError):  # A periodic task tries again.
        await startup.attempt()
    resources.push_async_callback(METER.report_stopped, keyspace, role)
    webhooks = WebhookAgent(kafka, keyspace) if role == "archiver" else None
    if webhooks:
        resources.push_async_callback(webhooks.close)
    return Connections(kafka, keyspace, publisher, startup, card_key, role, webhooks)


def create_topics(kafka: str, project: Project) -> None:
    """Creates those of the topics that workers use which are missing."""
    used = [
        topic for name, topic in project.topics.items() if name not in ("verdicts", "audit_anchors")
    ]
    used += [topic for flow in project.sources.values() for topic in flow.topics]
    if created := ensure_topics(kafka, used):
        log.warning("created these topics with the broker's defaults: %s", ", ".join(created))
