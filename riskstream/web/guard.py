"""The middleware in front of every handler: load shedding, key, role, quota, CSRF check
and errors.
"""

import hmac
import logging
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import parse_qsl

from aiohttp import web

from riskstream.core.errors import InputError, RiskstreamError, ServiceError
from riskstream.decisions.monitoring.metrics import HTTP_REQUESTS, HTTP_SECONDS
from riskstream.web.console.render import CONSOLE, KEYS_ARE_OFF, SESSION_COOKIE, refusal_page
from riskstream.web.governance.project_files import BrokenProjectError
from riskstream.web.http.authentication import form_token
from riskstream.web.http.bodies import read_body
from riskstream.web.http.context import KEY_HOLDERS, RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError, overloaded
from riskstream.web.http.quotas import Quotas
from riskstream.web.http.shedding import SHEDDER, Shedder

log = logging.getLogger(__name__)
MAX_FORM_BYTES, _MAX_REFUSED_FORM_BYTES, _MAX_SIGN_IN_BYTES = 2 << 20, 128 << 10, 4096
_MAX_FORM_FIELDS = 2000
_SCHEME_HEADERS = ("Origin", "X-Forwarded-Proto")
_ANY_PATH = "/{anything:(?s:.*)}"


def application(server: ServerContext, routes: Iterable[Route]) -> web.Application:
    """The aiohttp application. Unknown paths and wrong methods pass through the guard too."""
    app = web.Application()
    app[SHEDDER] = Shedder(server.auth)
    guard = _Guard(server, Quotas(server.keyspace), app[SHEDDER])
    methods: dict[str, list[str]] = {}
    for route in routes:
        app.router.add_route(route.method, route.path, guard.of(route), expect_handler=_wait)
        methods.setdefault(route.path, []).append(route.method)
    for path, allowed in {**methods, _ANY_PATH: []}.items():
        other = Route("*", path, partial(_refuse, allowed), KEY_HOLDERS)
        app.router.add_route("*", path, guard.of(other), expect_handler=_wait)
    return app


async def _wait(_request: web.Request) -> None:
    """Leaves `Expect: 100-continue` unanswered. `read_body` answers it once the body is wanted."""


async def _refuse(allowed: list[str], ctx: RequestContext) -> web.Response:
    """Answers 405 on a path that has other methods, and 404 on one that has none."""
    if not allowed:
        hint = "" if ctx.request.path.startswith(CONSOLE) else "; see /openapi.json"
        raise RefusedError(404, "unknown_route", f"there is nothing here{hint}")
    error = RefusedError(405, "wrong_method", f"use {' or '.join(allowed)}")
    error.headers["Allow"] = ", ".join(allowed)
    raise error


