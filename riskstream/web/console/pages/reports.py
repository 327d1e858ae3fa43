"""The reports page: what really happened in a flow, with plots, and its periods as CSV."""

import asyncio
from functools import partial
from typing import get_args

from aiohttp import web

from riskstream.audit.archive.store import Archive, file_name
from riskstream.audit.business.facts import FactCache
from riskstream.audit.business.figures import BusinessReport
from riskstream.audit.business.page import report_body
from riskstream.audit.business.tables import periods_csv
from riskstream.core.calendar import Period
from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.privacy import scrub
from riskstream.core.times import HOUR, format_time, now_us
from riskstream.web.console import report_job
from riskstream.web.console.date_range import DateRange
from riskstream.web.console.render import link, page
from riskstream.web.console.report_job import ReportRequest
from riskstream.web.governance.jobs import JobRunner
from riskstream.web.http.context import MenuEntry, RequestContext, Route, ServerContext
from riskstream.web.http.problems import RefusedError
from riskstream.web.keys import READERS

_MENU = MenuEntry("Reports", "M4 20h16M7 16v-5M12 16V5M17 16V9")
_PERIODS: dict[str, Period] = {name: name for name in get_args(Period)}
_MOST_WAITING = 8


class _Reporter:
    """Makes a server's reports, one at a time, and keeps erased events out of their cache."""

    def __init__(self, server: ServerContext) -> None:
        self._server = server
        self._runner = JobRunner(server.project.folder, "report")
        self._turn = asyncio.Lock()
        self._waiting = 0
        self._checked_us = 0

    async def report(self, request: ReportRequest) -> BusinessReport:
        if self._waiting >= _MOST_WAITING:
            raise RefusedError(503, "overloaded", "too many reports are under way")
        self._waiting += 1
        try:
            async with self._turn:
                return await self._runner.run(report_job.__name__, request, BusinessReport)
        finally:
            self._waiting -= 1

    def drop_erased_events(self) -> None:
        """Takes erased and pruned events out of the reports' cache.

        It keeps looking for an hour after each order, which is sealed before it is carried out.
        """
        project, began_us = self._server.project, now_us()
        archive = Archive(project.archive)
        since = file_name("orders", format_time(max(self._checked_us - HOUR, 0)), "")
        if any(name >= since for name in archive.files("orders")):
            FactCache(project, archive).drop_obsolete()
        self._checked_us = began_us


def routes(server: ServerContext) -> list[Route]:
    reporter = _Reporter(server)
    server.repeat("report cache", partial(asyncio.to_thread, reporter.drop_erased_events), 60)
    return [
        Route("GET", link("reports"), partial(_show, reporter), READERS, _MENU),
        Route("GET", link("reports", "periods.csv"), partial(_download, reporter), READERS),
    ]


async def _show(reporter: _Reporter, ctx: RequestContext) -> web.Response:
    query = ctx.request.query
    dates = DateRange.of(query, ctx.project.zone)
    body = problem = None
    by = _PERIODS.get(query.get("by", ""))
    try:
        report = await reporter.report(_request(ctx))
    except RiskstreamError as error:
        problem = scrub(str(error))
    else:
        body, by = await ctx.offload(report_body, report), report.by
    return page(
        ctx,
        "reports.html",
        flow=ctx.flow,
        dates=dates,
        by=by,
        periods=_PERIODS,
        body=body,
        problem=problem,
    )


async def _download(reporter: _Reporter, ctx: RequestContext) -> web.Response:
    report = await reporter.report(_request(ctx))
    headers = {
        "Content-Disposition": 'attachment; filename="periods.csv"',
        "Cache-Control": "no-store",
    }
    return web.Response(text=periods_csv(report), content_type="text/csv", headers=headers)


def _request(ctx: RequestContext) -> ReportRequest:
    query = ctx.request.query
    if (by := query.get("by", "")) and by not in _PERIODS:
        raise InputError(f"a report goes by {', '.join(_PERIODS)}")
    dates = DateRange.of(query, ctx.project.zone)
    return ReportRequest(ctx.flow.name, _PERIODS.get(by), dates.from_us, dates.until_us)
