"""What each type of list takes as an entry, and what that entry matches."""

import json
import random

import pytest

from riskstream.core.errors import InputError
from riskstream.core.names import NameIndex, plain_name, similarity
from tests.support.program import riskstream, write_project

PROJECT = """
lists:
  members: LIST
flows:
  transactions:
    roles: {id: id, amount: amount, card: card, ip: ip, email: email, phone: phone}
    fields: {holder: category, memo: category}
    hashed: HASHED
    rules:
      - {name: listed, when: FIELD in members, then: decline, on_missing: review}
"""
FIELDS = {"card": "card", "network": "ip", "email": "email", "name": "holder", "text": "memo"}


def outcomes(folder, field, listed, values, hashed="{}"):
    text = PROJECT.replace("LIST", json.dumps(listed)).replace("FIELD", field)
    write_project(folder, text.replace("HASHED", hashed))
    events = ({"id": n, "amount": 1, field: value} for n, value in enumerate(values))
    (folder / "in.jsonl").write_text("\n".join(map(json.dumps, events)))
    lines = riskstream(folder, "score", "transactions", folder / "in.jsonl").out.splitlines()
    return [json.loads(line)["outcome"] for line in lines]


@pytest.mark.parametrize(
    ("of", "entry", "matching", "others"),
    [
        (
            "card",
            "4111 1111 1111 1111",
            ["4111111111111111", 4111111111111111],
            ["5555555555554444"],
        ),
        ("card", "9999-0000-1111-2222", ["9999000011112222"], ["9999000011112223"]),
        (
            "card",
            "411111*",
            ["4111111111111111", "4111 11** **** 1234"],
            ["4111121111111111", "tok"],
        ),
        ("card", "token:411111", ["411111"], ["4111111111111111"]),
        ("network", "192.0.2.0/24", ["192.0.2.77", "::ffff:192.0.2.1"], ["192.0.3.1", "::1"]),
        ("network", "192.0.*", ["192.0.9.9"], ["192.1.0.0"]),
        ("network", "10.0.0.5 - 10.0.0.9", ["10.0.0.5", "10.0.0.9"], ["10.0.0.4", "10.0.0.10"]),
        ("network", "2001:DB8::/32", ["2001:db8:0:0::9"], ["2001:db9::", "32.1.13.184"]),
        ("network", "0.0.0.0/0", ["203.0.113.1"], ["2001:db8::1"]),
        (
            "email",
            "Thief@Mail.example",
            ["THIEF@mail.example", "thief+2@mail.example"],
            ["a@mail.example"],
        ),
        ("email", "*@throwaway.example", ["A@Throwaway.example"], ["a@not.throwaway.example"]),
        ("text", "Gift  Cards", ["gift cards", "GIFT CARDS"], ["gift card"]),
        (
            "name",
            "KOWALCZYK, Józef Bartłomiej",
            ["Jozef Kowalczyk", "Mr Jozef Bartlomiej Kowalchyk", "kowalczyk jozef"],
            ["Jozef", "Jozef Nowak", "Anna Kowalczyk"],
        ),
    ],
)
def test_an_entry_matches_its_spellings_and_no_others(tmp_path, of, entry, matching, others):
    found = outcomes(
        tmp_path, FIELDS[of], {"of": of, "members": [entry]}, [*matching, *others, None]
    )
    assert found == ["decline"] * len(matching) + ["approve"] * len(others) + ["review"]


def test_a_whole_domain_matches_an_address_that_is_kept_only_as_a_hash(tmp_path):
    listed = {"of": "email", "members": ["*@throwaway.example", "thief@mail.example"]}
    values = ["b@Throwaway.example", "Thief@Mail.example", "c@mail.example"]
    found = outcomes(tmp_path, "email", listed, values, "{email: email}")
    assert found == ["decline", "decline", "approve"]


def test_a_value_that_is_no_address_cannot_be_checked(tmp_path):
    listed = {"of": "network", "members": ["192.0.2.0/24"]}
    assert outcomes(tmp_path, "ip", listed, ["192.0.2.1:443", "localhost"]) == ["review"] * 2


