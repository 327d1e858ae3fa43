"""A file that is worked through on disk gives just what it gives in memory."""

import csv
import errno
import gzip
import io
import os
import re
import tempfile
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

import riskstream as api
from riskstream.cli.output import write_tables
from riskstream.core.lists import managed
from riskstream.core.readers.doubts import Timeline
from riskstream.core.readers.files import set_aside, spill
from riskstream.core.readers.files.chunks import read_chunks
from riskstream.core.times import DAY, HOUR, MINUTE, now_us
from riskstream.core.watermark import history_end_us
from riskstream.decisions.policy import Policy
from riskstream.models.offline import decision_table, history
from riskstream.models.offline.spilled import loading
from tests.support.payments import START
from tests.support.program import riskstream, write_project

PROJECT = """
lists:
  watched: {managed: true, of: card}
flows:
  transactions:
    roles:
      {id: id, time: at, amount: amount, currency: code, card: pan, merchant: shop, label: fraud,
       outcome: result, payer: payer, payee: payee}
    label_delay: 2d
    features:
      count: {by: card, agg: count, window: 1d}
      good_mean: {by: card, agg: mean, of: amount, window: 9d, only: good}
      large: {by: card, agg: sum, of: amount, window: 3d, where: amount > 50}
      is_new: {by: card, agg: is_new, of: merchant, window: 5d}
      pair: {by: [card, merchant], agg: since_last, window: 5d}
      shop_bad: {by: merchant, agg: bad_share, window: 2d, delay: 2d}
      received: {by: payee, key: payer, agg: sum, of: amount, window: 2d}
      ratio: amount / good_mean
      is_watched: card in watched
      #MORE
    rules:
      - {name: cap, when: amount > 1000, then: decline}
      - {name: unusual, when: ratio > 3, then: decline, on_missing: approve}
      - {name: busy, when: count > 4, then: review}
"""
OUTCOMES = PROJECT.replace(
    "#MORE", "declines: {by: card, agg: count, window: 1d, only: declined}"
) + ("      - {name: again, when: declines > 0 and amount > 90, then: decline}\n")
UNTIMED = """
flows:
  transactions:
    roles: {id: id, amount: amount, card: pan}
    features: {double: amount * 2}
    rules: [{name: cap, when: amount > 1000, then: decline}]
"""
LISTED = """
lists:
  watched: {managed: true, of: card}
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, card: pan}
    rules: [{name: listed, when: card in watched, then: decline}]
"""
CARDS = ["4111111111111111", "5555555555554444", *(f"c{n}" for n in range(18)), ""]


def write_payments(file, seed, size=500):
    """Unsorted, with ties, a busy shop, repeats, conflicts, gaps and rows that cannot be read."""
    random = np.random.default_rng(seed)
    columns = {
        "id": [f"p{n}" for n in range(size)],
        "at": int(START.timestamp()) + random.integers(30 * 12, size=size) * 7200,
        "amount": random.lognormal(4, 1.6, size).round(2),
        "code": random.choice(["EUR", "USD"], size),
        "pan": random.choice(CARDS, size),
        "shop": random.choice(["busy", "s1", "s2", ""], size, p=[0.7, 0.1, 0.1, 0.1]),
        "payer": random.choice(["", *"abcdefgh"], size),
        "payee": random.choice(["", *"abcdefgh"], size),
        "result": random.choice(["approved", "declined"], size, p=[0.95, 0.05]),
        "fraud": random.choice(["", "0", "1", "odd", "?"], size, p=[0.6, 0.2, 0.16, 0.02, 0.02]),
    }
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    rows[0]["at"] += 400 * 86_400
    for change in ({}, {"fraud": "1"}, {"amount": 7}, {"at": rows[1]["at"]}, {"amount": "much"}):
        rows += [rows[n] | change for n in random.integers(size, size=12)]
    lines = [",".join(map(str, row.values())) for row in rows] + ["too,short"] * 3
    file.write_bytes(
        gzip.compress("\n".join([",".join(columns), *random.permutation(lines)]).encode())
    )
    return file


def spill_in_groups(monkeypatch, rows):
    monkeypatch.setattr(loading, "GROUP_ROWS", rows)
    monkeypatch.setattr(history, "read_chunks", partial(read_chunks, chunk_rows=70))
    monkeypatch.setattr(set_aside, "_MOST_HELD", 7)


