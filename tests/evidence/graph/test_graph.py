"""Who is linked to whom, as of each application's time, in Redis and on files."""

import asyncio
import json
import random
import uuid
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import redis

from riskstream.agents.replay.backfill import backfill, with_redis_features
from riskstream.core.errors import InputError
from riskstream.core.personal_details import canonical_forms
from riskstream.core.project.sections.evidence_graph import graph_outputs
from riskstream.core.project.sections.evidence_tools import SOURCE
from riskstream.core.redis.data_loss import DataLossDetector
from riskstream.core.redis.keyspace import open_keyspace
from riskstream.evidence.graph.offline import graph_columns
from riskstream.evidence.graph.tool import open_tool
from riskstream.evidence.tool import ToolContext, ToolInput
from riskstream.models.offline.history import load_history
from tests.support.program import riskstream, write_project
from tests.support.redis_servers import redis_cluster

START = datetime(2025, 1, 1, tzinfo=UTC)
PROJECT = """
flows:
  applications:
    roles: {id: id, time: at, applicant: person, amount: amount, label: bad}
    evidence:
      graph: {links: {device: device, phone: phone}, SETTINGS}
"""


def at(day):
    return (START + timedelta(days=day)).isoformat()


def application(number, day, person, device=None, phone=None):
    given = {"person": person, "device": device, "phone": phone, "amount": 1000}
    return {"id": f"a{number}", "at": at(day), **given}


def label(number, day, bad=True):
    return {"flow": "applications", "event_id": f"a{number}", "bad": bad, "time": at(day)}


