"""What is sent, and the project that it is sent to."""

import json

import numpy as np

from riskstream.audit.archive.rows import backfill_rows
from riskstream.audit.archive.store import Archive
from riskstream.cli.capacity.sample import from_archive, made_up
from riskstream.cli.capacity.scratch import project_text
from riskstream.cli.capacity.traffic import SampleTraffic
from riskstream.core.project.loader import parse_project
from riskstream.core.readers.events import Events
from riskstream.core.readers.fields.mapping import accepted, map_fields
from tests.support.program import write_project

PROJECT = """
models: /srv/models
topics: {decisions: live-decisions}
archive: {path: kept, every: 5s}
lists: {countries: [NO, 007], blocked: {file: blocked.txt}}
flows:
  transactions:
    topic: live-payments
    start: now
    accept: {type: [charge.created]}
    roles:
      id: data.object.id
      time: {path: data.object.created, format: "%d/%m/%Y %H:%M:%S"}
      amount: {path: data.object.amount, minor_units: true}
      currency: data.object.currency
      card: data.object.card
    fields:
      opened: {type: time, from: {path: opened, format: epoch_ms}}
      online: boolean
    features:
      card_count_1d: {by: card, agg: count, window: 1d}
"""


def live_project(folder):
    (folder / "blocked.txt").write_text("c1\n")
    project = write_project(folder, PROJECT)
    return project, project.flows["transactions"]


def test_messages_read_back_as_the_sample(tmp_path):
    project, flow = live_project(tmp_path)
    sample = made_up(project, flow, None)
    sample.columns["currency"][:2], sample.columns["amount"][:2] = ["JPY", "EUR"], [500, 12.34]
    documents = [
        json.loads(value) for _, value, _ in SampleTraffic(project, flow, sample).messages(200)
    ]
    mapped = map_fields(documents, [flow.message_id, *flow.fields.values()], project)
    assert not mapped.faults
    assert accepted(documents, flow).all()
    assert [d["data"]["object"]["amount"] for d in documents[:2]] == [500, 1234]
    assert documents[0]["type"] == "charge.created"
    for name in ("amount", "online"):
        np.testing.assert_allclose(mapped.columns[name], sample.columns[name][:200])


def test_an_archive_is_repeated_with_new_ids_and_later_dates(tmp_path):
    project, flow = live_project(tmp_path)
    columns = {name: c[:1000] for name, c in made_up(project, flow, None).columns.items()}
    events = Events([f"e{n}" for n in range(1000)], columns)
    assert from_archive(project, flow, lambda events: (events, {})) is None
    Archive(project.archive).write("backfill", backfill_rows(flow, events, np.zeros(1000, bool)))
    sample = from_archive(project, flow, lambda events: (events, {}))
    documents = SampleTraffic(project, flow, sample).documents(2500)
    mapped = map_fields(documents, [flow.message_id, *flow.fields.values()], project)
    assert not mapped.faults
    assert len(set(mapped.columns["id"])) == 2500
    assert (np.diff(mapped.columns["time"]) >= 0).all()


def test_the_copy_has_the_same_policy_and_no_live_place(tmp_path):
    live, flow = live_project(tmp_path)
    folder = tmp_path / "copy"
    copy = parse_project(project_text(live, flow, "scratch"), folder)
    assert copy.lists == live.lists == {"countries": {"NO", "007"}, "blocked": {"c1"}}
    assert copy.flows["transactions"].variables == flow.variables
    assert all(topic.startswith("scratch.") for topic in copy.all_topics)
    assert (copy.models, copy.archive) == (str(folder / "models"), str(folder / "archive"))


def test_the_copy_finds_the_files_of_decision_tables(tmp_path):
    table = "decision_tables: {limits: {inputs: [amount], file: %s.csv, otherwise: usual}}"
    for name, limit in (("usual", 5), ("tried", 7)):
        (tmp_path / f"{name}.csv").write_text(f"amount,limit\n> 1,{limit}\n")
    live = write_project(
        tmp_path,
        "flows:\n  transactions:\n    roles: {id: id, time: at, amount: amount, card: pan}\n"
        f"    outputs: {{limit: number}}\n    {table % 'usual'}\n"
        f"    experiment: {{name: higher, share: 10%, {table % 'tried'}}}\n",
    )
    text = project_text(live, live.flows["transactions"], "scratch")
    arms = parse_project(text, tmp_path / "copy").flows["transactions"].arms
    assert [arm.decision_tables[0].rows[0].outputs["limit"] for arm in arms] == [5, 7]
