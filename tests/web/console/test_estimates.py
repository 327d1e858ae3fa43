"""The estimate of young weeks' fraud, from Kafka's labels to the Drift page and `models list`."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.models.lifecycle.test_early_labels import DATED, slow
from tests.support.browser import serious_faults, signed_in
from tests.support.shifting_fraud import FLOW, PROJECT, write_rows


def test_the_latest_weeks_fraud_is_estimated_before_its_chargebacks_are_in(deployment, browser):
    deployment.configure(PROJECT.replace(*DATED) + "    retraining: {after: off}\n")
    deployment.run("train", FLOW, write_rows(deployment.folder / "past.jsonl", slow(0, 30)))
    deployment.start_worker()
    rows = slow(30, 14, new_fraud=True)
    deployment.produce(FLOW, *rows)
    decisions = deployment.by_id("decisions", len(rows))
    missed = [r for r in rows if r["fraud"] and decisions[r["id"]]["outcome"] == "approve"]
    reported = [row for row in missed if row["known"] <= rows[-1]["at"]]
    deployment.produce(
        "labels",
        *({"flow": FLOW, "event_id": r["id"], "bad": True, "time": r["known"]} for r in reported),
    )

    def listed(*flags):
        with ThreadPoolExecutor() as pool:  # The browser's event loop runs in this thread.
            return pool.submit(deployment.run, "models", "list", *flags).result().out

    def weeks():
        found = json.loads(listed("--json"))
        own = (found["flows"][FLOW]["monitor"] or {}).get("estimates", [])
        return own if sum(week["bad"] for week in own) == len(reported) else None

    latest = deployment.wait(weeks)[0]
    final = sum(row["at"] > rows[-1]["at"] - 7 * 86_400 for row in missed)
    assert latest["bad"] < final / 2
    assert latest["forecast"]["bad"] == pytest.approx(final, rel=0.4)
    assert f"expect {latest['forecast']['bad']} (" in listed()
    with signed_in(browser, deployment.serve(), deployment.key("viewer")) as page:
        page.get_by_role("link", name="Drift").click()
        expect(page.get_by_label("Missed fraud")).to_contain_text(f"{latest['forecast']['bad']} (")
        assert serious_faults(page) == []
