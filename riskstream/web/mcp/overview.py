"""The tools about whole flows: what the project has, its report, and its drift alerts."""

import time
from datetime import UTC
from typing import Annotated, Literal

from msgspec import Meta

from riskstream.audit.business.figures import BusinessReport, Figures
from riskstream.audit.business.report import business_report
from riskstream.audit.queries.alerts import read_alerts
from riskstream.audit.queries.search import entities_of
from riskstream.core.project.model import FILE_NAME, Flow
from riskstream.core.times import parse_moment
from riskstream.models.lifecycle.status import read_status, why_unknown
from riskstream.web.mcp.answer import Answer, CallError, Gap, Record
from riskstream.web.mcp.arguments import (
    After,
    Arguments,
    InPeriod,
    Limit,
    OnlyFlow,
    Text,
    flows_named,
)
from riskstream.web.mcp.search import check_archive
from riskstream.web.mcp.sources import Sources


class ReportArguments(InPeriod, kw_only=True):
    """What `get_report` takes."""

    flow: Annotated[Text, Meta(description="Needed if the project has several flows.")] = ""
    by: Annotated[
        Literal["", "day", "week", "month"],
        Meta(description="The length of a period. Default: day, and for loans month."),
    ] = ""


class AlertArguments(InPeriod, kw_only=True):
    """What `list_drift_alerts` takes."""

    flow: OnlyFlow = ""
    limit: Limit = 20
    after: After = ""


def list_flows(sources: Sources, _asked: Arguments) -> Answer:
    project = sources.project
    answer = Answer(notes=[f"This is {FILE_NAME} as it is now. Past decisions had their own."])
    for flow in project.flows.values():
        data = {
            "name": flow.name,
            "kind": flow.kind,
            "currency": project.currency,
            "entities": entities_of(flow),
            "rules": [rule.name for rule in flow.rules],
        }
        answer.records.append(Record(f"flow:{flow.name}", data))
    return answer


def get_report(sources: Sources, asked: ReportArguments) -> Answer:
    project = sources.project
    flows = flows_named(project, asked.flow)
    if len(flows) != 1:
        raise CallError("flow: name one of those that list_flows gives")
    period = asked.period(project.zone)
    report = business_report(project, flows[0], asked.by or None, period.from_us, period.until_us)
    answer = Answer(period=period, notes=list(report.notes))
    if report.unreadable_records:
        answer.gaps.append(Gap(f"{report.unreadable_records:,} unreadable records are left out."))
    check_archive(sources.log(), answer)
    answer.notes.append(
        "Only archived decisions count, by their events' own times. Until a period is_mature, "
        "labels are still due, and its bad counts and losses can rise."
    )
    if not report.total:
        return answer
    name = f"report:{report.flow}"
    whole = _basis(report, report.total, "the period that was asked for")
    total = {"currency": report.currency, "figures": report.total}
    answer.records.append(Record(f"{name}/total", total, computed_from=whole))
    answer.records.append(Record(f"{name}/rules", report.rules, computed_from=whole))
    if report.vintages:
        answer.records.append(Record(f"{name}/vintages", report.vintages, computed_from=whole))
    for own in reversed(report.periods):
        basis = _basis(report, own, f"the {report.by} {own.name}, as far as it was asked for")
        answer.records.append(Record(f"{name}/{report.by}/{own.name}", own, computed_from=basis))
    return answer


def _basis(report: BusinessReport, figures: Figures, span: str) -> str:
    return (
        f"The {figures.events:,} archived decisions of {report.flow} in {span}, with their "
        f"verdicts and labels. Events and labels have reached {report.as_of}."
    )


def list_drift_alerts(sources: Sources, asked: AlertArguments) -> Answer:
    project = sources.project
    flows = flows_named(project, asked.flow)
    period = asked.period(project.zone)
    answer = Answer(period=period)
    if not asked.after:
        with answer.or_gap("Redis did not answer, so it is unknown which alerts are open now."):
            _add_open_alerts(sources, answer, flows)
    alerts = None
    with answer.or_gap("Kafka did not answer, so the past alerts are missing."):
        alerts = read_alerts(project, sources.kafka())
    if alerts is not None:
        records = [
            Record(f"drift-alert:{alert.alert_id}/{alert.sequence}", alert, alert.detected_at)
            for alert in alerts
            if asked.flow in ("", alert.flow) and period.has(parse_moment(alert.detected_at, UTC))
        ]
        answer.add_page(records, asked.after, asked.limit)
    answer.notes.append(
        "A drift-status is about now, whatever the period. A drift-alert is listed by when it "
        "was detected, for as long as its Kafka topic keeps it."
    )
    return answer


def _add_open_alerts(sources: Sources, answer: Answer, flows: list[Flow]) -> None:
    status = read_status(sources.project)
    for flow in flows:
        if why := why_unknown(status, flow.name, time.time()):
            answer.gaps.append(Gap(f"Whether {flow.name} has further drift is unknown, {why}."))
        if status and (own := status.flows.get(flow.name)):
            data = {"open_alerts": own.alerts, "remarks": own.remarks, "estimates": own.estimates}
            answer.records.append(Record(f"drift-status:{flow.name}", data, status.time))
