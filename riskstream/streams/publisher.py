"""Publishing records, and knowing when the broker has them."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from riskstream.errors import RiskstreamError
from riskstream.streams.admin import client_settings

_POLL_S = 0.01


def new_producer(address: str) -> Producer:
    return Producer(
        client_settings(address)
        | {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",  # As Java producers partition.
            "compression.type": "lz4",
            "linger.ms": 2,
            "queue.buffering.max.kbytes": 64 * 1024,
            "delivery.timeout.ms": 300_000,
        }
    )


def refusal(address: str, topic: str, error: KafkaError) -> RiskstreamError:
    return RiskstreamError(f"Kafka at {address} did not take a record for '{topic}': {error.str()}")


class Publisher:
    def __init__(self, address: str) -> None:
        self._address, self._producer = address, new_producer(address)
        self._poller: asyncio.Task[None] | None = None

    async def publish(
        self, outputs: Sequence[tuple[str, bytes | None, bytes]]
    ) -> asyncio.Future[None]:
        """Queues the records. The future ends when the broker has acknowledged all of them."""
        receipt, waiting = asyncio.get_running_loop().create_future(), len(outputs)

        def report(error: KafkaError | None, message: Any) -> None:
            nonlocal waiting
            waiting -= 1
            if (error or not waiting) and not receipt.done():
                if error:
                    receipt.set_exception(refusal(self._address, message.topic(), error))
                else:
                    receipt.set_result(None)

        if not outputs:
            receipt.set_result(None)
        produce = self._producer.produce
        for topic, key, value in outputs:
            while True:
                try:
                    produce(topic, value, key, on_delivery=report)
                    break
                except BufferError:
                    await self._poll_once()
                except KafkaException as error:
                    raise refusal(self._address, topic, error.args[0]) from None
        if not self._poller or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        return receipt

    async def _poll(self) -> None:
        # On the event loop: a polling thread would fight for the interpreter at every report.
        while len(self._producer):
            await self._poll_once()

    async def _poll_once(self) -> None:
        await asyncio.sleep(_POLL_S)
        self._producer.poll(0)

    def close(self) -> None:
        """Drops what is still unsent. Its offsets were not committed, so it will come again."""
        self._producer.purge()


class Sender:
    """A publisher for programs that have nothing else to do meanwhile."""

    def __init__(self, address: str) -> None:
        self._address, self._producer = address, new_producer(address)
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
        """`moment` is on the monotonic clock."""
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
