"""A project's keys in Redis, standalone or cluster, and the scripts that work on them.

A key is `rs1:<project>:{<tag>}:<purpose>:<digest>`, where 1 is the version of the layout.
A script may touch only one hash slot of a cluster. Giving every key one of its layout's tags
lets a batch be one call for each tag there, and a single call on a standalone server.
"""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import lru_cache
from typing import Any, cast

from redis.asyncio import RedisCluster
from redis.crc import key_slot
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import NoScriptError, ReadOnlyError

from riskstream.core.errors import ServiceError
from riskstream.core.redis.connection import (
    Client,
    RedisRefusedError,
    Sentinels,
    redis_errors,
)
from riskstream.core.redis.layout import FIRST_TAGS, Layout
from riskstream.core.redis.lua import LuaScript, ScriptCall
from riskstream.core.redis.session import LayoutCheck, RedisSession
from riskstream.core.redis.wire import Command

log = logging.getLogger(__name__)
_INFO = ("INFO", "server")
_RUN_ID = re.compile(rb"run_id:(\w+)")


class Keyspace(RedisSession):
    """One project's view of Redis: it names the keys, and runs commands and scripts on them.

    Every failure is raised as a ServiceError.
    """

    def __init__(
        self,
        client: Client | None,
        address: str,
        project: str,
        tags: int = FIRST_TAGS,
        check: LayoutCheck = "record",
    ) -> None:
        super().__init__(client, address, project, Layout(tags), check)
        self._home = f"rs1:{project}:{{{self.layout.tags[0]}}}:"
        self._prefix = f"rs1:{project}:"

    def key(self, purpose: str) -> bytes:
        """The name of a key of which the project has only one."""
        return f"{self._home}{purpose}".encode()

    def keys(self, purpose: str, digests: Sequence[bytes]) -> list[bytes]:
        """One key for each digest, spread over the hash tags. List a new purpose in `SPREAD`."""
        prefixes = _tagged(self._prefix, purpose, self.layout.count)
        places = self.layout.places(digests)
        return [prefixes[place] + digest for place, digest in zip(places, digests, strict=True)]

    def groups(self, digests: Sequence[bytes]) -> list[list[int]]:
        """The digests' places, divided into those whose keys one script call may touch."""
        if not self._is_cluster:
            return [list(range(len(digests)))] if digests else []
        groups: dict[int, list[int]] = {}
        for place, tag in enumerate(self.layout.places(digests)):
            groups.setdefault(tag, []).append(place)
        return list(groups.values())

    async def keys_for_each_group(self, purpose: str) -> list[bytes]:
        """A key for each hash tag on a cluster, and a single key on any other server."""
        await self.connected()  # Only then is it known whether there are shards.
        digests = self.layout.digests()
        return self.keys(purpose, [digests[group[0]] for group in self.groups(digests)])

    def one_for_each_server(self, keys: Sequence[bytes]) -> Sequence[bytes]:
        """The first of these keys on each shard. It is all of them until the shards are known."""
        if not isinstance(self._client, RedisCluster):
            return keys
        shards = self._client.nodes_manager.slots_cache
        by_shard: dict[object, bytes] = {}
        for key, slot in zip(keys, _slots(tuple(keys)), strict=True):
            nodes = shards.get(slot)
            by_shard.setdefault(nodes[0].name if nodes else slot, key)
        return list(by_shard.values())

    async def exchange(self, commands: Sequence[Command]) -> list[Any]:
        """Runs commands of one key each. An error reply is returned as its exception."""
        with redis_errors(self._address):
            return await self._exchange((), commands)

    async def run(
        self, script: LuaScript, requests: Sequence[ScriptCall], first: Sequence[Command] = ()
    ) -> list[Any]:
        """Runs a script once for each request, in one round trip, and returns the replies.

        `first` are commands that must be carried out before it.
        """

        def calls(name: str, body: bytes, places: Iterable[int]) -> list[Command]:
            return [
                (name, body, len(requests[n][0]), *requests[n][0], *requests[n][1]) for n in places
            ]

        with redis_errors(self._address):
            replies = await self._exchange(
                first, calls("EVALSHA", script.sha, range(len(requests)))
            )
            if new := [n for n, reply in enumerate(replies) if isinstance(reply, NoScriptError)]:
                again = await self._exchange((), calls("EVAL", script.source, new))
                for place, reply in zip(new, again, strict=True):
                    replies[place] = reply
            return _raise_if_error(replies)

    async def with_run_ids(self, commands: Sequence[Command]) -> list[tuple[Any, bytes]]:
        """Runs commands of one key each. Each reply comes with its server's run id, read after it.

        A server has a new run id after each start. Scripts cannot read it: hosted Redis forbids
        INFO there. It is read each time, as a proxy can keep a connection open across a failover.
        """
        with redis_errors(self._address):
            client: Any = await self.connected()
            if self._wires:
                replies = await self._exchange((), [*commands, _INFO], may_wait=True)
                *replies, info = _raise_if_error(replies)
                return [(reply, _run_id(info)) for reply in replies]
            replies = _raise_if_error(await self._exchange((), commands))
            nodes: list[Any] = [client.get_node_from_key(cast(str, own[1])) for own in commands]
            by_name = {node.name: node for node in nodes}
            infos = await asyncio.gather(*(own.execute_command(*_INFO) for own in by_name.values()))
            ids = [str(info.get("run_id", "")).encode() for info in infos]
            run_ids = dict(zip(by_name, ids, strict=True))
            return [(reply, run_ids[own.name]) for reply, own in zip(replies, nodes, strict=True)]

    async def _exchange(
        self, first: Sequence[Command], calls: Sequence[Command], may_wait: bool = False
    ) -> list[Any]:
        """The replies to the calls. An error reply is returned as its exception, and not raised."""
        client = self._client or await self.connected()
        if not self._wires:
            execute: Any = client.execute_command
            for command in first:
                await execute(*command)
            # A pipeline takes one connection to each shard, however many tags the calls have.
            pipeline: Any = client.pipeline()
            for call in calls:
                pipeline.execute_command(*call)
            return list(await pipeline.execute(raise_on_error=False))
        if not calls:
            return []
        try:
            replies = await self._wires.round_trip([*first, *calls], may_wait)
        except (RedisConnectionError, ReadOnlyError) as error:
            # An idle connection may have been closed long ago, or lead to a former primary.
            if isinstance(error, ReadOnlyError):
                await self._disconnect(client)
            await self.connected()
            if not self._wires:  # The address now leads to a cluster.
                raise
            replies = await self._wires.round_trip([*first, *calls], is_retry=True)
        _raise_if_error(replies[: len(first)])
        return replies[len(first) :]

    async def command(self, *words: str | bytes | int) -> Any:
        with redis_errors(self._address):
            client: Any = await self.connected()
            try:
                return await client.execute_command(*words)
            except ReadOnlyError:
                await self._disconnect(client)
                client = await self.connected()
                return await client.execute_command(*words)

    async def delete_all(self) -> None:
        with redis_errors(self._address):
            client = await self.connected()
            keys = [key async for key in client.scan_iter(f"{self._prefix}*", count=5000)]
            for start in range(0, len(keys), 1000):
                await client.unlink(*keys[start : start + 1000])


