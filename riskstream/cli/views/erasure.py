"""How `audit erase` prints its result."""

from typing import TYPE_CHECKING

from riskstream.core.privacy import OLD_KEYS_VARIABLE
from riskstream.core.runtime.telemetry import printable

if TYPE_CHECKING:
    from riskstream.agents.archiving.erasure import ErasureReport

_NAMES = {
    "audit": "audit records",
    "backfill": "backfilled or stream events",
    "labels": "labels",
    "verdicts": "verdicts",
    "windows": "windows in Redis",
    "graph_applications": "applications in the graph",
    "verdict_notes": "notes and comments",
    "set_aside_rows": "set-aside rows",
}


def print_erasure(report: "ErasureReport", whose: str, is_dry_run: bool) -> None:
    counts = report.records | report.copies
    counted = ", ".join(f"{count:,} {_NAMES[kind]}" for kind, count in counts.items())
    verb = "Would erase" if is_dry_run else "Erased"
    opening = f"{verb} the" if report.complete else f"Not complete. {verb} only these"
    lines = [f"{opening} records of {whose}: {counted}."]
    if report.complete and not any(counts.values()):
        lines = [f"Nothing was found of {whose}. Check how the value is written."]
    if report.missing_keys:
        lines.append(
            f"Nothing could be looked for under the card key {', '.join(report.missing_keys)}. "
            f"Put that key in {OLD_KEYS_VARIABLE}, give the value itself and not its hash, and "
            "run this again."
        )
    lines += [f"The hold '{name}' keeps {count:,} events." for name, count in report.held.items()]
    lines += [f"{name} is left alone, as it fails 'audit verify'." for name in report.untrusted]
    lines += ["Erasure does not reach:", *(f"- {place}" for place in report.not_reached)]
    if is_dry_run:
        lines.append(
            "Nothing was changed. Add --yes to erase these, with their windows, links, notes, "
            "comments and set-aside rows; it cannot be undone."
        )
    for line in lines:
        print(printable(line).replace("\n", "\\n"))
