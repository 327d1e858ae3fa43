"""Renders a template as a response. Values are escaped, and a CSP allows only our own script."""

import time
from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote, unquote, urlencode

from aiohttp import web
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from yarl import URL

from riskstream.audit.queries.review_case import amount_of
from riskstream.core.privacy import mask_long_numbers, scrub
from riskstream.core.records import OUTCOMES, Decision
from riskstream.web.console.formats import FILTERS
from riskstream.web.http.authentication import form_token
from riskstream.web.http.context import RequestContext
from riskstream.web.http.problems import RefusedError

CONSOLE = "/console"
SESSION_COOKIE = "riskstream_session"
KEYS_ARE_OFF = "no key opens this console; use single sign-on"
_NOTE_COOKIE = "riskstream_note"
_TYPED = ("note", "remark", "when", "reason", "add", "remove", "values", "rows")
_TITLES = {
    403: "This is not allowed",
    404: "Not found",
    409: "Something has changed meanwhile",
    429: "Too many requests",
    500: "The server has failed",
    503: "A service does not answer",
}
STATIC = Path(__file__).with_name("static")
_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


def link(*parts: object, **query: object) -> str:
    """A path in the console, without the query's None values. An id belongs in the query."""
    path = "/".join([CONSOLE, *(quote(str(part), safe="") for part in parts)])
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def decision_link(decision: Decision, **query: object) -> str:
    """The path of a decision's page. It carries the time, which makes the look-up quick."""
    at = decision.decided_at
    return link("decision", flow=decision.flow, id=decision.event_id, at=at, **query)


_templates.filters.update(FILTERS)
_templates.globals.update(link=link, decision_link=decision_link, amount_of=amount_of)
_templates.globals.update(outcomes=OUTCOMES)


@cache
def _style() -> tuple[str, dict[str, str]]:
    """The base stylesheet, and the security headers of every page.

    The stylesheet is inlined, since the sign-in page may not fetch static files.
    """
    style = (STATIC / "console.css").read_text()
    digest = b64encode(sha256(style.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; style-src 'self' 'sha256-{digest}'; "
        "script-src 'self'; connect-src 'self'; img-src data:; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    )
    return style, {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-store",
    }


def page(
    ctx: RequestContext, template: str, status: int = 200, shows_note: bool = True, **values: object
) -> web.Response:
    """Renders a template, which also gets the project, the user and the form token.

    The note that a form left is shown once, so a part that a script fetches must leave it alone.
    """
    style, headers = _style()
    request = ctx.request
    note = unquote(request.cookies.get(_NOTE_COOKIE, "")) if shows_note else ""
    html = _templates.get_template(template).render(
        style=style,
        project=ctx.project,
        menu=ctx.server.menu,
        user=ctx.caller,
        may_change=ctx.may_change,
        token=form_token(ctx.session) if ctx.session else "",
        here=request.path,
        query=request.query,
        note=note,
        impairments=ctx.server.flows.processes.impairments() if ctx.caller else [],
        now_s=time.time(),
        **values,
    )
    response = web.Response(
        body=html.encode(errors="replace"),
        status=status,
        content_type="text/html",
        charset="utf-8",
        headers=headers,
    )
    if note:
        response.del_cookie(_NOTE_COOKIE, path=CONSOLE)
    return response


def redirect(path: str, note: str = "") -> web.Response:
    """The redirect that follows a form. The next page shows the note once."""
    response = web.Response(status=303, headers={"Location": path})
    if note:
        value = quote(note[:300], errors="replace")
        response.set_cookie(_NOTE_COOKIE, value, path=CONSOLE, httponly=True, samesite="Strict")
    return response


def refusal_page(ctx: RequestContext, refusal: RefusedError) -> web.Response:
    """An error page, or the sign-in page. A program that sent a key gets the API's JSON."""
    request = ctx.request
    wants_html = "text/html" in request.headers.get("Accept", "text/html")
    if not wants_html and "Authorization" in request.headers:
        return refusal.response()
    sent = {"typed": _typed(ctx), "is_unsaved": ctx.is_unsaved}
    if refusal.status == web.HTTPUnauthorized.status_code:
        problem = "Your sign-in has ended." if request.method == "POST" else None
        sent |= {"wanted": _page_wanted(request), "problem": problem}
        response = page(ctx, "sign_in.html", refusal.status, True, **sent)
    else:
        title, detail = _title(refusal), scrub(refusal.detail)
        response = page(ctx, "error.html", refusal.status, True, title=title, detail=detail, **sent)
    response.headers.update(refusal.headers)
    return response


def _title(refusal: RefusedError) -> str:
    return refusal.heading or _TITLES.get(refusal.status, "This cannot be done as asked")


def _typed(ctx: RequestContext) -> dict[str, str]:
    """The texts in a refused form that took a person's time, without card numbers."""
    return {name: mask_long_numbers(text) for name in _TYPED if (text := ctx.form.get(name))}


def _page_wanted(request: web.Request) -> str:
    """Where to go after signing in: the page that was asked for, or that had the form."""
    address = request.rel_url
    if request.method != "GET":
        try:
            address = URL(URL(request.headers.get("Referer", CONSOLE)).raw_path_qs, encoded=True)
        except ValueError:
            return CONSOLE
    return str(address.without_query_params("q"))  # What was searched for may be a card number.
