"""The demo, run as a user runs it."""

import json
import os
import subprocess
import sys

import pytest

from riskstream.core.addresses import triton_obstacle
from tests.support.program import riskstream


@pytest.mark.services
@pytest.mark.timeout(2400)  # It takes five minutes of CPU, which it shares with the other tests.
def test_the_demo_decides_both_flows_and_recovers_from_a_shift_on_services_of_its_own(tmp_path):
    command = [
        sys.executable,
        "-m",
        "riskstream",
        "demo",
        "--seconds=2",
        "--json",
        "--dir",
        tmp_path,
    ]
    environment = os.environ | {"RISKSTREAM_REDIS": "not://for-the-demo"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert max(summary["tiers"], key=summary["tiers"].get) == (
        "local" if triton_obstacle() else "triton"
    )
    for flow in summary["flows"].values():
        good = sum(flow["outcomes"].values()) - flow["bad"]
        assert flow["bad_stopped"] / flow["bad"] > 2 * flow["good_stopped"] / good > 0
    assert {example["flow"] for example in summary["examples"]} == summary["flows"].keys()
    takeover = summary["takeover"]
    assert "password_reset" in takeover["logins"]
    assert {decision["outcome"] for decision in takeover["stolen"]} == {"challenge"}
    assert "password was reset" in takeover["stolen"][0]["reasons"][0]["text"]
    assert {decision["outcome"] for decision in takeover["honest"]} == {"approve"}
    loop = summary["loop"]
    kinds = iter(step["kind"] for step in loop["steps"])
    assert all(kind in kinds for kind in ("retraining", "shadow", "canary", "champion"))
    assert {"open", "resolved"} == {
        a["state"] for a in loop["alerts"] if a["severity"] == "critical"
    }
    before, shifted, retrained = (phase["average_precision"] for phase in loop["phases"])
    assert min(before, retrained) > 1.3 * shifted
    assert json.loads(riskstream(tmp_path, "stack", "status", "--json").out)["pids"] == {}