@dataclass(frozen=True)
class _Guard:
    """Wraps handlers in the checks that a request must pass, and counts the answers."""

    server: ServerContext
    quotas: Quotas
    shedder: Shedder

    def of(self, route: Route) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(request: web.Request) -> web.Response:
            ctx = RequestContext(request, self.server)
            is_page = request.path == "/" or request.path.startswith(CONSOLE)
            is_form = ctx.is_unsaved = is_page and route.method == "POST"
            try:
                if route.roles:
                    await self._admit(ctx, route, is_page)
                if is_form:
                    await _read_form(ctx, MAX_FORM_BYTES if ctx.caller else _MAX_SIGN_IN_BYTES)
                    ctx.is_unsaved = False
                return await route.handler(ctx)
            except Exception as error:
                refusal = _refusal_for(error, route)
                if is_form and route.roles and not ctx.caller:  # To give back what was typed.
                    with suppress(RefusedError):
                        await _read_form(ctx, _MAX_REFUSED_FORM_BYTES)
                response = refusal_page(ctx, refusal) if is_page else refusal.response()
                if not request.content.is_eof():  # What is left of the body stays unread.
                    response.force_close()
                return response

        async def measure(request: web.Request) -> web.Response:
            began = time.monotonic()
            is_shed = self.shedder.sheds(route, pattern, request)
            response = overloaded() if is_shed else await handle(request)
            if pattern.startswith(CONSOLE) and _came_by_tls(request):
                for cookie in response.cookies.values():
                    cookie["secure"] = True
            HTTP_REQUESTS[pattern, str(response.status)] += 1
            HTTP_SECONDS.observe((pattern,), time.monotonic() - began)
            return response

        pattern = re.sub(":[^}]*", "", route.path)  # Never the path itself, which holds ids.
        if route.method == "POST" and route.path.startswith("/v1/"):
            HTTP_SECONDS.begin((pattern,))
            for status in ("429", "500", "503"):
                HTTP_REQUESTS[pattern, status] += 0
        return measure

    async def _admit(self, ctx: RequestContext, route: Route, is_page: bool) -> None:
        """Finds the caller, checks the role and takes from the quota, or raises 401, 403 or 429."""
        request = ctx.request
        scheme, _, text = request.headers.get("Authorization", "").partition(" ")
        takes_keys = not is_page or ctx.project.console.key_sign_in
        if scheme.lower() == "bearer" and takes_keys:
            ctx.caller = await self.server.auth.by_key(text.strip())
        # A proxy may add a bearer token of its own, which must not hide a person's session.
        if is_page and not ctx.caller and (session := request.cookies.get(SESSION_COOKIE)):
            ctx.caller = await self.server.auth.by_session(session, ctx.project.console)
            ctx.session = session
        if not (key := ctx.caller):
            how = "send it as 'Authorization: Bearer KEY'"
            problem = f"a key that has not been revoked is needed; {how}"
            raise RefusedError(401, "no_key", problem if takes_keys else KEYS_ARE_OFF)
        if key.role not in route.roles:
            problem = f"this needs the role {' or '.join(route.roles)}, and yours is {key.role}"
            raise RefusedError(403, "wrong_role", problem)
        await self.quotas.spend(key)


def _came_by_tls(request: web.Request) -> bool:
    """Whether the browser or a proxy says so. Lying would only cost the liar its own cookies."""
    headers = request.headers
    return any(headers.get(name, "").startswith("https") for name in _SCHEME_HEADERS)


async def _read_form(ctx: RequestContext, max_bytes: int) -> None:
    """Reads a posted form into `ctx.form`, refusing cross-site requests (CSRF).

    A browser sends a cookie by itself, but never a key, so only a session needs the token.
    """
    request = ctx.request
    forged = "the form came from another site or an old page; reload it"
    if (site := request.headers.get("Sec-Fetch-Site")) is not None:
        is_own = site in ("same-origin", "none")
    else:  # Browsers send that header only over HTTPS and to loopback.
        origin = request.headers.get("Origin")
        is_own = origin is None or origin.partition("://")[2] == request.host
    if not is_own:
        raise RefusedError(403, "cross_site", forged)
    body = await read_body(request, max_bytes)
    try:
        pairs = parse_qsl(body.decode(), True, errors="strict", max_num_fields=_MAX_FORM_FIELDS)
    except ValueError:
        raise RefusedError(400, "broken_form", "the form is not URL-encoded UTF-8") from None
    ctx.form = dict(pairs)
    token = ctx.form.pop("token", "").encode()
    if ctx.session and not hmac.compare_digest(token, form_token(ctx.session).encode()):
        raise RefusedError(403, "cross_site", forged)


def _refusal_for(error: Exception, route: Route) -> RefusedError:
    if isinstance(error, RefusedError):
        return error
    if isinstance(error, BrokenProjectError):
        return RefusedError(422, "unusable", str(error), heading="The project file has an error")
    if isinstance(error, InputError):
        return RefusedError(422, "unusable", str(error))
    if isinstance(error, RiskstreamError):
        log.warning("%s %s: %s", route.method, route.path, error)
        is_redis = isinstance(error, ServiceError) and error.service == "Redis"
        heading = "Redis does not answer" if is_redis else ""
        return RefusedError(503, "unavailable", str(error), heading=heading)
    log.error("%s %s failed", route.method, route.path, exc_info=error)
    return RefusedError(500, "internal", "the server failed; its log says why")
