"""A payments flow whose fraud changes. A high `a` always means fraud, and later a high `b` too."""

import asyncio
import json
import shutil

import msgspec
import numpy as np

from riskstream.audit.archive.rows import label_row
from riskstream.audit.archive.store import Archive
from riskstream.core.project.loader import load_project
from riskstream.core.readers.events import Events
from riskstream.core.readers.fields.mapping import map_fields
from riskstream.core.readers.label_reports import LabelReport
from riskstream.core.records import REVISION, Audit, Source, Timings
from riskstream.core.times import DAY
from riskstream.decisions.pipeline.decider import Stopwatch, claims_of
from riskstream.decisions.pipeline.render import render
from riskstream.inference.registry.model import Model, file_hashes
from riskstream.inference.registry.store import ModelRegistry
from riskstream.models.lifecycle.offline_decider import OfflineDecider
from riskstream.models.offline.models import local_decider
from tests.support.archive import audit_row
from tests.support.program import riskstream, write_project

FLOW = "transactions"
START_S = 1_700_006_400
PER_DAY = 400
PROJECT = """
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan, label: fraud}
    fields: {a: number, b: number}
    label_delay: 2d
    thresholds: {decline: 0.5}
    rollout: {max_decline_shift: 0.06, min_events: 100, canary_share: 0.5}
"""


def day_us(day):
    return START_S * 1e6 + day * DAY


def payments(first_day, days, new_fraud=False, scale=1):
    """That many days of seeded payments. With `new_fraud`, a high `b` means fraud too."""
    random = np.random.default_rng(first_day)
    count = days * PER_DAY
    a, b = random.normal(size=(2, count))
    fraud = ((a > 1.9) | ((b > 1.9) & new_fraud)) & (random.random(count) < 0.95)
    amounts = (random.lognormal(3, 0.5, count) * scale).round(2)
    seconds = START_S + 86_400 * (first_day + np.sort(random.uniform(0, days, count)))
    columns = (seconds.round(3), amounts, random.integers(2000, size=count), a, b, fraud)
    return [
        {"id": f"{first_day}-{n}", "at": at, "amount": amount, "pan": f"c{card}", "a": a, "b": b}
        | {"fraud": 1 if is_fraud else None}
        for n, (at, amount, card, a, b, is_fraud) in enumerate(
            zip(*(c.tolist() for c in columns), strict=True)
        )
    ]


def write_rows(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


class Site:
    """A project folder, with an archive that is written as a worker would write it."""

    def __init__(self, folder):
        self.folder = folder
        self.project = load_project(folder)

    @classmethod
    def trained(cls, folder):
        write_project(folder, PROJECT)
        site = cls(folder)
        site.train(payments(0, 30))
        return site

    def copy(self, folder):
        return Site(shutil.copytree(self.folder, folder))

    def configure(self, *lines, edit=("", "")):
        text = PROJECT.replace(*edit) + "".join(f"    {line}\n" for line in lines)
        self.project = write_project(self.folder, text)

    @property
    def flow(self):
        return self.project.flow(FLOW)

    @property
    def registry(self):
        return ModelRegistry(self.project, self.flow)

    @property
    def state(self):
        return self.registry.journal.state()

    def steps(self):
        """The kinds of the events since the first model became champion."""
        return [event.kind for event in self.registry.journal.events(2) if event.kind != "policy"]

    def run(self, *arguments, status=0):
        return riskstream(self.folder, *arguments, status=status)

    def train(self, rows):
        self.run("train", FLOW, write_rows(self.folder / "history.jsonl", rows))

    def register_copy(self, version, files=None, **changes):
        """Registers a copy of a model version, with these files and manifest fields replaced."""
        model = self.registry.load(version)
        files = model.files | (files or {})
        manifest = msgspec.structs.replace(model.manifest, sha256=file_hashes(files), **changes)
        return self.registry.register(Model(manifest, files), {})

    def judge(self, version):
        return OfflineDecider(self.project, self.flow, self.registry.load(version))

    def events(self, rows):
        columns = map_fields(rows, self.flow.fields.values(), self.project).columns
        return Events([row["id"] for row in rows], columns)

    def decide(self, rows, version=1):
        """The audit records that a worker with that model version would publish for the rows."""
        project = self.project
        flow = self.flow
        events = self.events(rows)
        decider = local_decider(project, flow, self.registry.load(version))
        self.registry.save_policy(decider.policy.stored())
        entries = asyncio.run(decider.decide(events, claims_of(project, flow, events), Stopwatch()))
        usual = {"rules": [], "history_complete": True, "tier_cause": None, "repeat": False}
        usual |= {"source": Source("t", 0, 0), "timings": Timings(), "revision": REVISION}
        return [
            Audit(
                decision=decision,
                event=event,
                features=features,
                propensity=entry.propensity,
                **usual,
            )
            for (decision, event, features), entry in zip(
                render(flow, events, entries, decider.contexts, True), entries, strict=True
            )
        ]

    def live_through(self, rows, version=1):
        """Archives the decisions, and a chargeback for each fraud that went through.

        It takes a day, or comes at the row's `known` time if that is before the last payment.
        """
        audits = self.decide(rows, version)
        archive = Archive(self.project.archive)
        archive.write("audit", [audit_row(msgspec.json.encode(a), 0, 0) for a in audits])
        labels = [
            label_row(LabelReport(FLOW, row["id"], True, known_s * 1e6, row.get("kind"), None))
            for row, audit in zip(rows, audits, strict=True)
            if row["fraud"] and audit.decision.outcome != "decline"
            if row.get("known", 0) <= rows[-1]["at"]
            for known_s in [row.get("known", row["at"] + 86_400)]
        ]
        if labels:
            archive.write("labels", labels)
        return audits
