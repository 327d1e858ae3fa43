"""`audit notice`: the letter that tells an applicant a decision (an adverse action notice).

It adds nothing to the audit record but the details that `notice_us.py` looks up.
"""

import html
import re
import textwrap
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from string import Template

from msgspec.structs import replace

from riskstream.audit.reports.notice_us import us_paragraphs
from riskstream.core.errors import InputError, suggest
from riskstream.core.project.loader import read_utf8
from riskstream.core.project.model import Project
from riskstream.core.records import Audit, Decision, Reason, Verdict
from riskstream.core.runtime.telemetry import printable, warn

_ACTIONS = {
    "approve": "Your application is approved.",
    "counter": "We cannot lend on the terms that you asked for, but we can offer you other terms.",
    "challenge": "We need you to confirm some details before we can decide.",
    "review": "We could not approve your application automatically. A person will look at it.",
    "decline": "We are unable to approve your application.",
}
_UNVERIFIED = "We could not verify details of the application"
_INCOMPLETE = "Information that we need to assess the application is missing"
_BUILT_IN = {
    "plain": Path(__file__).with_name("notice.txt"),
    "us": Path(__file__).with_name("notice_us.txt"),
}
_US_VALUES = frozenset({"creditor", "agency", "acceptance", "credit_report", "credit_score"})
_WIDTH = 98


def render_notice(
    project: Project,
    audit: Audit,
    template: Path | None,
    wording: Mapping[str, str],
    verdict: Verdict | None = None,
) -> str:
    """Fills in a text or HTML template. `wording` replaces the texts of reasons, by code.

    `verdict` is the one that stands, if any. Its outcome, reasons, offer and date are stated.
    """
    d = audit.decision
    if d.mode == "shadow" or audit.shortened:
        in_shadow = "was made in shadow, and is not to be acted on"
        why = "is incomplete" if audit.shortened else in_shadow
        raise InputError(f"the decision on {d.event_id} {why}, so it gets no notice")
    file = _BUILT_IN.get(str(template)) or template or _BUILT_IN["plain"]
    letter = Template(read_utf8(file))
    words = _Words(audit, wording)
    final = _as_finally_decided(d, verdict)
    reasons = words.stated(final.offer.reasons if final.offer else final.reasons)
    paragraphs = _paragraphs(project, replace(audit, decision=final), reasons)
    if not _US_VALUES.isdisjoint(letter.get_identifiers()):
        if file == _BUILT_IN["us"]:
            _check_is_adverse(final)
        paragraphs |= us_paragraphs(project, audit, final, words.stated)
    words.check_all_used()
    if verdict and verdict.outcome == "decline" and not verdict.reasons:
        warn("a reviewer declined it and gave no reasons; if these are not theirs, use --reason")
    is_html = file.suffix.lower() in (".html", ".htm")

    def safe(text: str) -> str:
        one_line = " ".join(printable(text).split())
        if file == _BUILT_IN["us"]:
            return textwrap.fill(one_line, _WIDTH, break_long_words=False, break_on_hyphens=False)
        return html.escape(one_line) if is_html else one_line

    values = {
        name: ("<br>\n" if is_html else "\n").join(map(safe, lines))
        for name, lines in paragraphs.items()
    }
    try:
        text = letter.substitute(values)
    except KeyError as error:
        name = error.args[0]
        known = [*values, *_US_VALUES]
        raise InputError(f"{file}: ${name} is not known{suggest(name, known)}") from None
    except ValueError as error:
        raise InputError(f"{file}: {error}; write a dollar sign as $$") from None
    return re.sub(r"\n{3,}", "\n\n", text)


def _as_finally_decided(decision: Decision, verdict: Verdict | None) -> Decision:
    if not verdict:
        return decision
    return replace(
        decision,
        outcome=verdict.outcome,
        decided_at=verdict.decided_at,
        reasons=[] if verdict.outcome == "approve" else verdict.reasons or decision.reasons,
        offer=verdict.offer or None,
    )


def _check_is_adverse(decision: Decision) -> None:
    outcome = decision.outcome
    if outcome != "decline" and not (decision.offer and decision.offer.counter):
        state = "was approved" if outcome == "approve" else "has no final decision yet"
        raise InputError(
            f"{decision.event_id} {state}, so there is no adverse action to give notice of"
        )


class _Words:
    """The words in which one notice states reasons: those of record, or the user's `wording`."""

    def __init__(self, audit: Audit, wording: Mapping[str, str]) -> None:
        self._wording = wording
        self._unchecked = {rule.name for rule in audit.rules if rule.status == "failed"}
        self._codes: set[str] = set()

    def stated(self, reasons: list[Reason]) -> list[str]:
        """Signs of fraud are never spelled out. A principal credit reason is never left out."""
        self._codes.update(reason.code for reason in reasons)
        return list(dict.fromkeys(map(self._text, reasons)))

    def check_all_used(self) -> None:
        if unknown := self._wording.keys() - self._codes:
            hint = suggest(min(unknown), sorted(self._codes))
            raise InputError(f"--reason: the decision has no reason '{min(unknown)}'{hint}")
        if self._wording:
            warn("the notice's words differ from those of record; keep a copy of what you send")

    def _text(self, reason: Reason) -> str:
        if reason.code in self._wording or reason.customer_safe:
            return self._wording.get(reason.code, reason.text)
        if reason.kind == "fraud":
            return _UNVERIFIED
        if reason.code in self._unchecked and reason.contribution is None:
            return _INCOMPLETE
        raise InputError(
            f"the reason '{reason.code}' is not marked customer_safe, and a notice must state "
            f"it; give its words with --reason {reason.code}=TEXT"
        )


def _paragraphs(project: Project, audit: Audit, reasons: list[str]) -> dict[str, list[str]]:
    """The lines of each value that a template can use."""
    d, offer = audit.decision, audit.decision.offer
    listed = [f"{place}. {text}" for place, text in enumerate(reasons, 1)]
    terms = dict.fromkeys(("limit", "term_months", "apr", "instalment"), "")
    if offer:
        currency = f" {project.currency}" if project.currency else ""
        terms = {
            "limit": f"{offer.limit:,.2f}{currency}",
            "term_months": str(offer.term_months),
            "apr": f"{offer.apr:.2%}",
            "instalment": f"{offer.instalment:,.2f}{currency}",
        }
    titles = ("Amount", "Months", "Annual percentage rate", "Monthly instalment")
    standing = f"Your application scored {d.points} points, which is grade {d.grade}."
    single = terms | {
        "event_id": d.event_id,
        "decision_id": d.decision_id,
        "date": datetime.fromisoformat(d.decided_at).astimezone(project.zone).date().isoformat(),
        "action": _ACTIONS["counter" if offer and offer.counter else d.outcome],
        "points": str(d.points) if isinstance(d.points, int) else "",
        "grade": d.grade or "",
        "standing": standing if d.grade else "",
    }
    for name, value in audit.event.items():
        shown = f"{value:.12g}" if isinstance(value, float) else value
        single[f"field_{name}"] = "" if value is None else str(shown)
    return {name: [text] for name, text in single.items()} | {
        "reasons": ["The principal reasons:", *listed] if listed else [],
        "reason_list": listed,
        "offer": [f"{t}: {v}" for t, v in zip(titles, terms.values(), strict=True) if offer],
    }
