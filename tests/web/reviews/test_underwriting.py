"""An underwriter's verdict on a loan: its offer within the hard limits, and its reasons."""

import math
import random

import pytest

from riskstream.audit.reviews.underwriting import LoanTerms, VerdictError, underwritten_offer
from riskstream.web.console.verdict_form import read_request
from riskstream.web.http.problems import RefusedError
from tests.support.payments import CARD
from tests.web.reviews.cases import LATE, LOANS


def test_an_approval_offers_what_was_asked_at_the_price_of_its_risk(cases):
    offer = cases.give(cases.loan("a1"), "approve").stored.verdict.offer
    apr = math.ceil((0.07 + 0.6 * -math.log(0.8) / 3) * 1e4) / 1e4
    instalment = 6000 * (apr / 12) / (1 - (1 + apr / 12) ** -36)
    assert (offer.limit, offer.term_months, offer.apr, offer.counter) == (6000, 36, apr, False)
    assert offer.instalment == math.ceil(instalment * 100) / 100


def test_an_unaffordable_loan_gets_the_policys_counter_offer_with_its_reason(cases):
    offer = cases.give(cases.loan("a1", income=400.0), "approve").stored.verdict.offer
    assert (offer.counter, offer.term_months, offer.reasons[0].code) == (True, 48, "unaffordable")
    assert offer.instalment <= 160


def test_other_terms_are_a_counter_offer_and_need_a_reason(cases):
    loan = cases.loan("a1")
    with pytest.raises(RefusedError, match="must be given a reason"):
        cases.give(loan, "approve", amount=4000)
    result = cases.give(loan, "approve", reasons=["lateness"], amount=4000, term_months=24, apr=0.2)
    offer = result.stored.verdict.offer
    assert (offer.limit, offer.term_months, offer.apr, offer.instalment) == (4000, 24, 0.2, 203.59)
    assert (offer.counter, offer.reasons) == (True, [LATE])


@pytest.mark.parametrize(
    ("event", "terms", "field", "problem"),
    [
        ({}, {"amount": 499}, "amount", "smallest amount that is lent is 500.00"),
        ({"amount": 5e4}, {"amount": 20_001}, "amount", "largest amount"),
        ({}, {"amount": 6001}, "amount", "asked for only 6,000.00"),
        ({"amount": None}, {}, "amount", "states no amount"),
        ({}, {"term_months": 61}, "term_months", "60 months"),
        ({}, {"apr": 0.049}, "apr", "from 5.00% to 24.00%"),
        ({}, {"apr": 9}, "apr", "this is 900.00%"),
        ({"score": 0.9}, {}, "apr", "no APR up to 24.00% covers the risk"),
        ({}, {"term_months": 5}, "amount", "can afford 1,200.00: at most 5,831 over 5 months"),
        ({"income": None}, {}, "income", "lacks 'income'"),
        ({}, {"monthly_debts": 1}, "monthly_debts", "would not count"),
    ],
)
def test_terms_beyond_a_hard_limit_are_refused_and_decide_nothing(
    cases, event, terms, field, problem
):
    loan = cases.loan("a1", **event)
    with pytest.raises(RefusedError) as refusal:
        cases.give(loan, "approve", reasons=["lateness"], **terms)
    assert (refusal.value.status, refusal.value.field) == (422, field)
    assert problem in refusal.value.detail
    assert cases.service.verdicts_on(loan.decision) == []


def test_a_verified_income_counts_and_is_recorded(cases):
    verdict = cases.give(cases.loan("a1", income=None), "approve", income=2500).stored.verdict
    assert (verdict.offer.limit, verdict.verified) == (6000, {"income": 2500})


def test_a_decision_tables_price_is_the_default_and_no_score_gets_the_highest(cases):
    loan = cases.loan("a1")
    loan.decision.outputs = {"apr": 0.15, "max_amount": 5000.0}
    offer = cases.give(loan, "approve").stored.verdict.offer
    assert (offer.limit, offer.apr, offer.reasons[0].code) == (5000, 0.15, "amount_above_limit")
    offer = cases.give(cases.loan("a2", score=None), "approve").stored.verdict.offer
    assert (offer.apr, offer.expected_loss) == (0.24, 0.17)


def test_no_offer_ever_breaks_a_hard_limit(cases):
    loan, pricing = cases.loan("a1"), cases.project.flows[LOANS].lending.pricing
    chance, made = random.Random(0), 0

    def maybe(low, high):
        return chance.choice([None, low, *(chance.uniform(low, high) for _ in range(4))])

    for _ in range(2000):
        asked, income, term = maybe(0, 3e4), maybe(-10, 9e3), maybe(1, 70)
        loan.event |= {"amount": asked, "income": income}
        loan.decision.score = maybe(0, 1)
        terms = LoanTerms(amount=maybe(0, 2.1e4), term_months=term and int(term), apr=maybe(0, 0.3))
        try:
            offer = underwritten_offer(pricing, loan, terms)
        except VerdictError:
            continue
        made += 1
        assert 500 <= offer.limit <= min(20_000, round(asked or math.inf, 2))
        assert (1 <= offer.term_months <= 60, 0.05 <= offer.apr <= 0.24) == (True, True)
        assert offer.instalment <= 0.4 * income + 1e-6
        assert math.isfinite(offer.expected_loss)
    assert made > 100


def test_a_decline_needs_reasons_and_keeps_no_card_number(cases):
    loan = cases.loan("a1")
    for reasons, problem in (([], "at least one reason"), (["latenes"], "did you mean 'lateness'")):
        with pytest.raises(RefusedError, match=problem):
            cases.give(loan, "decline", reasons=reasons)
    verdict = cases.give(
        loan, "decline", reasons=["lateness", f"Card {CARD} unpaid"]
    ).stored.verdict
    hashed = cases.project.hash_card(CARD)
    assert [reason.text for reason in verdict.reasons] == [LATE.text, f"Card {hashed} unpaid"]


def test_an_approval_with_the_reasons_for_a_decline_is_refused_and_decides_nothing(cases):
    for own in (cases.loan("a1"), cases.payment("p1")):
        with pytest.raises(RefusedError, match="only for a decline or a counter-offer"):
            cases.give(own, "approve", reasons=["Income is too low"])
        assert cases.service.verdicts_on(own.decision) == []


def test_terms_on_a_payment_are_refused_and_not_dropped(cases):
    with pytest.raises(RefusedError, match="only for approving a loan"):
        cases.give(cases.payment("p1"), "approve", amount=50)


def test_the_form_takes_the_apr_in_percent_and_refuses_an_ambiguous_number():
    form = {"outcome": "approve", "apr": "12.9", "term_months": "24", "because.x": "on"}
    request = read_request(form | {"reason": "One\r\n\r\nTwo"})
    assert (request.terms.apr, request.terms.term_months) == (pytest.approx(0.129), 24)
    assert [(own.code, own.text) for own in request.reasons] == [
        ("x", None),
        (None, "One"),
        (None, "Two"),
    ]
    for name, text in (
        ("amount", "5,000"),
        ("amount", "nan"),
        ("term_months", "24.5"),
        ("term_months", "0"),
    ):
        with pytest.raises(RefusedError) as refusal:
            read_request(form | {name: text})
        assert refusal.value.field == name