@pytest.mark.parametrize(
    ("field", "members", "matching", "other"),
    [
        ("ip", ["192.0.2.0/24"], ["192.0.2.77"], "localhost"),
        (
            "email",
            ["*@throwaway.example", "thief@mail.example"],
            ["b@throwaway.example", "Thief@Mail.example"],
            "x",
        ),
        ("card", ["411111*", "137"], ["4111111111111111", "137"], "5555555555554444"),
    ],
)
def test_a_plain_list_of_patterns_has_the_evident_type(tmp_path, field, members, matching, other):
    found = outcomes(tmp_path, field, members, [*matching, other])
    assert found == ["decline"] * len(matching) + ["approve"]


@pytest.mark.parametrize(
    ("of", "entry", "words"),
    [
        ("card", "4111111111111111 5555555555554444", "put each on its own line"),
        ("card", "4111111111111111 stolen", "not one card number"),
        ("card", "411111******1111", "masked"),
        ("card", "411111", r"write 411111\*"),
        ("card", "4.11111E+15", "lost digits"),
        ("network", "192.0.2.7/24", "could mean the network 192.0.2.0/24"),
        ("network", "192.0.2.300", "not an IP address"),
        ("email", "throwaway.example", r"\*@example.com"),
        ("email", "a@b.example, c@d.example", "not one email address"),
        ("text", "gift*", "starts_with"),
        ("name", "12345", "not a name"),
    ],
)
def test_an_entry_that_could_never_match_is_refused_with_its_line(tmp_path, of, entry, words):
    (tmp_path / "list.txt").write_text(f"# Comment\n{entry}\n")
    with pytest.raises(InputError, match=rf"list.txt, line 2: .*{words}") as refusal:
        outcomes(tmp_path, FIELDS[of], {"of": of, "file": "list.txt"}, [])
    assert "4111111111111111" not in str(refusal.value)


def test_a_value_of_another_type_is_refused(tmp_path):
    with pytest.raises(
        InputError, match="'card' is a card, but the list members is of the type text"
    ):
        outcomes(tmp_path, "card", {"of": "text", "managed": True}, [])


def test_the_index_of_names_finds_what_trying_each_name_would():
    rng = random.Random(4)
    words = ["".join(rng.choices("aeilmnorst", k=rng.randint(2, 8))) for _ in range(40)]

    def name():
        own = rng.choices(words, k=rng.randint(1, 4))
        return " ".join(word[1:] if rng.random() < 0.2 else word for word in own)

    listed, asked = sorted({name() for _ in range(250)}), [name() for _ in range(120)]
    found = NameIndex(listed).alike(asked, 0.85)
    assert [set(own) for own in found] == [
        {entry for entry in listed if similarity(own, entry) >= 0.85} for own in asked
    ]
    assert sum(map(len, found)) > 100


def test_a_name_is_read_without_accents_punctuation_and_titles():
    assert plain_name("Dr. José  O'Neill-Díaz") == "jose oneill diaz"


def test_parts_of_a_card_are_taken_before_it_is_hashed(tmp_path):
    write_project(
        tmp_path,
        """
        flows:
          transactions:
            roles: {id: id, amount: amount, card: pan, email: email}
            hashed: {email: email}
            fields:
              six: {type: category, from: pan, part: first_6}
              eight: {type: category, from: pan, part: first_8}
              four: {type: entity, from: pan, part: last_4}
              provider: {type: category, from: email, part: domain}
            features: {a: six, b: eight, c: four, d: provider}
        """,
    )
    rows = [
        "1,5,4111 1122 1111 0019,A@B.example",
        "2,5,378282246310005,",
        "3,5,tok_1,",
        "x,no,9999000011112222,",
    ]
    (tmp_path / "in.csv").write_text("\n".join(["id,amount,pan,email", *rows]))
    out = riskstream(tmp_path, "features", "transactions", tmp_path / "in.csv").out
    assert out.splitlines()[1:] == ["1,411111,41111122,0019,b.example", "2,378282,,0005,", "3,,,,"]
    assert not any(
        b"9999000011112222" in f.read_bytes() for f in tmp_path.rglob("*/*") if f.is_file()
    )
