"""The real `riskstream mcp`, driven by the protocol's official client."""

import asyncio
import json
import random
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

import riskstream as package
from tests.support.payments import CARD, payment
from tests.support.program import riskstream, write_project

PROJECT = """
timezone: Asia/Tokyo
plugins: [talkative]
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan, merchant: shop, label: fraud}
    label_delay: 1h
    rules:
      - {name: large, when: amount > 1000, then: decline}
"""
PLUGIN = """
import riskstream

print("hello from a plugin")

@riskstream.function(returns="number")
def same(values):
    return values
"""
DATA = "untrusted_data"


def train(deployment):
    chance = random.Random(1)
    amounts = [chance.randrange(1, 1000) for _ in range(1500)]
    rows = (
        payment(n, amount=amount, fraud=chance.random() < (0.6 if amount > 800 else 0.03))
        for n, amount in enumerate(amounts)
    )
    (deployment.folder / "history.jsonl").write_text("\n".join(map(json.dumps, rows)))
    deployment.run("train", "transactions", deployment.folder / "history.jsonl")


def alert(number, detected_at):
    return {
        "alert_id": f"a{number}",
        "sequence": 1,
        "flow": "transactions",
        "model": "transactions/1",
        "state": "open",
        "severity": "warning",
        "kind": "population",
        "detected_at": detected_at,
        "summary": "The amounts have risen.",
        "features": [],
        "action": "none",
    }


def make_records(deployment, worker):
    """Two archived decisions, a dead letter, two alerts, and a decision that is only in Kafka."""
    unusable = payment(3, amount="much")
    deployment.produce("transactions", payment(1), payment(2, amount=5000), unusable)
    # In Tokyo, the second was on the 5th.
    alerts = alert(1, "2025-03-04T14:59:00.000000Z"), alert(2, "2025-03-04T15:00:00.000000Z")
    deployment.produce("drift-alerts", *alerts, alerts[0])
    deployment.read("dead-letters", 1)
    unarchived = deployment.read("audit", 2)[0]
    deployment.wait_until_committed("audit", f"{deployment.name}.archive-audit")
    worker.kill()
    worker.wait()
    unarchived["decision"] |= {"event_id": "p9", "decision_id": "9f" * 16}
    deployment.produce("audit", unarchived, key=b"transactions:p9")


def test_the_official_client_runs_every_tool(deployment, monkeypatch):
    folder = deployment.folder
    (folder / "talkative.py").write_text(PLUGIN)
    deployment.configure(PROJECT)
    monkeypatch.setenv("RISKSTREAM_TRITON", "none")
    train(deployment)
    worker = deployment.start_worker()
    key = deployment.key("viewer", "--name", "assistant")
    command = StdioServerParameters(
        command=sys.executable,
        args=["-m", "riskstream", "-C", str(folder), "mcp"],
        env={"RISKSTREAM_API_KEY": key, "PYTHONPATH": str(Path(package.__file__).parents[1])},
    )
    called, stray = set(), []

    async def on_message(message):
        stray.append(message)

    async def converse(client):
        async def ask(tool, **arguments):
            called.add(tool)
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result
            assert json.loads(result.content[0].text) == result.structured_content
            assert CARD not in result.content[0].text
            return result.structured_content

        def kinds(answer):
            return {own["id"].partition(":")[0]: own[DATA] for own in answer["records"]}

        assert kinds(await ask("list_flows"))["flow"]["entities"] == ["card", "merchant"]

        found = await ask("search_decisions", text=CARD)
        assert found["complete"], found["gaps"]
        by_event = {own[DATA]["event_id"]: own for own in found["records"]}
        assert by_event.keys() == {"p1", "p2", "p9"}

        why = await ask("get_decision", id=by_event["p2"]["id"])
        assert why["complete"], why["gaps"]
        assert kinds(why)["decision"]["audit"]["decision"]["outcome"] == "decline"
        assert kinds(why)["decision"]["archive"]["seal"] == "intact"
        assert kinds(why)["policy"]["conditions"] == {"large": "amount > 1000"}
        assert kinds(await ask("get_decision", id="p9"))["decision"]["archive"] is None
        letter = kinds(await ask("get_decision", id="p3"))["dead-letter"]
        assert letter["error"]["field"] == "amount"

        explained = await ask("explain_score", id="p2")
        strongest = kinds(explained)["explanation"]["inputs"][0]
        assert (strongest["name"], strongest["value"]) == ("amount", 5000)
        assert strongest["shap"] > 1
        assert by_event["p2"]["id"] in explained["records"][1]["computed_from"]

        report = await ask("get_report", day="2025-03-01")
        assert report["records"][0][DATA]["figures"]["outcomes"]["decline"] == 1

        drift = await ask("list_drift_alerts", day="2025-03-04")
        past = [own["id"] for own in drift["records"] if own["id"].startswith("drift-alert:")]
        assert past == ["drift-alert:a1/1"]
        (gap,) = drift["gaps"]  # Two events are too few to say that there is no drift.
        assert gap["what"].startswith("Whether transactions has further drift is unknown")

        changes = await ask("list_changes", topic="models", **{"from": "2025-01-01"})
        assert "transactions/1" in [own[DATA]["champion"] for own in changes["records"]]

        tools = (await client.list_tools()).tools
        assert called == {tool.name for tool in tools}
        assert all(tool.annotations.read_only_hint for tool in tools)

        deployment.run("keys", "revoke", "assistant")
        refused = await client.call_tool("get_decision", {"id": "p2"})
        assert refused.is_error
        assert "has been revoked" in refused.structured_content["error"]

    async def connect(log):
        async with Client(stdio_client(command, log), message_handler=on_message) as client:
            await asyncio.to_thread(make_records, deployment, worker)
            await converse(client)

    with (folder / "mcp.log").open("w") as log:
        asyncio.run(connect(log))
    logged = (folder / "mcp.log").read_text()
    assert stray == []
    assert "hello from a plugin" in logged
    assert CARD not in logged
    assert key not in logged


@pytest.mark.parametrize(
    ("role", "problem"),
    [(None, "set RISKSTREAM_API_KEY"), ("producer", "a producer's key may not read records")],
)
def test_it_does_not_start_without_a_readers_key(tmp_path, monkeypatch, role, problem):
    write_project(tmp_path, "flows: {transactions: {roles: {id: id, time: at, amount: amount}}}")
    if role:
        key = riskstream(tmp_path, "keys", "create", "--role", role).out
        monkeypatch.setenv("RISKSTREAM_API_KEY", key)
    result = riskstream(tmp_path, "mcp", status=2)
    assert problem in result.err
    assert result.out == ""
