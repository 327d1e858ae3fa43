"""An experiment's report, as text."""

from collections.abc import Sequence

from riskstream.cli.output import print_table
from riskstream.core.runtime.telemetry import printable, warn
from riskstream.models.experiments.catalog import ExperimentReport
from riskstream.models.experiments.comparison import Comparison
from riskstream.models.experiments.intervals import Estimate
from riskstream.models.experiments.wording import interval_text, value_text


def print_report(report: ExperimentReport, others: Sequence[str]) -> None:
    lines = [f"{report.flow}: experiment {report.name}, {report.state}"]
    if ending := report.ending:
        lines.append(f"Ended at {ending.ended_at[:19]}Z by {ending.by}. {ending.reason}")
        if report.is_in_file:
            lines.append("It is in the project file, but decides nothing. A new name starts anew.")
    if setup := report.setup:
        lines.append(f"The treatment, for {100 * setup.share:g}% by {setup.by or 'event'}:")
        lines += (f"  {change}" for change in setup.changes)
    print(*map(printable, lines), sep="\n")
    if report.comparison:
        _print_comparison(report.comparison)
    if report.state == "running":
        print(printable(f"\nGuardrail: {report.guardrail}. {report.guardrail_text}"))
        for check in report.checks if report.guardrail == "watching" else ():
            print(f"  {check.state:8}{check.text}")
    if others:
        print(f"\nOther experiments, for --name: {', '.join(others)}")
    for caution in report.comparison.warnings if report.comparison else ():
        warn(f"{report.name}: {caution.text}")


def _print_comparison(comparison: Comparison) -> None:
    first, last = comparison.first_decided_at, comparison.last_decided_at
    if not first or not last:
        return
    print(f"\nDecided from {first[:19]}Z to {last[:19]}Z. In brackets: 95% intervals.")
    arms = comparison.control, comparison.treatment
    rows = [
        [name.replace("_", " ").capitalize(), *(f"{getattr(arm, name):,}" for arm in arms), ""]
        for name in ("events", "units", "let_through", "matured")
    ]
    for row in comparison.measures.values():
        cells = (_cell(own, row.is_money) for own in (row.control, row.treatment))
        rows.append([row.title, *cells, _cell(row.difference, row.is_money, is_difference=True)])
        if row.is_money and (row.control or row.treatment):
            rows.append(
                ["  in all", f"{row.control_total:,.2f}", f"{row.treatment_total:,.2f}", ""]
            )
    print_table(["", "Control", "Treatment", "Difference"], rows, text_columns=1)
    print(comparison.maturity)


def _cell(estimate: Estimate | None, is_money: bool, is_difference: bool = False) -> str:
    value = value_text(estimate, is_money, is_difference)
    interval = interval_text(estimate, is_money, is_difference)
    return f"{value} [{interval}]" if interval else value
