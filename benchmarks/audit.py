"""Times the commands and the console on a large archive: python -m benchmarks.audit [--records N]

Records are of a payment's usual size, with random values, and are sealed by the workers' own code.
One in 100 is a review, half of those have a verdict, and another in 100 has a chargeback.
Ten million need about 2.5 GB of temporary disk. A command's time includes starting the program.
"""

import argparse
import json
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.console import Page, time_pages
from benchmarks.harness import project_folder, run, start
from riskstream.audit.archive import chain
from riskstream.audit.archive.chain import ChainWriter
from riskstream.audit.archive.keys import load_keyring
from riskstream.audit.archive.rows import label_row
from riskstream.audit.archive.seals import row_digests
from riskstream.audit.archive.store import Archive, archive_key, as_table
from riskstream.audit.reviews import sealed
from riskstream.audit.reviews.sealed import VerdictSealer
from riskstream.audit.reviews.store import VerdictStore
from riskstream.audit.reviews.verdicts import StoredVerdict
from riskstream.core.project.loader import load_project
from riskstream.core.readers.label_reports import LabelReport
from riskstream.core.records import Verdict
from riskstream.core.times import format_time, format_times, now_us

APART_US = 5000
FLOW, FILE_ROWS, CARDS, WRITERS = "transactions", 20_000, 200_000, 2
PROJECT = """version: 1
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan, merchant: shop}
"""
RECORD = (
    '{"schema":1,"decision":{"schema":1,"decision_id":"%s","flow":"transactions","event_id":"%s",'
    '"event_time":"%s","decided_at":"%s","outcome":"%s","score":%r,"reasons":[],'
    '"model":"transactions/1","policy":"c347e8e09f07","tier":"triton","mode":"live","late":false,'
    '"recorded":true},"event":%s,"features":{%s},"rules":[%s],"history_complete":true,'
    '"tier_cause":null,"repeat":false,"source":{"topic":"transactions","partition":0,"offset":%d,'
    '"timestamp":"%s"},"timings":{"parse_ms":0.4,"claim_ms":0.3,"features_ms":1.2,"score_ms":1.1,'
    '"policy_ms":0.2,"commit_ms":0.3},"propensity":null}'
)
QUERIES = {
    "a count by outcome": "SELECT outcome, count(*) FROM decisions GROUP BY ALL",
    "the money lost by day": "SELECT date, sum(amount) FILTER (let_through AND label = 'bad') "
    "FROM decisions GROUP BY ALL",
}
FIRED = '{"name":"large","status":"fired","then":"review","shadow":false}'


def decision_id(number: int) -> str:
    return f"{number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}"