def write_lines(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def project_with(folder, settings):
    head = f"name: t{uuid.uuid4().hex[:10]}"
    project = write_project(folder, head + PROJECT.replace("SETTINGS", settings))
    return project, project.flow("applications")


def history_of(project, flow, applications, labels=()):
    file = write_lines(project.folder / "applications.jsonl", applications)
    reports = write_lines(project.folder / "labels.jsonl", labels) if labels else None
    return load_history(project, flow, str(file), reports)


def examine(project, flow, address, *steps):
    """A step is an application, or something to do between two."""

    async def run():
        async with AsyncExitStack() as resources, open_keyspace(address, project.name) as keyspace:
            context, findings = ToolContext(project, flow, resources, keyspace), []
            await DataLossDetector(keyspace).begin()
            tool = await open_tool(flow.evidence.tools[0], context)
            for step in steps:
                if callable(step):
                    step()
                    continue
                time_us = datetime.fromisoformat(step["at"]).timestamp() * 1e6
                sources = {SOURCE + kind: step[kind] for kind in ("device", "phone")}
                await tool.ready()
                inputs = {"time": time_us, "applicant": step["person"], **sources}
                findings.append(await tool.examine(ToolInput(step["id"], inputs)))
            return findings

    return asyncio.run(run())


def naive(applications, labels, edges, hub, hops, window, within):
    """The last application's features, from a graph that is built anew."""

    def day(row):
        return (datetime.fromisoformat(row.get("at") or row["time"]) - START).days

    now, me = day(applications[-1]), applications[-1]["person"] or applications[-1]["id"]
    users, bad, ages = {}, set(), {}
    for own in (own for own in applications if day(own) > now - window):
        person = own["person"] or own["id"]
        for kind in ("device", "phone"):
            if own[kind]:
                users.setdefault((kind, own[kind]), set()).add(person)
        known = [k for k in labels if k["event_id"] == own["id"] and day(k) < now]
        if known and known[-1]["bad"] and day(known[-1]) <= day(own) + within:
            bad.add(person)
        ages[person] = now - day(own)
    for edge in (edge for edge in edges if day(edge) <= now):
        people = frozenset({edge["applicant"], edge["other"]} - {None})
        users.setdefault(("record", edge["type"], edge["record"] or people), set()).update(people)
    links = {value: people for value, people in users.items() if len(people) <= hub}
    rings = [{me}]
    for _ in range(hops):
        rings.append(rings[-1].union(*(own for own in links.values() if own & rings[-1])))
    near, others = rings[1] - {me}, rings[-1] - {me}
    return {
        "graph_ring_size": len(rings[-1]),
        "graph_ring_recent": sum(ages.get(p, 14) < 14 for p in others),
        "graph_most_shared": max(
            (len({v[0] for v, own in links.items() if {me, p} <= own}) for p in near), default=0
        ),
        "graph_days_since_linked": min((ages[p] for p in near if p in ages), default=np.nan),
        "graph_neighbours": len(near),
        "graph_bad_1hop": len(bad & near),
        "graph_bad_2hop": len(bad & rings[2] - rings[1]),
        "graph_bad_share": len(bad & others) / max(len(others), 1),
        "graph_hubs": sum(me in own and len(own) > hub for own in users.values()),
        **{
            f"graph_shared_{kind}": len(
                {p for v, own in links.items() if v[0] == kind and me in own for p in own} - {me}
            )
            for kind in ("device", "phone", "record")
        },
    }


def check_agreement(folder, address, seed, size):
    rng = random.Random(seed)

    def person():
        return f"p{rng.randrange(70)}"

    def maybe(value):
        return value if rng.random() < 0.8 else None

    days = sorted(rng.randrange(90) for _ in range(size))
    applications = [
        application(
            n,
            day,
            maybe(person()),
            maybe(f"d{int(rng.expovariate(0.06))}"),
            maybe(f"+999 7000 {rng.randrange(70):04d}"),
        )
        for n, day in enumerate(days)
    ]
    labels = [
        label(n, day + delay, bad=turn % 2 == 0)
        for n, day in enumerate(days)
        for turn, delay in enumerate(sorted(rng.sample(range(25), rng.choice((0, 0, 1, 2, 3)))))
    ]
    ends = [(f"c{rng.randrange(4)}", None) if n % 3 else (None, person()) for n in range(30)]
    edges = [
        {"applicant": person(), "type": rng.choice("xy"), "time": at(rng.randrange(90))}
        | {"record": record, "other": other}
        for record, other in ends
    ]
    write_lines(folder / "edges.jsonl", edges)
    hub, hops, window, within = 3 + seed % 2, 2 + seed % 3, 40, 15
    settings = f"hub: {hub}, hops: {hops}, window: {window}d, fraud_within: {within}d"
    project, flow = project_with(folder, f"edges: edges.jsonl, {settings}")
    history = history_of(project, flow, applications, labels)
    offline = graph_columns(project, flow, history)
    online = asyncio.run(with_redis_features(project, flow, history, address)).events.columns
    expected = [
        naive(applications[: n + 1], labels, edges, hub, hops, window, within) for n in range(size)
    ]
    assert np.isnan(offline["graph_sage_score"]).all()
    assert offline.keys() == {*expected[0], "graph_sage_score"}
    for name in expected[0]:
        wanted = [row[name] for row in expected]
        assert any(wanted), name
        np.testing.assert_array_equal(offline[name], wanted, name)
        np.testing.assert_array_equal(online[name], wanted, name)


@pytest.mark.parametrize("seed", range(4))
def test_redis_and_files_agree_with_a_naive_graph(tmp_path, services, seed):
    check_agreement(tmp_path, services.redis, seed, 160)


@pytest.mark.services
def test_a_cluster_agrees_too(tmp_path):
    with redis_cluster(tmp_path) as address:
        check_agreement(tmp_path, address, 6, 120)


@pytest.mark.parametrize(
    ("kind", "same", "other"),
    [
        ("phone", ["+44 (0)7700 900123", "07700-900123", "0044 7700900123 x5"], "+33 7700900123"),
        ("phone", ["+447700900123", 447700900123.0, "٠٧٧٠٠٩٠٠١٢٣"], "07700900124"),
        ("email", ["a.b+c@gmail.com", " AB@googlemail.com"], "a.b@example.com"),
        ("address", ["Flat 1, 23 Café Street", "apt. 1 23 CAFE ST"], "Flat 12, 3 Cafe St"),
        ("address", ['{"a": "1 Mill Rd", "b": "N1 2AB"}', "1 Mill Road, N12AB"], "1 Mill Rd"),
        ("account", ["ZZ12 3456-78", "zz12345678"], "ZZ12345679"),
        ("device", ["AB-12", '["ab-12", null]'], "ab12"),
    ],
)
def test_ways_of_writing_one_value_link(kind, same, other):
    (spelt,) = {tuple(canonical_forms(kind, value, "44")) for value in same}
    assert len(spelt) == 1
    assert canonical_forms(kind, other, "44") not in ([], list(spelt))


@pytest.mark.parametrize("value", [None, float("nan"), "N/A", "-", "000-000", "[", "[" * 10**5])
def test_placeholders_link_nobody(value):
    assert not any(
        canonical_forms(kind, value) for kind in ("device", "phone", "address", "account")
    )


def test_a_repeat_counts_once_and_sees_nothing_later(tmp_path, services):
    project, flow = project_with(tmp_path, "hub: 3")
    own = [application(n, n, f"p{n}", "shared-laptop", "+999 7000 1234") for n in range(4)]
    findings = examine(project, flow, services.redis, own[0], own[1], *own, own[1])
    assert [f.values["graph_ring_size"] for f in findings] == [1, 2, 1, 2, 3, 1, 2]
    assert findings[5].values["graph_hubs"] == 2
    assert findings[-1].details == findings[1].details

    client = redis.Redis.from_url(f"redis://{services.redis}")
    keys = client.keys(f"rs1:{project.name}:*:graph1:*")
    held = repr([(key, client.zrange(key, 0, -1)) for key in keys] + [f.details for f in findings])
    assert len(keys) == 6
    assert all(client.ttl(key) > 0 for key in keys)
    assert "laptop" not in held
    assert "70001234" not in held.replace(" ", "")


def test_a_link_outlasts_a_flood_of_one_applicants_uses(tmp_path, services):
    project, flow = project_with(tmp_path, "hub: 2")
    flood = [application(n, 1, "b", "d") for n in range(2, 22)]
    steps = application(0, 0, "a", "d"), *flood, application(1, 2, "a")
    assert examine(project, flow, services.redis, *steps)[-1].values["graph_neighbours"] == 1


def test_the_drawing_of_a_large_ring_keeps_the_way_to_known_fraud(tmp_path, services):
    project, flow = project_with(tmp_path, "hub: 100")
    crowd = [application(n, 0, f"p{n}", "d", f"+999 7000 {n:04d}") for n in range(90)]
    fraud = application(90, 0, "far", phone="+999 7000 0077")
    history = history_of(project, flow, [*crowd, fraud], [label(90, 1)])
    assert asyncio.run(backfill(project, flow, history, services.redis)) == 91
    (finding,) = examine(project, flow, services.redis, application(91, 2, "me", "d"))
    nodes, edges = finding.details["nodes"], finding.details["edges"]
    assert (finding.values["graph_ring_size"], len(nodes), nodes[0]["event_id"]) == (92, 60, "a91")
    (bad,) = (n for n, node in enumerate(nodes) if node["bad"])
    assert (nodes[bad]["event_id"], nodes[bad]["hop"]) == ("a90", 2)
    reached = {0}
    for _ in range(4):
        reached |= {n for edge in edges if reached & set(edge) for n in edge}
    assert len(reached) == 60


def test_new_edges_count_without_a_restart_and_a_damaged_file_changes_nothing(tmp_path, services):
    file, head = tmp_path / "edges.csv", "applicant,type,time,other\n"
    file.write_text(head + "a,guarantor,2024-01-01,b\n")
    project, flow = project_with(tmp_path, "edges: edges.csv")
    findings = examine(
        *(project, flow, services.redis, application(0, 0, "a")),
        lambda: file.write_text(file.read_text() + "c,lawsuit,2024-01-01,a\n"),
        application(1, 1, "a"),
        lambda: file.write_text(head + "a,guarantor,2024-01-01,\n"),
        application(2, 2, "a"),
    )
    assert [f.values["graph_shared_record"] for f in findings] == [1, 2, 2]
    with pytest.raises(InputError, match="line 2: an edge needs either 'record' or 'other'"):
        examine(project, flow, services.redis)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("device: device", "fax: fax", "links.fax: unknown key"),
        ("device: device", "device: bad", "holds the label"),
        ("device: device, phone: phone}, edges: e.csv", "}", "name at least one"),
        ("time: at, ", "", "needs the flow's time role"),
        ("applicant: person, ", "", "needs the applicant role"),
    ],
)
def test_a_graph_that_cannot_work_is_refused_at_load(tmp_path, old, new, problem):
    with pytest.raises(InputError, match=problem):
        write_project(tmp_path, PROJECT.replace("SETTINGS", "edges: e.csv").replace(old, new))


