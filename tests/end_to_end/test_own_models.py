"""A team's own models and plugins, on real Kafka, Redis and Triton."""

import asyncio
import json
import shutil
import subprocess
import sys

import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
import xgboost
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import riskstream
from tests.core.project import test_plugins
from tests.docs.pages import ROOT, blocks_in, read
from tests.models.importing.book import as_categories
from tests.models.importing.test_trainers import PLUGIN
from tests.support.data import public_file
from tests.support.shifting_fraud import FLOW, PROJECT, Site, payments, write_rows

NUMBERS = ["LOAN", "MORTDUE", "YOJ", "DEROG", "DELINQ", "CLAGE", "NINQ", "DEBTINC"]
TEXTS = ["REASON", "JOB"]
CARD = """input,bin,points
(base),,470
DEBTINC,< 42,130
DEBTINC,>= 42,10
DEBTINC,missing,0
JOB,Office,45
JOB,missing,70
JOB,other,20
"""


def models_of(book, folder):
    """For each format: the model or its file, its inputs if it names none, and its own scores."""
    import torch

    table, labels = as_categories(book[NUMBERS + TEXTS]), book.BAD
    found = {}
    light = lightgbm.LGBMClassifier(n_estimators=40, n_jobs=1, verbose=-1).fit(table, labels)
    light.booster_.save_model(folder / "m.txt")
    found["lightgbm"] = folder / "m.txt", None, light.predict_proba(table)[:, 1]
    boosted = xgboost.XGBClassifier(n_estimators=30, enable_categorical=True, n_jobs=1)
    boosted.fit(table, labels).save_model(folder / "m.json")
    found["xgboost"] = folder / "m.json", None, boosted.predict_proba(table)[:, 1]

    plain = book[NUMBERS].astype(np.float32).join(book[TEXTS].astype(object))
    scaled = make_pipeline(SimpleImputer(), StandardScaler())
    encoder = make_column_transformer(
        (scaled, NUMBERS), (OneHotEncoder(handle_unknown="ignore"), TEXTS)
    )
    linear = make_pipeline(encoder, LogisticRegression()).fit(plain, labels)
    found["sklearn"] = linear, None, linear.predict_proba(plain)[:, 1]
    onnx.save(to_onnx(linear, plain.dropna()[:1], target_opset=17), folder / "m.onnx")
    found["onnx"] = folder / "m.onnx", None, found["sklearn"][2]

    class Network(torch.nn.Module):
        def forward(self, x):
            terms = torch.nan_to_num(x, 45.0) * torch.tensor([0.08, 0.0, -0.5])
            return terms.sum(1) + torch.nan_to_num(x[:, 1]).tanh() - 5

    names = ["DEBTINC", "DELINQ", "JOB_Office"]
    matrix = book.assign(JOB_Office=book.JOB == "Office")[names].to_numpy(np.float32)
    found["torch"] = Network(), names, Network()(torch.tensor(matrix)).sigmoid().numpy()

    (folder / "m.csv").write_text(CARD)
    points = 470 + np.select([book.DEBTINC < 42, book.DEBTINC >= 42], [130, 10], 0)
    points += np.select([book.JOB == "Office", book.JOB.isna()], [45, 70], 20)
    found["scorecard"] = folder / "m.csv", None, 1 / (1 + 20 * 2 ** ((points - 660) / 40))
    return found


@pytest.mark.torch
def test_every_format_scores_on_triton_as_in_its_library_and_replays(deployment):
    book = pd.read_csv(public_file("credit/hmeq.csv")).reset_index(names="id")
    models = models_of(book, deployment.folder)
    fields = {name.lower(): {"from": name, "type": "number"} for name in NUMBERS}
    fields |= {name.lower(): {"from": name, "type": "category"} for name in TEXTS}
    flow = {
        "kind": "credit",
        "roles": {"id": "id", "label": "BAD"},
        "fields": fields,
        "deadline": "20s",
    }
    flows = {name: flow | {"topic": deployment.topic(name)} for name in models}
    deployment.create_topics(*models)
    deployment.configure(f"flows: {json.dumps(flows)}")
    sample = book.sample(400, random_state=0)
    assert sample[TEXTS].isna().any().all()
    for name, (model, inputs, _) in models.items():
        riskstream.open(deployment.folder).flow(name).register(model, book, inputs=inputs)
        deployment.produce(name, *json.loads(sample.to_json(orient="records", double_precision=15)))
    deployment.start_worker()

    decisions = deployment.read("decisions", 400 * len(models))
    assert {decision["tier"] for decision in decisions} == {deployment.services.tier}
    assert all(decision["reasons"] for decision in decisions if decision["outcome"] != "approve")
    for name, (*_, expected) in models.items():
        own = [d for d in decisions if d["flow"] == name]
        difference = max(abs(d["score"] - expected[int(d["event_id"])]) for d in own)
        print(f"{name}: {difference:.1e}")
        assert difference < 1e-4, name

    def replayed():
        is_archived = any(deployment.folder.glob("archive/v1/audit/*/*.parquet"))
        found = is_archived and json.loads(deployment.run("audit", "replay", "--json").out)
        return found and found["same"] == len(decisions)

    deployment.wait(replayed)


