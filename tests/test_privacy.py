import re

import pytest

from riskstream.errors import InputError
from riskstream.privacy import (
    KEY_VARIABLE,
    CardHasher,
    is_card_number,
    is_secret_name,
    load_card_hasher,
    mask_long_numbers,
)

CARD = "4111111111111111"


def test_a_card_has_one_hash_per_key_however_it_is_written():
    hasher = CardHasher(b"one key")
    token = hasher(CARD)
    assert re.fullmatch(rf"card_{hasher.key_id}_[0-9a-f]{{24}}", token)
    assert hasher("4111 1111 1111 1111") == hasher("4111-1111-1111-1111") == hasher(token) == token
    assert CardHasher(b"another key")(CARD)[-24:] != token[-24:]


def test_the_key_is_made_once_and_only_its_owner_can_read_it(tmp_path):
    file = tmp_path / "card.key"
    assert load_card_hasher(lambda: file)(CARD) == load_card_hasher(lambda: file)(CARD)
    assert file.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("variable", "problem"),
    [(KEY_VARIABLE, "at least 16"), (f"{KEY_VARIABLE}_FILE", "cannot read")],
)
def test_a_short_or_absent_key_is_refused(tmp_path, monkeypatch, variable, problem):
    monkeypatch.setenv(variable, "nothing")
    with pytest.raises(InputError, match=problem):
        load_card_hasher(lambda: tmp_path / "card.key")


def test_secrets_are_known_by_name_but_the_results_of_checking_them_are_not_secret():
    secrets = ["cvv", "card.CVC2", "cardCVV", "cardcvv", "Security Code", "pin_block", "cvv_2"]
    others = ["shipping", "pin_code", "card.checks.cvc_check", "cvvResult", "password_changed"]
    assert list(filter(is_secret_name, secrets + others)) == secrets


def test_a_card_number_needs_its_check_digit():
    assert is_card_number("3782 822463 10005")
    assert not is_card_number("4111111111111112")


def test_long_numbers_are_masked_and_amounts_and_dates_are_not():
    text = f"{CARD}, 4111 1111 1111 1111, 1200.50 on 2025-03-01"
    assert mask_long_numbers(text) == "[hidden], [hidden], 1200.50 on 2025-03-01"
