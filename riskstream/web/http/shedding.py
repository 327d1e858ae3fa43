"""Load shedding: refusing a request that cannot be decided in time, as soon as it is parsed.

Under overload most requests are refused, on the core that decides the others. aiohttp's request,
task, routing and response cost half as much as deciding does, so a refusal goes without them.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from email.utils import formatdate
from functools import lru_cache, partial
from typing import Any, NamedTuple

from aiohttp import HttpVersion11, web
from aiohttp.http import SERVER_SOFTWARE, RawRequestMessage

from riskstream.decisions.monitoring.metrics import HTTP_REQUESTS, HTTP_SECONDS
from riskstream.web.http.authentication import Authenticator
from riskstream.web.http.context import Route
from riskstream.web.http.problems import overloaded
from riskstream.web.keys import ApiKey

log = logging.getLogger(__name__)
_NEEDED = {"_waiter", "_messages", "_next_keepalive_close_time"}
"""The private parts of aiohttp's connection handler that are used here."""


class _Target(NamedTuple):
    """A path on which requests have been shed, and what the router made of it."""

    route: Route
    pattern: str
    match_info: Mapping[str, str]


class Shedder:
    """Says which requests to shed. Only known callers are, so that a bad key still gets its 401."""

    def __init__(self, auth: Authenticator) -> None:
        self._auth = auth
        self.targets: dict[tuple[str, str], _Target] = {}
        """By method and path. There is at most one for each flow."""
        self._coming = Counter[tuple[str, str]]()
        """By path and key, the requests that were let through, and have not reached a handler."""

    def sheds(self, route: Route, pattern: str, request: web.Request) -> bool:
        """Whether to shed a request that has been routed. Its path is then watched earlier."""
        if not route.is_full or not request.content.is_eof():
            return False
        key = self._caller(route, request.headers)
        if not key or not route.is_full(request.match_info, key, 0):
            return False
        if request.raw_path.partition("?")[0] == request.path:
            target = _Target(route, pattern, dict(request.match_info))
            self.targets[request.method, request.path] = target
        return True

    def sheds_unrouted(self, message: RawRequestMessage, began: float) -> bool:
        """Whether to shed a request that has only been parsed. If so, it counts as answered."""
        path = message.path.partition("?")[0]
        target = self.targets.get((message.method, path))
        if not target or not (key := self._caller(target.route, message.headers)):
            return False
        assert target.route.is_full
        if target.route.is_full(target.match_info, key, self._coming[path, key.id]):
            HTTP_REQUESTS[target.pattern, "503"] += 1
            HTTP_SECONDS.observe((target.pattern,), time.monotonic() - began)
            return True
        # Its handler runs two turns of the loop later. Until then, a whole burst would find room.
        self._coming[path, key.id] += 1
        call_soon = asyncio.get_running_loop().call_soon
        call_soon(call_soon, self._arrive, path, key.id)
        return False

    def _arrive(self, path: str, key_id: str) -> None:
        self._coming[path, key_id] -= 1

    def _caller(self, route: Route, headers: Mapping[str, str]) -> ApiKey | None:
        key = self._auth.known(headers.get("Authorization", "")[len("Bearer ") :])
        return key if key and key.role in route.roles else None


SHEDDER = web.AppKey("shedder", Shedder)


class _SheddingHandler(web.RequestHandler):
    """aiohttp's handler of one connection, which answers a shed request without waking its task."""

    def __init__(self, server: web.Server, shedder: Shedder, **options: Any) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), **options)
        self._shedder = shedder

    def data_received(self, data: bytes) -> None:
        # The task waits there only when all earlier requests have been answered.
        waiter = self._waiter
        if not self._shedder.targets or not waiter or waiter.done():
            super().data_received(data)
            return
        began = time.monotonic()
        self._waiter = None
        try:
            super().data_received(data)
        finally:
            self._waiter = waiter
        if self._is_plain_request and self._shedder.sheds_unrouted(self._messages[0][0], began):  # type: ignore[arg-type]
            self._refuse()
        elif self._messages and not waiter.done():
            waiter.set_result(None)

    @property
    def _is_plain_request(self) -> bool:
        """Whether one whole request waits, on a connection that stays open and is being read."""
        if len(self._messages) != 1 or not self.transport or self.transport.is_closing():
            return False
        message, body = self._messages[0]
        if not isinstance(message, RawRequestMessage) or message.version != HttpVersion11:
            return False
        if message.should_close or message.upgrade or not body.is_eof() or body.exception():
            return False
        return self.transport.is_reading() and not self.transport.get_write_buffer_size()

    def _refuse(self) -> None:
        assert self.transport
        self._messages.clear()
        if consumed := getattr(self._parser, "message_consumed", None):  # Not in every release.
            consumed()
        self._next_keepalive_close_time = self._loop.time() + self.keepalive_timeout
        self.transport.write(_refusal_at(int(time.time())))


@lru_cache(maxsize=1)
def _refusal_at(second: int) -> bytes:
    """The bytes that aiohttp would send for `overloaded`."""
    response = overloaded()
    assert isinstance(response.body, bytes)
    headers = {
        **response.headers,
        "Content-Length": len(response.body),
        "Date": formatdate(second, usegmt=True),
        "Server": SERVER_SOFTWARE,
    }
    lines = [f"HTTP/1.1 {response.status} {response.reason}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode() + response.body


class SheddingRunner(web.AppRunner):
    """Runs an application that has a `SHEDDER`, with connections that shed early."""

    def __init__(self, app: web.Application, shutdown_timeout: float, **options: Any) -> None:
        """`options` are those of each connection's handler."""
        super().__init__(app, shutdown_timeout=shutdown_timeout, **options)
        self._options = options
        self._is_supported = _NEEDED.issubset(web.RequestHandler.__slots__)
        if not self._is_supported:
            log.warning("with this release of aiohttp, refusing requests under overload costs more")

    @property
    def server(self) -> Callable[[], web.RequestHandler] | None:  # type: ignore[override]
        """What a site calls for each new connection."""
        server = super().server
        if not server or not self._is_supported:
            return server
        return partial(_SheddingHandler, server, self.app[SHEDDER], **self._options)
