"""The parts of an adverse action notice that US law requires.

Regulation B (12 CFR 1002.9) asks for the creditor, the action, the specific reasons and the ECOA
notice with its agency. Section 615(a) of the FCRA adds the bureau, the applicant's rights against
it, and any credit score with its range, date, source and key factors.
"""

from collections.abc import Callable
from datetime import datetime, timedelta

from riskstream.audit.reports.replay import Replayer
from riskstream.core.errors import InputError
from riskstream.core.project.model import Project
from riskstream.core.project.sections.notice import NoticeSettings, Party
from riskstream.core.project.vocabulary import ENQUIRIES_NAME, known_name
from riskstream.core.records import Audit, Decision, Reason
from riskstream.decisions.lending.reasons import MAX_REASONS

_REPORT = (
    "We based our decision, in whole or in part, on information in a report from this consumer "
    "reporting agency:"
)
_RIGHTS = (
    "That agency did not make our decision, and is unable to give you the specific reasons for it. "
    "Under the Fair Credit Reporting Act you have the right to a free copy of your report from the "
    "agency, if you ask for it within 60 days of receiving this notice. You also have the right to "
    "dispute the accuracy or completeness of any information in the report with the agency."
)
_SCORE = (
    "We used a credit score in our decision. It is a number that reflects the information in your "
    "credit report, and it can change when that information does."
)


def us_paragraphs(
    project: Project, audit: Audit, d: Decision, stated: Callable[[list[Reason]], list[str]]
) -> dict[str, list[str]]:
    """The lines of each further value of a template.

    `d` is the decision as a verdict may have changed it, and `stated` gives the words for reasons.
    """
    if not (settings := project.flow(d.flow).notice):
        raise InputError(
            "a US notice must name the creditor, the agency and the bureau; add a 'notice' "
            f"section to the flow {d.flow}"
        )
    acceptance = []
    if d.offer and d.offer.counter:
        last = _day(project, d.decided_at, settings.accept_within_us)
        acceptance = [
            f"If you want this offer, tell us by {last}. If you do not accept it, your application "
            "is declined for the reasons below, and we will send no further notice."
        ]
    report = []
    if settings.bureau:
        report = ["Your credit report", "", _REPORT, "", *_lines(settings.bureau), "", _RIGHTS]
    return {
        "creditor": _lines(settings.creditor),
        "agency": _lines(settings.agency),
        "acceptance": acceptance,
        "credit_report": report,
        "credit_score": _score_lines(project, settings, audit, stated),
    }


def _lines(party: Party) -> list[str]:
    phone = [f"Telephone: {party.phone}"] if party.phone else []
    return [party.name, *party.address.splitlines(), *phone]


def _day(project: Project, moment: str, later_us: int = 0) -> str:
    day = datetime.fromisoformat(moment).astimezone(project.zone) + timedelta(microseconds=later_us)
    return day.date().isoformat()


def _score_lines(
    project: Project,
    settings: NoticeSettings,
    audit: Audit,
    stated: Callable[[list[Reason]], list[str]],
) -> list[str]:
    """The disclosure of the score. There is none if the applicant had no score."""
    d, score = audit.decision, settings.score
    values = audit.event | audit.features
    if not score or not settings.bureau:
        return []
    if score.field:
        if score.field not in values:
            raise InputError(f"the record of {d.event_id} is from before '{score.field}' was read")
        if not isinstance(value := values[score.field], int | float):
            return []
        if not score.low <= value <= score.high:
            raise InputError(
                f"the score {value:g} of {d.event_id} is not from {score.low} to {score.high}; "
                "correct notice.score, or declare that value under the field's 'special'"
            )
        source = settings.bureau.name
        factors = [str(values[name]) for name in score.factors if values.get(name)]
        if not factors and value < score.high:
            names = ", ".join(score.factors)
            raise InputError(
                f"{d.event_id} has no key factor in {names}, and a notice must state them"
            )
        created = values.get(score.date) if score.date else d.event_time
    elif isinstance(d.points, int):
        value = min(max(d.points, score.low), score.high)
        source, created = settings.creditor.name, d.decided_at
        factors = stated(_key_factors(Replayer(project).score_reasons(audit)))
    else:
        return []
    return [
        *("Your credit score", "", _SCORE, ""),
        f"Your score: {value:g}",
        f"Scores range from {score.low} to {score.high}.",
        f"Date of the score: {_day(project, str(created or d.decided_at))}",
        f"Provided by: {source}",
        *(("", "The key factors that adversely affected your score:") if factors else ()),
        *(f"{place}. {text}" for place, text in enumerate(factors, 1)),
    ]


def _key_factors(reasons: list[Reason]) -> list[Reason]:
    """The first four, and the number of enquiries as a fifth if that counted too."""
    enquiries = (r for r in reasons if known_name(r.code.removesuffix("_group")) == ENQUIRIES_NAME)
    first = reasons[:MAX_REASONS]
    return first + [reason for reason in list(enquiries)[:1] if reason not in first]
