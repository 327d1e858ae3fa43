"""Seeded simulations of the intervals and the guardrail's test, on events clustered by card."""

import os

import numpy as np
import pytest

from riskstream.core.project.sections.guardrail import DEFAULT_LIMITS
from riskstream.core.readers.labels import BAD
from riskstream.models.experiments.guardrail import FALSE_STOP_RATE, check_limits
from riskstream.models.experiments.intervals import arm_estimates, difference
from riskstream.models.experiments.sums import (
    GROUPS,
    MEASURES,
    NO_VERDICT,
    ArmSums,
    CountedEvents,
)

TIMES = 20 if os.environ.get("RISKSTREAM_FULL_TESTS") else 1
USUAL = {"challenge": 0.05, "review": 0.03, "decline": 0.04, "bad": 0.02}
AT_LIMITS = {"challenge": 0.25, "review": 0.08, "decline": 0.09, "bad": 0.03}
MEAN_AMOUNT = np.exp(3 + 0.5 + 0.125)


def cards(random, count, rates):
    """The sums of so many new cards. Most of a card's events share its outcome and its label."""
    card = np.repeat(np.arange(count), random.geometric(0.2, count))

    def draws():
        is_alike = random.random(len(card)) < 0.8
        return np.where(is_alike, random.random(count)[card], random.random(len(card)))

    edges = 1 - np.cumsum([rates["decline"], rates["review"], rates["challenge"]])[::-1]
    amount = random.lognormal(3, 1, count)[card] * random.lognormal(0, 0.5, len(card))
    zeros = np.zeros(len(card), int)
    group, outcome = random.integers(GROUPS, size=count)[card], np.digitize(draws(), edges)
    labels = BAD * (draws() < rates["bad"])
    events = CountedEvents(zeros, group, zeros, outcome, amount, amount, zeros + NO_VERDICT, labels)
    return events.sums(0)[0]


def truth(rates):
    return {
        "decline_rate": rates["decline"],
        "money_approved": MEAN_AMOUNT
        * (1 - rates["decline"] - rates["review"] - rates["challenge"]),
        "bad_rate": rates["bad"],
        "money_lost": MEAN_AMOUNT * rates["bad"] * (1 - rates["decline"]),
    }


def coverage(runs, sizes):
    """By measure, how often the interval of the difference holds the true one."""
    random = np.random.default_rng(1)
    covered = dict.fromkeys(truth(USUAL), 0)
    for _ in range(runs):
        arms = zip(sizes, (USUAL, AT_LIMITS), strict=True)
        sums = [ArmSums(cards(random, size, rates), size) for size, rates in arms]
        for name in covered:
            found = difference(*arm_estimates(MEASURES[name], *sums))
            covered[name] += found.low <= truth(AT_LIMITS)[name] - truth(USUAL)[name] <= found.high
    return {name: count / runs for name, count in covered.items()}


def stops(runs, rates, looks=25, control_times=1):
    """For each run that the guardrail ends, the treatment's cards by then."""
    random = np.random.default_rng(2)
    found = []
    sizes = np.geomspace(20, 2000, looks).astype(int)
    for _ in range(runs):
        usual = tried = 0
        for size, more in zip(sizes, np.diff(sizes, prepend=0), strict=True):
            usual = usual + cards(random, more * control_times, USUAL)
            tried = tried + cards(random, more, rates)
            arms = ArmSums(usual, size * control_times), ArmSums(tried, size)
            if any(check.state == "broken" for check in check_limits(DEFAULT_LIMITS, *arms)):
                found.append(size)
                break
    return found


def test_intervals_cover_the_true_difference_although_a_cards_events_are_alike():
    for name, share in coverage(300 * TIMES, (1500, 500)).items():
        assert 0.93 <= share <= 0.99, name


def test_a_treatment_that_is_just_at_its_limits_is_seldom_ended():
    runs = 100 * TIMES
    assert len(stops(runs, AT_LIMITS, looks=15)) <= FALSE_STOP_RATE * runs


@pytest.mark.parametrize(
    ("harm", "most_cards"),
    [({"decline": 0.92}, 70), ({"decline": 0.2}, 1000), ({"bad": 0.1}, 2000)],
)
def test_a_harmful_treatment_is_ended(harm, most_cards):
    found = stops(10, USUAL | harm)
    assert len(found) == 10
    assert max(found) <= most_cards
