"""A graph that Redis has lost is missing evidence, and no sign of an applicant with no links."""

import asyncio
from contextlib import closing
from itertools import count
from unittest.mock import AsyncMock

from riskstream.agents.recovery.restorer import RedisRestorer
from riskstream.agents.recovery.screening import Screening
from riskstream.agents.worker.redis_startup import RedisStartup
from riskstream.core.project.loader import load_project
from riskstream.core.project.sections.evidence_graph import graph_settings
from riskstream.core.redis.data_loss import DataLossDetector
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.evidence.graph.loss import GraphLoss
from tests.agents.recovery.test_gaps import impaired, start_with_port
from tests.evidence.graph.test_graph import PROJECT, application, label, project_with, write_lines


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


def test_a_project_is_new_while_redis_has_each_graph_that_was_backfilled(
    deployment, own_redis, monkeypatch
):
    monkeypatch.setenv("RISKSTREAM_REDIS", own_redis.address)
    flow = PROJECT.replace("SETTINGS", "").removeprefix("\nflows:\n") + "    features: {}\n"
    other = flow.replace("applications:", "loans:\n    kind: credit\n    topic: PREFIX-loans")
    deployment.configure(f"flows:\n{flow}{other}")
    project = load_project(deployment.folder)
    assert not any(own.is_counted for own in project.flows.values())
    past = write_lines(deployment.folder / "past.jsonl", [application(0, 0, "old", "d")])

    async def starts_whole():
        async with open_keyspace(own_redis.address, project.name) as keyspace:
            await RedisStartup(project, deployment.services.kafka, keyspace).attempt()
            return await DataLossDetector(keyspace).is_whole()

    deployment.run("backfill", "applications", past)
    assert asyncio.run(starts_whole())
    own_redis.client.flushall()
    deployment.run("backfill", "loans", past)
    assert not asyncio.run(starts_whole())

    deployment.run("graph", "accept-loss", "applications")
    windowed = flow.replace("{}", "{count: {by: applicant, agg: count, window: 1d}}")
    deployment.configure(f"flows:\n{windowed}{other}")
    project = load_project(deployment.folder)
    assert not asyncio.run(starts_whole()), "the windows of its backfill are missing"


def test_a_redis_that_is_new_or_restarted_has_lost_no_graph(deployment, own_redis):
    deployment.configure(PROJECT.replace("SETTINGS", ""))
    project, kafka = load_project(deployment.folder), deployment.services.kafka
    flow = project.flow("applications")

    async def problem_once_restored():
        async with open_keyspace(own_redis.address, project.name) as keyspace:
            start_up = RedisStartup(project, kafka, keyspace).attempt
            lease = AsyncMock(**{"hold.return_value": True})
            parts = lease, {}, AsyncMock(), Screening(), start_up
            with closing(RedisRestorer(project, kafka, keyspace, *parts)) as restorer:
                while not await DataLossDetector(keyspace).is_whole():
                    await restorer.tick()
            return await GraphLoss(keyspace, flow, graph_settings(flow.evidence)).check()

    assert asyncio.run(problem_once_restored()) is None
    own_redis.logged()
    own_redis.kill()
    own_redis.start()
    assert asyncio.run(problem_once_restored()) is None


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
