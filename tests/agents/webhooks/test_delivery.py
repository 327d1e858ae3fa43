"""Webhooks on real Kafka and Redis: the agent by itself, and then a worker with its console."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from html import unescape

from confluent_kafka import TopicPartition
from playwright.sync_api import expect

from riskstream.agents.webhooks.agent import WebhookAgent
from riskstream.agents.webhooks.store import OutboxStore
from riskstream.core.project.loader import load_project
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.core.runtime.impairments import IMPAIRMENTS
from tests.agents.webhooks.records import FLOWS, alert, model_event, project_text, verdict
from tests.support.browser import serious_faults, signed_in
from tests.support.receiver import HANG, SECRET

MARKUP = "<svg onload=alert(1)>"


def on_thread(work, *arguments, **options):
    """Calls what needs an event loop of its own, while the test or the browser runs one."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work, *arguments, **options).result()


def webhooks(deployment, *arguments, status=0):
    return on_thread(deployment.run, "webhooks", *arguments, status=status)


def listed(deployment):
    found = json.loads(webhooks(deployment, "list", "--json").out)["webhooks"]
    return {own["name"]: own for own in found}


def event_ids(requests):
    return [request.verified()["data"]["event_id"] for request in requests]


def impairments():
    return {own.kind: own.text for own in IMPAIRMENTS.current()}


def test_nothing_is_missed_over_a_missing_secret_a_backlog_and_the_loss_of_redis(
    deployment, receiver, monkeypatch
):
    deployment.configure(project_text(ops={"url": receiver.url, "concurrency": 4}))
    project = load_project(deployment.folder)
    bookmark = deployment.folder / "models/.webhooks/ops.json"
    ids = [f"t{number}" for number in range(300)]

    async def until(condition):
        await asyncio.to_thread(deployment.wait, condition)

    @asynccontextmanager
    async def running(keyspace):
        agent = WebhookAgent(deployment.services.kafka, keyspace)
        try:
            await agent.follow(project)
            yield agent
        finally:
            await agent.close()

    async def story():
        async with open_keyspace(deployment.services.redis, project.name) as keyspace:
            store = OutboxStore(project, keyspace, "ops")
            deployment.produce("verdicts", verdict("history"))
            monkeypatch.delenv("HOOK_SECRET")
            async with running(keyspace):
                await until(bookmark.exists)
                deployment.produce("verdicts", *map(verdict, ["dropped", *ids]), partition=0)
                await until(lambda: listed(deployment)["ops"]["waiting"] == 250)
                assert "HOOK_SECRET is not set" in impairments()["webhook_failing"]
            assert receiver.requests == []

            # Redis loses everything, and Kafka drops one record that was not sent.
            first = next(iter((await store.load()).waiting.values()))
            await keyspace.delete_all()
            dropping = [TopicPartition(first.topic, 0, first.offset + 1)]
            for request in deployment.admin.delete_records(dropping).values():
                request.result()
            monkeypatch.setenv("HOOK_SECRET", SECRET)
            async with running(keyspace) as agent, running(keyspace) as other:
                await until(lambda: listed(deployment)["ops"]["delivered"] == 300)
                assert sorted(event_ids(receiver.requests)) == sorted(ids)
                assert listed(deployment)["ops"]["problems"] == [
                    "the webhook ops may have missed messages, as Kafka dropped unread records "
                    f"of {first.topic} (1)"
                ]
                deployment.configure(FLOWS)
                for own in (agent, other):
                    await own.follow(load_project(deployment.folder))
                assert (await store.load(), bookmark.exists(), impairments()) == (None, False, {})

    on_thread(asyncio.run, story())


