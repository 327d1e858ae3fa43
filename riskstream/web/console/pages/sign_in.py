"""Signing in and out, and the console's static files."""

import re

from aiohttp import web

from riskstream.web.console.render import CONSOLE, SESSION_COOKIE, STATIC, link, page, redirect
from riskstream.web.http.authentication import SESSION_S
from riskstream.web.http.context import ANYONE, READERS, RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError

_TYPES = {".css": "text/css", ".js": "text/javascript"}
_OWN_PAGE = re.compile(rf"{CONSOLE}([/?][!-~]*)?")


def routes(_server: ServerContext) -> list[Route]:
    files = {file.name: file.read_bytes() for file in STATIC.iterdir() if file.suffix in _TYPES}

    async def static(ctx: RequestContext) -> web.Response:
        name = ctx.request.match_info["name"]
        if name not in files:
            raise RefusedError(404, "unknown_route", "the console has no such file")
        headers = {"Cache-Control": "private, max-age=300", "X-Content-Type-Options": "nosniff"}
        content_type = _TYPES[(STATIC / name).suffix]
        return web.Response(body=files[name], content_type=content_type, headers=headers)

    return [
        Route("GET", "/", _to_console, ANYONE),
        Route("GET", f"{CONSOLE}/", _to_console, ANYONE),
        Route("GET", link("sign-in"), _ask_for_key, ANYONE),
        Route("POST", link("sign-in"), _sign_in, ANYONE),
        Route("POST", link("sign-out"), _sign_out, READERS),
        Route("GET", link("static") + "/{name}", static, READERS),
    ]


async def _to_console(_ctx: RequestContext) -> web.Response:
    return redirect(CONSOLE)


async def _ask_for_key(ctx: RequestContext) -> web.Response:
    return page(ctx, "sign_in.html", wanted=CONSOLE, problem=None)


async def _sign_in(ctx: RequestContext) -> web.Response:
    """Exchanges a key for a session cookie, and goes on to the console page that was wanted."""
    auth = ctx.server.auth
    wanted = ctx.form.get("wanted", "")
    wanted = wanted if _OWN_PAGE.fullmatch(wanted) else CONSOLE
    if not (key := await auth.by_key(ctx.form.get("key", "").strip())):
        problem = "This key is not known, or has been revoked."
        return page(ctx, "sign_in.html", 401, wanted=wanted, problem=problem)
    if key.role not in READERS:
        problem = (
            "This is a producer's key. The console needs a viewer's, an analyst's or an admin's."
        )
        return page(ctx, "sign_in.html", 403, wanted=wanted, problem=problem)
    response = redirect(wanted)
    response.set_cookie(
        SESSION_COOKIE,
        await auth.open_session(key),
        path=CONSOLE,
        max_age=SESSION_S,
        httponly=True,
        samesite="Lax",  # A link in an alert then opens its page. No GET changes anything.
        secure=ctx.request.headers.get("Origin", "").startswith("https:") or None,
    )
    return response


async def _sign_out(ctx: RequestContext) -> web.Response:
    if ctx.session:
        await ctx.server.auth.close_session(ctx.session)
    response = redirect(CONSOLE)
    response.del_cookie(SESSION_COOKIE, path=CONSOLE)
    return response