def test_a_shift_retrains_a_plugins_model_which_becomes_champion_unaided(deployment):
    (deployment.folder / "our_models.py").write_text(PLUGIN)
    text = PROJECT.replace("rollout: {", "rollout: {promotion: automatic, shadow: 1d, canary: 1d, ")
    text += "    model: {kind: ours}\n    drift: {windows: [512]}\n    retraining: {after: 1d}\n"
    deployment.configure("plugins: [our_models]" + text)
    site = Site(deployment.folder)
    site.run("train", FLOW, write_rows(deployment.folder / "history.jsonl", payments(0, 15)))
    deployment.start_worker()
    days = iter(range(15, 400))

    def send_a_day():
        rows = payments(next(days), 1, new_fraud=True)
        sent = len(deployment.read("decisions"))
        deployment.produce(FLOW, *rows)
        decided = deployment.by_id("decisions", sent + len(rows))
        missed = (r for r in rows if r["fraud"] and decided[r["id"]]["outcome"] != "decline")
        labels = (
            {"flow": FLOW, "event_id": r["id"], "bad": True, "time": r["at"] + 3600} for r in missed
        )
        deployment.produce("labels", *labels)
        deployment.wait(lambda: not site.state.is_training)
        return decided[rows[-1]["id"]]["model"]

    deployment.wait(
        lambda: send_a_day() != f"{FLOW}/1" and site.state.champion > 1,
        progress=lambda: site.state.sequence,
    )
    events = site.registry.journal.events(2)
    steps = [event.kind for event in events if event.model == f"{FLOW}/{site.state.champion}"]
    assert [step for step in steps if step != "ready"] == [
        "registered",
        "shadow",
        "canary",
        "champion",
    ]
    assert {event.by for event in events} == {"automation"}
    assert "performance" in [alert["kind"] for alert in deployment.read("drift-alerts", 1)]
    assert site.registry.manifest(site.state.champion).kind == "ours"


def test_a_function_is_the_same_live_and_its_failure_is_counted_recorded_and_replayed(deployment):
    folder = deployment.folder
    (folder / "ours.py").write_text(test_plugins.PLUGIN)
    deployment.configure(test_plugins.PROJECT)
    deployment.start_worker("--only", "archive")
    api = deployment.serve()
    client = riskstream.Client(api.url, deployment.key("producer"), timeout=60)
    decisions = [client.decide(FLOW, row) for _, row in test_plugins.EVENTS.iterrows()]
    assert [decision.outcome for decision in decisions] == ["approve", "review", "decline"]
    assert client.decision(FLOW, 3) == decisions[2] | {"final_outcome": "decline", "verdicts": []}
    client.label(FLOW, 3, bad=True)
    assert deployment.read("labels", 1)[0]["event_id"] == "3"

    audits = deployment.by_id("audit", 3)
    flow = riskstream.open(folder).flow(FLOW)
    for row in flow.features(test_plugins.EVENTS).to_pylist():
        assert audits[row.pop("event_id")]["features"] == row
    assert [list(audits[n].get("function_errors", ())) for n in "123"] == [
        [],
        ["rule big", "big"],
        [],
    ]
    deployment.wait(
        lambda: 'function_errors_total{flow="transactions"} 1' in api.get("/metrics").text
    )
    deployment.wait(
        lambda: any(folder.glob("archive/v1/audit/*/*.parquet")) and len(flow.decisions()) == 3
    )
    assert json.loads(deployment.run("audit", "replay", "--json").out)["same"] == 3
    (folder / "ours.py").write_text(test_plugins.PLUGIN.replace("LIMIT = 3", "LIMIT = 99"))
    assert "the plugin of that time" in deployment.run("audit", "replay", status=1).out


def test_the_examples_and_the_manuals_ten_lines(deployment, monkeypatch):
    folder = deployment.folder
    shutil.copytree(
        ROOT / "examples",
        folder,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("models", "archive", ".*"),
    )
    monkeypatch.chdir(folder)
    deployment.configure((folder / "riskstream.yaml").read_text())
    deployment.run("simulate", FLOW, "-o", "payments.csv")

    async def notebook():
        names = {}
        for cell in json.loads((folder / "lightgbm_champion.ipynb").read_text())["cells"]:
            if cell["cell_type"] == "code":
                exec("".join(cell["source"]), names)  # noqa: S102
        return names

    names = asyncio.run(notebook())
    assert names["version"].is_champion
    assert names["report"].to_dict()["quality"]["average_precision"] > 0.2

    def example(name, topic, *arguments):
        options = "--limit", "200", "--topic", deployment.topic(topic)
        command = [sys.executable, name, deployment.services.kafka, *arguments, *options]
        return subprocess.check_output(command, text=True, timeout=120)

    deployment.run("backfill", FLOW, "payments.csv")
    deployment.start_decider()
    assert example("producer.py", FLOW, "payments.csv") == "Sent 200 payments.\n"
    acted = [line.split(": ")[0] for line in example("consumer.py", "decisions").splitlines()]
    assert sorted(acted) == sorted(deployment.by_id("decisions", 200))
    example("producer.py", FLOW, "payments.csv")
    assert example("consumer.py", "decisions") == ""

    fit, serve = blocks_in(read("docs/guides/own-models.md"))[:2]
    assert len([line for line in (fit.text + serve.text).splitlines() if line]) <= 10
    exec(fit.text, {})  # noqa: S102
    payment = next(block.text for block in blocks_in(read("README.md")) if block.language == "json")
    decision = deployment.serve().decide(json.loads(payment)).json()
    assert (decision["model"], decision["tier"]) == (f"{FLOW}/2", deployment.services.tier)
    assert (decision["outcome"], decision["reasons"][0]["code"]) == ("decline", "card_new_device")
