"""The drift page: open and past alerts, and each input's reference and live distributions."""

import time

from aiohttp import web

from riskstream.audit.queries.alerts import read_alerts
from riskstream.core.errors import RiskstreamError
from riskstream.core.records import DriftAlert
from riskstream.core.runtime.pacing import Throttle
from riskstream.models.lifecycle.status import why_unknown
from riskstream.web.console.charts.histogram import histogram_chart
from riskstream.web.console.render import link, page
from riskstream.web.http.context import MenuEntry, RequestContext, Route, ServerContext
from riskstream.web.keys import READERS

_MENU = MenuEntry("Drift", "M2 19c5 0 4-13 8-13s3 13 8 13M8 19c4 0 4-9 7-9s3 9 7 9")
_ALERTS_SHOWN = 12
_ADVICE = {
    "check_upstream": "Check upstream: the data looks broken, and retraining would not help.",
    "retraining": "A retraining was started.",
    "waiting_for_labels": "Retraining waits for labels.",
}


def routes(server: ServerContext) -> list[Route]:
    alerts: list[DriftAlert] = []
    topic_problem: str | None = "they are being read"
    topic_reads = Throttle(every_s=15)

    async def show(ctx: RequestContext) -> web.Response:
        nonlocal topic_problem
        flow = ctx.flow
        status = await server.drift_status()
        watched = status.flows.get(flow.name) if status else None
        if topic_reads.allows():
            try:
                alerts[:] = await ctx.offload(read_alerts, server.project, server.kafka)
                topic_problem = None
            except RiskstreamError as error:  # The rest of the page needs no broker.
                topic_problem = str(error)
        histograms = watched.spreads if watched else []
        histograms.sort(key=lambda histogram: (histogram.name != "score", -histogram.level))
        own = [alert for alert in alerts if alert.flow == flow.name]
        latest = {alert.alert_id: alert for alert in reversed(own)}
        opened = {alert.alert_id: alert.detected_at for alert in own}
        worst_first = sorted(
            watched.alerts if watched else [],
            key=lambda alert: (alert.severity == "critical", opened.get(alert.alert_id, "~")),
            reverse=True,
        )
        return page(
            ctx,
            "drift.html",
            flow=flow,
            agent=status,
            watched=watched,
            unknown=why_unknown(status, flow.name, time.time()),
            topic_problem=topic_problem,
            charts=list(map(histogram_chart, histograms)),
            open_alerts=[(a, opened.get(a.alert_id), latest.get(a.alert_id)) for a in worst_first],
            advice=_ADVICE,
            past=own[:_ALERTS_SHOWN],
        )

    return [Route("GET", link("drift"), show, READERS, _MENU)]
