"""What a person asks for in giving a verdict, from a form or over HTTP, and the checks on it.

The docstrings of the structs are published in the OpenAPI document.
"""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct
from msgspec.structs import replace

from riskstream.audit.queries.review_case import needs_review
from riskstream.audit.reviews.casework import Appeal, person_id
from riskstream.audit.reviews.underwriting import LoanTerms, VerdictError, underwritten_offer
from riskstream.core.errors import suggest
from riskstream.core.privacy import hash_card_numbers, mask_long_numbers
from riskstream.core.project.model import Project
from riskstream.core.records import Audit, Decision, Offer, Reason, Verdict
from riskstream.core.times import format_time, now_us
from riskstream.web.http.problems import RefusedError

MAX_NOTE, MAX_REASON, MOST_REASONS = 1000, 200, 8
OWN_REASON = "reviewer"
"""The code of a reason that a person wrote."""


class GivenReason(Struct, forbid_unknown_fields=True):
    """One of the decision's own reasons by its code, or a text that the customer may be told."""

    code: Annotated[str, Meta(max_length=MAX_REASON)] | None = None
    text: str | None = None


class VerdictRequest(Struct, kw_only=True, forbid_unknown_fields=True):
    """A verdict to give. It is safe to repeat."""

    event_id: str | int
    outcome: Literal["approve", "decline"]
    note: Annotated[str, Meta(description="For colleagues. An appeal needs one.")] = ""
    reasons: Annotated[
        list[GivenReason], Meta(description="A loan needs them for a decline or other terms.")
    ] = []
    terms: LoanTerms | None = None
    appeal: Annotated[bool, Meta(description="True to override a decline.")] = False


def checked_note(project: Project, text: str, field: str = "note", needed_as: str = "") -> str:
    """A person's text as it is stored, with card numbers hashed."""
    text = text.replace("\r\n", "\n").strip()
    if len(text) > MAX_NOTE:
        raise RefusedError(422, "too_long", f"write at most {MAX_NOTE:,} characters", field)
    if needed_as and not text:
        raise RefusedError(422, "missing_field", f"write {needed_as}", field)
    return hash_card_numbers(text, project.hash_card)


def require_decline(decision: Decision, standing: Verdict | None) -> None:
    """Raises unless the event stands declined, so that it can be appealed against."""
    outcome = (standing or decision).outcome
    if decision.mode != "live" or outcome != "decline":
        state = "was made in shadow" if decision.mode != "live" else f"stands at '{outcome}'"
        problem = f"only a live decline can be appealed against, and this decision {state}"
        raise RefusedError(409, "not_declined", problem, "event_id")


def override_refusal(name: str, standing: Verdict | None, appeal: Appeal | None) -> str | None:
    """Why this person cannot override the decline, if so. It always takes two people."""
    first = standing.by if standing else appeal.by if appeal else None
    if first is None:
        return "the policy declined it, so one person must lodge an appeal for another to decide"
    if person_id(first) == person_id(name):
        did = "declined it" if standing else "lodged the appeal"
        return f"{first} {did}, so a second person must decide the appeal"
    return None


def draft_verdict(
    project: Project,
    audit: Audit,
    request: VerdictRequest,
    by: str,
    earlier: list[Verdict],
    appeal: Appeal | None,
) -> Verdict:
    """The verdict that the request asks for. Raises RefusedError if it cannot be given."""
    d = audit.decision
    verdict = Verdict(
        flow=d.flow,
        event_id=d.event_id,
        outcome=request.outcome,
        by=by,
        decided_at=format_time(now_us()),
    )
    if request.appeal:
        declines = [own for own in earlier if not own.overrides]
        _check_override(d, request, by, earlier, appeal)
        verdict.overrides = "decline"
        verdict.sequence = len(declines) + 1
    elif not needs_review(d):
        hint = "; a decline is overridden on appeal" if d.outcome == "decline" else ""
        problem = f"only a live review decision takes a verdict{hint}"
        raise RefusedError(409, "no_review", problem, "event_id")
    try:
        _add_reasons_or_offer(project, audit, request, verdict)
    except VerdictError as error:
        raise RefusedError(422, "unusable", str(error), error.field) from None
    return verdict


def _check_override(
    d: Decision, request: VerdictRequest, by: str, earlier: list[Verdict], appeal: Appeal | None
) -> None:
    if request.outcome != "approve":
        raise RefusedError(422, "unusable", "an override can only approve", "outcome")
    standing = earlier[-1] if earlier else None
    if standing and standing.overrides:
        return  # A repeat or a conflict, which the store tells apart.
    require_decline(d, standing)
    if problem := override_refusal(by, standing, appeal):
        raise RefusedError(403, "second_person", problem)


def _add_reasons_or_offer(
    project: Project, audit: Audit, request: VerdictRequest, verdict: Verdict
) -> None:
    lending = project.flows[verdict.flow].lending
    reasons = _reasons(project, audit.decision, request.reasons, bool(lending))
    terms = request.terms or LoanTerms()
    if request.outcome == "decline":
        if lending and not reasons:
            raise VerdictError("reasons", "give at least one reason, as the applicant must be told")
        verdict.reasons = reasons or UNSET
    elif lending and lending.pricing:
        verdict.offer = _with_reasons(underwritten_offer(lending.pricing, audit, terms), reasons)
        verdict.verified = terms.verified(lending.pricing) or UNSET
    if terms != LoanTerms() and not verdict.offer:
        raise VerdictError("terms", "terms are only for approving a loan, in a flow with pricing")
    if reasons and not verdict.reasons and not (verdict.offer and verdict.offer.counter):
        # Approve may have been pressed for Decline, and an approval is final.
        problem = "reasons are only for a decline or a counter-offer; to approve, remove them"
        raise VerdictError("reasons", problem)


def _with_reasons(offer: Offer, reasons: list[Reason]) -> Offer:
    """A counter-offer with the person's reasons, or else the policy's. Others need none."""
    if not offer.counter:
        return offer
    if not reasons and not offer.reasons:
        problem = "these terms are not those asked for, so the applicant must be given a reason"
        raise VerdictError("reasons", problem)
    return replace(offer, reasons=reasons or offer.reasons)


def _reasons(
    project: Project, decision: Decision, given: list[GivenReason], is_credit: bool
) -> list[Reason]:
    if len(given) > MOST_REASONS:
        raise VerdictError("reasons", f"give at most {MOST_REASONS} reasons, the principal first")
    recorded = {reason.code: reason for reason in decision.reasons}
    reasons = []
    for own in given:
        text = hash_card_numbers(" ".join((own.text or "").split()), project.hash_card)
        code = hash_card_numbers(own.code or OWN_REASON, project.hash_card)
        if len(text) > MAX_REASON:
            raise VerdictError("reasons", f"a reason has at most {MAX_REASON} characters")
        if text:
            reason = Reason(code, text, True, None, "credit" if is_credit else UNSET)
        elif code in recorded:
            reason = recorded[code]
        else:
            problem = f"the decision has no reason '{mask_long_numbers(own.code or '')}'"
            raise VerdictError("reasons", f"{problem}{suggest(code, recorded)}; or give a text")
        if reason not in reasons:
            reasons.append(reason)
    return reasons
