import asyncio
import gc
import time
import weakref

import pytest

from riskstream.core.errors import ServiceError
from riskstream.core.runtime.breaker import CircuitBreaker, Deadline, UnavailableError


class Service:
    def __init__(self, failures=0, is_frozen=False):
        self.failures, self.calls, self.thawed = failures, 0, asyncio.Event()
        if not is_frozen:
            self.thawed.set()
        self.breaker = CircuitBreaker("flow", "Redis", self.answer, late_timeout_s=60)

    async def answer(self):
        self.calls += 1
        await self.thawed.wait()
        if self.calls <= self.failures:
            raise ServiceError("Redis", "here", "no")
        return "answer"

    async def ask(self, limit_s=30):
        try:
            return await self.breaker.call(self.answer, limit_s)
        except UnavailableError as error:
            return error.cause

    async def recovered(self):
        while self.breaker.cause:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return await self.ask()


def test_one_error_is_retried_and_two_open_it_until_a_probe_succeeds():
    async def story():
        assert await Service(failures=1).ask() == "answer"
        service = Service(failures=3)
        assert [await service.ask(), await service.ask(), service.calls] == ["redis_error"] * 2 + [
            2
        ]
        assert await service.recovered() == "answer"

    asyncio.run(story())


def test_a_frozen_service_opens_it_and_a_thawed_one_closes_it():
    async def story():
        service = Service(is_frozen=True)
        assert await service.ask(0.02) == "redis_timeout"
        service.thawed.set()
        assert await service.recovered() == "answer"

    asyncio.run(story())


def test_a_pause_of_the_worker_is_not_held_against_the_service():
    async def story():
        service, loop = Service(is_frozen=True), asyncio.get_running_loop()
        loop.call_soon(time.sleep, 0.3)
        loop.call_later(0.4, service.thawed.set)
        assert await service.ask(0.02) == "answer"

    asyncio.run(story())


def test_a_batch_that_is_late_already_is_in_no_hurry():
    assert Deadline(100e6, 1, waited_us=10e6).until(0.6) == pytest.approx(60, abs=5)
    assert Deadline(100e6, 1, waited_us=101e6).until(0.6) is None


def test_a_call_leaves_no_cycle_that_would_keep_its_batch_in_memory():
    async def story():
        asking = asyncio.create_task(Service().ask())
        assert await asking == "answer"
        return weakref.ref(asking)

    gc.disable()
    try:
        assert asyncio.run(story())() is None
    finally:
        gc.enable()
