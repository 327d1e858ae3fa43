"""The program that tunes a flow on its archive, for the console's Tuning page.

`DraftBacktester` starts it: a request comes on standard input, and the report goes to standard
output.
"""

import sys
from pathlib import Path

import msgspec
from msgspec import Struct

from riskstream.core.errors import RiskstreamError
from riskstream.core.project.model import Project
from riskstream.models.tuning.report import SuggestionsReport, ThresholdsReport
from riskstream.models.tuning.targets import Target
from riskstream.web.governance.project_files import ProjectFiles


class ThresholdsRequest(Struct, tag=True):
    """Asks for the thresholds that reach a target."""

    flow: str
    target: Target


class SuggestionsRequest(Struct, tag=True):
    """Asks for suggested rules."""

    flow: str
    least_precision: float


TuningRequest = ThresholdsRequest | SuggestionsRequest


def tune(project: Project, request: TuningRequest) -> ThresholdsReport | SuggestionsReport:
    from riskstream.models.tuning.archived import archived_sample
    from riskstream.models.tuning.suggestions import suggest_rules
    from riskstream.models.tuning.thresholds import check_target, find_thresholds

    flow = project.flow(request.flow)
    if isinstance(request, SuggestionsRequest):
        sample = archived_sample(project, flow, needs_scores=False)
        return suggest_rules(sample, request.least_precision)
    check_target(flow, request.target)
    return find_thresholds(archived_sample(project, flow, needs_scores=True), request.target)


def _main() -> None:
    request: TuningRequest = msgspec.json.Decoder(TuningRequest).decode(sys.stdin.buffer.read())
    result: ThresholdsReport | SuggestionsReport | str
    try:
        result = tune(ProjectFiles.read(Path(sys.argv[1])).project, request)
    except RiskstreamError as error:
        result = str(error)
    sys.stdout.buffer.write(msgspec.json.encode(result))


if __name__ == "__main__":
    _main()
