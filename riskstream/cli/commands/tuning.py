"""The commands that propose changes to a policy: `thresholds` and `suggest`."""

from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from riskstream.cli.options import AsJson, FlowName, From, Labels, Source, Until, With, open_run
from riskstream.cli.output import print_result
from riskstream.core.errors import InputError
from riskstream.core.runtime.telemetry import warn

if TYPE_CHECKING:
    from riskstream.models.offline.run import OfflineRun
    from riskstream.models.tuning.sample import TuningSample

_TARGET, _COSTS = "Target", "Costs, for --least-cost"


def thresholds(
    context: Context,
    flow_name: FlowName,
    source: Source,
    approval_rate: Annotated[
        str | None,
        Option(metavar="SHARE", help="Approve this share, like 97%.", rich_help_panel=_TARGET),
    ] = None,
    bad_rate: Annotated[
        str | None,
        Option(
            metavar="SHARE",
            help="Approve as many as possible, with at most this share of them bad.",
            rich_help_panel=_TARGET,
        ),
    ] = None,
    least_cost: Annotated[
        bool,
        Option(
            "--least-cost", help="Lose the least, at the stated costs.", rich_help_panel=_TARGET
        ),
    ] = False,
    review_load: Annotated[
        str | None,
        Option(
            metavar="LOAD",
            help="Review at most this much, like 2% or 200/day. It goes with any other target.",
            rich_help_panel=_TARGET,
        ),
    ] = None,
    by: Annotated[
        str | None,
        Option(
            metavar="FIELD",
            help="Reach the target in each segment of a field or a feature.",
            rich_help_panel=_TARGET,
        ),
    ] = None,
    bad_loss: Annotated[
        str | None,
        Option(
            metavar="SHARE",
            help="What an approved bad event loses, as a share of its amount.",
            rich_help_panel=_COSTS,
        ),
    ] = None,
    good_loss: Annotated[
        str | None,
        Option(
            metavar="SHARE",
            help="What a declined good event loses, as a share of its amount.",
            rich_help_panel=_COSTS,
        ),
    ] = None,
    review_cost: Annotated[
        str | None, Option(metavar="AMOUNT", help="What a review costs.", rich_help_panel=_COSTS)
    ] = None,
    labels: Labels = None,
    others: With = None,
    start: From = None,
    end: Until = None,
    as_json: AsJson = False,
) -> None:
    """Find the thresholds for an approval rate, a bad rate, a review load or least cost.

    It chooses them on the earlier of a backtest's events, with the flow's rules and limits in
    force, and checks them on the later ones. It prints YAML for the project file, and changes
    nothing.
    """
    from riskstream.cli.views.tuning import print_thresholds
    from riskstream.models.tuning.targets import read_costs, read_target
    from riskstream.models.tuning.thresholds import check_target, find_thresholds

    if not least_cost and (bad_loss, good_loss, review_cost) != (None, None, None):
        raise InputError("--bad-loss, --good-loss and --review-cost are for --least-cost; add it")
    costs = read_costs(bad_loss, good_loss, review_cost) if least_cost else None
    target = read_target(approval_rate, bad_rate, costs, review_load, by)
    run = open_run(context, flow_name, source, labels, start, end, others)
    check_target(run.flow, target)
    report = find_thresholds(_sample(run, needs_scores=True), target)
    print_result(report, as_json, print_thresholds)
    for text in report.warnings:
        warn(text)


def suggest(
    context: Context,
    flow_name: FlowName,
    source: Source,
    min_precision: Annotated[
        str, Option(metavar="SHARE", help="The least share of a rule's hits that must be bad.")
    ] = "10%",
    labels: Labels = None,
    others: With = None,
    start: From = None,
    end: Until = None,
    as_json: AsJson = False,
) -> None:
    """Suggest a few short rules that catch what the policy misses.

    It finds them on earlier events, and keeps those that hold up on later ones. It prints them as
    shadow rules for the project file, and changes nothing.
    """
    from riskstream.cli.views.tuning import print_suggestions
    from riskstream.models.tuning.suggestions import suggest_rules
    from riskstream.models.tuning.targets import read_precision

    precision = read_precision(min_precision)
    run = open_run(context, flow_name, source, labels, start, end, others)
    report = suggest_rules(_sample(run, needs_scores=False), precision)
    print_result(report, as_json, print_suggestions)
    for text in report.warnings:
        warn(text)


def _sample(run: "OfflineRun", needs_scores: bool) -> "TuningSample":
    from riskstream.models.backtest.holdout import BacktestOptions
    from riskstream.models.tuning.sample import TuningSample

    options = BacktestOptions(run.source, run.labels, *run.period, others=run.others)
    return TuningSample.of_history(run.project, run.flow, options, needs_scores)
