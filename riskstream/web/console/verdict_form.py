"""The verdict form: reading what was typed into it, and giving that back."""

import re
from collections.abc import Mapping

import msgspec

from riskstream.audit.reviews.underwriting import LoanTerms
from riskstream.core.privacy import hash_card_numbers, mask_long_numbers
from riskstream.core.project.model import Project
from riskstream.web.http.problems import RefusedError
from riskstream.web.reviews.verdict_requests import GivenReason, VerdictRequest

TERM_LABELS = {
    "amount": "Amount",
    "term_months": "Months",
    "apr": "APR, %",
    "income": "Verified income",
    "monthly_debts": "Verified monthly debts",
}
_TEXTS = ("note", "reason", "remark")
_TICKED = "because."
"""What the name of a reason's tick box begins with. Its code follows."""
_NUMBER = re.compile(r"\d{1,12}(\.\d{1,6})?", re.ASCII)


def read_request(form: Mapping[str, str]) -> VerdictRequest:
    """The verdict that the form asks for."""
    outcome = form.get("outcome")
    if outcome not in ("approve", "decline"):
        raise RefusedError(422, "unusable", "the outcome must be approve or decline", "outcome")
    reasons = [GivenReason(name.removeprefix(_TICKED)) for name in form if name.startswith(_TICKED)]
    reasons += [GivenReason(text=own) for own in form.get("reason", "").splitlines() if own.strip()]
    return VerdictRequest(
        event_id=form.get("id", ""),
        outcome="decline" if outcome == "decline" else "approve",
        note=form.get("note", ""),
        reasons=reasons,
        terms=None if outcome == "decline" else read_terms(form),
        appeal=bool(form.get("appeal")),
    )


def read_terms(form: Mapping[str, str]) -> LoanTerms:
    """The underwriter's terms. The form has the APR in percent."""
    numbers = {}
    for name, label in TERM_LABELS.items():
        if not (text := form.get(name, "").strip()):
            continue
        if not _NUMBER.fullmatch(text):
            raise RefusedError(422, "unusable", f"{label}: write a number like 1250.50", name)
        numbers[name] = float(text) / 100 if name == "apr" else float(text)
        try:
            msgspec.convert({name: numbers[name]}, LoanTerms, strict=False)
        except msgspec.ValidationError:
            raise RefusedError(422, "unusable", f"{label} cannot be {text}", name) from None
    return msgspec.convert(numbers, LoanTerms, strict=False)


def typed_in(project: Project, form: Mapping[str, str]) -> dict[str, str]:
    """What the verdict's fields and the comment box held, to show them again. Card numbers are
    hidden.
    """
    typed = {name: hash_card_numbers(form.get(name, ""), project.hash_card) for name in _TEXTS}
    typed |= {name: mask_long_numbers(form.get(name, "")) for name in TERM_LABELS}
    typed |= {name: "on" for name in form if name.startswith(_TICKED)}
    return {name: text for name, text in typed.items() if text}
