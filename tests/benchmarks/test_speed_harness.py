"""The speed benchmark's own logic. Nothing here is timed."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest

import riskstream
from benchmarks.speed.agreement import check_decisions, compare
from benchmarks.speed.callers import Tally
from benchmarks.speed.latency import summary
from benchmarks.speed.peers.payments import DAY, card_features
from benchmarks.speed.report import with_headlines
from benchmarks.speed.stages import STAGE_PATHS, shares

OURS = {"1": {"count": 2.0, "mean": None, "outcome": "approve"}, "2": {"count": 1.0}}


def test_a_peer_agrees_on_the_subset_that_it_computes() -> None:
    assert compare(OURS, {"1": {"count": 2, "mean": None}, "2": {"count": 1}})["agrees"]


@pytest.mark.parametrize(
    "theirs",
    [
        {"1": {"count": 3}, "2": {"count": 1}},
        {"1": {"count": None}, "2": {"count": 1}},
        {"1": {"mean": 0}, "2": {"count": 1}},
        {"1": {"outcome": "decline"}, "2": {"count": 1}},
        {"1": {"unheard_of": None}, "2": {"count": 1}},
        {"1": {"count": 2}},
        {"1": {}, "2": {}},
    ],
)
def test_a_wrong_or_absent_value_is_a_disagreement(theirs: dict[str, Any]) -> None:
    assert not compare(OURS, theirs)["agrees"]


@pytest.mark.parametrize(
    ("change", "holds"),
    [
        ({}, True),
        ({"event_id": "8"}, False),
        ({"tier": "local"}, False),
        ({"recorded": False}, False),
    ],
)
def test_every_event_needs_a_recorded_decision_from_triton(
    change: dict[str, Any], holds: bool
) -> None:
    decision = {"event_id": "7", "tier": "triton", "recorded": True} | change
    assert check_decisions([decision], [7])["holds"] is holds


def test_a_peers_window_leaves_out_its_oldest_edge() -> None:
    features = card_features((10 * DAY, 30.0, 1), [(3 * DAY, 10.0, 1), (9 * DAY, 20.0, 2)])
    assert (features["card_count_1d"], features["card_count_7d"]) == (1, 2)
    assert (features["card_mean_30d"], features["card_good_mean_30d"]) == (20, 10)


def test_unanswered_events_count_as_the_slowest() -> None:
    found = summary(np.array([1.0] * 97 + [np.inf] * 3))
    assert (found["p50_ms"], found["p99_ms"], found["saturated"]) == (1, None, True)


def test_a_sample_goes_to_the_innermost_stage_of_the_main_thread() -> None:
    root = "_run_module_as_main (<frozen runpy>:198)"
    ledger = f"{root};claim (/x/riskstream/decisions/ledger/store.py:1)"
    lines = [
        f"{ledger};pack (/x/numpy/core.py:1) 2",
        f"{ledger};send (/x/site-packages/redis/connection.py:1) 1",
        f"{root} 1",
        "_bootstrap (/x/threading.py:1) 50",
    ]
    assert shares(lines) == {"ledger": 0.5, "redis client": 0.25, "rest": 0.25}


def test_each_stages_code_is_where_the_profiler_looks_for_it() -> None:
    package = Path(riskstream.__file__).parent
    own = [path for paths in STAGE_PATHS.values() for path in paths if not path.startswith("/")]
    assert [path for path in own if not any(package.glob(f"{path}*"))] == []


def test_the_report_says_when_its_parts_are_from_different_runs() -> None:
    rates = {"riskstream": 90, "faust": 9, "quix": 30, "floor": 900}
    contenders = {name: {"events_per_s": rate} for name, rate in rates.items()}
    parts = {
        "throughput": {"run": "a", "contenders": contenders, "problems": []},
        "burst": {"run": "a", "quiet": {"p99_ms": 5}, "burst": {"p99_ms": 10}, "problems": ["x"]},
    }
    report = with_headlines(parts)
    assert (report["from_one_run"], report["events_per_s"]) == (True, rates)
    assert report["ratios"]["throughput_over_faust"] == 10
    assert report["problems"] == ["burst: x"]
    parts["burst"]["run"] = "b"
    assert not with_headlines(parts)["from_one_run"]


def test_against_flink_archiving_and_every_service_count():
    archived = {
        "events_per_s": 10,
        "events_per_s_before_last_file": 50,
        "cpu_us_per_event": {"deciding": 10, "archiving": 15, "redis": 5},
    }
    contenders = {
        "riskstream": {
            "events_per_s": 90,
            "cpu_us_per_event": {"deciding": 1},
            "archived": archived,
        },
        "flink_rocksdb": {"events_per_s": 100, "cpu_us_per_event": {"deciding": 15, "kafka": 5}},
    }
    report = with_headlines({"full": {"run": "a", "contenders": contenders, "problems": []}})
    assert report["ratios"] == {"throughput_over_flink_rocksdb": 0.5, "cpu_over_flink_rocksdb": 1.5}


def test_answers_from_a_fallback_or_without_the_ledger_are_counted_apart() -> None:
    tally = Tally()
    tally.add(200, b'{"tier":"triton","recorded":true}', 0.1)
    tally.add(200, b'{"tier":"local","recorded":true}', 0.2)
    tally.add(200, b'{"tier":"triton","recorded":false}', 0.3)
    tally.add(503, b"{}", 0.4)
    assert (tally.degraded, tally.seconds) == (2, {200: [0.1, 0.2, 0.3], 503: [0.4]})
