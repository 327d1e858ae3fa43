"""`riskstream sql` and its views, against the business report on the same archive."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

from riskstream.audit.archive.store import Archive
from riskstream.audit.business.resolved import resolve
from riskstream.audit.log import AuditLog
from riskstream.core.readers.label_reports import NOT_THROUGH, LabelReport
from riskstream.core.readers.labels import BAD, GOOD, UNKNOWN
from riskstream.core.times import DAY, now_us
from tests.audit.business import PROJECT, START_US, History, audit
from tests.support.program import riskstream, write_project
from tests.web.reviews.cases import Cases

PAYMENTS, LOANS = "transactions", "applications"
GUIDE = Path(__file__).parents[2] / "docs/guides/sql.md"


@pytest.fixture(scope="module")
def lived(tmp_path_factory):
    history = History(write_project(tmp_path_factory.mktemp("it's [odd]"), PROJECT))
    history.live_through(PAYMENTS, 1200, days=45, label_days=12)
    history.live_through(LOANS, 400, days=300, label_days=150)
    history.seal_verdicts()
    return history


def rows(history, query, *flags):
    printed = riskstream(history.project.folder, "sql", query, "--json", *flags).out
    return [tuple(json.loads(line).values()) for line in printed.splitlines()]


@pytest.mark.parametrize("flow", [PAYMENTS, LOANS])
def test_each_day_and_each_rule_equal_the_report(lived, flow):
    report = json.loads(riskstream(lived.project.folder, "report", flow, "--by=day", "--json").out)
    sums = {
        "events": "count(*)",
        "overrides": "count_if(overridden)::INT",
        "let_through": "count_if(let_through)::INT",
        "bad_stopped": "count(*) FILTER (stopped AND label = 'bad')",
        "amount_stopped": "sum(amount) FILTER (stopped)",
        "amount_lost": "sum(amount) FILTER (let_through AND label = 'bad')",
        "approval_rate": "count_if(final_outcome = 'approve') / count(*)",
    }
    columns = ", ".join(f"coalesce({own}, 0) AS {name}" for name, own in sums.items())
    found = rows(lived, f"SELECT date, {columns} FROM {flow}_decisions GROUP BY 1 ORDER BY 1")
    assert found == [(p["name"], *map(p.get, sums)) for p in report["periods"] if p["events"]]
    hits = "SELECT rule, shadow, count(*), count(*) FILTER (label = 'bad') FROM rule_hits"
    assert rows(lived, f"{hits} WHERE flow = '{flow}' GROUP BY ALL ORDER BY 3 DESC") == [
        (own["name"], own["shadow"], own["hits"], own["bad"])
        for own in report["rules"]
        if own["hits"]
    ]


def test_the_most_trusted_label_stands_and_a_reused_id_takes_neither_label_nor_verdict(tmp_path):
    ranked = PROJECT.replace(
        "label_delay: 10d", "label_delay: 10d\n    labels: {sources: [network]}"
    )
    history = History(write_project(tmp_path, ranked))
    audits = [audit(PAYMENTS, name, START_US, "review") for name in "abcd"]
    history.decide([*audits, audit(PAYMENTS, "a", START_US + DAY, "decline")])
    history.give_verdicts([(audits[0].decision, "approve")])
    history.seal_verdicts()
    nan = float("nan")
    reports = [("a", True, START_US, None, "network"), ("b", True, nan, None, None)]
    reports += [("b", False, START_US + 9 * DAY, None, None), ("c", False, nan, NOT_THROUGH, None)]
    history.label([LabelReport(PAYMENTS, *own) for own in reports])
    query = "SELECT event_id, final_outcome, label, stopped FROM decisions ORDER BY time, event_id"
    assert rows(history, query) == [
        ("a", "approve", "bad", False),
        ("b", "review", "bad", False),
        ("c", "review", "unknown", True),
        ("d", "review", None, False),
        ("a", "decline", None, True),
    ]


def test_each_label_stands_from_the_same_time_as_in_the_report(tmp_path):
    ranked = "label_delay: 2d\n    labels: {sources: [network, bank]}"
    history = History(write_project(tmp_path, PROJECT.replace("label_delay: 10d", ranked)))
    history.decide([audit(PAYMENTS, str(n), START_US + n) for n in range(200)])
    chance = random.Random(1)
    choices = (
        [str(n) for n in range(200)],
        [True, False],
        [float("nan"), *(START_US + days * DAY for days in range(-1, 4))],
        [None, None, NOT_THROUGH],
        [None, "network", "bank", "other"],
    )
    history.label([LabelReport(PAYMENTS, *map(chance.choice, choices)) for _ in range(800)])
    marks = resolve(AuditLog(history.project), history.project.flow(PAYMENTS), None, None).labelled
    words = [{BAD: "bad", GOOD: "good", UNKNOWN: "unknown"}[own] for own in marks.state]
    query = "SELECT event_id::INT, label, epoch_us(label_time) FROM decisions WHERE label NOT NULL"
    expected = zip(marks.event, words, marks.known_us, strict=True)
    assert rows(history, f"{query} ORDER BY 1") == list(expected)


def test_a_flows_view_has_typed_fields_and_features_whatever_they_are_called(tmp_path):
    fields = "    fields: {Model: category, CARD: number, is_new: boolean, opened: time}\n"
    fields += "    features: {tier: amount * 2, big: amount > 50}\n    label_delay"
    history = History(write_project(tmp_path, PROJECT.replace("    label_delay", fields)))
    own = audit(PAYMENTS, "a", START_US)
    own.event |= {"CARD": 7, "Model": "x1", "is_new": True, "opened": "2020-01-02T03:04:05.000000Z"}
    own.features |= {"tier": 200.0, "big": 1.0}
    history.decide([own])
    query = "SELECT COLUMNS('(?i)card'), sent_Model, is_new, year(opened), feature_tier, big, tier"
    found = rows(history, f"{query} FROM transactions_decisions")
    assert found == [("card of a", 7, "x1", True, 2020, 200, True, "rules")]


def test_a_flow_with_no_time_and_no_field_has_a_view(tmp_path):
    project = "flows:\n  Card-payments.eu: {kind: payments, roles: {id: id}}"
    history = History(write_project(tmp_path, project))
    own = audit("Card-payments.eu", "a", START_US)
    own.decision.event_time, own.event = None, {}
    history.decide([own, own])
    assert rows(history, 'SELECT date FROM "Card-payments.eu_decisions"') == [("2025-03-10",)]


def test_flows_whose_names_differ_only_in_case_never_share_a_view(tmp_path):
    project = PROJECT + "  Transactions: {kind: payments, roles: {id: id}}"
    History(write_project(tmp_path, project)).decide([audit(PAYMENTS, "a", START_US)])
    refused = riskstream(tmp_path, "sql", "FROM transactions_decisions", status=2)
    assert "transactions has no view" in refused.err


def test_an_amount_is_the_converted_one_and_is_null_with_no_rate_or_no_number(tmp_path):
    history = History(write_project(tmp_path, PROJECT))
    audits = [audit(PAYMENTS, name, START_US) for name in "abc"]
    audits[0].features, audits[1].features = {"amount": 5.0}, {"amount": None}
    history.decide([*audits, audit(PAYMENTS, "d", START_US, amount="nan")])
    found = rows(history, "SELECT amount::VARCHAR FROM decisions ORDER BY event_id")
    assert found == [("5.0",), (None,), ("100.0",), (None,)]


def test_a_saved_database_follows_the_archive_and_keeps_the_users_own_tables(tmp_path):
    cases, file = Cases(tmp_path), tmp_path / "risk.duckdb"
    loan = cases.loan("a1")
    cases.run("sql", "--database", file)  # There is no verdict or label yet.
    with duckdb.connect(file) as db:
        db.execute("CREATE TABLE own AS SELECT 1")
    cases.give(loan, "approve", reasons=["lateness"], amount=4000)
    assert "1 verdicts are left out" in cases.run("sql", "FROM decisions").err
    cases.seal_verdicts()
    with duckdb.connect(file, read_only=True) as db:
        assert db.sql("SELECT final_outcome, amount FROM decisions").fetchall() == [
            ("approve", 4000)
        ]
        assert db.sql("SELECT offer_limit, stands FROM verdicts").fetchall() == [(4000, True)]
    cases.run("sql", "--database", file)
    with duckdb.connect(file, read_only=True) as db:
        assert db.sql("FROM own").fetchall() == [(1,)]
        (tmp_path / "archive").rename(tmp_path / "unmounted")
        with pytest.raises(duckdb.IOException, match="No files found"):
            db.sql("SELECT count(*) FROM decisions").fetchall()


def test_packed_and_erased_files_give_the_same_first_decisions(tmp_path, monkeypatch):
    history = History(write_project(tmp_path, PROJECT))
    with monkeypatch.context() as patch:
        patch.setattr("riskstream.audit.archive.chain.now_us", lambda: now_us() - 3 * DAY)
        for name, outcome in (
            ("a", "approve"),
            ("b", "decline"),
            ("a", "decline"),
            ("c", "review"),
        ):
            history.decide([audit(PAYMENTS, name, START_US, outcome)])
    riskstream(tmp_path, "audit", "compact", "--without-redis")
    riskstream(tmp_path, "audit", "erase", "--entity", "card=card of b", "--yes")
    assert list(tmp_path.rglob("*.pack.parquet"))
    found = rows(history, "SELECT event_id, outcome FROM decisions ORDER BY 1")
    assert found == [("a", "approve"), ("c", "review")]


def test_an_archive_in_s3_is_read_with_its_own_credentials(tmp_path, s3_url):
    history = History(write_project(tmp_path, f'archive: {{path: "{s3_url}"}}{PROJECT}'))
    history.decide([audit(PAYMENTS, name, START_US) for name in "aab"])
    assert rows(history, "SELECT count(*) FROM decisions") == [(2,)]
    refused = riskstream(tmp_path, "sql", "--database", tmp_path / "x.duckdb", status=2).err
    assert ("--archive" in refused, "hush" in refused) == (True, False)


def test_results_go_to_a_table_or_a_file_and_text_stays_text(lived, tmp_path):
    folder = lived.project.folder
    shown = riskstream(folder, "sql", "SELECT event_id FROM decisions")
    assert (len(shown.out.splitlines()), "first 200 rows" in shown.err) == (202, True)
    query = tmp_path / "query.sql"
    query.write_text(
        "SELECT '=1+1' AS text, sum(1) AS n, min(time) AS first, [1] AS own FROM decisions;"
    )
    for name in ("out.csv", "out.parquet", "out.jsonl"):
        riskstream(folder, "sql", "--file", query, "-o", tmp_path / name)
    assert (
        (tmp_path / "out.csv").read_text().splitlines()[1].startswith("'=1+1,1600,2025-03-10 01:00")
    )
    assert pq.read_table(tmp_path / "out.parquet")["n"].to_pylist() == [1600]
    assert json.loads((tmp_path / "out.jsonl").read_text())["n"] == 1600


def test_duckdbs_special_types_come_as_text_in_every_format(lived, tmp_path):
    query = """SELECT INTERVAL 26 HOUR AS "=wait", '=a'::ENUM('=a') AS choice, '\\xFF'::BLOB AS raw,
        {wait: INTERVAL 1 DAY} AS nested, 12::BIGNUM AS big, DATE '2025-03-01' AS day"""
    texts = ("26:00:00", "=a", "\\xFF", '{"wait":"1 day"}', "12", "2025-03-01")
    assert rows(lived, query) == [texts]
    for name in ("out.csv", "out.parquet"):
        riskstream(lived.project.folder, "sql", query, "-o", tmp_path / name)
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "'=wait,choice,raw,nested,big,day",
        """26:00:00,'=a,\\xFF,"{""wait"":""1 day""}",12,2025-03-01""",
    ]
    assert tuple(map(str, pq.read_table(tmp_path / "out.parquet").to_pylist()[0].values())) == texts
    endless = riskstream(lived.project.folder, "sql", "SELECT 'infinity'::DATE AS due", status=2)
    assert "due has a date outside" in endless.err


