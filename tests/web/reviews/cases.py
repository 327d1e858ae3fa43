"""A project with payments and loans, whose cases are decided with no services."""

import json

from riskstream.audit.archive.store import day_of
from riskstream.audit.reviews.underwriting import LoanTerms
from riskstream.core.records import Reason
from riskstream.core.times import now_us
from riskstream.web.reviews.service import ReviewService
from riskstream.web.reviews.verdict_requests import GivenReason, VerdictRequest
from tests.audit.business import START_US, History, audit
from tests.support.program import riskstream, write_project

PAYMENTS, LOANS = "transactions", "applications"
PROJECT = """
archive: {retention: 30d}
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan}
    label_delay: 10d
  applications:
    roles: {id: id, time: at, amount: amount, applicant: person}
    fields: {income: number, term: number}
    pricing:
      {funding_cost: 4%, margin: 3%, loss_given_default: 60%, min_apr: 5%, max_apr: 24%,
       min_amount: 500, max_amount: 20000, max_term: 60, term: term, income: income,
       income_per: month, max_debt_share: 40%}
    notice: {creditor: {name: A, address: B}, agency: {name: C, address: D}, bureau: off}
"""
LATE = Reason("lateness", "Too many late payments", True, 0.5, "credit")


class Cases(History):
    def __init__(self, folder):
        super().__init__(write_project(folder, PROJECT))
        self.service = ReviewService(self.project, None)

    def payment(self, event_id, outcome="review", time_us=START_US, **options):
        own = audit(PAYMENTS, event_id, time_us, outcome, **options)
        own.event["card"] = self.project.hash_card(event_id)
        self.decide([own])
        return own

    def loan(self, event_id, outcome="review", score=0.2, **event):
        own = audit(LOANS, event_id, START_US, outcome, 6000.0)
        own.event |= {"applicant": event_id, "income": 3000.0, "term": 36.0} | event
        own.decision.score = score
        own.decision.reasons = [LATE]
        self.decide([own])
        return own

    def give(self, own, outcome, by="analyst-1", reasons=(), note="", appeal=False, **terms):
        """Gives a verdict as a server does. A reason is a code, or a text with a space in it."""
        request = VerdictRequest(
            event_id=own.decision.event_id,
            outcome=outcome,
            note=note or "new evidence" * appeal,
            reasons=[GivenReason(text=r) if " " in r else GivenReason(r) for r in reasons],
            terms=LoanTerms(**terms),
            appeal=appeal,
        )
        result = self.service.decide(self.project, own, request, by)
        self.service.verdicts.mark_sent(result.stored, day_of(now_us()))
        return result

    def run(self, *arguments, status=0):
        return riskstream(self.project.folder, *arguments, status=status)

    def json(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status).out)
