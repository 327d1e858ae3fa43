"""Each key's rate limit: a token bucket in Redis, from which replicas take tokens in batches."""

import asyncio
import math
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.lua import LuaScript, ScriptCall
from riskstream.core.runtime.breaker import CircuitBreaker, UnavailableError
from riskstream.web.http.problems import RefusedError
from riskstream.web.keys import ApiKey

_SCRIPT = LuaScript(Path(__file__).with_name("quota.lua"))
_PREFETCH_S = 0.02
"""A replica takes at most this long's worth of a key's rate ahead, as the others then lack it."""
_REDIS_TIMEOUT_S = 0.04


@dataclass
class _LocalTokens:
    """The tokens of one key that this replica holds, and the requests that wait for more."""

    key: ApiKey
    tokens: int = 0
    empty_until: float = 0
    waiting: deque[asyncio.Future[None]] = field(default_factory=deque)
    drawing: asyncio.Task[None] | None = None
    fallback_tokens: float = math.inf
    fallback_at: float = 0
    """With `fallback_tokens`, this replica's own bucket, used while Redis is down."""


class Quotas:
    """Enforces each key's rate across all replicas, or for each replica while Redis is down."""

    def __init__(self, keyspace: Keyspace) -> None:
        self._keyspace = keyspace
        self._by_key: dict[ApiKey, _LocalTokens] = {}
        fallback = "each API replica allows a key its whole quota"
        self._breaker = CircuitBreaker("quotas", "Redis", self._probe, _REDIS_TIMEOUT_S, fallback)

    async def spend(self, key: ApiKey) -> None:
        """Takes one token for a request, or raises a 429 if the key has used its quota."""
        local = self._by_key.get(key) or self._by_key.setdefault(key, _LocalTokens(key))
        if local.tokens:
            local.tokens -= 1
        elif time.monotonic() < local.empty_until:
            raise _refusal(local)
        else:
            waiter = asyncio.get_running_loop().create_future()
            local.waiting.append(waiter)
            local.drawing = local.drawing or asyncio.create_task(self._draw(local))
            await waiter

    async def _draw(self, local: _LocalTokens) -> None:
        """Fetches tokens until no request waits. One call to Redis serves all that are waiting."""
        try:
            while local.waiting:
                prefetched = int(min(local.key.rate * _PREFETCH_S, local.key.burst / 10))
                wanted = len(local.waiting) + prefetched
                local.tokens, wait_s = await self._granted(local, wanted)
                is_empty = local.tokens < wanted
                if is_empty:
                    local.empty_until = time.monotonic() + wait_s
                while local.waiting and (local.tokens or is_empty):
                    waiter = local.waiting.popleft()
                    if waiter.done():
                        continue
                    if local.tokens:
                        local.tokens -= 1
                        waiter.set_result(None)
                    else:
                        waiter.set_exception(_refusal(local))
        finally:
            local.drawing = None

    async def _granted(self, local: _LocalTokens, wanted: int) -> tuple[int, float]:
        """How many of the wanted tokens the bucket gives, and the seconds until it has another."""
        key = local.key
        bucket = self._keyspace.key(f"quota:{key.id}")
        request: ScriptCall = [bucket], [b"%r" % key.rate, key.burst, wanted]
        try:
            replies = await self._breaker.call(lambda: self._keyspace.run(_SCRIPT, [request]), None)
        except UnavailableError:
            now = time.monotonic()
            tokens = min(key.burst, local.fallback_tokens + (now - local.fallback_at) * key.rate)
            granted = min(int(tokens), wanted)
            local.fallback_tokens = tokens - granted
            local.fallback_at = now
            return granted, max(1 - local.fallback_tokens, 0) / key.rate
        granted, wait_ms = replies[0][0]
        return granted, wait_ms / 1000

    async def _probe(self) -> None:
        await self._keyspace.command("EXISTS", self._keyspace.key("quota"))


def _refusal(local: _LocalTokens) -> RefusedError:
    key = local.key
    detail = f"this key may send {key.rate:g} requests a second, and {key.burst} at once"
    return RefusedError(429, "quota", detail, retry_after_s=local.empty_until - time.monotonic())
