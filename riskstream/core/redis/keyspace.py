"""A project's keys in Redis, standalone or cluster, and the scripts that work on them.

A key is `rs1:<project>:{<tag>}:<purpose>:<digest>`, where 1 is the version of the layout.
A script may touch only one hash slot of a cluster. Giving every key one of its layout's tags
lets a batch be one call for each tag there, and a single call on a standalone server.
"""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import lru_cache
from hashlib import sha1
from pathlib import Path
from typing import Any, Literal, cast

from redis.asyncio import RedisCluster
from redis.crc import key_slot
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import NoScriptError, ReadOnlyError, RedisError

from riskstream.core.errors import InputError, ServiceError
from riskstream.core.privacy import without_password
from riskstream.core.redis.connection import (
    Client,
    RedisRefusedError,
    Sentinels,
    connect,
    redis_errors,
    server_url,
)
from riskstream.core.redis.layout import FIRST_TAGS, Layout
from riskstream.core.redis.layout_record import (
    LayoutError,
    LayoutRecord,
    layout_in_force,
    require_layout,
)
from riskstream.core.redis.wire import Command as Command
from riskstream.core.redis.wire import WirePool

log = logging.getLogger(__name__)
CHECK_LAYOUT_EVERY_S = 2.0
_FOLLOW_EVERY_S = 0.5
_INFO = ("INFO", "server")
_RUN_ID = re.compile(rb"run_id:(\w+)")
ScriptCall = tuple[Sequence[bytes], Sequence[bytes | int]]
"""A script's keys and arguments."""
LayoutCheck = Literal["record", "compare", "none"]
"""Whether to compare a layout with the one in force, and also to record it if there is none."""


class LuaScript:
    """A Lua script from a file, and the hash by which Redis knows it."""

    def __init__(self, file: Path) -> None:
        self.source = file.read_bytes()
        self.sha = sha1(self.source, usedforsecurity=False).hexdigest().encode()


class Keyspace:
    """One project's view of Redis: it names the keys, and runs commands and scripts on them.

    Every failure is raised as a ServiceError. It reconnects by itself, also to a new primary.
    """

    def __init__(
        self,
        client: Client | None,
        address: str,
        project: str,
        tags: int = FIRST_TAGS,
        check: LayoutCheck = "record",
    ) -> None:
        self._address = address
        self.project, self.layout, self._check = project, Layout(tags), check
        self._home = f"rs1:{project}:{{{self.layout.tags[0]}}}:"
        self._prefix = f"rs1:{project}:"
        self._url = ""
        self._is_cluster = True
        """Assumed until a server has answered, since a cluster's calls suit any server."""
        self._wires: WirePool | None = None
        """Those of the client, unless that is a cluster's."""
        self._use(client)

    def _use(self, client: Client | None) -> None:
        self._client = client
        self._wires = (
            None if client is None or isinstance(client, RedisCluster) else WirePool(client)
        )

    @property
    def address(self) -> str:
        return self._address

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

    async def connect(self) -> Client:
        """The client, which is made if there is none. An unsuitable server is an InputError."""
        if self._client:
            return self._client
        url = await server_url(self._address)
        client = await connect(url, self._address)
        try:
            await self._require_layout(client)
        except BaseException:
            await client.aclose()
            raise
        if self._client:  # Another task was quicker.
            await client.aclose()
            return await self.connect()
        self._use(client)
        self._url = url
        self._is_cluster = not self._wires
        return client

    async def connected(self) -> Client:
        """As `connect`, for a running process, to which an unsuitable server is as good as none."""
        try:
            return await self.connect()
        except InputError as error:
            raise ServiceError("Redis", without_password(self._address), error) from None

    async def layout_in_force(self) -> LayoutRecord | None:
        """The layout that the project's keys have. None if no process has yet run."""
        with redis_errors(self._address):
            return await layout_in_force(await self.connected(), self.project)

    async def watch_layout(self) -> None:
        """Leaves a Redis in which another layout has come into force, until it is cancelled.

        Every call then fails with the reason. In a Redis that was emptied, it records its own anew.
        """
        while True:
            await asyncio.sleep(CHECK_LAYOUT_EVERY_S)
            if client := self._client:
                try:
                    await self._require_layout(client)
                except LayoutError:
                    await self._disconnect(client)
                except ServiceError:  # The process's own calls report an outage.
                    continue

    async def _require_layout(self, client: Client) -> None:
        if self._check != "none":
            with redis_errors(self._address):
                await require_layout(client, self.project, self.layout, self._check == "record")

    async def follow(self, sentinels: Sentinels) -> None:
        """Leaves a primary as soon as Sentinel names another, until it is cancelled.

        A former primary takes writes, and then loses them, until Sentinel has told it.
        """
        while True:
            await asyncio.sleep(_FOLLOW_EVERY_S)
            with suppress(RedisError, OSError):  # The primary may be well while Sentinel is not.
                if (client := self._client) and await sentinels.primary_url() != self._url:
                    log.warning("Sentinel names a new Redis primary; reconnecting")
                    await self._disconnect(client)

    async def _disconnect(self, client: Client) -> None:
        """Closes the client's connections, so that the next call looks the address up again."""
        if client is self._client:
            if self._wires:
                self._wires.close()
            self._use(None)
            await client.aclose()

    async def close(self) -> None:
        if self._client:
            await self._disconnect(self._client)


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
