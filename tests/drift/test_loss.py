import numpy as np
import pytest
from scipy.stats import lognorm

from riskstream.core.readers.label_delays import SHARES, LabelDelays
from riskstream.core.times import DAY, HOUR, SECOND
from riskstream.core.watermark import QUORUM
from riskstream.drift.estimates import BadPayments
from riskstream.drift.loss import LossDetector, LossState
from tests.drift.traffic import monitor, story

DELAYS = LabelDelays(13 * DAY, lognorm(0.6, scale=6).ppf(SHARES).tolist())


def frauds(random, per_day, sizes, first, last):
    """In bursts on one card, each within an hour."""
    bursts = random.poisson(per_day * (last - first) / np.mean(sizes))
    starts = random.uniform(first * DAY, last * DAY, bursts)
    times_us = np.repeat(starts, random.integers(sizes[0], sizes[1] + 1, bursts))
    return times_us + random.uniform(0, HOUR, len(times_us))


class Payments:
    """1,800 a day with a loss of about 0.011, and chargebacks that take about six days."""

    def __init__(self, seed, days, *extra, usual=((2.5, (1, 1)), (2, (2, 8)))):
        random = np.random.default_rng(seed)
        self.times_us = np.sort(random.uniform(0, days * DAY, 1800 * days))
        self.scores = random.beta(0.3, 60, len(self.times_us))
        old = np.concatenate([frauds(random, *each, 0, days) for each in usual])
        self.bad_us = np.concatenate([old, *(frauds(random, *each) for each in extra)])
        self.bad_scores = np.full(len(self.bad_us), 0.01)
        self.bad_scores[: len(old)] = random.uniform(0, 0.3, len(old))
        self.known_us = self.bad_us + random.lognormal(np.log(6), 0.6, len(self.bad_us)) * DAY

    def watch(self, watcher, first, last, step=1):
        """Each alert, with its day."""
        alerts = []
        for day in range(first + step, last + 1, step):
            rows = slice(*self.times_us.searchsorted([(day - step) * DAY, day * DAY]))
            watcher.add_decisions(self.times_us[rows], self.scores[rows])
            known = self.known_us <= day * DAY
            found = watcher.check_loss(self.bad_us[known], self.bad_scores[known])
            alerts += [(day, alert) for alert in found]
        return alerts


@pytest.mark.parametrize("onset", [0, 40])
def test_new_missed_fraud_is_critical_in_about_two_weeks_and_dated(onset):
    delays = []
    for seed in range(5):
        watcher = monitor()
        alerts = Payments(seed, 70, (12, (2, 8), onset, 70)).watch(watcher, 0, onset + 30)
        day, alert = alerts[-1]
        assert story([alert]) == [("performance", "open", "critical")]
        assert onset < alerts[0][0] <= day <= onset + 21
        assert (alert.features[0].name, alert.features[0].test) == ("loss", "adwin")
        (episode,) = watcher.episodes
        assert episode.began_us / DAY == pytest.approx(onset, abs=7)
        assert episode.critical_since_us / DAY == pytest.approx(day, abs=0.1)
        delays.append(day - onset)
    assert np.median(delays) <= 14


def test_known_delays_show_a_young_rise_at_its_true_size():
    def share_shown(seed, delays):
        payments = Payments(seed, 30, (12, (1, 1), 4, 30))
        alert = payments.watch(monitor(delays=delays), 0, 30)[0][1]
        assert ("their usual delay" in alert.summary) == bool(delays)
        missed = -np.log(payments.bad_scores[payments.bad_us > 4 * DAY]).sum() / (26 * 1800)
        return alert.features[0].after / (missed + payments.scores.mean())

    without, known = (np.mean([share_shown(n, own) for n in range(5)]) for own in (None, DELAYS))
    assert without < 0.75
    assert known == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("faster", [1, 3])
def test_labels_that_come_sooner_than_they_did_are_no_rise(faster):
    busy = Payments(2, 40, usual=((25, (1, 1)),))
    busy.known_us = busy.bad_us + (busy.known_us - busy.bad_us) / faster
    detector = LossDetector(None, LossState(), DELAYS)
    for day in range(1, 41):
        rows = slice(*busy.times_us.searchsorted([(day - 1) * DAY, day * DAY]))
        detector.add(busy.times_us[rows], busy.scores[rows])
        known = busy.known_us <= day * DAY
        detector.check(busy.bad_us[known], busy.bad_scores[known])
        assert detector.state.rise is None


