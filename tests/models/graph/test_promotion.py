"""A new GraphSAGE is used only if it passes the gate, or by force, and can be rolled back."""

import json
import random
import shutil
import sys
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from riskstream.core.project.loader import load_project
from riskstream.core.project.sections.evidence_graph import (
    SAGE_SCORE,
    graph_outputs,
    graph_settings,
)
from riskstream.core.records import ModelEventKind
from riskstream.evidence.graph.sage_input import NODE_WIDTH, WIDTH
from riskstream.evidence.graph.sage_store import SageStore
from riskstream.inference.scorer import INPUT, OUTPUT
from tests.evidence.graph.test_graph import PROJECT, application, at, write_lines
from tests.support.program import riskstream, write_project

FLOW = "applications"
TEXT = PROJECT.replace("SETTINGS", "").replace("label: bad", "label: bad, label_time: known")


def network(alone, linked):
    """A stand-in for GraphSAGE, with one score for applicants who have a neighbour."""
    weights = np.zeros((WIDTH, 1), np.float32)
    weights[0], weights[NODE_WIDTH] = alone, linked - alone
    given, score = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])
        for name, width in ((INPUT, WIDTH), (OUTPUT, 1))
    )
    product = helper.make_node("MatMul", [INPUT, "w"], [OUTPUT])
    own = helper.make_graph(
        [product], "g", [given], [score], [numpy_helper.from_array(weights, "w")]
    )
    opsets = [helper.make_opsetid("", 13)]
    return helper.make_model(own, opset_imports=opsets, ir_version=8).SerializeToString()


BLIND, GOOD, TIMID = network(0.2, 0.2), network(0.05, 0.8), network(0.01, 0.02)


def graph(folder, command, *arguments, status=0):
    done = riskstream(folder, "graph", command, FLOW, *arguments, "--json", status=status)
    if command == "train":
        assert ("stored but not in use" in done.err) != json.loads(done.out)["promoted"]
    return done.err if status == 2 else json.loads(done.out)


def train(folder, file, result, *flags):
    trainer = SimpleNamespace(fit=lambda *_: result)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "riskstream.models.graph.sage", trainer)
        patch.setattr("riskstream.models.graph.stages.require_torch", lambda _: None)
        return graph(folder, "train", folder / file, *flags)


def store_of(folder):
    project = load_project(folder)
    flow = project.flow(FLOW)
    return SageStore(project, flow, graph_settings(flow.evidence))


def verdicts(checks):
    return {check["name"]: check["passed"] for check in checks}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Version 1 has learnt nothing from the early applications. Version 2 is good."""
    folder = tmp_path_factory.mktemp("gate")
    chance, rows = random.Random(0), []
    for n in range(600):
        is_linked = n % 5 == 4
        own = application(n, n / 10, f"p{n}", f"device{n - is_linked}", f"+999 7000 {n:04d}")
        is_bad = chance.random() < (0.8 if is_linked else 0.05)
        rows.append(own | {"bad": is_bad, "known": at(n / 10 + 1)})
    write_lines(folder / "all.jsonl", rows)
    write_lines(folder / "early.jsonl", rows[:200])
    write_project(folder, TEXT)
    assert train(folder, "early.jsonl", BLIND)["promoted"]
    return folder, train(folder, "all.jsonl", GOOD)


@pytest.fixture
def folder(first, tmp_path):
    return shutil.copytree(first[0], tmp_path / "project")


def test_a_better_version_passes_and_can_be_rolled_back(first, folder):
    assert verdicts(first[1]["checks"]) == {"quality": True, "calibration": True}
    assert first[1]["stages"][-1]["applications"] < 480, "the latest fifth is held out"
    assert store_of(folder).load()[0] == 2
    graph(folder, "rollback")
    assert store_of(folder).load()[0] == 1
    assert "no earlier version" in graph(folder, "rollback", status=2)
    steps = [(e["kind"], e["model"][-1]) for e in graph(folder, "show")["events"]]
    assert {kind for kind, _ in steps} <= set(get_args(ModelEventKind))
    assert steps[2:] == [(f"graph_{k}", "2") for k in ("registered", "promoted", "rolled_back")]


def test_a_worse_version_is_refused_with_its_figures_unless_forced(folder):
    (refusal,) = graph(folder, "promote", "1", "--on", folder / "all.jsonl", status=1)
    assert refusal["kind"] == "graph_refused"
    assert "against version 2's 0." in refusal["summary"]
    assert store_of(folder).load()[0] == 2
    graph(folder, "promote", "1", "--force")
    assert store_of(folder).load()[0] == 1
    assert "no version 9" in graph(folder, "promote", "9", "--force", status=2)


def test_a_version_that_cannot_be_compared_is_used_by_no_release(folder):
    report = train(folder, "early.jsonl", GOOD)
    assert (report["promoted"], verdicts(report["checks"])) == (False, {"held_out": False})
    assert store_of(folder).load()[0] == 2
    manifests = folder.glob(f"models/{FLOW}/graph/*/manifest.json")
    assert sorted(file.parent.name for file in manifests) == ["1", "2"]


def test_a_store_from_before_the_gate_serves_its_newest_version_and_rolls_back(folder):
    for file in folder.glob(f"models/{FLOW}/graph/**/[pc]*.json"):
        file.unlink()
    assert store_of(folder).load()[0] == 2
    graph(folder, "rollback")
    assert store_of(folder).load()[0] == 1


def test_a_version_that_is_no_better_is_refused_unless_trained_by_force(folder):
    graph(folder, "rollback")
    report = train(folder, "all.jsonl", BLIND)
    assert (report["promoted"], verdicts(report["checks"])["quality"]) == (False, False)
    assert train(folder, "all.jsonl", BLIND, "--force")["promoted"]
    assert store_of(folder).promoted() == [1, 4]


def test_the_champion_is_tried_with_scores_that_it_did_not_learn_from(folder):
    others = set(graph_outputs(load_project(folder).flow(FLOW).evidence)) - {SAGE_SCORE}
    excluded = ", ".join(sorted(name for name in others if not name.endswith("status")))
    write_project(folder, f"{TEXT}    model: {{exclude: [{excluded}], allow_leak: [{SAGE_SCORE}]}}")
    riskstream(folder, "train", FLOW, folder / "all.jsonl")
    store = store_of(folder)
    stage = store.stages(2)[-1]

    def champion_quality(onnx):
        version = store.save([stage._replace(onnx=onnx)])
        (event,) = graph(folder, "promote", version, "--on", folder / "all.jsonl", status=1)
        return verdicts(event["checks"])["champion_quality"]

    assert champion_quality(GOOD)
    assert not champion_quality(TIMID)
