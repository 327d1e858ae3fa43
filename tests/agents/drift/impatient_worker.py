"""The worker, with short limits and a first drift review that seems to take an hour.

It helps an archiving child whose drift agent is a second behind, and no child for any other reason.
"""

import math
import sys
import time
from types import SimpleNamespace

from riskstream.agents.drift import drift_agent
from riskstream.agents.worker import priority_floor
from riskstream.cli.main import main

skipped_s = 0


def slow_review(agent, whole_s, real=drift_agent.DriftAgent._review):
    global skipped_s
    due = real(agent, whole_s)
    if not skipped_s:
        skipped_s = 3600
        print("this review took an hour", file=sys.stderr)
    return due


drift_agent.DriftAgent._review = slow_review
drift_agent.time = SimpleNamespace(time=time.time, monotonic=lambda: time.monotonic() + skipped_s)
priority_floor.LIMITS_S = dict.fromkeys(priority_floor.LIMITS_S, math.inf) | {"drift": 4}
priority_floor._STARTING_S = math.inf
main()
