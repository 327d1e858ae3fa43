"""Three parties over real TLS: what they get, what they send, and how a bad party ends it."""

import socket
import ssl
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from riskstream.inference.scorer import LocalScorer
from riskstream.models.federation import gathering, messages
from riskstream.models.federation.links import Link, connect
from riskstream.models.federation.masks import Masks
from riskstream.models.federation.members import terms_of
from riskstream.models.federation.messages import FederationError
from riskstream.models.federation.own_rows import OwnRows
from riskstream.models.federation.privacy import Budget
from riskstream.models.federation.simulation import loopback_certificate
from riskstream.models.federation.tallies import Tallies
from tests.models.federation.loopback import NAMES, Federation
from tests.support.known_risk import applicants, flow_with


@pytest.fixture(scope="module")
def books(flow):
    """North lends to those in debt, and south to the rest. West has lost half of its bad loans."""
    north, south, west = (applicants(flow, seed, 1500)[0] for seed in range(3))
    north.events.columns["job"][:10] = "lighthouse keeper"
    return [
        north.take(np.flatnonzero(north.events.columns["debt"] > 0)),
        south.take(np.flatnonzero(south.events.columns["debt"] < 0.5)),
        west.take(np.flatnonzero(~west.is_bad | (np.arange(len(west)) % 2 == 0))),
    ]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, flow, books):
    """A training, and all that anybody handed to TLS during it."""
    traffic, sendall = [], ssl.SSLSocket.sendall

    def record(connection, content):
        traffic.append(content)
        sendall(connection, content)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ssl.SSLSocket, "sendall", record)
        ending = Federation(tmp_path_factory.mktemp("keys"), flow).train(books)
    assert not ending.errors
    return ending.models, traffic


def scores(model, examples):
    return LocalScorer(model).run(examples.matrix(model.manifest.inputs))


def assert_nobody_has_a_model(ending, text):
    assert not ending.models
    for name in ("coordinator", "north", "south"):
        assert isinstance(ending.errors[name], FederationError)
        assert text in str(ending.errors[name])


def test_the_joint_model_ranks_nearly_as_well_as_the_true_risk(flow, books, recorded):
    model = recorded[0]["north"]
    new, risks = applicants(flow, 9, 5000)
    assert new.summarise(scores(model, new))["auc"] > new.summarise(risks)["auc"] - 0.025
    assert model.manifest.training.events == sum(map(len, books))
    assert model.manifest.training.bad == sum(book.is_bad.sum() for book in books)


def test_each_party_gets_the_same_order_at_the_level_of_its_own_book(flow, books, recorded):
    models = recorded[0]
    for name, book in zip(NAMES, books, strict=True):
        assert scores(models[name], book).mean() == pytest.approx(book.bad_share, abs=0.002)
    north, west = (scores(models[name], books[2]) for name in ("north", "west"))
    assert north.mean() > 1.2 * west.mean()
    assert np.diff(west[np.argsort(north)]).min() > -1e-6


def test_the_score_moves_only_as_declared(books, recorded):
    model = recorded[0]["south"]
    names = [item.name for item in model.manifest.inputs]
    for name, direction, most in (("income", -1, 2e5), ("age_days", 1, 1e9)):
        matrix = books[0].matrix(model.manifest.inputs)[:100].repeat(50, axis=0)
        matrix[:, names.index(name)] = np.tile(np.linspace(0, most, 50), 100)
        steps = np.diff(LocalScorer(model).run(matrix).reshape(100, 50)) * direction
        assert steps.min() > -1e-6
        assert name != "income" or steps.max() > 0.01


def test_the_traffic_holds_no_row(books, recorded):
    decoded = [msgspec.msgpack.decode(content[4:]) for content in recorded[1]]
    masked = [message["numbers"] for message in decoded if message["type"] == "Masked"]
    plain = [message for message in decoded if message["type"] != "Masked"]
    found = set(scalars(plain))
    assert {"income", "a", "b", "c"} <= found  # The search does see what is sent.
    assert "lighthouse keeper" not in found
    words = np.frombuffer(b"".join(masked), "<u8")
    for book in books:
        assert found.isdisjoint(book.events.ids)
        for name in ("income", "debt", "age_days"):
            values = book.events.columns[name][~np.isnan(book.events.columns[name])]
            assert found.isdisjoint(values.tolist())
            assert not np.isin(words[::7], values.view("<u8")).any()
    # An unmasked count or sum would be a small number, and raw values would skew the bytes.
    assert np.abs(words.view("<i8")).min() > 2**20
    shares = np.bincount(words.view(np.uint8)) / words.nbytes
    assert shares * 256 == pytest.approx(1, abs=0.05)


