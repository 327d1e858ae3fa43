"""The two routes of single sign-on: out to the provider, and back from it.

The way out is a link and not a form, as the CSP's `form-action` also binds a form's redirects.
"""

import asyncio
import hmac
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar
from urllib.parse import quote, unquote

from aiohttp import web

from riskstream.core.errors import RiskstreamError
from riskstream.core.privacy import scrub
from riskstream.core.project.model import Project
from riskstream.core.project.sections.console import OidcSettings
from riskstream.core.times import SECOND
from riskstream.web.console.render import CONSOLE, link, page, redirect
from riskstream.web.console.session_cookie import own_page, signed_in
from riskstream.web.http.context import ANYONE, RequestContext, Route, ServerContext, valid_text
from riskstream.web.http.problems import RefusedError
from riskstream.web.sso.attempt import Attempt
from riskstream.web.sso.check import check_single_sign_on
from riskstream.web.sso.people import NotAdmittedError, PersonSession, admit

log = logging.getLogger(__name__)
T = TypeVar("T")
_START, _CALLBACK = link("sign-in", "start"), link("sign-in", "callback")
_ATTEMPT_S = 600
_THREADS, _MAX_CALLS = 4, 32
_MAX_WANTED_LENGTH = 3000
"""Once it is quoted, so that the cookie stays under browsers' limit of 4,096 bytes."""


class _ProviderCalls:
    """Threads of their own for the provider, so that one that hangs holds up nothing else."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "sign-in")
        self._places = asyncio.Semaphore(_MAX_CALLS)

    async def run(self, call: Callable[[], T]) -> T:
        if self._places.locked():
            raise RiskstreamError("too many sign-ins are waiting for the provider; try again")
        async with self._places:
            return await asyncio.get_running_loop().run_in_executor(self._threads, call)


_Step = Callable[[RequestContext, OidcSettings, _ProviderCalls], Awaitable[web.Response]]


def routes(server: ServerContext) -> list[Route]:
    calls = _ProviderCalls()
    checked: OidcSettings | None = None

    async def check_new_settings() -> None:
        """Logs what is wrong before the first person finds out."""
        nonlocal checked
        project = server.project
        if project.console.oidc != checked:
            checked = project.console.oidc
            for own in await calls.run(lambda: list(check_single_sign_on(project))):
                if own.status != "ok":
                    log.warning("single sign-on will not work: %s; %s", own.text, own.remedy)

    server.repeat("single sign-on", check_new_settings, 5)
    return [
        Route("GET", _START, partial(_take_step, _start, calls), ANYONE),
        Route("GET", _CALLBACK, partial(_take_step, _finish, calls), ANYONE),
    ]


async def _take_step(step: _Step, calls: _ProviderCalls, ctx: RequestContext) -> web.Response:
    """Whatever goes wrong is said on the sign-in page, from which the person can try again."""
    if not (settings := ctx.project.console.oidc):
        raise RefusedError(404, "unknown_route", "this project has no single sign-on")
    try:
        response = await step(ctx, settings, calls)
    except RiskstreamError as error:
        is_barred = isinstance(error, NotAdmittedError)
        text = scrub(str(error))
        log.warning("a sign-in failed: %r", text)
        problem = f"{'You are not signed in' if is_barred else 'Signing in failed'}: {text}."
        wanted = own_page(ctx.request.query.get("wanted") or _kept(ctx, settings)[1])
        status = 403 if is_barred else 503
        shown = {"wanted": wanted, "problem": problem, "asks_again": is_barred}
        response = page(ctx, "sign_in.html", status, True, **shown)
    if _kept(ctx, settings)[0]:
        name = _cookie_name(settings, ctx.request.query["state"])
        response.del_cookie(name, secure=_has_tls(settings) or None)
    response.headers.update({"Cache-Control": "no-store", "Referrer-Policy": "same-origin"})
    return response


async def _start(
    ctx: RequestContext, settings: OidcSettings, calls: _ProviderCalls
) -> web.Response:
    query, attempt = ctx.request.query, Attempt()
    response = redirect(await calls.run(partial(_way_out, settings, attempt, "again" in query)))
    wanted = quote(own_page(query.get("wanted", "")), safe="")
    response.set_cookie(
        _cookie_name(settings, attempt.state),
        f"{attempt.secret}.{wanted if len(wanted) <= _MAX_WANTED_LENGTH else ''}",
        max_age=_ATTEMPT_S,
        httponly=True,
        samesite="Lax",  # The way back begins on another site.
        secure=_has_tls(settings) or None,
    )
    return response


async def _finish(
    ctx: RequestContext, settings: OidcSettings, calls: _ProviderCalls
) -> web.Response:
    query = ctx.request.query
    attempt, wanted = _kept(ctx, settings)
    if not attempt and "error" in query:  # Anybody could have written its text, so it is not shown.
        raise NotAdmittedError("the provider refused, or the sign-in was cancelled")
    if not attempt:
        raise NotAdmittedError(
            f"this sign-in was not begun in this browser in the last {_ATTEMPT_S // 60} minutes, "
            "or the browser keeps no cookies"
        )
    if query.get("iss", settings.issuer) != settings.issuer:
        raise NotAdmittedError("the answer came from another provider")
    if not query.get("code"):
        said = query.get("error_description") or query.get("error") or "no reason"
        raise NotAdmittedError(f"the provider refused, and gave this: {said[:300].rstrip('.')}")
    code = valid_text(query["code"])
    person = await calls.run(partial(_way_back, ctx.project, settings, attempt, code))
    lasts_s = settings.session_us // SECOND
    session = await ctx.server.auth.open_person_session(person, lasts_s)
    log.info("%s (%s) signed in as %s", person.name, person.id, settings.role_of(person.groups))
    return signed_in(wanted, session, lasts_s, _has_tls(settings))


def _way_out(settings: OidcSettings, attempt: Attempt, asks_again: bool) -> str:
    from riskstream.web.sso.provider import authorization_url

    return authorization_url(settings, settings.console_url + _CALLBACK, attempt, asks_again)


def _way_back(
    project: Project, settings: OidcSettings, attempt: Attempt, code: str
) -> PersonSession:
    from riskstream.web.sso.provider import redeem

    claims = redeem(settings, settings.console_url + _CALLBACK, attempt, code)
    return admit(project, settings, claims)


def _kept(ctx: RequestContext, settings: OidcSettings) -> tuple[Attempt | None, str]:
    """This browser's attempt that has the query's `state`, and the page that it was for."""
    state = valid_text(ctx.request.query.get("state", ""))
    secret, _, wanted = ctx.request.cookies.get(_cookie_name(settings, state), "").partition(".")
    attempt = Attempt(secret)
    if secret and hmac.compare_digest(attempt.state.encode(), state.encode()):
        return attempt, unquote(wanted)
    return None, CONSOLE


def _cookie_name(settings: OidcSettings, state: str) -> str:
    """One for each attempt, as several tabs may sign in. No other host can set a `__Host-` one."""
    return f"{'__Host-' if _has_tls(settings) else ''}riskstream_sign_in_{state[:8]}"


def _has_tls(settings: OidcSettings) -> bool:
    return settings.console_url.lower().startswith("https:")
