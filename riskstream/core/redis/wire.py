"""Bare connections to a single Redis server, for the calls that every batch makes.

The client library connects and logs in. Its own way of sending commands and reading replies costs
more CPU than a small batch does, so the socket is then taken over.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import hiredis
from redis._parsers import BaseParser
from redis.asyncio import Redis
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import InvalidResponse, ReadOnlyError, RedisError

from riskstream.core.redis.connection import TIMEOUT_S

Command = tuple[str | bytes | int, ...]
_pack: Any = hiredis.pack_command
_parse_error: Any = BaseParser.parse_error
_FATAL = (RedisConnectionError, ReadOnlyError)
"""Error replies after which a connection is of no more use."""
_PUSH = cast(Any, hiredis).PushNotification
"""What a server may send unasked, if the address has `protocol=3`."""


class _Call(NamedTuple):
    """One caller's commands on a wire: how many they are, and where their replies go."""

    size: int
    answer: asyncio.Future[list[Any]]


class _Wire(asyncio.Protocol):
    """One connection. It carries one write at a time, which may hold several callers' commands."""

    def __init__(self, writer: asyncio.StreamWriter, when_free: Callable[["_Wire"], None]) -> None:
        self._writer = writer  # It would close the socket if it were let go.
        self._when_free = when_free
        self._loop = asyncio.get_running_loop()
        self._reader = hiredis.Reader(protocolError=InvalidResponse, replyError=_parse_error)
        self._unsent: list[bytes] = []
        self._calls: deque[_Call] = deque()
        self._replies: list[Any] = []
        self._timer: asyncio.TimerHandle | None = None
        writer.transport.set_protocol(self)

    @property
    def is_open(self) -> bool:
        return not self._writer.is_closing()

    @property
    def is_abandoned(self) -> bool:
        """Whether replies are due, and nobody waits for them any more."""
        return bool(self._calls) and all(call.answer.done() for call in self._calls)

    def add(self, packed: list[bytes]) -> asyncio.Future[list[Any]]:
        self._unsent += packed
        self._calls.append(_Call(len(packed), self._loop.create_future()))
        return self._calls[-1].answer

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        if self.is_open:
            self._writer.write(b"".join(unsent))
            self._timer = self._loop.call_later(TIMEOUT_S, self.close, TimeoutError())

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        try:
            while (reply := self._reader.gets()) is not False:
                self._take(reply)
        except RedisError as error:
            self.close(error)

    def _take(self, reply: Any) -> None:
        if isinstance(reply, _PUSH):
            return
        if isinstance(reply, _FATAL):
            raise reply
        if not self._calls:
            raise InvalidResponse("a reply to no command")
        self._replies.append(reply)
        if len(self._replies) < self._calls[0].size:
            return
        answer = self._calls.popleft().answer
        if not answer.done():
            answer.set_result(self._replies)
        self._replies = []
        if not self._calls and self._timer:
            self._timer.cancel()
            self._when_free(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(RedisConnectionError(str(exc or "Connection closed by server.")))

    def close(self, error: Exception | None = None) -> None:
        """Drops the connection, and fails the calls that wait on it."""
        if self._timer:
            self._timer.cancel()
        self._writer.transport.abort()
        while self._calls:
            if not (answer := self._calls.popleft().answer).done():
                answer.set_exception(error or RedisConnectionError("Connection closed."))


class WirePool:
    """A client's bare connections. There are as many as there have been writes under way."""

    def __init__(self, client: Redis) -> None:
        self._client = client
        self._idle: list[_Wire] = []
        self._held: _Wire | None = None
        """The one whose commands wait for company."""
        self._is_closed = False

    async def round_trip(
        self, commands: Sequence[Command], may_wait: bool = False, is_retry: bool = False
    ) -> list[Any]:
        """Sends the commands in one write, and returns the replies. An error reply is among them.

        With `may_wait`, they share the write of a call that is made in this turn of the event loop.
        """
        packed = list(map(_pack, commands))
        wire = (None if is_retry else self._free_wire()) or await self._connect()
        answer = wire.add(packed)
        if may_wait and not self._held:
            self._held = wire
            asyncio.get_running_loop().call_soon(self._flush_held)
        else:
            wire.flush()
        try:
            return await answer
        except asyncio.CancelledError:
            if wire.is_abandoned:  # So that a server which is held up drops the commands.
                wire.close()
            raise

    def _free_wire(self) -> _Wire | None:
        wire, self._held = self._held, None
        while not (wire and wire.is_open):
            if not self._idle:
                return None
            wire = self._idle.pop()
        return wire

    def _flush_held(self) -> None:
        if wire := self._held:
            self._held = None
            wire.flush()

    async def _connect(self) -> _Wire:
        connection = cast(Any, self._client.connection_pool).make_connection()
        try:
            async with asyncio.timeout(TIMEOUT_S):
                await connection.connect()
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        writer, connection._writer, connection._reader = connection._writer, None, None
        if writer.is_closing():
            raise RedisConnectionError("Connection closed by server.")
        return _Wire(writer, self._keep)

    def _keep(self, wire: _Wire) -> None:
        if self._is_closed:
            wire.close()
        else:
            self._idle.append(wire)

    def close(self) -> None:
        """Closes the idle connections now, and the others when their replies have come."""
        self._is_closed = True
        while self._idle:
            self._idle.pop().close()
