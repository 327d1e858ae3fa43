"""A batch's deadline, and the circuit breaker that stops calling a failed service."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any, Literal, TypeVar

from riskstream.core.errors import ServiceError
from riskstream.core.records import Severity
from riskstream.core.runtime.impairments import IMPAIRMENTS, ImpairmentKind
from riskstream.core.runtime.pacing import Backoff

log = logging.getLogger(__name__)
T = TypeVar("T")
Work = Callable[[], Coroutine[Any, Any, T]]
_ROW_S = 0.001
"""Extra time for each row, since a large batch is more work for a healthy service too."""
_LEAST_SHARE = 0.25
_SLICE_S, _STALL_S = 0.01, 0.25
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 2
_RESET_AFTER_S = 30
"""A breaker that has stayed closed for this long starts its back-off afresh."""
_PROBE_EVERY_S = 0.25
_RELAPSE_S = 5
"""A failure this soon after a recovery belongs to the same outage, and the same impairment."""


class UnavailableError(Exception):
    """A circuit breaker is open. `cause` is the audit record's `tier_cause`."""

    def __init__(self, cause: str) -> None:
        self.cause = cause


class Deadline:
    """The time that a batch has for its calls to Redis and Triton.

    It is counted from the batch's start and not from the broker's timestamp, so that waiting in a
    backlog does not make a healthy service look slow.
    """

    def __init__(self, deadline_us: int, rows: int, waited_us: float) -> None:
        self._deadline_s = deadline_us / 1e6
        self._rows = rows
        self._started = time.monotonic()
        self.sent_at = self._started - max(waited_us / 1e6, 0)
        """When the batch's oldest event was sent, on the monotonic clock."""

    @property
    def has_passed(self) -> bool:
        return time.monotonic() - self.sent_at > self._deadline_s

    def until(self, share: float) -> float | None:
        """Seconds until that share of the deadline, or None if the batch is late already."""
        if self.has_passed:
            return None
        spent_s = time.monotonic() - self._started
        left_s = max(share * self._deadline_s - spent_s, _LEAST_SHARE * self._deadline_s)
        return left_s + self._rows * _ROW_S


class CircuitBreaker:
    """Stops calling a service after a failure or a time-out, until a background probe succeeds."""

    def __init__(
        self,
        title: str,
        service: Literal["Redis", "Triton"],
        probe: Work[None],
        late_timeout_s: float,
        fallback: str = "falling back",
        severity: Severity = "warning",
    ) -> None:
        """`late_timeout_s` limits a call that has no deadline.

        While it is open, `title` has an impairment of this severity. `fallback` ends its text.
        """
        self._fallback = fallback
        self._severity = severity
        self._title = title
        self._service = service
        self._probe = probe
        self._late_timeout_s = late_timeout_s
        self.cause: str | None = None
        """Why it is open, while it is."""
        self.failing_since = -math.inf
        """When the outage's first failed call began, on the monotonic clock."""
        self._prober: asyncio.Task[None] | None = None
        self._backoff = Backoff(_FIRST_PAUSE_S, _LONGEST_PAUSE_S)
        self._closed_at = -math.inf

    async def call(self, work: Work[T], limit_s: float | None) -> T:
        """The work's result, with one retry. Raises UnavailableError if the breaker is or becomes
        open.

        The work must be safe to repeat, and to abandon halfway.
        """
        if not self.cause:
            began_at = time.monotonic()
            try:
                return await self._within(_twice(work), limit_s or self._late_timeout_s)
            except TimeoutError:
                self.trip("timeout", f"{self._service} is too slow", began_at)
            except ServiceError as error:
                self.trip("error", str(error), began_at)
        raise UnavailableError(str(self.cause))

    def trip(self, kind: str, why: str, began_at: float | None = None) -> None:
        """Opens the breaker. `kind` is `timeout` or `error`."""
        if self.cause:
            return
        self.cause = f"{self._service.lower()}_{kind}"
        closed_for_s = time.monotonic() - self._closed_at
        if closed_for_s >= _RESET_AFTER_S:
            self._backoff.reset()
        if closed_for_s >= _RELAPSE_S:
            self.failing_since = began_at or time.monotonic()
        self._report(why)
        self._prober = asyncio.create_task(self._recover(why))

    def _report(self, why: str, for_s: float = math.inf) -> None:
        kind: ImpairmentKind = "redis_fallback" if self._service == "Redis" else "triton_fallback"
        IMPAIRMENTS.report(kind, self._title, f"{why}; {self._fallback}", self._severity, for_s)

    async def _recover(self, why: str) -> None:
        opened_at = time.monotonic()
        try:
            await asyncio.sleep(self._backoff.fail())
            await self._probe_until_it_answers()
        finally:
            self._report(why, _RELAPSE_S)
        self.cause = None
        self._closed_at = time.monotonic()
        log.info(
            "%s: %s is back after %.2f s", self._title, self._service, self._closed_at - opened_at
        )

    async def _probe_until_it_answers(self) -> None:
        while True:
            try:
                return await self._probe()
            except Exception as error:
                if not isinstance(error, ServiceError | TimeoutError):
                    log.exception("%s: probing %s failed", self._title, self._service)
                    await asyncio.sleep(_LONGEST_PAUSE_S)
                await asyncio.sleep(_PROBE_EVERY_S)

    async def _within(self, work: Coroutine[Any, Any, T], limit_s: float) -> T:
        """Awaits the work under a time-out that counts only time in which this process ran.

        Otherwise a worker that wakes from a pause would blame Redis, and decide without the ledger
        the very events that another worker has decided meanwhile.
        """
        loop = asyncio.get_running_loop()
        waited_s = 0.0
        slice_s = limit_s / math.ceil(limit_s / _SLICE_S) + 1e-9
        timer: asyncio.TimerHandle

        def tick(before: float) -> None:
            nonlocal waited_s, limit_s, timer
            waited_s += slice_s
            if (now := time.monotonic()) - before > _STALL_S:
                limit_s = max(limit_s, self._late_timeout_s)
            if waited_s < limit_s:
                timer = loop.call_later(slice_s, tick, now)  # noqa: F821
            else:
                timeout.reschedule(loop.time())

        async with asyncio.timeout(None) as timeout:
            timer = loop.call_later(slice_s, tick, time.monotonic())
            try:
                return await work
            finally:
                timer.cancel()
                del tick  # It refers to itself, and would keep the task's result in memory.


async def _twice(work: Work[T]) -> T:
    try:
        return await work()
    except ServiceError:
        return await work()
