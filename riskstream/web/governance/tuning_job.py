"""The program that tunes a flow on its archive, for the console's Tuning page."""

from msgspec import Struct

from riskstream.core.project.model import Project
from riskstream.models.tuning.report import SuggestionsReport, ThresholdsReport
from riskstream.models.tuning.targets import Target
from riskstream.web.governance.jobs import answer_request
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


if __name__ == "__main__":
    answer_request(lambda folder, own: tune(ProjectFiles.read(folder).project, own), TuningRequest)
