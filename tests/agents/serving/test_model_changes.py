"""Changing models and rules under running workers, and the drift agent."""

import json
import threading

import pytest
from tritonclient.grpc import InferenceServerClient

from riskstream.decisions.pipeline.split import canary_draws
from riskstream.inference.triton.client import served_name
from tests.support import payments as simple
from tests.support.shifting_fraud import FLOW, PROJECT, Site, payments


@pytest.fixture
def site(deployment):
    deployment.configure(PROJECT)
    site = Site(deployment.folder)
    site.train(payments(0, 15))
    return site


def by_card(row):
    return row["pan"].encode()


def test_workers_switch_models_under_load_with_no_gap(deployment, site):
    site.train(payments(15, 15, new_fraud=True))
    deployment.configure(PROJECT.replace("canary_share: 0.5", "canary_share: 0.3"))
    site.run("models", "freeze")
    deployment.start_worker()
    deployment.start_decider()
    rows = payments(30, 100)
    sent = []
    done = threading.Event()

    def load():
        while not done.wait(0.05):
            batch = rows[len(sent) : len(sent) + 10]
            sent.extend(batch)
            deployment.produce(FLOW, *batch, key=by_card)

    def announced(text):
        deployment.wait(lambda: deployment.log().count(text) >= 2)
        return len(sent)

    sender = threading.Thread(target=load)
    sender.start()
    try:
        announced(f"ready: reading {deployment.topic(FLOW)}")
        site.run("models", "promote", FLOW, 2, "--force", "--to", "canary")
        first = announced("transactions/2 for 30.0% of customers") + 20
        deployment.wait(lambda: len(sent) > first + 300)
        last = len(sent)
        deployment.read("decisions", last)
        site.run("models", "promote", FLOW)
        later = announced("deciding with model transactions/2") + 20
        deployment.wait(lambda: len(sent) > later + 100)
    finally:
        done.set()
        sender.join()

    ids = {row["id"] for row in sent}
    found = deployment.read("decisions", until=lambda found: {d["event_id"] for d in found} == ids)
    decisions = {decision["event_id"]: decision for decision in found}
    versions = [int(decisions[row["id"]]["model"][-1]) for row in sent]
    scores = {n: site.judge(n).scores(site.events(sent)) for n in (1, 2)}
    expected = [scores[version][row] for row, version in enumerate(versions)]
    assert [decisions[row["id"]]["score"] for row in sent] == pytest.approx(expected, abs=1e-6)
    assert {decision["tier"] for decision in found} == {deployment.services.tier}
    in_canary = canary_draws(site.flow, site.events(sent), f"{FLOW}/2") < 0.3
    assert versions[first : last - 20] == (1 + in_canary[first : last - 20]).tolist()
    assert set(versions[later:]) == {2}

    if deployment.services.triton != "none":
        steps = deployment.read(
            "model-events", until=lambda found: found[-1:] and found[-1]["kind"] == "unloaded"
        )
        assert steps[-1]["model"] == f"{FLOW}/1"
        names = [served_name(deployment.name, site.registry.load(n)) for n in (1, 2)]
        with InferenceServerClient(deployment.services.triton) as triton:
            deployment.wait(lambda: [triton.is_model_ready(n) for n in names] == [False, True])


