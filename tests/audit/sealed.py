"""A project whose archive is sealed as a worker would seal it, with no services."""

import json

import msgspec
import pyarrow.parquet as pq

from riskstream.audit.archive.chain import ChainWriter
from riskstream.audit.archive.keys import load_keyring
from riskstream.audit.archive.rows import label_row
from riskstream.audit.archive.store import Archive, archive_key, as_parquet
from riskstream.core.readers.label_reports import LabelReport
from riskstream.core.records import Audit, Decision, Source, Timings
from tests.support.archive import audit_row
from tests.support.payments import CARD, PROJECT, at
from tests.support.program import riskstream, write_project

FLOW, OTHER_CARD = "transactions", "5555555555554444"


class Sealed:
    def __init__(self, folder, location="archive"):
        self.folder = folder
        settings = json.dumps({"path": location, "retention": "30d"})
        self.project = write_project(folder, f"archive: {settings}{PROJECT}")
        self.archive = Archive(self.project.archive)
        self.writer = self.new_writer()

    def new_writer(self):
        return ChainWriter(self.archive, load_keyring(self.folder, create=True).current)

    def record(self, number, **event):
        """Even numbers are paid with CARD."""
        time = at(minutes=number).replace("+00:00", ".000000Z")
        decision = Decision(
            decision_id=f"d{number:031x}",
            flow=FLOW,
            event_id=f"p{number}",
            event_time=time,
            decided_at=time,
            outcome="approve",
            score=number / 1e5,
            reasons=[],
            model=None,
            policy="a1",
            tier="rules",
            mode="live",
            late=False,
            recorded=True,
        )
        card = self.project.hash_card(OTHER_CARD if number % 2 else CARD)
        return Audit(
            decision=decision,
            event={"time": time, "amount": -5.0, "card": card, "merchant": f"shop{number}"} | event,
            features={"card_count_1d": 1.0, "retired": 7.0},
            rules=[],
            history_complete=True,
            tier_cause=None,
            repeat=False,
            source=Source(FLOW, 0, number),
            timings=Timings(),
        )

    def add(self, records, writer=None):
        audits = [self.record(r) if isinstance(r, int) else r for r in records]
        rows = [audit_row(msgspec.json.encode(a), n % 2, n) for n, a in enumerate(audits)]
        return (writer or self.writer).append("audit", rows)[0].file

    def add_labels(self, *ids):
        rows = [label_row(LabelReport(FLOW, id_, True, 1e15, "chargeback", None)) for id_ in ids]
        return self.writer.append("labels", rows)[0].file

    def add_backfill(self, **cards):
        events = {id_: json.dumps({"card": self.project.hash_card(c)}) for id_, c in cards.items()}
        rows = [(archive_key(FLOW, i), FLOW, i, 1000, True, False, e) for i, e in events.items()]
        return self.writer.append("backfill", rows)[0].file

    def rewrite(self, name, change):
        """Changes a file's rows and keeps its seal, as someone without the key would."""
        with self.archive.opened(name) as file:
            table, notes = file.read(), file.metadata.metadata
        self.archive.storage.write(name, as_parquet(change(table), notes))

    def run(self, *arguments, status=0):
        return riskstream(self.folder, "audit", *arguments, status=status)

    def report(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status).out)

    def problems(self, *flags):
        found = self.report("verify", *flags, status=1)["problems"]
        return [(problem["code"], problem["file"], problem["row"]) for problem in found]

    def save_heads(self):
        self.run("heads", "-o", self.folder / "heads.jsonl")
        return "--heads", self.folder / "heads.jsonl"

    def ids(self, kind):
        files = self.archive.files(kind)
        return [i for name in files for (i,) in self.archive.read(name, ["event_id"]) if i]

    def everything(self):
        """Every value in the archive's folder, unpacked."""
        files = (self.folder / "archive").rglob("*.parquet")
        return "".join(f"{pq.read_table(file).to_pylist()}" for file in files)
