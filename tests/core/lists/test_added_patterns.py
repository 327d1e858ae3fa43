"""Rules that add whole networks and domains, and lists whose type is only evident."""

import json

import pytest

from riskstream.core.lists.editing import ListEditor
from riskstream.core.records import ListAddition
from riskstream.decisions.list_additions import change_of
from tests.support.program import riskstream, write_project

PROJECT = """
lists:
  nets: {managed: true, of: network}
  senders: {managed: true, of: email}
  vips: [ceo@corp.example]
flows:
  transactions:
    roles: {id: id, time: at, amount: amount, ip: ip}
    fields: {email: entity}
    features: {provider: domain(email)}
    rules:
      - {name: vip, when: email in vips, then: approve}
      - {name: net, when: ip in nets, then: decline, on_missing: approve}
      - {name: sender, when: email in senders, then: challenge, on_missing: approve}
      - {name: one, when: amount == 1, then: review, add: {list: nets, value: subnet(ip)}}
      - {name: two, when: amount == 2, then: review, add: {list: senders, value: provider}}
      - {name: three, when: amount == 3, then: review, add: {list: nets, value: ip}}
"""


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path, PROJECT)


def test_later_events_match_the_network_or_domain_that_a_rule_has_added(project):
    cases = [
        (9, "192.0.2.8", "a@one.example", "approve"),
        (1, "192.0.2.7", "a@one.example", "review"),
        (9, "192.0.2.8", "a@one.example", "decline"),
        (2, "10.0.0.1", "a@Two.example", "review"),
        (9, "10.0.0.1", "b@two.example", "challenge"),
        (3, "10.0.0.0/8", "a@one.example", "review"),
        (9, "10.0.0.2", "a@one.example", "approve"),
    ]
    rows = (
        f"{n},2025-03-01T10:0{n}:00Z,{amount},{ip},{email}"
        for n, (amount, ip, email, _) in enumerate(cases)
    )
    file = project.folder / "in.csv"
    file.write_text("\n".join(["id,at,amount,ip,email", *rows]))
    lines = riskstream(project.folder, "score", "transactions", file).out.splitlines()
    assert [json.loads(line)["outcome"] for line in lines] == [case[-1] for case in cases]


@pytest.mark.parametrize(
    ("name", "entry", "value"),
    [
        ("nets", "192.0.2.0/24", "192.0.2.9"),
        ("nets", "2001:db8::/64", "2001:db8::5"),
        ("senders", "*@two.example", "b@two.example"),
    ],
)
def test_a_rules_pattern_is_stored_as_one(project, name, entry, value):
    editor = ListEditor(project, name)
    change = change_of("transactions", "p1", 1, ListAddition(name, entry, "one", None))
    editor.list.managed.extend_soon([change])
    editor.list.managed.flush()
    assert editor.matching(value) == entry


def test_check_asks_for_the_type_of_a_list_that_approves(project):
    warnings = json.loads(riskstream(project.folder, "check", "--json").out)["warnings"]
    assert [own["name"] for own in warnings if "confirm with 'of: email'" in own["text"]] == ["vip"]


def test_importing_again_with_another_date_changes_the_entries(project):
    file = project.folder / "nets.txt"
    file.write_text("192.0.2.1\n")
    command = "lists", "import", "nets", file, "--replace"
    riskstream(project.folder, *command)
    for added in ("1 entry", "0 entries"):
        assert added in riskstream(project.folder, *command, "--since=2024-01-01").err
    shown = riskstream(project.folder, "lists", "show", "nets", "--json").out
    (entry,) = json.loads(shown)["entries"]
    assert entry["since"].startswith("2024-01-01")
