"""Public data, set up with init and train alone."""

import json

import pyarrow.parquet as pq
import pytest

from benchmarks import credit
from tests.support.data import public_file

SENT = 4000
"""Of each flow. It is more than a worker takes at once."""


@pytest.mark.slow
def test_a_credit_model_from_flags_alone_matches_plain_xgboost_out_of_time():
    public_file("credit/lendingclub_dated_10k.csv")
    found = credit.measure(credit.SETS["lendingclub"])
    assert found["auc"] >= found["plain"] - 0.005


def test_every_event_gets_one_decision_and_applications_score_as_in_a_file(deployment):
    payments = deployment.folder / "payments.parquet"
    loans = deployment.folder / "loans.csv"
    lines = public_file("credit/UCI_Credit_Card.csv").read_text().splitlines(keepends=True)
    loans.write_text("".join(lines[: SENT + 1]))
    pq.write_table(pq.read_table(public_file("transactions/handbook.parquet"))[:40_000], payments)
    files = {"transactions": payments, "applications": loans}
    for flow, file in files.items():
        deployment.run("init", flow, file)
        deployment.run("train", flow, file)
    deployment.configure((deployment.folder / "riskstream.yaml").read_text())
    pq.write_table(pq.read_table(payments)[:SENT], payments)
    for flow, file in files.items():
        deployment.run("send", flow, file)
    deployment.start_decider()
    scored = list(map(json.loads, deployment.run("score", "applications", loans).out.splitlines()))
    for flow in files:
        deployment.wait_until_committed(flow)

    decisions = deployment.read("decisions", 2 * SENT)
    by_event = {(d["flow"], d["event_id"]): d for d in decisions}
    audits = deployment.read("audit", 2 * SENT)
    assert len(decisions) == len(by_event) == len(audits) == 2 * SENT
    assert {
        (a["decision"]["flow"], a["decision"]["event_id"]): a["decision"] for a in audits
    } == by_event
    assert {decision["tier"] for decision in decisions} == {deployment.services.tier}
    assert all(decision["reasons"] for decision in decisions if decision["outcome"] != "approve")
    live = [by_event["applications", record["event_id"]]["score"] for record in scored]
    assert len(live) == SENT
    assert live == pytest.approx([record["score"] for record in scored], abs=1e-5)
