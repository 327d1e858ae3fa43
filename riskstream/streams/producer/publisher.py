"""Publishing records, and knowing when the broker has them."""

import asyncio
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from riskstream.core.errors import RiskstreamError
from riskstream.streams.admin import client_settings
from riskstream.streams.producer.shortener import TOO_LARGE, Output, Shortener, refusal

__all__ = [
    "ONE_BY_ONE",
    "PRODUCER_SETTINGS",
    "BlockingPublisher",
    "Publisher",
    "new_producer",
    "refusal",
]
_POLL_S, _AWAITED_POLL_S = 0.01, 0.001
PRODUCER_SETTINGS = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",  # As Java producers partition.
    "compression.type": "lz4",
    "linger.ms": 2,
    "queue.buffering.max.kbytes": 64 * 1024,
    "delivery.timeout.ms": 300_000,
}
ONE_BY_ONE = {"batch.num.messages": 1}
"""Settings that find which record is too large, as the broker refuses a whole request."""
_AT_ONCE = {"linger.ms": 0, "queue.buffering.max.kbytes": 4 * 1024}
_FEW = 16
"""More records than this are worth the wait that lets them share requests."""


def new_producer(address: str, settings: Mapping[str, Any] | None = None) -> Producer:
    return Producer(client_settings(address) | PRODUCER_SETTINGS | dict(settings or {}))


class _AsyncProducer:
    """A confluent-kafka producer whose delivery reports are polled on the event loop."""

    def __init__(
        self, address: str, settings: Mapping[str, Any] | None = None, poll_s: float = _POLL_S
    ) -> None:
        self._poll_s = poll_s
        self._address = address
        self.producer = new_producer(address, settings)
        self._poller: asyncio.Task[None] | None = None

    async def send(self, outputs: Sequence[Output]) -> asyncio.Future[list[Output]]:
        """Queues the records. The future gives those that were refused as too large."""
        answer: asyncio.Future[list[Output]] = asyncio.get_running_loop().create_future()
        waiting = len(outputs)
        refused = []

        def settle(error: KafkaError, output: Output) -> None:
            if error.code() in TOO_LARGE:
                refused.append(output)
            elif not answer.done():
                answer.set_exception(refusal(self._address, output[0], error))

        def report(error: KafkaError | None, message: Any) -> None:
            nonlocal waiting
            waiting -= 1
            if error:
                settle(error, (message.topic(), message.key(), message.value()))
            if not waiting and not answer.done():
                answer.set_result(refused)

        if not outputs:
            answer.set_result([])
        produce = self.producer.produce
        for topic, key, value in outputs:
            while True:
                try:
                    produce(topic, value, key, on_delivery=report)
                    break
                except BufferError:
                    await self._poll_once()
                except KafkaException as error:
                    settle(error.args[0], (topic, key, value))
                    report(None, None)
                    break
        if not self._poller or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        return answer

    async def _poll(self) -> None:
        # On the event loop: a polling thread would fight for the interpreter at every report.
        while len(self.producer):
            await self._poll_once()

    async def _poll_once(self) -> None:
        await asyncio.sleep(self._poll_s)
        self.producer.poll(0)


class Publisher:
    """Publishes records from async code, and gives a receipt that ends when the broker has them."""

    def __init__(self, address: str, is_awaited: bool = False, is_prompt: bool = False) -> None:
        """`is_awaited` spends more CPU to learn sooner that the broker has the records.

        `is_prompt` adds a second producer, which sends a few urgent records without lingering.
        """
        self._address = address
        self._shortener = Shortener(address)
        poll_s = _AWAITED_POLL_S if is_awaited else _POLL_S
        self._producer = _AsyncProducer(address, {"linger.ms": 0.5} if is_awaited else {}, poll_s)
        self._at_once = _AsyncProducer(address, _AT_ONCE, poll_s) if is_prompt else self._producer
        self._urgent = self._at_once
        """The one that has the urgent records which are under way."""
        self._urgent_answers: deque[asyncio.Future[list[Output]]] = deque()
        self._one_by_one: _AsyncProducer | None = None

    async def publish(
        self,
        outputs: Sequence[Output],
        dead_letters: str | None = None,
        batch: Sequence[Output] = (),
        is_urgent: bool = False,
    ) -> asyncio.Future[None]:
        """Queues the records. The future ends when the broker has acknowledged all of them.

        One that is too large is shortened, and reported on the topic `dead_letters`. Its
        source is looked for in `batch`, if the records are part of one. Urgent records keep their
        order among themselves, and may overtake the others.
        """
        producer = self._urgent_producer(len(outputs)) if is_urgent else self._producer
        answer = await producer.send(outputs)
        if is_urgent:
            self._urgent_answers.append(answer)
        return asyncio.create_task(self._resend_refused(answer, batch or outputs, dead_letters))

    def _urgent_producer(self, count: int) -> _AsyncProducer:
        """The producer for this many urgent records. It changes only when none is under way."""
        wanted = self._at_once if count <= _FEW else self._producer
        if wanted is not self._urgent:
            self._urgent.producer.poll(0)
        answers = self._urgent_answers
        while answers and answers[0].done():
            answers.popleft()
        if not answers:
            self._urgent = wanted
        return self._urgent

    async def _resend_refused(
        self,
        answer: asyncio.Future[list[Output]],
        batch: Sequence[Output],
        dead_letters: str | None,
    ) -> None:
        """Waits for the broker, and sends what it refused as too large again, shortened
        if need be.
        """
        suspects = await answer
        while suspects:
            self._one_by_one = self._one_by_one or _AsyncProducer(self._address, ONE_BY_ONE)
            suspects = [
                substitute
                for output in await (await self._one_by_one.send(suspects))
                for substitute in self._shortener.substitutes(output, batch, dead_letters)
            ]

    def close(self) -> None:
        """Drops what is still unsent. Its offsets were not committed, so it will come again."""
        for own in filter(None, (self._producer, self._at_once, self._one_by_one)):
            own.producer.purge()


class BlockingPublisher:
    """A publisher for commands that have nothing else to do meanwhile."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._producer = new_producer(address)
        self._failure: RiskstreamError | None = None

    def send(self, topic: str, key: bytes | None, value: bytes) -> None:
        while not self._failure:
            try:
                return self._producer.produce(topic, value, key, on_delivery=self._report)
            except BufferError:
                self._producer.poll(0.1)
            except KafkaException as error:
                self._failure = refusal(self._address, topic, error.args[0])
        raise self._failure

    def wait_until(self, moment: float) -> None:
        """Sleeps until a moment on the monotonic clock."""
        self._producer.poll(0)
        time.sleep(max(moment - time.monotonic(), 0))

    def flush(self) -> None:
        while self._producer.flush(0.2):  # In short waits, so that Ctrl-C is heard.
            pass
        if self._failure:
            raise self._failure

    def _report(self, error: KafkaError | None, message: Any) -> None:
        if error and not self._failure:
            self._failure = refusal(self._address, message.topic(), error)
