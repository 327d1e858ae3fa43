"""A worker is making progress, or says that it is not."""

from itertools import count
from types import SimpleNamespace

import pytest

from riskstream.core.errors import RiskstreamError
from riskstream.streams.consumer import watchdog
from riskstream.streams.consumer.progress import ConsumerProgress, Stall


def healthy(now):
    progress = ConsumerProgress(joining_since=0)
    progress.joined([0, 1], 0)
    for partition in (0, 1):
        progress.fetched(partition, now, True, now)
    return progress


def test_each_way_of_being_stuck_is_named_once_it_has_lasted():
    assert healthy(100).stall(100, heartbeat_at=99, unacknowledged_since=95) is None
    assert healthy(100).stall(100, 85, None).text == "Kafka does not answer"
    assert "acknowledge" in healthy(100).stall(100, 99, 85).text

    hung = healthy(100)
    hung.working_since = 95
    assert hung.stall(100, 100, None) is None
    assert hung.stall(110, 110, None).text == "a batch does not finish"

    joining = healthy(100)
    joining.joining_since = 100
    assert joining.stall(115, 100, None) is None
    assert "cannot join" in joining.stall(130, 100, None).text

    leaderless = healthy(100)
    leaderless.fetched(0, 130, True, 130)
    leaderless.fetched(1, 100, True, 130)
    assert leaderless.stall(130, 130, None).text == "partition 1 cannot be read"
    leaderless.has_unstable_offsets = True
    assert "does not end a transaction" in leaderless.stall(130, 130, None).text


def test_a_stall_lasts_until_the_group_has_been_joined_again():
    progress = healthy(100)
    assert progress.stall(100, 100, unacknowledged_since=80)
    progress.joining_since = 101
    assert progress.stall(102, 101, None)
    progress.joined([0], 103)
    assert progress.stall(103, 103, None) is None


@pytest.fixture
def dog(monkeypatch):
    """Each look is a second after the last."""
    monkeypatch.setattr(watchdog, "time", SimpleNamespace(monotonic=count().__next__))
    made = watchdog.Watchdog()
    made.close()
    return made


def test_waiting_for_a_service_never_ends_the_worker(dog):
    waiting = {"payments": Stall("Redis is away", is_explained=True)}
    assert not any(dog.observe(waiting) for _ in range(600))
    assert dog.observe({"payments": None})


def test_five_minutes_of_any_other_stall_end_the_worker(dog):
    hung = {"payments": Stall("a batch does not finish")}
    assert not any(dog.observe(hung) for _ in range(300))
    with pytest.raises(RiskstreamError, match="no progress for 300 s: a batch does not finish"):
        dog.observe(hung)
