"""The restorer skips only what the drift agent has seen to be in Redis."""

import math
import time

import pytest

from riskstream.agents.recovery.screening import Screening


@pytest.fixture
def screening():
    screening = Screening()
    screening.checked_s = time.time()
    screening.note({0: 10}, {0: 20, 1: 5}, 500)
    return screening


def test_confirmed_decisions_are_skipped_and_no_offset_goes_back(screening):
    assert screening.skip({0: 10, 1: 9}, 499) == {0: 20, 1: 9}


@pytest.mark.parametrize(("offsets", "lost_us"), [({0: 9}, 0), ({}, 0), ({0: 10}, 500)])
def test_it_must_read_what_was_not_seen_or_was_decided_before_a_loss(screening, offsets, lost_us):
    assert screening.skip(offsets, lost_us) is None


def test_an_unconfirmed_decision_must_be_read_until_the_restorer_is_past_it(screening):
    screening.note({0: 20, 1: 5}, {0: 30, 1: 5}, -math.inf)
    screening.note({0: 30, 1: 5}, {0: 40, 1: 5}, 600)
    assert screening.skip({0: 10}, 0) is None
    assert screening.skip({0: 25, 1: 5}, 0) is None
    assert screening.skip({0: 40, 1: 5}, 0) == {0: 40, 1: 5}


def test_a_drift_agent_that_is_behind_is_not_waited_for(screening):
    screening.checked_s -= 60
    assert screening.skip({0: 10}, 0) is None
