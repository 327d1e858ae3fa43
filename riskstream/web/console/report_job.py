"""The program that makes a business report for the console, apart from the deciding process.

A request comes on standard input, and the report or an error's text goes to standard output.
"""

import sys
from pathlib import Path

import msgspec
from msgspec import Struct

from riskstream.audit.business.figures import BusinessReport
from riskstream.audit.business.report import business_report
from riskstream.core.calendar import Period
from riskstream.core.errors import RiskstreamError
from riskstream.core.project.loader import load_project


class ReportRequest(Struct, frozen=True):
    """Which report to make."""

    flow: str
    by: Period | None
    from_us: int | None
    until_us: int | None


def _main() -> None:
    asked = msgspec.json.decode(sys.stdin.buffer.read(), type=ReportRequest)
    result: BusinessReport | str
    try:
        project = load_project(Path(sys.argv[1]))
        flow = project.flow(asked.flow)
        result = business_report(project, flow, asked.by, asked.from_us, asked.until_us)
    except RiskstreamError as error:
        result = str(error)
    sys.stdout.buffer.write(msgspec.json.encode(result))


if __name__ == "__main__":
    _main()
