import json

import numpy as np
import pyarrow as pa
import pytest

from riskstream.cli.output import write_tables
from tests.drift.traffic import LIVE, START, traffic
from tests.support.program import riskstream, write_project


def write(file, rows, **extra):
    columns = {
        "payment_id": [f"p{time_us:.0f}" for time_us in rows.times_us],
        "created_at": np.datetime_as_string(rows.times_us.astype("datetime64[us]")),
        "card_number": np.resize(["4111111111111111", "5555555555554444"], len(rows)),
        **{name: rows[name] for name in ("amount", "age", "country")},
    }
    table = pa.table(columns | extra)
    write_tables([table], table.schema, file, file.suffix[1:])
    return file


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    return write(tmp_path_factory.mktemp("drift") / "past.parquet", traffic(0, 4, START))


def cents():
    rows = traffic(1, 1, LIVE)
    rows["amount"][1000:] *= 100
    return rows


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_each_alert_is_a_line_with_its_row_and_notes_go_elsewhere(tmp_path, past, form):
    result = riskstream(
        tmp_path, "drift", write(tmp_path / f"a.{form}", cents()), "--reference", past
    )
    (alert,) = map(json.loads, result.out.splitlines())
    assert (alert["kind"], alert["features"][0]["name"]) == ("data_quality", "amount")
    assert 1000 < alert["row"] < 1400
    assert "as ids: payment_id" in result.err
    assert "as personal data: card_number" in result.err
    assert "rates come from created_at" in result.err
    assert [path.name for path in tmp_path.iterdir()] == [f"a.{form}"]


def test_a_file_with_the_newest_first_is_watched_in_time_order(tmp_path, past):
    rows = cents()
    file = write(tmp_path / "a.csv", rows[::-1])
    alert = json.loads(riskstream(tmp_path, "drift", file, "--reference", past).out)
    assert 1000 < len(rows) - alert["row"] < 1400


def test_options_work_inside_a_project_too(tmp_path, past):
    write_project(tmp_path, "timezone: Asia/Tokyo")
    rows, out = cents(), tmp_path / "alerts.jsonl"
    rows["age"][rows["country"] == "DE"] += 12
    options = ["--ignore", "amount", "--segment", "country", "--window", 256, "-o", out]
    result = riskstream(
        tmp_path, "drift", write(tmp_path / "a.csv", rows), "--reference", past, *options
    )
    (moved,) = json.loads(out.read_text().splitlines()[-1])["features"]
    assert (moved["name"], moved["segment"], moved["window"]) == ("age", "country=DE", 256)
    assert result.out == ""


def test_text_in_a_numeric_column_is_reported_and_counts_as_missing(tmp_path, past):
    rows = traffic(1, 1)
    file = write(tmp_path / "a.csv", rows, age=[f"{age:.0f} years" for age in rows["age"]])
    result = riskstream(tmp_path, "drift", file, "--reference", past)
    assert "line 2: age: expected a number" in result.err
    assert "age is missing in 100%" in json.loads(result.out)["summary"]


@pytest.mark.parametrize(
    ("text", "role", "options", "message"),
    [
        ("", "file", [], "no data rows"),
        ("a,b\n1,2\n", "file", [], "none of the reference's columns"),
        ("amount\n1\n2\n", "file", [], "2 row(s), and the shortest window takes 512"),
        ("amount\n1\n2\n", "reference", [], "2 row(s); telling drift from chance takes at least"),
        ("amount\n" + "5\n" * 300, "reference", [], "constant or empty"),
        ("amount\n1\n", "reference", ["--ignore", "amount"], "no column left"),
        ("amount;id\n" + "".join(f"{n},5;{n}\n" for n in range(99)), "reference", [], "1200.50"),
        ("amount\n1\n", "file", ["--segment", "contry"], "did you mean 'country'"),
        ("amount\n1\n", "file", ["--window", "500"], "multiple of 64"),
        ("amount\n1\n", "file", ["--false-alerts-a-month", "0"], "from 0.01 to 100"),
    ],
    ids=range(10),
)
def test_unusable_input_is_a_clear_error(tmp_path, past, text, role, options, message):
    (odd := tmp_path / "odd.csv").write_text(text)
    file, reference = (odd, past) if role == "file" else (past, odd)
    result = riskstream(tmp_path, "drift", file, "--reference", reference, *options, status=2)
    assert message in result.err