def everything(folder, *arguments):
    """A command's output, its messages and its lists of unusable rows, but for what may differ."""
    result = riskstream(folder, *arguments)
    lists = {file.name: file.read_text() for file in folder.glob(".riskstream/set-aside/*")}
    messages = [line for line in result.err.splitlines() if "in memory" not in line]
    return re.sub(r'"decided_at":"[^"]*"', "", result.out).splitlines(), messages, lists


@pytest.fixture
def opened(monkeypatch):
    """The temporary files that have been made."""
    files = []
    make = tempfile.TemporaryFile

    def recorded(**options):
        files.append(make(**options))
        return files[-1]

    monkeypatch.setattr(spill.tempfile, "TemporaryFile", recorded)
    return files


@pytest.mark.parametrize("command", ["features", "score"])
@pytest.mark.parametrize(
    ("seed", "text"), [(0, PROJECT), (1, OUTCOMES), (2, UNTIMED)], ids=range(3)
)
def test_the_disk_gives_the_rows_and_warnings_of_memory(
    tmp_path, monkeypatch, opened, command, seed, text
):
    write_project(tmp_path, text)
    file = write_payments(tmp_path / "in.csv.gz", seed)
    labels = tmp_path / "labels.csv"
    labels.write_text("event_id,bad\n" + "".join(f"p{n},{n % 2}\n" for n in range(0, 600, 15)))
    arguments = [command, "transactions", file, "--labels", labels]
    if text is not UNTIMED:
        riskstream(tmp_path, "lists", "add", "watched", CARDS[0])
        arguments += ["--from", f"{START:%Y-%m-%d}T13:00:00Z"]
    expected = everything(tmp_path, *arguments)
    assert len(expected[0]) > 450
    assert not opened

    spill_in_groups(monkeypatch, 90)
    assert everything(tmp_path, *arguments) == expected
    assert opened
    assert all(file.closed for file in opened)


def test_python_scores_a_large_file_with_a_model_as_if_each_were_decided_in_full(
    tmp_path, monkeypatch
):
    write_project(tmp_path, PROJECT + "    thresholds: {review: 0.2, decline: 0.3}\n")
    file = write_payments(tmp_path / "in.csv.gz", 3, size=700)
    flow = api.open(tmp_path).flow("transactions")
    flow.train(file)
    with monkeypatch.context() as patch:
        patch.setattr(decision_table._ApprovalCopier, "table", lambda self, e: self._in_full(e))
        expected = flow.score(file).drop_columns("decided_at")
    assert {"approve", "review", "decline"} == set(expected["outcome"].to_pylist())
    features = flow.features(file)

    spill_in_groups(monkeypatch, 200)
    assert flow.score(file).drop_columns("decided_at") == expected
    assert flow.features(file) == features


def test_a_card_that_is_listed_during_a_run_does_not_get_the_others_declined(tmp_path, monkeypatch):
    write_project(tmp_path, LISTED)
    flow = api.open(tmp_path).flow("transactions")
    file = tmp_path / "in.csv"
    rows = (f"p{n},{int(START.timestamp()) + n},5,c{n}\n" for n in range(4))
    file.write_text("id,at,amount,pan\n" + "".join(rows))
    judge = Policy.judge

    def judge_and_list(*arguments):
        result = judge(*arguments)
        monkeypatch.setattr(Policy, "judge", judge)
        riskstream(tmp_path, "lists", "add", "watched", "c0")
        return result

    monkeypatch.setattr(managed, "_FRESH_S", 0)
    monkeypatch.setattr(Policy, "judge", judge_and_list)
    assert flow.score(file)["outcome"].to_pylist() == ["decline", "approve", "approve", "approve"]


def test_spilled_rows_are_private_and_hold_no_card_number(tmp_path, monkeypatch, opened):
    write_project(tmp_path, PROJECT)
    spill_in_groups(monkeypatch, 200)
    values = set()
    add = spill.Piles.add

    def watched(piles, pile, table):
        values.add(str(table.to_pydict()))
        state = os.fstat(opened[-1].fileno()) if not opened[-1].closed else None
        assert not state or (state.st_nlink, state.st_mode & 0o077) == (0, 0)
        add(piles, pile, table)

    monkeypatch.setattr(spill.Piles, "add", watched)
    riskstream(tmp_path, "score", "transactions", write_payments(tmp_path / "in.csv.gz", 0))
    spilled = "".join(values)
    assert "busy" in spilled
    assert CARDS[0] not in spilled
    assert CARDS[1] not in spilled


