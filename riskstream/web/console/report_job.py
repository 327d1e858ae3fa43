"""The program that makes a business report for the console, apart from the deciding process."""

from pathlib import Path

from msgspec import Struct

from riskstream.audit.business.figures import BusinessReport
from riskstream.audit.business.report import business_report
from riskstream.core.calendar import Period
from riskstream.core.project.loader import load_project
from riskstream.web.governance.jobs import answer_request


class ReportRequest(Struct, frozen=True):
    """Which report to make."""

    flow: str
    by: Period | None
    from_us: int | None
    until_us: int | None


def _report(folder: Path, asked: ReportRequest) -> BusinessReport:
    project = load_project(folder)
    flow = project.flow(asked.flow)
    return business_report(project, flow, asked.by, asked.from_us, asked.until_us)


if __name__ == "__main__":
    answer_request(_report, ReportRequest)
