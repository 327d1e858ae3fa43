"""A graph that Redis has lost is missing evidence, and no sign of an applicant with no links."""

import asyncio
from itertools import count

from riskstream.core.project.loader import load_project
from riskstream.core.project.sections.evidence_graph import graph_settings
from riskstream.core.redis.data_loss import DataLossDetector
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.evidence.graph.loss import GraphLoss
from tests.agents.recovery.test_gaps import impaired, start_with_port
from tests.evidence.graph.test_graph import PROJECT, application, label, project_with, write_lines


async def begin(address, project):
    async with open_keyspace(address, project) as keyspace:
        await DataLossDetector(keyspace).begin()


def test_a_backfill_before_the_loss_is_noticed_counts_but_hides_no_later_loss(tmp_path, services):
    project, flow = project_with(tmp_path, "")

    async def run():
        async with open_keyspace(services.redis, project.name) as keyspace:
            loss = GraphLoss(keyspace, flow, graph_settings(flow.evidence))
            assert "restarted or lost data" in await loss.check()
            await loss.clear()
            await loss.note()
            assert await loss.check() is None
            await DataLossDetector(keyspace).begin()
            await loss.forget_refill()
            await loss.note()
            assert "has lost the graph" in await loss.check()
            await loss.clear()
            assert await loss.check() is None

    asyncio.run(run())


def test_applications_go_to_review_until_a_lost_graph_is_rebuilt(
    deployment, own_redis, monkeypatch
):
    monkeypatch.setenv("RISKSTREAM_REDIS", own_redis.address)
    deployment.create_topics("applications-evidence")
    deployment.configure(PROJECT.replace("SETTINGS", "budget: 20s"))
    old = application(0, 0, "old", "d", "+999 7000 1234")
    past = write_lines(deployment.folder / "past.jsonl", [old])
    labels = write_lines(deployment.folder / "labels.jsonl", [label(0, 1)])
    deployment.run("backfill", "applications", past, "--labels", labels)
    asyncio.run(begin(own_redis.address, load_project(deployment.folder).name))
    worker = start_with_port(deployment)
    numbers = count(1)

    def probe():
        own = application(next(numbers), 9, "me", "d")
        deployment.produce("applications", own)
        record = deployment.wait(lambda: deployment.by_id("audit", 0).get(own["id"]))
        found = record["features"]
        seen = found["graph_status"], found["graph_bad_1hop"], record["decision"]["outcome"]
        return seen, record["evidence"]["graph"]["problem"]

    assert probe() == (("ok", 1, "review"), None)
    own_redis.client.flushall()
    assert probe()[0] == ("failed", None, "review")
    deployment.wait(lambda: "Redis is whole again" in deployment.log())
    seen, problem = probe()
    assert seen == ("failed", None, "review")
    assert "riskstream backfill applications FILE" in problem
    assert impaired(worker, "graph_lost") == {"applications": problem}

    assert "still counts as lost" in deployment.run("backfill", "applications", "archive").err
    assert probe()[0] == ("failed", None, "review")
    assert "in use again" in deployment.run("backfill", "applications", past).err
    assert probe() == (("ok", 1, "review"), None)
    deployment.wait(lambda: not impaired(worker, "graph_lost"))

    (marks,) = own_redis.client.keys("*:mark:*")
    own_redis.client.delete(marks)
    deployment.wait(lambda: "backfill" in impaired(worker, "graph_lost").get("applications", ""))
    deployment.run("graph", "accept-loss", "applications")
    assert probe()[0][0] == "ok"
