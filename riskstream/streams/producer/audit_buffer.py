"""Buffering audit records for a moment, so that several small batches share Kafka requests."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from riskstream.streams.producer.shortener import Output

LONGEST_WAIT_S, _ENOUGH = 0.25, 2000
Publish = Callable[[Sequence[Output]], Awaitable[asyncio.Future[None]]]


class AuditBuffer:
    """Holds records for up to 250 ms, or until there are 2,000, and then publishes them together.

    Kafka takes a request for each partition, however few records it holds.
    """

    def __init__(self, publish: Publish) -> None:
        self._publish = publish
        self._waiting: list[Output] = []
        self._receipt: asyncio.Task[None] | None = None
        self._is_due = asyncio.Event()

    def add(self, outputs: Sequence[Output], at_once: bool = False) -> asyncio.Future[None]:
        """Adds records, which keep their order. The future ends when the broker has them."""
        self._waiting += outputs
        if not self._receipt:
            self._receipt = asyncio.create_task(self._send(self._is_due))
        if at_once or len(self._waiting) >= _ENOUGH:
            self.flush()
        return self._receipt

    def flush(self) -> None:
        """Publishes the waiting records now, if there are any."""
        if self._receipt:
            self._is_due.set()

    async def _send(self, is_due: asyncio.Event) -> None:
        timer = asyncio.get_running_loop().call_later(LONGEST_WAIT_S, is_due.set)
        await is_due.wait()
        timer.cancel()
        outputs, self._waiting, self._receipt = self._waiting, [], None
        self._is_due = asyncio.Event()
        await (await self._publish(outputs))
