"""HTTP callers that cost little, as they share the cores with the server."""

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import cast

from riskstream.core.columns import Numbers


@dataclass
class Tally:
    """What became of the requests of one measurement."""

    seconds: dict[int, list[float]] = field(default_factory=dict)
    """How long each answer took, by its status."""
    unsent: int = 0
    """Requests that were due while every connection was waiting for an answer."""
    degraded: int = 0
    """Decisions that Triton did not score, or that Redis did not confirm. They cost less."""

    def add(self, status: int, body: bytes, seconds: float) -> None:
        self.seconds.setdefault(status, []).append(seconds)
        if status == 200:
            self.degraded += b'"tier":"triton"' not in body or b'"recorded":true' not in body


class _Connection(asyncio.Protocol):
    """A kept-alive HTTP connection that has one request in flight at a time."""

    def __init__(self, tally: Tally, when_free: Callable[["_Connection"], None]) -> None:
        self._tally = tally
        self._when_free = when_free
        self._received = b""
        self._due = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def send(self, request: bytes, due: float) -> None:
        self._due = due
        self.transport.write(request)

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, gap, body = self._received.partition(b"\r\n\r\n")
        if gap and len(body) >= int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0]):
            self._received = b""
            self._tally.add(int(head[9:12]), body, time.monotonic() - self._due)
            self._when_free(self)


async def _connect(
    port: int, count: int, tally: Tally, when_free: Callable[[_Connection], None]
) -> list[_Connection]:
    opening = asyncio.get_running_loop().create_connection
    made = lambda: _Connection(tally, when_free)  # noqa: E731
    return [(await opening(made, "127.0.0.1", port))[1] for _ in range(count)]


async def _close_when_answered(connections: list[_Connection], free: list[_Connection]) -> None:
    async with asyncio.timeout(30):
        while len(free) < len(connections):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    for connection in connections:
        connection.transport.close()


async def in_turn(port: int, requests: Iterator[bytes], callers: int, seconds: float) -> Tally:
    """Closed-loop load: each caller sends its next request when it has the last one's answer."""
    tally = Tally()
    done = list[_Connection]()
    end = time.monotonic() + seconds

    def go_on(connection: _Connection) -> None:
        if (now := time.monotonic()) < end:
            connection.send(next(requests), now)
        else:
            done.append(connection)

    connections = await _connect(port, callers, tally, go_on)
    for connection in connections:
        go_on(connection)
    await asyncio.sleep(seconds)
    await _close_when_answered(connections, done)
    return tally


async def on_schedule(port: int, requests: Iterator[bytes], due_s: Numbers, most: int) -> Tally:
    """Open-loop load: a request's time runs from when it was due, whatever became of
    earlier ones.
    """
    tally = Tally()
    free = list[_Connection]()
    connections = await _connect(port, most, tally, free.append)
    free += connections
    for due in (due_s + time.monotonic()).tolist():
        if due > time.monotonic():
            await asyncio.sleep(max(due - time.monotonic(), 0.001))
        if free:
            free.pop().send(next(requests), min(due, time.monotonic()))
        else:
            tally.unsent += 1
    await _close_when_answered(connections, free)
    return tally