def test_rules_and_lists_reload_and_a_wrong_file_leaves_the_running_policy(deployment):
    blocked = deployment.folder / "blocked.txt"
    blocked.write_text("")
    text = "lists: {blocked: {file: blocked.txt}}" + simple.PROJECT
    text += "      - {name: blocked, when: card in blocked, then: review}\n"
    deployment.configure(text)
    deployment.start_worker()
    numbers = iter(range(100))

    def decide(after, times=1):
        deployment.wait(lambda: deployment.log().count(after) >= times)
        number = next(numbers)
        deployment.produce(FLOW, simple.payment(number, amount=500))
        decision = deployment.by_id("decisions", number + 1)[f"p{number}"]
        return decision["outcome"], decision["policy"]

    first = decide("was saved")
    blocked.write_text(simple.CARD)
    second = decide("deciding with", 2)
    deployment.configure(text.replace("amount > 1000", "__import__('os')"))
    third = decide("rules[0].when")
    deployment.configure(text.replace("1000", "100") + "    delivery: exactly_once\n")
    fourth = decide("flows.transactions.delivery has changed, which takes a restart")
    deployment.configure(text.replace("1000", "100"))
    fifth = decide("deciding with", 3)

    assert (first[0], second[0], fifth[0]) == ("approve", "review", "decline")
    assert second == third == fourth
    steps = deployment.read("model-events", until=lambda found: "rule large changed" in str(found))
    assert steps[-1]["summary"].startswith(f"Policy {fifth[1]} was saved")
    stored = (deployment.folder / f"models/{FLOW}/policies/{second[1]}.json").read_text()
    assert simple.CARD not in stored
    assert json.loads(stored)["lists"]["blocked"][0].startswith("card_")


def test_an_episode_of_all_workers_traffic_is_told_once_across_a_restart(deployment, site):
    def watched():
        listed = json.loads(site.run("models", "list", "--json").out)
        monitor = listed["flows"][FLOW]["monitor"]
        return listed["drift_agent"]["alive"] and monitor["events"]

    def stream(rows, total):
        for start in range(0, len(rows), 100):
            deployment.produce(FLOW, *rows[start : start + 100], key=by_card)
            deployment.read("decisions", total - len(rows) + start + 100)
        deployment.wait(lambda: watched() == total)

    deployment.configure(PROJECT + "    drift: {windows: [512]}\n")
    assert not watched()
    worker = deployment.start_worker()
    deployment.start_decider()
    deployment.wait(lambda: deployment.log().count(f"ready: reading {deployment.topic(FLOW)}") == 2)
    stream([row | {"b": None} for row in payments(15, 2)], 800)
    deployment.read("drift-alerts", until=lambda found: "critical" in str(found))
    deployment.stop(worker)
    deployment.start_worker("--only", "archive")
    stream([row | {"b": None} for row in payments(17, 1)] + payments(18, 8), 4400)
    alerts = deployment.read("drift-alerts", until=lambda found: "resolved" in str(found))
    alerts = [alert for alert in alerts if alert["kind"] == "data_quality"]
    assert len({alert["alert_id"] for alert in alerts}) == 1
    assert [alert["sequence"] for alert in alerts] == list(range(1, len(alerts) + 1))
    assert [(a["state"], a["severity"], a["action"]) for a in alerts[-2:]] == [
        ("open", "critical", "check_upstream"),
        ("resolved", "critical", "none"),
    ]
    assert alerts[-2]["features"][0]["name"] == "b"


def test_a_damaged_new_champion_is_named_and_the_old_one_goes_on(deployment, site):
    site.register_copy(1)
    deployment.start_decider()
    deployment.wait(lambda: "ready" in deployment.log())
    (site.folder / f"models/{FLOW}/2/model.onnx").write_bytes(b"torn")
    with site.registry.journal.change() as change:
        change.make_champion(2, "a test says so")
    deployment.wait(lambda: "2/model.onnx is not the file that was trained" in deployment.log())
    deployment.produce(FLOW, payments(15, 1)[0])
    assert deployment.read("decisions", 1)[0]["model"] == f"{FLOW}/1"


def test_a_file_that_takes_an_input_from_the_champion_is_refused(deployment, site):
    deployment.start_worker()
    deployment.wait(lambda: deployment.log().count("ready") == 2)
    deployment.configure(PROJECT.replace("b: number", "b: category"))
    refusal = f"model {FLOW}/1 needs 'b', which has a new definition"
    deployment.wait(lambda: deployment.log().count(refusal) == 2)  # The archiving process too.
    deployment.produce(FLOW, payments(15, 1)[0])
    assert isinstance(deployment.read("audit", 1)[0]["event"]["b"], float)
