"""The search and the sizing, with no service."""

import numpy as np
import pytest

from riskstream.cli.capacity.probe import poisson_times
from riskstream.cli.capacity.search import (
    MOST_TRIALS,
    RateTrial,
    highest_passed,
    judge_trial,
    limiting_verdict,
    search_rates,
)
from riskstream.cli.capacity.sizing import EventCosts, estimate, safe_rate
from riskstream.core.times import HOUR
from tests.support.payments import PROJECT
from tests.support.program import write_project


def able_to(capacity, stalls=()):
    stalls = list(stalls)

    def attempt(rate):
        if rate in stalls:
            stalls.remove(rate)
            return RateTrial(rate, "slow", 5, 300, 0)
        return (
            RateTrial(rate, "passed", 5, 20, 0)
            if rate <= capacity
            else RateTrial(rate, "slow", 900, 2000, 0)
        )

    return attempt


@pytest.mark.parametrize("capacity", [40, 499, 500, 3100, 9000, 63_000])
def test_the_search_ends_just_below_the_real_limit(capacity):
    trials = search_rates(able_to(capacity), 100, 64_000)
    assert capacity / 1.12 <= highest_passed(trials).rate <= capacity
    assert limiting_verdict(trials) == "slow"
    assert len(trials) <= MOST_TRIALS


@pytest.mark.parametrize("max_rate", [1, 300, 3000])
def test_no_rate_above_the_maximum_is_tried(max_rate):
    trials = search_rates(able_to(10**6), 100, max_rate)
    assert max(trial.rate for trial in trials) == highest_passed(trials).rate == max_rate
    assert limiting_verdict(trials) is None


def test_one_stall_does_not_end_the_search():
    assert highest_passed(search_rates(able_to(5000, stalls=[1000]), 100, 64_000)).rate > 4400


def test_the_search_gives_up_when_no_rate_passes():
    trials = search_rates(able_to(0), 100, 64_000)
    assert (highest_passed(trials), limiting_verdict(trials), trials[-1].rate) == (None, "slow", 31)


@pytest.mark.parametrize(
    ("tail_ms", "sent_late_ms", "degraded", "verdict"),
    [
        (100, 0, 0, "passed"),
        (101, 0, 0, "slow"),
        (np.inf, 0, 0, "slow"),
        (10, 0, 1, "fallback"),
        (150, 80, 0, "generator"),
    ],
)
def test_a_rate_passes_only_in_time_and_at_the_usual_tier(tail_ms, sent_late_ms, degraded, verdict):
    latency_ms = np.array([5.0] * 980 + [tail_ms] * 20)
    assert (
        judge_trial(1000, 100, latency_ms, np.full(1000, sent_late_ms), degraded).verdict == verdict
    )


def test_arrivals_are_irregular_at_an_exact_mean_rate():
    gaps = np.diff(times := poisson_times(1000, 10))
    assert len(times) == 10_000
    assert gaps.min() >= 0
    assert times[-1] < 10
    assert gaps.std() == pytest.approx(gaps.mean(), rel=0.05)


def test_sizing_scales_the_measured_costs(tmp_path):
    flow = write_project(tmp_path, PROJECT).flows["transactions"]
    by_merchant = flow.features["merchant_count_30d"].series.id
    costs = EventCosts(ledger_bytes=400, window_bytes={by_merchant: 40}, redis_cpu_us=100)
    needs = estimate(1000, safe_rate(500), costs, flow, 2 * HOUR)
    assert (needs.workers, needs.partitions, needs.redis_cores) == (3, 6, 0.1)
    assert needs.ledger_bytes == 1000 * 7200 * 400
    assert needs.window_bytes == 1000 * (30 + 8) * 86_400 * 40
    assert (needs.redis_shards, needs.exceeds_shard_limit) == (6, False)
    large = estimate(10_000, 350, costs, flow, 2 * HOUR)
    assert (large.redis_shards, large.redis_tags, large.exceeds_shard_limit) == (54, 256, False)
    assert estimate(200_000, 350, costs, flow, 2 * HOUR).exceeds_shard_limit
