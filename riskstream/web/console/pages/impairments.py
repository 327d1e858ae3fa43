"""The banners of what is impaired, alone: every open page fetches them again and again."""

from aiohttp import web

from riskstream.web.console.render import link, page
from riskstream.web.http.context import RequestContext, Route, ServerContext
from riskstream.web.keys import READERS


def routes(_server: ServerContext) -> list[Route]:
    return [Route("GET", link("impairments"), _show, READERS)]


async def _show(ctx: RequestContext) -> web.Response:
    return page(ctx, "impairments.html", shows_note=False)
