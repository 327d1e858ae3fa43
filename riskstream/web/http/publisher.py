"""Publishes to Kafka for an HTTP caller, who is answered only once the broker has the records."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from riskstream.core.errors import RiskstreamError
from riskstream.decisions.pipeline.output import Output
from riskstream.streams.producer.publisher import Publisher
from riskstream.web.http.problems import RefusedError

log = logging.getLogger(__name__)
PUBLISH_TIMEOUT_S = 3


@dataclass
class AckedPublisher:
    """Publishes records and waits for their acknowledgement, raising a 503 if it does not come."""

    publisher: Publisher
    dead_letter_topic: str
    _unanswered: dict[asyncio.Future[None], float] = field(default_factory=dict, init=False)
    """When each unacknowledged batch was sent, the oldest first."""

    @property
    def is_stuck(self) -> bool:
        """Whether the broker has left records unanswered for longer than a caller would wait."""
        oldest = next(iter(self._unanswered.values()), float("inf"))
        return time.monotonic() - oldest > PUBLISH_TIMEOUT_S

    def check(self) -> None:
        """Raises a 503 at once if the broker is known not to answer."""
        if self.is_stuck:
            raise _refusal("Kafka does not answer")

    async def publish(self, outputs: Sequence[Output]) -> None:
        """Returns once the broker has the records.

        After a 503 they may still arrive, so they must be safe to repeat.
        """
        self.check()
        try:
            async with asyncio.timeout(PUBLISH_TIMEOUT_S):
                receipt = await self.publisher.publish(
                    outputs, self.dead_letter_topic, is_urgent=True
                )
                self._unanswered[receipt] = time.monotonic()
                receipt.add_done_callback(self._settle)
                await asyncio.shield(receipt)
        except TimeoutError:
            raise _refusal("Kafka does not answer") from None
        except RiskstreamError:
            raise _refusal("Kafka did not take the records") from None

    def _settle(self, receipt: asyncio.Future[None]) -> None:
        del self._unanswered[receipt]
        if not receipt.cancelled() and (error := receipt.exception()):
            log.warning("%s", error)


def _refusal(problem: str) -> RefusedError:
    return RefusedError(503, "broker_away", f"{problem}; send the same request again")
