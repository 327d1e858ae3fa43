import json

import pytest

from tests.support.program import riskstream, write_project

FLOW = """
flows:
  transactions:
    roles: {id: id, time: time, amount: amount, currency: currency, card: card}
    features:
      total: {by: card, agg: sum, of: amount, window: 30d}
"""
RATE_TABLE = "tables: {fx: {file: fx.csv, key: code, time: day, fields: {rate: number}}}"
PROFILES = f"""
currency: USD
rates: {{JPY: 0.01}}
tables:
  profiles: {{file: profiles.csv, key: pan, key_type: card, time: since, fields: {{cap: number}}}}
{FLOW}
      cap: {{table: profiles, key: card, field: cap}}
      used: total / cap
"""
PAYMENTS = """\
id,time,amount,currency,card
a,2025-03-01,10,USD,4111111111111111
b,2025-03-02,1000,jpy,4111111111111111
c,2025-03-03,1000,JPY,4111111111111111
"""


def features(folder, project, *names):
    write_project(folder, project)
    (folder / "in.csv").write_text(PAYMENTS)
    out = folder / "out.jsonl"
    err = riskstream(folder, "features", "transactions", folder / "in.csv", "-o", out).err
    rows = map(json.loads, out.read_text().splitlines())
    return [tuple(row[name] for name in names) for row in rows], err


def test_yen_and_dollars_are_summed_in_the_projects_currency(tmp_path):
    rows, _ = features(tmp_path, "currency: USD\nrates: {JPY: 0.007}" + FLOW, "amount", "total")
    assert rows == [(10, 10), (7, 17), (7, 24)]


def test_a_currency_with_no_rate_is_set_aside_with_the_remedy(tmp_path):
    rows, err = features(tmp_path, "currency: USD" + FLOW, "event_id")
    assert rows == [("a",)]
    assert "line 3: currency: no rate from 'JPY' to USD at the event's time; add one to" in err


def test_mixed_currencies_in_a_project_with_none_draw_a_warning(tmp_path):
    assert "amounts in JPY, USD, which are not converted" in features(tmp_path, FLOW)[1]


def test_a_rate_table_gives_the_rate_of_the_events_time(tmp_path):
    (tmp_path / "fx.csv").write_text(
        "code,day,rate\nJPY,2025-03-04,1\njpy,2025-03-03,0.008\nJPY,2025-02-01,0.007\n"
    )
    rows, _ = features(tmp_path, f"currency: USD\nrates: fx\n{RATE_TABLE}{FLOW}", "amount")
    assert rows == [(10,), (7,), (8,)]


def test_a_look_up_sees_only_rows_from_up_to_the_events_time(tmp_path):
    (tmp_path / "profiles.csv").write_text(
        "pan,since,cap\n4111 1111 1111 1111,2025-03-02,100\n4111111111111111,2025-03-02T12:00,60\n"
    )
    assert features(tmp_path, PROFILES, "cap", "used")[0] == [(None, None), (100, 0.2), (60, 0.5)]


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ("pan,since,cap\n1,2025-03-01,lots\n", "line 2: cap: expected a number"),
        ("pan,since,limit\n1,2025-03-01,5\n", "has no column 'cap'"),
    ],
)
def test_a_broken_table_is_refused(tmp_path, table, problem):
    write_project(tmp_path, PROFILES)
    (tmp_path / "profiles.csv").write_text(table)
    assert problem in riskstream(tmp_path, "features", "transactions", "in.csv", status=2).err
