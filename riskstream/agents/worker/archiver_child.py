"""Running the archiving process as a child of the worker, and restarting it when it ends."""

import asyncio
import logging
import socket
import time
from asyncio.subprocess import Process
from collections.abc import Callable
from contextlib import AsyncExitStack
from importlib import import_module

from riskstream.agents.worker.metrics_relay import CHILD, child_has_ended, receive_metrics
from riskstream.agents.worker.priority_floor import keep_priority_floor
from riskstream.core.project.model import Project
from riskstream.core.runtime.forking import ForkedChild, fork_child
from riskstream.core.runtime.pacing import Backoff
from riskstream.core.runtime.processes import background_process

log = logging.getLogger(__name__)
_MAX_RESTART_PAUSE_S = 30


def fork_archiver(archive: Callable[[int], None]) -> ForkedChild | None:
    """Forks the first archiving child, before this process has threads or connections.

    `archive` runs in the child, and gets the socket for its figures.
    """
    import_module("riskstream.agents.worker.archiving")  # XGBoost needs much of the same.
    return fork_child(archive)


async def keep_archiver_running(
    project: Project, stop: asyncio.Event, forked: ForkedChild | None
) -> None:
    """Runs the `forked` child, if there is one. Any later child is a program of its own."""
    stopped = asyncio.create_task(stop.wait())
    backoff = Backoff(2, _MAX_RESTART_PAUSE_S)
    topics = [project.topics["audit"], project.topics["labels"]]
    CHILD.is_starting = True
    while not stop.is_set():
        started_at = time.monotonic()
        try:
            ending = f"ended with status {await _run_archiver(project, topics, stopped, forked)}"
        except OSError as error:
            ending = f"could not start ({error.strerror})"
        forked = None
        if not stop.is_set():
            child_has_ended(topics, ending)
            if time.monotonic() - started_at > 2 * _MAX_RESTART_PAUSE_S:
                backoff.reset()
            pause_s = backoff.fail()
            log.info("the archiving process %s; restarting it in %s s", ending, pause_s)
            await asyncio.wait([stopped], timeout=pause_s)


async def _run_archiver(
    project: Project, topics: list[str], stopped: asyncio.Task[bool], forked: ForkedChild | None
) -> int:
    """Runs the child until it ends or the worker is stopped, and returns its exit status."""
    async with AsyncExitStack() as resources:
        child: ForkedChild | Process
        if forked:
            child, figures = (
                await resources.enter_async_context(forked.running()),
                forked.connection,
            )
        else:
            child, figures = await _spawn(project, resources)
        resources.callback(asyncio.create_task(receive_metrics(figures, topics)).cancel)
        resources.callback(asyncio.create_task(keep_priority_floor(child.pid)).cancel)
        ended = asyncio.create_task(child.wait())
        await asyncio.wait([ended, stopped], return_when=asyncio.FIRST_COMPLETED)
        assert child.stdin
        child.stdin.close()  # `--with-parent` makes it drain and exit.
        return await ended


async def _spawn(project: Project, resources: AsyncExitStack) -> tuple[Process, socket.socket]:
    """A new child, and the socket on which its figures come."""
    ours, theirs = socket.socketpair()
    options = ("--only=archive", "--with-parent", f"--figures-to={theirs.fileno()}")
    starting = background_process(
        "riskstream", "-C", project.folder, "worker", *options, pass_fds=[theirs.fileno()]
    )
    with theirs:
        return await resources.enter_async_context(starting), ours