def test_a_full_disk_is_a_clear_error_and_leaves_no_output(tmp_path, monkeypatch):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_project(tmp_path, PROJECT)
    spill_in_groups(monkeypatch, 90)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(spill.tempfile, "TemporaryFile", lambda **_: Full())
    file = write_payments(tmp_path / "in.csv.gz", 0)
    result = riskstream(tmp_path, "features", "transactions", file, status=1)
    assert f"temporary files in {tmp_path}: No space left on device" in result.err
    assert "set TMPDIR" in result.err
    assert not result.out


def test_an_empty_period_is_refused_before_any_output(tmp_path, monkeypatch):
    write_project(tmp_path, PROJECT)
    file = write_payments(tmp_path / "in.csv.gz", 0)
    arguments = "features", "transactions", file, "--until", "2001-01-01"
    expected = riskstream(tmp_path, *arguments, status=2)
    spill_in_groups(monkeypatch, 90)
    assert riskstream(tmp_path, *arguments, status=2) == expected
    assert "no event is in that period" in expected.err


def test_a_flow_that_cannot_spill_says_why_once_its_file_is_large(tmp_path, monkeypatch):
    rule = (
        "      - {name: b, when: amount > 900, then: decline, add: {list: watched, value: card}}\n"
    )
    write_project(tmp_path, PROJECT + rule)
    arguments = "features", "transactions", write_payments(tmp_path / "in.csv.gz", 0)
    small = riskstream(tmp_path, *arguments)
    assert "in memory" not in small.err
    spill_in_groups(monkeypatch, 90)
    large = riskstream(tmp_path, *arguments)
    assert large.err.count("held in memory whole, because the rules add to watched") == 1
    assert large.out == small.out


def test_an_entity_too_busy_for_a_group_is_named(tmp_path, monkeypatch):
    features = "{n: {by: merchant, agg: count, window: 30d}}"
    roles = "{id: id, time: at, amount: amount, card: pan, merchant: shop}"
    write_project(tmp_path, f"flows: {{transactions: {{roles: {roles}, features: {features}}}}}")
    spill_in_groups(monkeypatch, 50)
    file = write_payments(tmp_path / "in.csv.gz", 0)
    result = riskstream(tmp_path, "features", "transactions", file)
    assert result.err.count("one merchant has so many events within its longest window") == 1


def test_a_timeline_ends_where_the_sorted_history_does():
    random = np.random.default_rng(0)
    ends = set()
    for _ in range(300):
        size = random.choice([1, 20, 63, 64, 65, 200, 3000])
        gaps_us = random.exponential(random.choice([MINUTE, HOUR]), size)
        places = np.clip(
            [*random.integers(14, 18, 1), *-random.integers(1, 35, 2)], -size, size - 1
        )
        gaps_us[places] += random.choice([0, 40 * MINUTE, 70 * MINUTE, 9 * DAY], 3)
        times_us = np.cumsum(gaps_us).round() + START.timestamp() * 1e6
        times_us[size - random.choice([0, 1]) :] = now_us() + HOUR
        timeline = Timeline()
        for part in np.array_split(random.permutation(times_us), 3):
            timeline.add(part)
        end_us = history_end_us(times_us)
        assert timeline.end() == (end_us, (times_us > end_us).sum())
        ends.add(timeline.end()[1])
    assert len(ends) > 10


@pytest.mark.parametrize("width", [1, 2])
def test_csv_output_is_quoted_as_the_csv_module_does(tmp_path, width):
    texts = ["plain", "", None, 'a "b"', "a,b", "a\nb", "a\rb", " é "]
    table = pa.table({"a,b": texts, "n": [1.5, None, *range(6)]}).select(range(width))
    write_tables([table, table[:0]], table.schema, tmp_path / "out.csv", "csv")
    expected = io.StringIO()
    cells = (column.cast(pa.string()).to_pylist() for column in table.columns)
    csv.writer(expected).writerows([table.column_names, *zip(*cells, strict=True)])
    assert (tmp_path / "out.csv").read_bytes() == expected.getvalue().replace("\r\n", "\n").encode()