def test_the_graphs_outputs_are_told_from_those_of_other_tools(tmp_path):
    project = write_project(tmp_path, PROJECT.replace("SETTINGS", "") + "      text: {of: why}\n")
    evidence = project.flow("applications").evidence
    others = evidence.outputs.keys() - graph_outputs(evidence)
    assert {"graph_status", "graph_sage_score", "graph_hubs"} <= set(graph_outputs(evidence))
    assert {name.partition("_")[0] for name in others} == {"text"}
    assert graph_outputs(None) == []


def test_a_file_is_scored_with_a_referral_for_known_fraud(tmp_path):
    project, flow = project_with(tmp_path, "")
    own = [application(n, day, f"p{n}", "d") for n, day in enumerate((0, 5, 6))]
    history_of(project, flow, own, [label(0, 5)])
    files = tmp_path / "applications.jsonl", "--labels", tmp_path / "labels.jsonl"
    rows = map(json.loads, riskstream(tmp_path, "score", "applications", *files).out.splitlines())
    assert [row["outcome"] for row in rows] == ["approve", "approve", "review"]


def test_labels_reversals_and_erasure_reach_live_applications(deployment):
    deployment.create_topics("applications-evidence")
    deployment.configure(PROJECT.replace("SETTINGS", "budget: 20s"))
    past = write_lines(deployment.folder / "past.jsonl", [application(0, 0, "old", "d")])
    deployment.run("backfill", "applications", past)
    deployment.start_worker()
    numbers = iter(range(2, 10**6))

    def probe():
        own = application(next(numbers), 9, "me", "d")
        deployment.produce("applications", own)
        record = deployment.wait(lambda: deployment.by_id("audit", 0).get(own["id"]))
        found = record["features"]
        return found["graph_neighbours"], found["graph_bad_1hop"], record["decision"]["outcome"]

    deployment.produce("applications", application(1, 1, "new", "d"))
    deployment.read("audit", 1)
    assert probe() == (2, 0, "approve")
    deployment.produce("labels", label(0, 2), label(1, 2))
    deployment.wait(lambda: probe() == (2, 2, "review"))
    deployment.produce("labels", label(1, 3, bad=False))
    deployment.wait(lambda: probe() == (2, 1, "review"))
    assert "graph: 1" in deployment.run("graph", "forget", "applications", "old").err
    assert probe() == (1, 0, "approve")
