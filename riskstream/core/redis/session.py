"""A project's lasting connection to Redis, held only while the server and its layout suit."""

import asyncio
import logging
from contextlib import suppress
from typing import Literal

from redis.asyncio import RedisCluster
from redis.exceptions import RedisError

from riskstream.core.errors import InputError, ServiceError
from riskstream.core.privacy import without_password
from riskstream.core.redis.connection import (
    Client,
    Sentinels,
    connect,
    redis_errors,
    server_url,
)
from riskstream.core.redis.layout import Layout
from riskstream.core.redis.layout_record import (
    LayoutError,
    LayoutRecord,
    layout_in_force,
    require_layout,
)
from riskstream.core.redis.wire import WirePool

log = logging.getLogger(__name__)
CHECK_LAYOUT_EVERY_S = 2.0
_FOLLOW_EVERY_S = 0.5
LayoutCheck = Literal["record", "compare", "none"]
"""Whether to compare a layout with the one in force, and also to record it if there is none."""


class RedisSession:
    """The client under a `Keyspace`. It reconnects by itself, also to a new primary."""

    def __init__(
        self, client: Client | None, address: str, project: str, layout: Layout, check: LayoutCheck
    ) -> None:
        self._address = address
        self.project = project
        self.layout = layout
        self._check = check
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
