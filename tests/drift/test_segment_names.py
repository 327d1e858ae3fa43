"""An alert names the segment that moved most, with no segments set."""

import numpy as np
import pytest

from tests.drift.traffic import feed, monitor, names, traffic


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize(("country", "years"), [("US", 12), ("US", -12), ("DE", 40)])
def test_a_shift_in_one_country_is_put_down_to_it(seed, country, years):
    rows = traffic(seed, days=3)
    rows["age"][rows["country"] == country] += years
    alert = feed(monitor(), rows)[-1]
    assert (names(alert)[0], alert.segment) == ("age", f"country={country}")
    assert f"most of all for country={country}" in alert.summary


@pytest.mark.parametrize("seed", range(1, 9))
def test_a_shift_everywhere_names_no_segment(seed):
    rows = traffic(seed, days=2)
    rows["age"][:] += 8
    assert {alert.segment for alert in feed(monitor(), rows)} == {None}


def test_a_field_that_one_country_stops_sending_names_it_until_it_is_resolved_across_a_restart():
    rows, watcher = traffic(4, days=6), monitor()
    rows["age"][:2000][rows["country"][:2000] == "US"] = np.nan
    alerts = feed(watcher, rows[:2000])
    alerts += feed(monitor(watcher.state()), rows[2000:])
    assert {alert.state for alert in alerts} == {"open", "resolved"}
    assert alerts[0].segment == alerts[-1].segment == "country=US"