@lru_cache(maxsize=256)
def _tagged(prefix: str, purpose: str, tags: int) -> list[bytes]:
    return [f"{prefix}{{{tag}}}:{purpose}:".encode() for tag in Layout(tags).tags]


@lru_cache(maxsize=4)
def _slots(keys: tuple[bytes, ...]) -> list[int]:
    return list(map(key_slot, keys))


def _raise_if_error(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, BaseException):
            raise reply
    return replies


def _run_id(info: bytes) -> bytes:
    found = _RUN_ID.search(info)
    return found[1] if found else b""


async def _end(task: asyncio.Task[None]) -> None:
    """Cancels a task and lets it unwind, so that it does not use the client once that is closed."""
    task.cancel()
    await asyncio.wait([task], timeout=1)


@asynccontextmanager
async def open_keyspace(
    address: str,
    project: str,
    may_be_away: bool = False,
    tags: int = FIRST_TAGS,
    check: LayoutCheck = "record",
) -> AsyncIterator[Keyspace]:
    """Connects to Redis, and refuses one that is too old, evicts keys, or has other `tags`.

    `address` is host:port, a redis:// or rediss:// URL, or a redis+sentinel:// one. Any node of a
    cluster will do. With `may_be_away`, a Redis that does not answer is connected to on first use.
    """
    async with AsyncExitStack() as resources:
        keyspace = Keyspace(None, address, project, tags, check)
        resources.push_async_callback(keyspace.close)
        resources.push_async_callback(_end, asyncio.create_task(keyspace.watch_layout()))
        if sentinels := Sentinels.of(address):
            resources.push_async_callback(sentinels.aclose)
            resources.callback(asyncio.create_task(keyspace.follow(sentinels)).cancel)
        try:
            await keyspace.connect()
        except ServiceError as error:
            if not may_be_away or isinstance(error, RedisRefusedError):
                raise
            log.warning("%s; starting without it", error)
        yield keyspace
