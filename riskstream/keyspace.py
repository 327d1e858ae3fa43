"""A project's keys in Redis, standalone or cluster, and the scripts that work on them.

A key is `rs1:<project>:{<tag>}:<purpose>:<digest>`, where 1 is the version of the layout.
A script may touch only one hash slot of a cluster. Giving every key one of a few fixed tags
lets a batch be a few calls there, and a single call on a standalone server.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from hashlib import sha1
from pathlib import Path
from typing import Any

from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError, RedisClusterException, RedisError

from riskstream.errors import InputError, ServiceError
from riskstream.privacy import without_password

TAGS = 16
_TIMEOUT_S = 5
Request = tuple[Sequence[bytes], Sequence[bytes | int]]
"""A script's keys and arguments."""


class Script:
    def __init__(self, file: Path) -> None:
        self.source = file.read_bytes()
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest()


class Keyspace:
    def __init__(self, client: Redis | RedisCluster, address: str, project: str) -> None:
        self._client, self._address = client, address
        self._prefix = f"rs1:{project}:"

    def key(self, purpose: str) -> bytes:
        return f"{self._prefix}{{0}}:{purpose}".encode()

    def keys(self, purpose: str, digests: Sequence[bytes]) -> list[bytes]:
        prefixes = [f"{self._prefix}{{{tag}}}:{purpose}:".encode() for tag in range(TAGS)]
        return [prefixes[digest[0] % TAGS] + digest for digest in digests]

    def groups(self, digests: Sequence[bytes]) -> list[list[int]]:
        """The digests' places, divided into those whose keys one script call may touch."""
        if not isinstance(self._client, RedisCluster):
            return [list(range(len(digests)))] if digests else []
        groups: dict[int, list[int]] = {}
        for place, digest in enumerate(digests):
            groups.setdefault(digest[0] % TAGS, []).append(place)
        return list(groups.values())

    async def run(self, script: Script, requests: Sequence[Request]) -> list[Any]:
        async def call(keys: Sequence[bytes], arguments: Sequence[bytes | int]) -> Any:
            execute: Any = self._client.execute_command
            try:
                return await execute("EVALSHA", script.sha, len(keys), *keys, *arguments)
            except NoScriptError:
                return await execute("EVAL", script.source, len(keys), *keys, *arguments)

        with _redis_errors(self._address):
            return await asyncio.gather(*(call(*request) for request in requests))

    async def command(self, *words: str | bytes | int) -> Any:
        execute: Any = self._client.execute_command
        with _redis_errors(self._address):
            return await execute(*words)

    async def delete_all(self) -> None:
        with _redis_errors(self._address):
            keys = [key async for key in self._client.scan_iter(f"{self._prefix}*", count=5000)]
            for start in range(0, len(keys), 1000):
                await self._client.unlink(*keys[start : start + 1000])


@contextmanager
def _redis_errors(address: str) -> Iterator[None]:
    try:
        yield
    except (RedisError, RedisClusterException, OSError) as error:
        raise ServiceError("Redis", without_password(address), str(error) or "no answer") from None


@asynccontextmanager
async def open_keyspace(address: str, project: str) -> AsyncIterator[Keyspace]:
    """`address` is host:port, or a redis:// or rediss:// URL. Any node of a cluster will do."""
    url = address if "://" in address else f"redis://{address}"
    options: dict[str, Any] = {
        "socket_timeout": _TIMEOUT_S,
        "socket_connect_timeout": _TIMEOUT_S,
        "protocol": 2,
        # The default retries would stretch a timeout many times over. The caller retries.
        "retry": Retry(NoBackoff(), 1),
    }
    try:
        client: Redis | RedisCluster = Redis.from_url(url, **options)
    except ValueError:
        shown = without_password(address)
        raise InputError(f"'{shown}' is not host:port, or a redis:// or rediss:// URL") from None
    try:
        with _redis_errors(address):
            server = await client.info("server")
            if int(str(server["redis_version"]).split(".")[0]) < 7:
                raise RedisError(f"version {server['redis_version']} is too old; 7 is needed")
            parts: list[Any] = []
            if server.get("redis_mode", server.get("server_mode")) == "cluster":
                await client.aclose()
                client = RedisCluster.from_url(url, **options)
                await client.initialize()
                parts = list((await client.info("memory", target_nodes=client.PRIMARIES)).values())
            if not parts or not isinstance(parts[0], dict):  # A single server, or a single shard.
                parts = [await client.info("memory")]
        for policy in {part.get("maxmemory_policy", "noeviction") for part in parts} - {
            "noeviction"
        }:
            raise InputError(
                f"Redis at {without_password(address)} evicts keys (maxmemory-policy is {policy}), "
                "which would silently shorten windows and forget decisions; set it to noeviction"
            )
        yield Keyspace(client, address, project)
    finally:
        await client.aclose()
