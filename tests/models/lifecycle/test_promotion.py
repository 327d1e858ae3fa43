import json

import numpy as np
import onnx
import pytest

from riskstream.inference.registry.model import ONNX_FILE
from riskstream.models.lifecycle.gate import serving_check
from tests.support.shifting_fraud import FLOW, payments, write_rows


def stages(site):
    listed = json.loads(site.run("models", "list", "--json").out)
    return [version["stage"] for version in listed["flows"][FLOW]["versions"]]


def failed_checks(site, *arguments):
    (event,) = json.loads(site.run("models", "promote", *arguments, "--json", status=1).out)
    assert event["kind"] == "refused"
    return [check["name"] for check in event["checks"] if not check["passed"]]


def test_a_person_moves_a_challenger_on_a_stage_at_a_time_and_back(challenged):
    seen = [stages(challenged)]
    for command in ("promote", "promote", "rollback"):
        challenged.run("models", command, FLOW)
        seen.append(stages(challenged))
    assert seen == [
        ["champion", "shadow"],
        ["champion", "canary"],
        ["retired", "champion"],
        ["champion", "rolled_back"],
    ]
    assert "no earlier champion" in challenged.run("models", "rollback", FLOW, status=2).err


def test_a_challenger_trained_on_shuffled_labels_is_refused(challenged):
    rows = payments(0, 30)
    labels = np.random.default_rng(0).permutation([row["fraud"] for row in rows])
    challenged.train([row | {"fraud": label} for row, label in zip(rows, labels, strict=True)])
    assert "quality" in failed_checks(challenged, f"{FLOW}/3")
    assert stages(challenged) == ["champion", "shadow", "refused"]


def test_a_challenger_that_would_decline_far_more_is_refused(challenged):
    challenged.configure(edit=("decline: 0.5", "decline: auto"))
    challenged.register_copy(2, thresholds={"review": 0, "decline": 0})
    assert failed_checks(challenged, FLOW, 3) == ["decline_rate"]


def altered(site, name, change):
    model = onnx.load_from_string(site.registry.load(2).files[ONNX_FILE])
    change(next(a for a in model.graph.node[0].attribute if a.name == name))
    return site.register_copy(2, {ONNX_FILE: model.SerializeToString()})


def test_a_challenger_whose_scores_are_far_too_high_is_refused(challenged):
    altered(challenged, "base_values", lambda values: values.floats.__setitem__(0, 5))
    assert "calibration" in failed_checks(challenged, FLOW, 3)


def test_a_served_model_that_treats_missing_values_differently_is_refused(
    challenged, services, monkeypatch
):
    def flip(values):
        values.ints[:] = [1 - value for value in values.ints]

    monkeypatch.setenv("RISKSTREAM_TRITON", services.triton)
    altered(challenged, "nodes_missing_value_tracks_true", flip)
    assert failed_checks(challenged, FLOW, 3) == ["serving"]


def test_a_model_that_does_not_load_is_refused(challenged, services):
    model = challenged.register_copy(2, {ONNX_FILE: b"not a model"})
    assert failed_checks(challenged, FLOW, 3) == ["serving"]
    assert "does not load" in challenged.run("models", "promote", FLOW, 3, "--force", status=1).out
    if services.triton != "none":
        events = challenged.events(payments(60, 1))
        check = serving_check(challenged.project, model, events, services.triton)
        assert (check.passed, "does not run on Triton" in check.text) == (False, True)


def test_a_damaged_file_is_named_and_the_champion_goes_on(challenged):
    (challenged.folder / f"models/{FLOW}/2/model.onnx").write_bytes(b"")
    assert "2/model.onnx is not the file" in challenged.run("models", "promote", FLOW, status=1).out
    assert challenged.state.champion == 1


def test_the_gate_takes_a_file_where_the_archive_has_no_later_labels(site):
    site.train(payments(30, 20, new_fraud=True))
    assert "waiting for labels" in site.run("models", "promote", FLOW, 2, status=2).err
    later = write_rows(site.folder / "later.jsonl", payments(50, 8, new_fraud=True))
    site.run("models", "promote", FLOW, 2, "--on", later, "--to", "champion")
    assert stages(site) == ["retired", "champion"]


def test_force_skips_the_gate_and_the_journal_says_so(site):
    site.register_copy(1)
    assert "by force" in site.run("models", "promote", FLOW, 2, "--force").out
    assert stages(site) == ["champion", "shadow"]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (("promote", FLOW), "has no challenger"),
        (("promote", FLOW, 1), "already the champion"),
        (("promote", FLOW, 9), "there is no model transactions/9"),
        (("show", f"{FLOW}/x"), "name one version"),
        (("show", f"{FLOW}/0"), "there is no model transactions/0"),
        (("freeze", "payments"), "has no flow 'payments'"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(site, arguments, problem):
    assert problem in site.run("models", *arguments, status=2).err


def test_the_list_says_when_the_drift_agent_cannot_be_asked(site):
    site.run("models", "freeze")
    out = site.run("models", "list").out
    assert "The drift agent cannot be asked: Redis is not running" in out
    assert "transactions: frozen" in out
