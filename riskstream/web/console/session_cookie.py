"""The redirect that ends every sign-in, with the session's cookie."""

import re

from aiohttp import web

from riskstream.web.console.render import CONSOLE, SESSION_COOKIE, redirect

_OWN_PAGE = re.compile(rf"{CONSOLE}([/?][!-~]{{0,2000}})?")


def own_page(wanted: str) -> str:
    """The path if it is one of the console's, and else the overview's."""
    return wanted if _OWN_PAGE.fullmatch(wanted) else CONSOLE


def signed_in(wanted: str, session: str, lasts_s: int, is_secure: bool = False) -> web.Response:
    """The guard also makes the cookie Secure, whenever the request shows that it came by TLS."""
    response = redirect(own_page(wanted))
    response.set_cookie(
        SESSION_COOKIE,
        session,
        path=CONSOLE,
        max_age=lasts_s,
        httponly=True,
        # A link in an alert, or the provider's redirect, then opens its page. No GET changes data.
        samesite="Lax",
        secure=is_secure or None,
    )
    return response