def test_a_worker_delivers_beside_a_dead_endpoint_and_after_a_restart(
    deployment, receiver, browser, monkeypatch
):
    every = ["drift_alert", "model_event", "case", "verdict"]
    monkeypatch.setenv("SLACK_URL", f"{receiver.url}/hush-slack")
    receiver.answers = {"/hush-dead": HANG, "/hush-slack": 503}
    deployment.configure(
        "console: {url: 'https://risk.example'}\n"
        + project_text(
            dead={"url": f"{receiver.url}/hush-dead", "events": every, "timeout": "30s"},
            ours={"url": f"{receiver.url}/hush-ours", "events": every},
            slack={"url": "${SLACK_URL}", "events": ["case"], "format": "slack", "secret": None},
        )
    )
    worker = deployment.start_worker()
    api = deployment.serve()
    deployment.wait(lambda: {own["state"] for own in listed(deployment).values()} == {"ok"})

    payments = [{"id": "small", "amount": 5}, *[{"id": MARKUP, "amount": 500}] * 2]
    deployment.produce("transactions", *payments)
    deployment.produce("drift-alerts", alert(), alert())
    deployment.produce("model-events", model_event())
    deployment.produce("verdicts", verdict("t1"), b"{", verdict("t1"), verdict("t1", sequence=2))
    two_days_ago_ms = int(time.time() - 2 * 86_400) * 1000
    deployment.produce("verdicts", verdict("old"), timestamp=two_days_ago_ms)

    def received():
        bodies = [request.verified() for request in receiver.at("/hush-ours")]
        return [own for own in bodies if own["data"].get("kind") != "policy"]

    deployment.wait(lambda: len(received()) >= 5 and listed(deployment)["ours"]["given_up"])
    assert sorted(own["type"] for own in received()) == sorted([*every, "verdict"])
    (case,) = (own["data"] for own in received() if own["type"] == "case")
    assert case == deployment.by_id("decisions", 2)[MARKUP]
    assert deployment.wait(lambda: receiver.at("/hush-dead"))
    assert listed(deployment)["dead"]["delivered"] == 0
    deployment.wait(lambda: "webhook slack has failed 3 times in a row" in deployment.log())

    deployment.stop(worker)
    receiver.answers = {}
    deployment.produce("verdicts", verdict("meanwhile"))
    deployment.start_worker("--only", "archive")
    (taken,) = deployment.wait(lambda: receiver.at("/hush-slack", 204))
    assert len({own.headers["webhook-id"] for own in receiver.at("/hush-slack")}) == 1
    assert "Large &lt;!channel&gt;" in taken.json()["blocks"][1]["text"]["text"]
    deployment.wait(lambda: len(received()) >= 6 and len(receiver.at("/hush-dead", 204)) >= 6)
    assert [own["data"]["event_id"] for own in received()[5:]] == ["meanwhile"]

    assert webhooks(deployment, "resend", "dead", "--given-up").out.startswith("1 queued")
    assert "no message msg_x" in webhooks(deployment, "resend", "dead", "msg_x", status=2).err
    refused = api.post("/console/webhooks/resend", key=deployment.key("analyst"))
    assert refused.status_code == 403
    with signed_in(browser, api, api.admin) as page:
        link = taken.json()["blocks"][2]["elements"][1]["text"].partition("|")[0]
        page.goto(unescape(link).replace("<https://risk.example", api.url))
        expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)
        page.goto(f"{api.url}/console/webhooks?name=ours")
        expect(page.get_by_role("link", name=MARKUP)).to_be_visible()
        expect(page.locator("#deliveries")).to_contain_text("cannot be read")
        assert serious_faults(page) == []
        shown = page.content()
        page.get_by_role("button", name="Resend all given up").click()
        expect(page.get_by_text("1 queued to be sent again.")).to_be_visible()
    for path in ("/hush-ours", "/hush-dead"):
        deployment.wait(lambda path=path: b'"old"' in receiver.at(path)[-1].body)
    shown += webhooks(deployment, "list").out
    shown += webhooks(deployment, "deliveries", "slack", "--json").out
    assert "hush" not in shown + deployment.log()