def scalars(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from scalars(item)
    else:
        yield value


def at_the_twentieth_sum(act):
    sums = []

    def tamper(link, message):
        if isinstance(message, messages.Masked):
            sums.append(message)
            if len(sums) == 20:
                return act(link, message)
        return Link.send(link, message)

    return tamper


def send_noise(link, message):
    Link.send(link, messages.Masked(np.random.default_rng(0).bytes(len(message.numbers))))


def add_a_row_to_one_bin(link, message):
    numbers = np.frombuffer(message.numbers, "<i8").copy()
    numbers[-1:] += messages.UNIT
    Link.send(link, messages.Masked(numbers.tobytes()))


@pytest.mark.parametrize(
    ("act", "text"),
    [
        (lambda link, _: link.close(), "west dropped out"),
        (
            lambda link, _: Link.send(link, messages.Masked(b"12345678")),
            "west sent nonsense: a sum",
        ),
        (lambda link, _: Link.send(link, messages.Done()), "west sent nonsense: Done in place"),
        (lambda link, _: Link.send(link, {"type": "Rows"}), "west sent nonsense: an unreadable"),
        (send_noise, "a party sent nonsense: the masks did not cancel"),
        (add_a_row_to_one_bin, "a party sent nonsense: the columns of a histogram"),
    ],
)
def test_a_party_that_fails_midway_ends_it_for_all(tmp_path, flow, books, act, text):
    ending = Federation(tmp_path, flow).train(books, at_the_twentieth_sum(act))
    assert_nobody_has_a_model(ending, text)


def test_a_silent_party_is_named(tmp_path, flow, books, monkeypatch):
    receive = Link.receive

    def impatiently(link, expected, *limit):
        if link.peer == "west" and expected is messages.Masked:
            link.timeout_s = 0.05
        return receive(link, expected, *limit)

    def keep_quiet(link, message):
        if not isinstance(message, messages.Masked):
            Link.send(link, message)

    monkeypatch.setattr(Link, "receive", impatiently)
    ending = Federation(tmp_path, flow).train(books, keep_quiet)
    assert_nobody_has_a_model(ending, "west did not answer within 0.05 s")


def test_members_that_never_come_are_named(tmp_path, flow):
    ending = Federation(tmp_path, flow).train([], timeout_s=0.01)
    assert "north, south, west did not join" in str(ending.errors["coordinator"])


def test_a_party_whose_labels_mean_the_opposite_stops_every_registration(tmp_path, flow, books):
    small = books[2].sample(500)
    ending = Federation(tmp_path, flow).train([*books[:2], replace(small, is_bad=~small.is_bad)])
    assert not ending.models
    assert "west stopped: on this party's held-out events" in str(ending.errors["coordinator"])


def test_a_party_that_spells_a_category_its_own_way_is_pointed_out(tmp_path, flow, books, capsys):
    west, _ = applicants(flow, 2, 500)
    jobs = west.events.columns["job"]
    jobs[:] = [job and job.upper() for job in jobs]
    assert not Federation(tmp_path, flow).train([*books[:2], west]).errors
    assert "job: no other party names any value of west," in capsys.readouterr().err


def test_a_party_with_other_fields_is_told_which(tmp_path, flow, books):
    federation = Federation(tmp_path, flow)
    _, other = flow_with(tmp_path, "{exclude: [debt], monotone: {age_days: up}}")
    terms = terms_of(other, federation.terms.members, None)
    federation.parties["west"] = replace(federation.parties["west"], terms=terms)
    text = "west has other inputs: it lacks debt; it has another type, definition or monotone "
    assert_nobody_has_a_model(federation.train(books), f"{text}direction for income")


def test_a_party_that_wants_privacy_never_trains_without_it(tmp_path, flow, books):
    federation = Federation(tmp_path, flow)
    terms = terms_of(flow, federation.terms.members, Budget(1, 1e-6))
    federation.parties["west"] = replace(federation.parties["west"], terms=terms)
    assert_nobody_has_a_model(federation.train(books), "west asks for epsilon 1 and delta 1e-06")


def test_strangers_are_turned_away_and_the_members_go_on(tmp_path, flow, books):
    federation = Federation(tmp_path, flow)
    stranger = replace(federation.parties["north"], key=Ed25519PrivateKey.generate())
    (tmp_path / "other").mkdir()
    other_authority, _ = loopback_certificate(tmp_path / "other")

    def call():
        with socket.create_connection(federation.listener.getsockname()) as plain:
            plain.sendall(b"GET / HTTP/1.1\r\n\r\n")
        with pytest.raises(FederationError, match="is not trusted"):
            connect(federation.address, other_authority, 60)
        by_another_name = federation.address.replace("127.0.0.1", "localhost")
        with pytest.raises(FederationError, match=r"Hostname mismatch.*made for localhost"):
            connect(by_another_name, federation.certificate, 60)
        with pytest.raises(FederationError, match="the key is not a member's"):
            stranger.take_part(federation.link(), OwnRows.of(flow, books[0], False), 0.7)

    assert sorted(federation.train(books, first=call).models) == list(NAMES)


def test_a_coordinator_cannot_put_its_own_key_into_the_masks(tmp_path, flow, books, monkeypatch):
    def forged(hellos):
        swapped = msgspec.structs.replace(hellos[-1], mask_key=Masks("west").public_key)
        return messages.Roll([*hellos[:-1], swapped])

    monkeypatch.setattr(gathering, "Roll", forged)
    ending = Federation(tmp_path, flow).train(books)
    assert "a key for west that west did not sign" in str(ending.errors["north"])
    assert not ending.models


def test_with_a_budget_every_release_is_paid_for_and_the_model_says_so(tmp_path, flow, monkeypatch):
    paid, sent, pay = [], [], Tallies._pay

    def note_payment(tallies, sensitivity, share):
        noise = pay(tallies, sensitivity, share)
        paid.append((sensitivity / noise) ** 2)
        return noise

    def note_message(link, message):
        sent.append(type(message).__name__)
        Link.send(link, message)

    monkeypatch.setattr(Tallies, "_pay", note_payment)
    budget = Budget(8, 1e-6)
    books = [applicants(flow, seed, 3000)[0] for seed in range(3)]
    model = Federation(tmp_path, flow, budget).train(books, note_message).models["north"]
    releases = [name for name in sent if name not in ("Hello", "Done")]
    assert len(paid) == 3 * len(releases)
    assert sum(paid) / 3 == pytest.approx(budget.noise(1, 1) ** -2)
    assert (model.manifest.metrics["epsilon"], model.manifest.metrics["delta"]) == (8, 1e-6)
    new, _ = applicants(flow, 9, 3000)
    assert new.summarise(scores(model, new))["auc"] > 0.8
