"""Signing in with a key, signing out, and the console's static files."""

from aiohttp import web

from riskstream.web.console.render import (
    CONSOLE,
    KEYS_ARE_OFF,
    SESSION_COOKIE,
    STATIC,
    link,
    page,
    redirect,
)
from riskstream.web.console.session_cookie import own_page, signed_in
from riskstream.web.http.authentication import SESSION_S
from riskstream.web.http.context import ANYONE, RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError
from riskstream.web.keys import READERS

_TYPES = {".css": "text/css", ".js": "text/javascript"}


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
        Route("GET", link("sign-in"), _show, ANYONE),
        Route("POST", link("sign-in"), _sign_in, ANYONE),
        Route("POST", link("sign-out"), _sign_out, READERS),
        Route("GET", link("static") + "/{name}", static, READERS),
    ]


async def _to_console(_ctx: RequestContext) -> web.Response:
    return redirect(CONSOLE)


async def _show(ctx: RequestContext) -> web.Response:
    asks_again = "again" in ctx.request.query
    return page(ctx, "sign_in.html", wanted=CONSOLE, problem=None, asks_again=asks_again)


async def _sign_in(ctx: RequestContext) -> web.Response:
    """Exchanges a key for a session cookie, and goes on to the console page that was wanted."""
    auth = ctx.server.auth
    wanted = own_page(ctx.form.get("wanted", ""))
    if not ctx.project.console.key_sign_in:
        problem = f"{KEYS_ARE_OFF.capitalize()}."
        return page(ctx, "sign_in.html", 403, wanted=wanted, problem=problem)
    if not (key := await auth.by_key(ctx.form.get("key", "").strip())):
        problem = "This key is not known, or has been revoked."
        return page(ctx, "sign_in.html", 401, wanted=wanted, problem=problem)
    if key.role not in READERS:
        problem = "This is a producer's key, which does not open the console."
        return page(ctx, "sign_in.html", 403, wanted=wanted, problem=problem)
    return signed_in(wanted, await auth.open_session(key), SESSION_S)


async def _sign_out(ctx: RequestContext) -> web.Response:
    """Ends the console's session. The provider's goes on, so it is told to ask who comes next."""
    if ctx.session:
        await ctx.server.auth.close_session(ctx.session)
    response = redirect(link("sign-in", again=1) if ctx.project.console.oidc else CONSOLE)
    response.del_cookie(SESSION_COOKIE, path=CONSOLE)
    return response
