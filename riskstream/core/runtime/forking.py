"""A background child that is a copy of this process, so that the two share their imported modules.

Whatever a module made when it was imported is the same in both. So an id of the process, a
connection or a seeded generator must be made later, at its first use.
"""

import asyncio
import gc
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

from riskstream.core.runtime.priority import lower_priority


class ForkedChild:
    """A forked process that waits to be started, and is then like a `background_process`."""

    _ended: asyncio.Future[Any]

    def __init__(self, pid: int, stdin: int, connection: socket.socket) -> None:
        self.pid = pid
        self.stdin = os.fdopen(stdin, "wb", buffering=0)
        """The child's standard input, which closes however this process ends."""
        self.connection = connection
        self._status: int | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Lets the child begin, at a low priority. It is killed if it outlasts the block."""
        waiter = ThreadPoolExecutor(1, "child")
        # It is not reaped yet, so that its id cannot pass to another process before the kill.
        ending = waiter.submit(os.waitid, os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        waiter.shutdown(wait=False)
        self._ended = asyncio.wrap_future(ending)
        try:
            lower_priority(self.pid)
            with suppress(BrokenPipeError):  # It was killed while it waited.
                self.stdin.write(b"\n")
            yield self
        finally:
            if self._status is None:
                os.kill(self.pid, signal.SIGKILL)
            self.stdin.close()
            await self.wait()

    async def wait(self) -> int:
        """The exit status, or minus the number of the signal that ended it."""
        await asyncio.shield(self._ended)
        if self._status is None:
            _, status = os.waitpid(self.pid, os.WNOHANG)  # noqa: ASYNC222
            self._status = os.waitstatus_to_exitcode(status)
        return self._status


def fork_child(work: Callable[[int], None]) -> ForkedChild | None:
    """Forks a child that, once started, calls `work` with its end of `connection`, and exits.

    None if forking fails or is not safe: off Linux, or with a thread that might hold a lock.
    """
    if not _is_only_thread():
        return None
    print(end="", flush=True)  # Or both would write what is buffered.
    gc.freeze()  # A collection writes to every object, which would copy its page.
    reading, writing = os.pipe()
    ours, theirs = socket.socketpair()
    pid = None
    with suppress(OSError):
        pid = os.fork()
    if pid == 0:
        os.close(writing)
        ours.close()
        _wait_for_start(reading, theirs)
        work(theirs.detach())
        sys.exit()
    os.close(reading)
    theirs.close()
    if pid is None:
        os.close(writing)
        ours.close()
        return None
    ours.recv(1)  # Until the child has a session of its own, its priority is this one's too.
    return ForkedChild(pid, writing, ours)


def _is_only_thread() -> bool:
    with suppress(OSError):
        return len(os.listdir("/proc/self/task")) == 1  # noqa: PTH208
    return False


def _wait_for_start(stdin: int, parent: socket.socket) -> None:
    """In the child: leaves the parent's session, and exits if the parent ends first."""
    os.setsid()
    if stdin != 0:
        os.dup2(stdin, 0)
        os.close(stdin)
    with suppress(ConnectionError):
        parent.send(b"\n")
    if not os.read(0, 1):
        os._exit(0)
