"""Requests that are shed before they are routed, over a real connection."""

import asyncio
import re
from contextlib import asynccontextmanager
from types import SimpleNamespace

from aiohttp import web

from riskstream.decisions.monitoring.metrics import HTTP_REQUESTS
from riskstream.web.guard import application
from riskstream.web.http import shedding
from riskstream.web.http.context import PRODUCERS, Route
from riskstream.web.http.quotas import Quotas

KEYS = {role: SimpleNamespace(id=role, role=role) for role in ("producer", "analyst")}
PATTERN = "/v1/shed/{flow}"


def request(flow="full", key="producer", more="", version="1.1"):
    head = f"POST /v1/shed/{flow} HTTP/{version}\r\nHost: a\r\nAuthorization: Bearer {key}\r\n"
    return f"{head}{more}Content-Length: 2\r\n\r\n{{}}".encode()


async def answer(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    body = await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
    return re.sub(rb"Date: \w{3}, \d\d \w{3} \d{4} [\d:]{8} GMT", b"Date", head) + body


@asynccontextmanager
async def connection(monkeypatch):
    """A connection to a server whose flow `full` is full, and the server's runner."""

    async def by_key(text):
        return KEYS.get(text)

    async def decide(_ctx):
        return web.Response(text="decided")

    monkeypatch.setattr(Quotas, "spend", lambda *_: asyncio.sleep(0))
    server = SimpleNamespace(auth=SimpleNamespace(known=KEYS.get, by_key=by_key), keyspace=None)
    route = Route("POST", PATTERN, decide, PRODUCERS, is_full=lambda p, *_: p["flow"] == "full")
    runner = shedding.SheddingRunner(application(server, [route]), 1, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    reader, writer = await asyncio.open_connection(*runner.addresses[0])

    async def ask(*requests):
        writer.write(b"".join(requests))
        return [await answer(reader) for _ in requests]

    async with asyncio.timeout(30):
        yield ask, reader, runner._server
    writer.close()
    await runner.cleanup()


def test_an_early_refusal_is_the_same_as_a_routed_one_and_is_counted(monkeypatch):
    async def story():
        async with connection(monkeypatch) as (ask, _, server):
            before = HTTP_REQUESTS[PATTERN, "503"]
            (routed,) = await ask(request())
            assert routed.startswith(b"HTTP/1.1 503 ")
            assert b'"code":"overloaded"' in routed
            for _ in range(100):  # More than aiohttp queues for a connection.
                assert await ask(request()) == [routed]
            assert server.requests_count == 1
            assert HTTP_REQUESTS[PATTERN, "503"] == before + 101
            assert (await ask(request("free")))[0].endswith(b"decided")

    asyncio.run(story())


def test_other_requests_get_their_own_answers_in_order_while_some_are_shed(monkeypatch):
    async def story():
        async with connection(monkeypatch) as (ask, reader, _):
            await ask(request())
            answers = await ask(request("free"), request(), request("free"))
            for own in (
                request(key="wrong"),
                request(key="analyst"),
                request(more="Connection: close\r\n"),
            ):
                answers += await ask(own)
            assert [int(own[9:12]) for own in answers] == [200, 503, 200, 401, 403, 503]
            assert await reader.read() == b""

    asyncio.run(story())
