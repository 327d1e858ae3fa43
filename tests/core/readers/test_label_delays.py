from types import SimpleNamespace

import numpy as np
import pytest

from riskstream.core.readers.label_delays import LabelDelays, measure_delays
from riskstream.core.times import DAY

PAYMENTS = SimpleNamespace(delay_us=7 * DAY, maturity_us=7 * DAY)
TIMES_US, DELAYS_US = np.random.default_rng(0).uniform(0, [[70 * DAY], [10 * DAY]], (2, 4000))


def measure(times_us, known_us, now_us=100 * DAY):
    return measure_delays(PAYMENTS, times_us, known_us, now_us)


def test_slow_labels_that_have_yet_to_come_do_not_shorten_the_delays():
    times_us = TIMES_US / 4
    is_known = times_us + DELAYS_US < 17.5 * DAY
    days = measure(times_us[is_known], (times_us + DELAYS_US)[is_known], 17.5 * DAY)
    assert np.median(DELAYS_US[is_known]) < 4.4 * DAY
    assert np.median(days) == pytest.approx(5, abs=0.3)


def test_sparse_labels_are_not_taken_for_files():
    times_us, delays_us = TIMES_US[:150] * 6, DELAYS_US[:150]
    days = measure(times_us, times_us + delays_us, 500 * DAY)
    assert np.median(days) == pytest.approx(np.median(delays_us) / DAY, abs=0.2)


def test_shares_follow_the_delays_whatever_the_maturity():
    delays = LabelDelays(2 * DAY, measure(TIMES_US, TIMES_US + DELAYS_US))
    shares = delays.share(np.array([-1, 0.1, 2, 5, 8, 15]) * DAY)
    assert shares == pytest.approx([0, 0, 0.2, 0.5, 0.8, 1], abs=0.02)
    assert (delays.least_age_us / DAY, delays.mean_us / DAY) == pytest.approx((0.5, 5), abs=0.15)


def test_the_wait_for_a_weekly_file_is_taken_off():
    weekly_us = np.ceil((TIMES_US + DELAYS_US) / (7 * DAY)) * 7 * DAY
    assert np.median(measure(TIMES_US, weekly_us)) == pytest.approx(5, abs=0.7)


@pytest.mark.parametrize(
    "delays_us",
    [
        DELAYS_US[:99],
        np.full(4000, 7 * DAY),
        np.zeros(4000),
        np.where(np.arange(4000) % 5, DELAYS_US, np.nan),
    ],
    ids=["too few", "label_delay", "the payment's own time", "a fifth with no time"],
)
def test_labels_that_do_not_tell_when_they_came_give_no_delays(delays_us):
    times_us = TIMES_US[: len(delays_us)].round()
    assert measure(times_us, times_us + delays_us) == []


def test_with_no_delays_nothing_counts_before_maturity():
    assert LabelDelays(7 * DAY).share(np.array([6.9, 7]) * DAY).tolist() == [0, 1]