def weeks_of(payments, day, delays=DELAYS, approved_until=np.inf):
    watcher = monitor(delays=delays)
    payments.watch(watcher, 0, day, step=day // 2)
    known = payments.known_us <= day * DAY
    times_us, scores = payments.bad_us[known], payments.bad_scores[known]
    return watcher.estimates(BadPayments(times_us, scores, times_us < approved_until * DAY))


def test_the_latest_weeks_range_holds_what_its_labels_come_to():
    ratios, held = [], 0
    for seed in range(20):
        payments = Payments(seed, 16, (12, (2, 8), 0, 16))
        week = weeks_of(payments, 16)[0]
        final = (payments.bad_us > 9 * DAY).sum()
        assert week.labels_in == pytest.approx(0.22, abs=0.04)
        ratios.append(week.forecast.bad / final)
        held += week.forecast.low <= final <= week.forecast.high
    assert np.mean(ratios) == pytest.approx(1, abs=0.15)
    assert held >= 17


def test_with_no_delays_known_only_mature_weeks_are_told():
    weeks = weeks_of(Payments(0, 28), 28, LabelDelays(14 * DAY))
    assert [week.forecast is None for week in weeks] == [True, True, False, False]
    assert weeks[-1].forecast.low == weeks[-1].forecast.high == weeks[-1].bad > 0


def test_a_feed_that_has_stopped_is_not_taken_for_a_lack_of_fraud():
    payments = Payments(0, 28)
    payments.known_us[payments.known_us > 14 * DAY] = np.inf
    assert [week.forecast is None for week in weeks_of(payments, 28)] == [True, True, False, False]


def test_verdicts_do_not_hide_that_chargebacks_have_stopped():
    weeks = weeks_of(Payments(0, 28), 28, approved_until=7)
    assert [week.forecast is None for week in weeks] == [True, True, False, False]


@pytest.mark.parametrize("bursts", [(2, 8), (5, 50)])
def test_a_stationary_year_with_bursts_raises_nothing(bursts):
    year = Payments(1, 365, usual=((2.5, (1, 1)), (2, bursts)))
    assert year.watch(monitor(delays=DELAYS), 0, 365, step=5) == []


def test_an_episode_resolves_only_when_mature_blocks_are_back_to_normal():
    payments, first = Payments(0, 130, (12, (2, 8), 30, 60)), monitor()
    opened = payments.watch(first, 0, 60, step=2)[0][1]
    ((day, alert),) = payments.watch(monitor(first.state()), 60, 130, step=2)
    assert (alert.state, alert.alert_id) == ("resolved", opened.alert_id)
    assert day > 72


def test_labels_that_stop_coming_resolve_nothing_but_reversals_do():
    payments, watcher = Payments(0, 120, (12, (2, 8), 30, 120)), monitor()
    payments.known_us[payments.known_us > 50 * DAY] = np.inf
    assert payments.watch(watcher, 0, 120, step=5)[-1][1].state == "open"
    upheld = (payments.bad_scores != 0.01) & np.isfinite(payments.known_us)
    (alert,) = watcher.check_loss(payments.bad_us[upheld], payments.bad_scores[upheld])
    assert alert.state == "resolved"


@pytest.mark.parametrize(("rate", "level"), [(0.2, None), (0.32, False), (0.6, True)])
def test_defaults_on_loans_are_judged_by_the_same_ratios(rate, level):
    random, watch = np.random.default_rng(0), LossDetector(0.5, LossState())
    times_us, scores = np.arange(20_000) * 900e6, np.full(20_000, 0.2)
    bad = random.random(20_000) < np.where(np.arange(20_000) < 12_000, 0.2, rate)
    watch.add(times_us, scores)
    watch.check(times_us[bad], scores[bad])
    assert (watch.state.rise and watch.state.rise.is_critical) is level


@pytest.mark.parametrize("batch", [1, 50, 1000])
@pytest.mark.parametrize("at", [0, 500])
def test_one_payment_that_is_dated_ahead_does_not_stop_the_blocks(at, batch):
    detector = LossDetector(0.01, LossState())
    times_us = np.arange(2000.0) * SECOND
    times_us[at] += 23 * HOUR
    for part in np.split(times_us, 2000 // batch):
        detector.add(np.sort(part), np.full(batch, 0.01))
    assert sum(detector.state.counts) == 2000
    assert max(detector.state.counts) < 2 * detector.state.block_size
    assert detector.state.latest_us / SECOND == pytest.approx(2000, abs=QUORUM)


def test_a_rise_is_found_while_a_wrong_date_is_still_ahead():
    detector = LossDetector(0.5, LossState())
    times_us = np.arange(20_000.0) * SECOND
    times_us[100] += 23 * HOUR
    scores = np.full(20_000, 0.2)
    bad = np.random.default_rng(0).random(20_000) < np.where(np.arange(20_000) < 12_000, 0.2, 0.6)
    for part in np.split(times_us, 40):
        detector.add(part, scores[:500])
    detector.check(times_us[bad], scores[bad])
    assert detector.state.rise.onset_us / SECOND == pytest.approx(12_000, abs=300)


def test_state_with_no_recent_times_goes_on_from_its_last_block():
    saved = LossState(64, [0.0, 70.0], [64, 10], [0.6, 0.1], latest_us=79.0, bad=[0, 0])
    detector = LossDetector(0.01, saved)
    detector.add(np.array([23.0 * HOUR]), np.array([0.01]))
    assert (detector.state.counts, detector.state.latest_us) == ([64, 11], 79)


def test_blocks_stay_bounded_and_keep_every_decision():
    watch, times_us = LossDetector(0.002, LossState()), np.arange(1e6)
    watch.add(times_us[::2], np.full(500_000, 0.1))
    watch.add(times_us[1:20_000:2], np.full(10_000, 0.1))
    assert len(watch.state.counts) <= 4096
    assert (sum(watch.state.counts), sum(watch.state.good_losses)) == (
        510_000,
        pytest.approx(-510_000 * np.log(0.9) / 4),
    )


@pytest.mark.parametrize("wrong", [16, 300])
def test_a_rise_is_found_after_enough_wrong_dates_to_move_the_watermark(wrong):
    detector = LossDetector(0.5, LossState())
    times_us = np.arange(20_000.0) * SECOND
    times_us[1000 : 1000 + wrong] += 23 * HOUR
    scores = np.full(20_000, 0.2)
    bad = np.random.default_rng(0).random(20_000) < np.where(np.arange(20_000) < 12_000, 0.2, 0.6)
    for part in np.split(times_us, 200):
        detector.add(part, scores[:100])
    detector.check(times_us[bad], scores[bad])
    assert sum(detector.state.counts) == 20_000
    assert detector.state.rise.onset_us / SECOND == pytest.approx(12_000, abs=300)