def write_files(
    folder: Path, records: int, began_us: int, writer_number: int
) -> tuple[float, float]:
    """Returns the CPU seconds spent on writing, and on hashing one record."""
    project, random = load_project(folder), np.random.default_rng(writer_number)
    key, spent, hashing = load_keyring(folder).current, 0.0, 0.0
    writer = ChainWriter(Archive(project.archive), key)
    cards = [project.hash_card(f"c{n}") for n in range(CARDS)]
    features = [
        ",".join(f'"card_feature_{n}_30d":{value}' for n, value in enumerate(values))
        for values in random.lognormal(2, 1, (FILE_ROWS, 20)).round(2).tolist()
    ]
    for first in range(writer_number * FILE_ROWS, records, WRITERS * FILE_ROWS):
        numbers, rows = np.arange(first, min(first + FILE_ROWS, records)), []
        times_us, scores = began_us + numbers * APART_US, random.random(len(numbers)).round(10)
        columns = (numbers.tolist(), times_us.tolist(), format_times(times_us * 1.0))
        for n, time_us, at, score, own in zip(*columns, scores.tolist(), features, strict=False):
            id_, card = f"p{n}", cards[n * 7919 % CARDS]
            event = f'{{"time":"{at}","amount":{n % 977},"card":"{card}","merchant":"m{n % 9973}"}}'
            outcome, rules = ("approve", "") if n % 100 else ("review", FIRED)
            record = RECORD % (
                decision_id(n),
                id_,
                at,
                at,
                outcome,
                score,
                event,
                own,
                rules,
                n,
                at,
            )
            row = (archive_key(FLOW, id_), FLOW, id_, time_us, True, False, event, time_us)
            rows.append((*row, outcome, score, f"{FLOW}/1", n % 6, n // 6, record))
        before = time.process_time()
        # A worker writes a file just after its last record was decided.
        chain.now_us = lambda time_us=rows[-1][3]: time_us + 1000
        writer.append("audit", rows)
        spent += time.process_time() - before
        labels = (LabelReport(FLOW, row[2], True, row[3], None, None) for row in rows[1::100])
        writer.append("labels", list(map(label_row, labels)))
        if not hashing:
            table, before = as_table("audit", rows), time.process_time()
            row_digests(table, key)
            hashing = (time.process_time() - before) / len(rows)
    return spent, hashing


def give_verdicts(folder: Path, records: int) -> None:
    """Approves every other review, and seals those verdicts 1,000 to a file."""
    project = load_project(folder)
    store, sealer, now = VerdictStore(project), VerdictSealer(project), format_time(now_us())
    sealed.SEALED_AT_ONCE = 1000
    for n in range(0, records, 200):
        verdict = Verdict(flow=FLOW, event_id=f"p{n}", outcome="approve", by="a", decided_at=now)
        stored = store.give(StoredVerdict(verdict=verdict, note="", label=None))
        store.mark_sent(stored, now[:10])
    while store.unsealed():
        sealer.tick()


def pages(folder: Path, records: int, began_us: int) -> dict[str, Page]:
    """The pages to time. Each try is of another event, from the oldest to the latest."""
    hash_card = load_project(folder).hash_card

    def review(n: int) -> int:
        return records * n // 6 // 200 * 200 + 100

    def card(n: int) -> str:
        return hash_card(f"c{review(n) * 7919 % CARDS}")

    def case(n: int) -> tuple[str, str]:
        at = format_time(began_us + review(n) * APART_US)
        return f"decision?flow={FLOW}&id=p{review(n)}&at={at}", "Your verdict"

    return {
        "The queue": lambda _: ("reviews", "/console/decision?"),
        "The latest decisions": lambda _: ("search", f">p{records - 1}<"),
        "Search by id": lambda n: (f"search?q=p{review(n)}", f">p{review(n)}<"),
        "Search by card": lambda n: (f"search?q={card(n)}", f">p{review(n)}<"),
        "Search by merchant": lambda n: (f"search?q=m{n}", "/console/decision?"),
        "Search by outcome": lambda _: ("search?outcome=review", "/console/decision?"),
        "Search for nothing": lambda n: (f"search?q=x{n}", "No decision matches"),
        "A case": case,
        "A case, by its id alone": lambda n: (f"decision?id=p{review(n) + 200}", "Your verdict"),
        "A card's page": lambda n: (f"entity?field=card&value={card(n)}", f">p{review(n)}<"),
        "The report": lambda _: ("reports?from=2000-01-01", f"{records:,}"),
    }


def timed(folder: Path, title: str, *arguments: object, command: str = "audit") -> str:
    before = time.perf_counter()
    output = run(folder, command, *arguments)
    print(f"| {title} | {time.perf_counter() - before:.1f} s |", flush=True)
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000_000)
    records = parser.parse_args().records
    with project_folder() as folder:
        (folder / "riskstream.yaml").write_text(PROJECT)
        load_project(folder), load_keyring(folder, create=True)
        began_us = now_us() - records * APART_US
        with ProcessPoolExecutor(WRITERS) as processes:
            write = partial(write_files, folder, records, began_us)
            costs = list(processes.map(write, range(WRITERS)))
        give_verdicts(folder, records)
        files = sorted((folder / "archive/v1/audit").rglob("*.parquet"))
        size = sum(file.stat().st_size for file in files)
        print(f"{records:,} records in {len(files):,} files, {size / records:.0f} bytes each")
        print("| Step | Time |\n|---|---|")
        writing_us = sum(spent for spent, _ in costs) / records * 1e6
        print(f"| Writing a record (CPU), of which hashing | {writing_us:.1f} µs, ", end="")
        print(f"{costs[0][1] * 1e6:.1f} µs |")
        timed(folder, "`show`, by event (the first call)", "show", f"p{records // 3}")
        timed(folder, "`show`, by decision id", "show", decision_id(records // 2))
        found = timed(folder, "`show`, a card", "show", "--entity", "card=c0", "--json")
        assert len(json.loads(found)["decisions"]) == min(-(-records // CARDS), 50)
        for title in ("the first time", "again"):
            report = json.loads(
                timed(folder, f"`report`, {title}", FLOW, "--json", command="report")
            )
            assert report["total"]["events"] == records
        cached = sum(file.stat().st_size for file in folder.rglob("*.arrow"))
        print(f"| The report's cache, for each record | {cached / records:.0f} bytes |")
        for title, query in QUERIES.items():
            timed(folder, f"`sql`, {title}", query, command="sql")
        time_pages(folder, pages(folder, records, began_us))
        run(folder, "audit", "heads", "-o", heads := folder / "heads.jsonl")
        timed(folder, "`erase`, a card", "erase", "--entity", "card=c0", "--yes")
        verdict = json.loads(timed(folder, "`verify`", "verify", "--heads", heads, "--json"))
        assert verdict["records"]["audit"] == records + -records // CARDS
        if records <= 1_000_000:  # A check of the benchmark, and as slow as the step before.
            files[-1].unlink()
            assert start(folder, "audit", "verify", stdout=subprocess.DEVNULL).wait() == 1


if __name__ == "__main__":
    main()
