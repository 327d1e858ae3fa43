"""A new kind of model is one module and one registration."""

import json
import subprocess
import sys
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from riskstream.audit.archive.chain import ChainWriter
from riskstream.audit.archive.keys import load_keyring
from riskstream.audit.archive.store import Archive
from riskstream.core.columns import logit
from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.project.model_settings.kinds import MODEL_KINDS
from riskstream.core.readers.events import Events
from riskstream.core.records import REVISION, Audit, Decision, Source, Timings
from riskstream.decisions.pipeline.parser import parse
from riskstream.feature_store.enricher import Enricher
from riskstream.inference.explanations.explainer import Explainer
from riskstream.inference.registry.model import BACKGROUND_FILE
from riskstream.inference.registry.store import ModelRegistry
from riskstream.inference.scorer import LocalScorer
from riskstream.inference.triton.backends import ON_GPU, backend_of
from riskstream.inference.triton.synthetic_rows import synthetic_rows
from riskstream.models.lifecycle.gate import serving_check
from riskstream.models.training.kinds import ModelKind, load_kind
from riskstream.models.training.train import check_trainable, train_model, with_kind
from tests.decisions.lending import lender
from tests.models.training import logistic_kind
from tests.support.archive import audit_row
from tests.support.known_risk import applicants, flow_with
from tests.support.program import riskstream, write_project

PROJECT = lender.PROJECT.replace("    model:\n", "    model:\n      kind: logistic\n")
LATE = lender.GOOD | {"late_1": 4, "late_2": 3}


@pytest.fixture(scope="module", autouse=True)
def registration():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(MODEL_KINDS, "logistic", f"{logistic_kind.__name__}:LOGISTIC")
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logistic")
    write_project(folder, PROJECT)
    lender.write_csv(folder / "past.csv", lender.applicants(0, 1500))
    said = riskstream(folder, "train", "applications", folder / "past.csv").out
    assert "Registered applications/1: the champion" in said
    return folder


@pytest.fixture(scope="module")
def project(folder):
    return write_project(folder, PROJECT)


@pytest.fixture(scope="module")
def model(project):
    return ModelRegistry(project, project.flow("applications")).champion()


def test_it_is_stored_with_metrics_thresholds_and_a_card(folder, model):
    assert model.manifest.kind == "logistic"
    assert model.manifest.metrics["auc"] > 0.75
    assert set(model.manifest.thresholds) == {"review", "decline"}
    card = riskstream(folder, "models", "card", "applications").out
    assert "made of a model of the kind logistic" in card
    assert "mean absolute SHAP contribution" in card


def test_the_model_option_chooses_it(folder, tmp_path):
    write_project(tmp_path, lender.PROJECT)
    words = "train", "applications", folder / "past.csv", "--model", "logistic", "--json"
    assert json.loads(riskstream(tmp_path, *words).out)["kind"] == "logistic"


def test_it_scores_and_gives_reasons(folder):
    good, late = lender.decide(folder, [lender.GOOD, LATE])
    assert (good["outcome"], late["outcome"]) == ("approve", "decline")
    assert late["model"] == "applications/1"
    assert late["reasons"][0]["text"] == "Too many late payments"


def test_audit_explain_takes_one_of_its_decisions_apart(folder, project):
    flow = project.flow("applications")
    (decision,) = lender.decide(folder, [LATE])
    message = SimpleNamespace(timestamp=0, value=json.dumps(LATE | {"id": "n0"}).encode())
    columns = parse(project, flow, Enricher(project, flow, {}), [message]).events.columns
    record = Audit(
        revision=REVISION,
        decision=msgspec.convert(decision, Decision),
        event=LATE,
        features={name: columns[name].tolist()[0] for name in flow.computed},
        rules=[],
        history_complete=True,
        tier_cause=None,
        repeat=False,
        source=Source("applications", 0, 0),
        timings=Timings(),
    )
    writer = ChainWriter(Archive(project.archive), load_keyring(folder, create=True).current)
    writer.append("audit", [audit_row(msgspec.json.encode(record), 0, 0)])
    found = json.loads(riskstream(folder, "audit", "explain", "n0", "--json").out)
    assert {item["name"] for item in found["inputs"][:2]} == {"late_1", "late_2"}
    assert found["warnings"] == []


def test_its_contributions_add_up_to_its_log_odds(model):
    rows = model.background
    shares = Explainer(model).contributions(rows)
    np.testing.assert_allclose(shares.sum(axis=1), logit(LocalScorer(model).run(rows)), atol=1e-4)


def test_it_passes_the_gates_serving_check_and_stays_on_the_cpu(project, model):
    columns = {item.name: np.zeros(5) for item in model.manifest.inputs if not item.categories}
    columns |= {item.name: np.full(5, None) for item in model.manifest.inputs if item.categories}
    events = Events(list("abcde"), columns)
    assert serving_check(project, model, events, None).passed
    assert backend_of(model, frozenset(ON_GPU)) == "cpu"
    assert not np.isnan(LocalScorer(model).run(synthetic_rows(model, 50))).any()


def test_a_process_that_does_not_know_the_kind_serves_it_all_the_same(folder, model, tmp_path):
    project = write_project(tmp_path, lender.PROJECT)
    ModelRegistry(project, project.flow("applications")).register(model, {})
    file = lender.write_csv(tmp_path / "new.csv", [LATE | {"id": "n0"}])
    command = [sys.executable, "-m", "riskstream", "-C", tmp_path, "score", "applications", file]
    served = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    (expected,) = lender.decide(folder, [LATE])
    assert (served["score"], served["reasons"]) == (expected["score"], expected["reasons"])


def test_a_kind_that_exports_nothing_to_give_reasons_from_is_refused(tmp_path, monkeypatch):
    _, flow = flow_with(tmp_path, "{kind: logistic}")
    monkeypatch.setattr(logistic_kind, "BACKGROUND_FILE", "other.bin")
    with pytest.raises(RiskstreamError, match=f"needs trees or {BACKGROUND_FILE}"):
        train_model(flow, applicants(flow, 0, 400)[0], "past.csv")


def test_pricing_rules_are_refused_for_a_kind_that_does_not_take_them(tmp_path):
    rule = "{name: r, reason: R, when: {debt: {over: 1}}, odds: {raise: 10%}}"
    _, flow = flow_with(tmp_path, f"{{kind: logistic, pricing_rules: [{rule}]}}")
    with pytest.raises(InputError, match="need --model trees"):
        check_trainable(flow)


def test_an_unknown_kind_is_refused_with_the_nearest_known_one(project):
    with pytest.raises(InputError, match="'logistc' is not known; did you mean 'logistic'"):
        check_trainable(with_kind(project.flow("applications"), "logistc"))


@pytest.mark.parametrize("name", MODEL_KINDS)
def test_every_registered_kind_loads(project, name):
    assert isinstance(load_kind(project.flow("applications"), name), ModelKind)