def test_the_terminal_shows_documented_views_cents_and_wide_rows_unfolded(lived):
    def lines(query):
        return [
            own.split() for own in riskstream(lived.project.folder, "sql", query).out.split("\n")
        ]

    assert [own for (own,) in rows(lived, "SHOW TABLES")] == [
        *("applications_decisions", "decisions", "labels", "rule_hits"),
        *("transactions_decisions", "verdicts"),
    ]
    shown = lines("SELECT 1234567890123.45::DOUBLE AS a, [1.5] AS a, DATE '2025-03-01' AS b")
    assert (shown[0], shown[2]) == (["a", "a", "b"], ["1234567890123.45", "[1.5]", "2025-03-01"])
    assert ["event_id", "e1"] in lines("FROM transactions_decisions WHERE event_id = 'e1'")


def test_a_database_that_cannot_be_saved_is_refused_with_the_cause(lived, tmp_path):
    folder, data, file = lived.project.folder, tmp_path / "own.csv", tmp_path / "risk.duckdb"
    data.write_text("a,b\n1,2\n")
    assert "not a DuckDB database" in riskstream(folder, "sql", "--database", data, status=2).err
    wrong = riskstream(folder, "sql", "--database", file, "--archive", tmp_path, status=2)
    assert "holds v1/audit" in wrong.err
    hold = (
        "import duckdb, sys; db = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, file], **pipes) as tool:
        tool.stdout.readline()
        assert "another program" in riskstream(folder, "sql", "--database", file, status=1).err


def test_a_wrong_query_and_a_damaged_file_are_told_apart(tmp_path):
    history = History(write_project(tmp_path, PROJECT))
    name = history.decide([audit(PAYMENTS, "a", START_US)])
    assert 'Did you mean "decisions"' in riskstream(tmp_path, "sql", "FROM decision", status=2).err
    for arguments in ((), (" ",), ("SELECT 1 a, 2 a", "--json"), ("SELEC 1",)):
        riskstream(tmp_path, "sql", *arguments, status=2)
    Archive(history.project.archive).storage.write(name, b"damaged" * 10)
    assert "audit verify" in riskstream(tmp_path, "sql", "FROM decisions", status=1).err


def test_the_guides_queries_run_and_it_describes_every_column(lived):
    guide = GUIDE.read_text()
    queries = re.findall(r"```sql\n(.*?)```", guide, re.DOTALL)
    assert len(queries) >= 2
    assert all(rows(lived, query) for query in queries)
    for view in ("decisions", "rule_hits", "verdicts", "labels"):
        assert [own for own, *_ in rows(lived, f"DESCRIBE {view}") if f"`{own}`" not in guide] == []
