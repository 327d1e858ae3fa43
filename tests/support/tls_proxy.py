"""A reverse proxy on loopback that ends TLS, and gives each request to the next server in turn."""

import asyncio
import ssl
import threading
from contextlib import contextmanager
from itertools import count

import aiohttp
import trustme
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

_OF_ONE_HOP = ("connection", "keep-alive", "transfer-encoding", "content-length")


def server_context(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@contextmanager
def tls_proxy(servers):
    """Yields its address. `servers` is a list of addresses, which may be filled later."""
    turns = count()

    async def forward(request):
        url = URL(servers[next(turns) % len(servers)] + request.raw_path, encoded=True)
        headers = _passed_on(request.headers)
        headers["X-Forwarded-Proto"] = "https"
        options = {"headers": headers, "data": await request.read(), "allow_redirects": False}
        async with aiohttp.request(request.method, url, **options) as answer:
            body = await answer.read()
            return web.Response(status=answer.status, body=body, headers=_passed_on(answer.headers))

    async def start():
        runner = web.ServerRunner(web.Server(forward), shutdown_timeout=1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=server_context(trustme.CA())).start()
        return runner

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    runner = asyncio.run_coroutine_threadsafe(start(), loop).result()
    try:
        yield f"https://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def _passed_on(headers):
    return CIMultiDict((k, v) for k, v in headers.items() if k.lower() not in _OF_ONE_HOP)
