"""The `trainer` process: runs the retrainings that the drift agent hands over, one at a time."""

import asyncio
import logging
import secrets
import socket
from contextlib import suppress
from pathlib import Path

from riskstream.agents.periodic import PeriodicTask, repeat, stop_on_signal
from riskstream.agents.retraining.local import RetrainingProcess
from riskstream.agents.retraining.queue import QueuedRequest, RetrainingQueue
from riskstream.core.addresses import service_address
from riskstream.core.errors import ServiceError
from riskstream.core.project.model import Project
from riskstream.core.redis.keyspace import open_keyspace

log = logging.getLogger(__name__)


class TrainerService:
    """Takes a request from the queue, runs it in a child process, and reports its exit status.

    A run goes on while Redis is down. The model store's lock keeps a second one out.
    """

    def __init__(self, folder: Path, queue: RetrainingQueue) -> None:
        self._folder, self._queue = folder, queue
        self.name = f"{socket.gethostname()}/{secrets.token_hex(4)}"
        self._work: tuple[QueuedRequest, RetrainingProcess] | None = None

    async def tick(self) -> None:
        if not self._work:
            return await self._take()
        entry, run = self._work
        if (status := run.status) is not None:
            await self._finish(entry, status)
        elif not await self._queue.hold(entry, self.name):
            log.warning("%s: stopping the retraining, which was given up", entry.request().flow)
            await self._finish(entry, await run.stop())

    async def close(self) -> None:
        if self._work:
            entry, run = self._work
            with suppress(ServiceError):  # The heartbeat then runs out.
                await self._finish(entry, await run.stop())

    async def _take(self) -> None:
        entry = await self._queue.look()
        # It is ours already if the reply to an earlier try was lost.
        if not entry or entry.trainer not in (None, self.name):
            return
        request = entry.request()
        if await self._queue.hold(entry, self.name):
            try:
                self._work = entry, RetrainingProcess(self._folder, request.flow, request.cause)
            except OSError as error:
                log.warning("%s: retraining could not start (%s)", request.flow, error.strerror)
                await self._queue.finish(entry, self.name, 1)

    async def _finish(self, entry: QueuedRequest, status: int) -> None:
        await self._queue.finish(entry, self.name, status)
        self._work = None
        level = logging.WARNING if status else logging.INFO
        log.log(level, "%s: retraining ended with status %s", entry.request().flow, status)


async def run_trainer(project: Project, heartbeat_file: Path | None) -> None:
    stop = stop_on_signal()
    redis = service_address("redis", project.folder, project)
    async with open_keyspace(redis, project.name, tags=project.redis_tags) as keyspace:
        service = TrainerService(project.folder, RetrainingQueue(keyspace))
        task = asyncio.create_task(repeat(PeriodicTask("trainer", service.tick, 0.5)))
        log.info("ready: waiting for retrainings as trainer %s", service.name)
        try:
            while not stop.is_set():
                if heartbeat_file:
                    heartbeat_file.touch()
                await asyncio.sleep(0.2)
        finally:
            task.cancel()
            await asyncio.wait([task])
            await service.close()
