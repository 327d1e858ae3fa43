"""The HTTP client of one webhook."""

import asyncio
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from riskstream import __version__
from riskstream.agents.webhooks.messages import Message
from riskstream.agents.webhooks.signing import read_keys, read_url, signed_headers
from riskstream.core.project.sections.webhooks import Webhook
from riskstream.core.runtime.credentials import tls_settings
from riskstream.core.times import SECOND, format_duration

_MAX_REPLY_BYTES = 64 * 1024
_ABOUT_ONE_MESSAGE = (400, 409, 413, 422)
"""Statuses that one message's content can cause, and that say nothing of the endpoint's health."""


@dataclass(frozen=True)
class Attempt:
    """How one request ended. `text` quotes neither the URL nor the reply."""

    text: str
    is_delivered: bool = False
    is_outage: bool = True
    """Whether, if it failed, any other message would have failed too."""
    retry_after_us: int = 0


def check_secrets(webhook: Webhook) -> None:
    """Raises an InputError if the environment lacks something that sending needs."""
    read_url(webhook)
    read_keys(webhook)


def tls_context(webhook: Webhook) -> ssl.SSLContext | None:
    """The webhook's own authority and client certificate, if the environment names any."""
    settings = tls_settings(f"RISKSTREAM_WEBHOOK_{webhook.name.upper()}")
    return settings.context() if settings else None


class Endpoint:
    """Signs and posts messages. It follows no redirect, and keeps no cookie and no reply."""

    def __init__(self, webhook: Webhook) -> None:
        self._webhook = webhook
        self._resolver = _OwnResolver()
        self._session: aiohttp.ClientSession | None = None

    def open(self) -> aiohttp.ClientSession:
        """The session, which is made at first use. Unusable TLS settings are an InputError."""
        if not self._session:
            tls = tls_context(self._webhook)
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=tls or True, resolver=self._resolver),
                headers={"User-Agent": f"riskstream/{__version__}", "Accept-Encoding": "identity"},
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
            )
        return self._session

    async def close(self) -> None:
        if self._session:
            await self._session.close()
        await self._resolver.close()

    async def post(self, message: Message) -> Attempt:
        """Makes one attempt. The secrets are read each time, and a missing one is an InputError."""
        webhook = self._webhook
        session, url = self.open(), read_url(webhook)
        body = message.body(webhook.format, webhook.console_url)
        headers = signed_headers(read_keys(webhook), message.id, int(time.time()), body)
        headers["Content-Type"] = "application/json"
        attempt = Attempt(f"no answer in {format_duration(webhook.timeout_us)}")
        # The library's messages quote the URL, so none of them is passed on.
        try:
            async with asyncio.timeout(webhook.timeout_us / SECOND):
                response = await session.post(
                    URL(url, encoded=True), data=body, headers=headers, allow_redirects=False
                )
                async with response:
                    attempt = _judge(response)
                    await _discard_reply(response)
        except TimeoutError:
            pass  # If the status had come by then, it stands.
        except aiohttp.ClientSSLError:
            return Attempt("the TLS handshake failed")
        except aiohttp.ClientConnectorError:
            return Attempt("it cannot be reached")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return Attempt(f"the request failed with {type(error).__name__}")
        return attempt


def _judge(response: aiohttp.ClientResponse) -> Attempt:
    status = response.status
    remark = ", a redirect, which is never followed" if 300 <= status < 400 else ""
    wait = response.headers.get("Retry-After", "")
    return Attempt(
        f"status {status}{remark}",
        is_delivered=200 <= status < 300,
        is_outage=status not in _ABOUT_ONE_MESSAGE,
        retry_after_us=int(wait[:9]) * SECOND if wait.isdecimal() else 0,
    )


async def _discard_reply(response: aiohttp.ClientResponse) -> None:
    """Reads a short reply to its end, which lets the connection be used again."""
    size = 0
    with suppress(aiohttp.ClientError):
        while size < _MAX_REPLY_BYTES and (chunk := await response.content.readany()):
            size += len(chunk)


class _OwnResolver(AbstractResolver):
    """Looks names up on its own thread. A look-up that hangs must not take a shared one."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "webhook-dns")

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        look_up = partial(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        found = await asyncio.get_running_loop().run_in_executor(self._thread, look_up)
        return [
            ResolveResult(
                hostname=host,
                host=str(address[0]),
                port=port,
                family=own_family,
                proto=protocol,
                flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            )
            for own_family, _, protocol, _, address in found
        ]

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
