"""The results of `thresholds` and `suggest`, as text."""

from riskstream.cli.output import print_table
from riskstream.core.runtime.telemetry import printable
from riskstream.models.tuning import sections
from riskstream.models.tuning.report import SuggestionsReport, ThresholdsReport


def print_thresholds(report: ThresholdsReport) -> None:
    print(sections.thresholds_summary(report))
    for section in sections.thresholds_sections(report):
        print(f"\n{section.title}. {section.about}")
        print_table(section.header, section.rows, section.text_columns)
    _print_notes(report.notes)
    print(f"\nPut this in the flow {report.flow}, in place of its thresholds:\n")
    print(report.yaml, end="")


def print_suggestions(report: SuggestionsReport) -> None:
    print(sections.suggestions_summary(report))
    if report.rules:
        print(f"\n{sections.suggestions_basis(report)}")
        figures = [sections.rule_figures(rule) for rule in report.rules]
        rows = ([r.when, *own.values()] for r, own in zip(report.rules, figures, strict=True))
        print_table(["When", *figures[0]], rows, 1)
    _print_notes([*report.notes, *sections.left_out_notes(report)])
    if report.yaml:
        print(f"\nTo try them in shadow, add these to the rules of {report.flow}:\n")
        print(report.yaml, end="")


def _print_notes(notes: list[str]) -> None:
    if notes:
        print("", *map(printable, notes), sep="\n")
