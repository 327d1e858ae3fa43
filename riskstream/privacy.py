"""Keeping card numbers and secrets out of everything that is stored or shown."""

import os
import re
import secrets
import tempfile
from collections.abc import Callable
from hashlib import blake2b
from pathlib import Path

from riskstream.errors import InputError

KEY_VARIABLE = "RISKSTREAM_CARD_KEY"
_MIN_KEY_LENGTH = 16
_TOKEN = re.compile(r"card_[0-9a-f]{6}_[0-9a-f]{24}")
_SPACED_DIGITS = re.compile(r"[0-9][0-9 -]{11,30}")
_LONG_DIGITS = re.compile(r"[0-9](?:[ .-]?[0-9]){11,}")
_SECRET_NAME = re.compile(
    r"(^|_)((card|cc)?cv[vcn]2?|csc|pin(?!_?code)|pin_?block|track_?[12]|track_?data|password"
    r"|passcode|security_?code|card_verification_(value|code))(?=_|$)"
    # How a secret was checked, as in cvc_check, is a fraud signal and no secret.
    r"(?!(_2)?_(check|result|match|response|status|present|verified|changed|attempts)(_|$))"
)


class CardHasher:
    """Turns a card number into `card_<key id>_<keyed hash>`.

    The hash is keyed because card numbers are few enough to be guessed from a plain one.
    """

    def __init__(self, secret: bytes) -> None:
        self._key = blake2b(secret, digest_size=32).digest()
        self.key_id = blake2b(b"key id", key=self._key, digest_size=3).hexdigest()

    def __call__(self, card: str) -> str:
        # A hash copied from an audit record into a block list or a file names the same card.
        if card.startswith("card_") and _TOKEN.fullmatch(card):
            return card
        if not card.isdigit() and _SPACED_DIGITS.fullmatch(card):
            card = card.replace(" ", "").replace("-", "")
        digest = blake2b(card.encode(), key=self._key, digest_size=12).hexdigest()
        return f"card_{self.key_id}_{digest}"


def load_card_hasher(default_file: Callable[[], Path]) -> CardHasher:
    """The key comes from the environment, else from the default file, made on first use."""
    if secret := os.environ.get(KEY_VARIABLE):
        origin = KEY_VARIABLE
    else:
        if named := os.environ.get(f"{KEY_VARIABLE}_FILE"):
            key_file = Path(named)
        elif not (key_file := default_file()).exists():
            _create_key(key_file)
        try:
            secret, origin = key_file.read_text(errors="replace"), str(key_file)
        except OSError as error:
            raise InputError(f"cannot read the card key {key_file}: {error.strerror}") from None
    if len(secret.strip()) < _MIN_KEY_LENGTH:
        raise InputError(f"{origin}: the card key needs at least {_MIN_KEY_LENGTH} characters")
    return CardHasher(secret.strip().encode())


def _create_key(key_file: Path) -> None:
    # Linking is atomic and refuses to replace, so workers that start together share one key.
    with tempfile.NamedTemporaryFile("w", dir=key_file.parent) as draft:
        draft.write(secrets.token_hex(32) + "\n")
        draft.flush()
        try:
            os.link(draft.name, key_file)
        except FileExistsError:
            return


def words_of(name: str) -> str:
    """`cardCVV`, `card.cvv` and `Card CVV` are all `card_cvv`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(words_of(name)))


def is_card_number(text: str) -> bool:
    """Whether the text has a card number's length, first digits and Luhn check digit."""
    digits = text.replace(" ", "").replace("-", "")
    if not re.fullmatch(r"(2[2-7]|[3-6][0-9])[0-9]{11,17}", digits):
        return False
    weighted = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits)))
    return sum(value - 9 if value > 9 else value for value in weighted) % 10 == 0


def mask_long_numbers(text: str) -> str:
    """Hides every run of digits that is long enough to be a card number."""
    return _LONG_DIGITS.sub("[hidden]", text)


def hash_card_numbers(text: str, hash_card: CardHasher) -> str:
    """The text with each card number in it replaced by its hash."""
    return _LONG_DIGITS.sub(lambda n: hash_card(n[0]) if is_card_number(n[0]) else n[0], text)


def without_password(address: str) -> str:
    return re.sub(r"(^|(?<=//))[^/].*@|\?.*", "", address)
