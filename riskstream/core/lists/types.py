"""The types of list. Each checks an entry, and turns entries and events' values into keys."""

import ipaddress
import re
import socket
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from riskstream.core.expressions.expression import DETAILS, Kind
from riskstream.core.names import plain_name
from riskstream.core.personal_details import hash_detail
from riskstream.core.privacy import KEYED_HASH, digits_of, has_long_number, hash_card_numbers
from riskstream.core.readers.fields.values import UnreadableError, read_identity

MAX_LENGTH = 256
Values = Sequence[str | None]
_CARD_PREFIX = re.compile(r"((?:[0-9] ?){4,8})\*+")
_CARD_DIGITS = range(12, 20)
_TOKEN = "token:"
_DOMAIN = r"[^\s@*,;<>()./]+(?:\.[^\s@*,;<>()./]+)+"
_WHOLE_DOMAIN = re.compile(rf"\*?@({_DOMAIN})")
_ADDRESS = re.compile(rf"[^\s@*,;<>()]+@{_DOMAIN}")
_IPV4_WILDCARD = re.compile(r"((?:[0-9]{1,3}\.){1,3})\*(?:\.\*)*")
_IPV6_SHAPES = 100
"""A network's shape is one more than its prefix length, and for IPv6 this much more again."""
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"


class EntryKey(NamedTuple):
    """An entry in the form in which it is stored and matched."""

    key: str
    shape: int = 0
    """Zero for one value. Patterns that are looked for in the same way share another number."""
    label: str = ""
    """What people are shown, if the key is a hash."""


@dataclass(frozen=True)
class ListType:
    """A list of texts, which match whatever their case and spacing. The other types extend it."""

    name: str
    hash_card: Callable[[str], str]
    calling_code: str = ""

    holds: ClassVar[str] = "text"

    @property
    def kinds(self) -> frozenset[Kind]:
        """The kinds of value that can be looked up."""
        return frozenset({Kind.TEXT})

    def parse(self, text: str) -> list[EntryKey]:
        """The keys of an entry as somebody wrote it. Raises a ValueError that says what is
        wrong.
        """
        text = text.strip().strip("\ufeff\u200b")
        if len(text) > MAX_LENGTH or len(text.splitlines()) > 1:
            raise ValueError(f"an entry is one line of up to {MAX_LENGTH} characters")
        if odd := next((c for c in text if not c.isprintable() and not c.isspace()), None):
            raise ValueError(f"an entry holds the invisible character U+{ord(odd):04X}")
        try:
            cleaned = read_identity(text)
        except UnreadableError as error:
            raise ValueError(str(error)) from None
        if not text or (cleaned is None and self.name != "text"):
            raise ValueError(f"'{text}' is not {self.holds}")
        return self._parse(cleaned or text)

    def key_of(self, value: str) -> str | None:
        """The key of an event's own value, which is never taken for a pattern."""
        return " ".join(unicodedata.normalize("NFKC", value).casefold().split())

    def key_to_add(self, value: str, is_pattern: bool) -> str | None:
        """The key that a rule adds. `is_pattern` if the value is from `subnet` or `domain`."""
        return self.key_of(value)

    def probes(self, values: Values, groups: Values, shapes: Collection[int]) -> Iterator[Values]:
        """The keys to look for, one for each value: its own first, and then those of patterns."""
        yield [value and self.key_of(value) for value in values]

    def _parse(self, text: str) -> list[EntryKey]:
        if "*" in (text[0], text[-1]):
            raise ValueError(
                f"'{text}' looks like a pattern, but texts are compared whole; use starts_with, "
                "ends_with or matches in a rule"
            )
        return [EntryKey(str(self.key_of(hash_card_numbers(text, self.hash_card))))]


class CardType(ListType):
    """A list of card numbers or tokens, which are hashed, and of issuers' prefixes."""

    holds = "a card"

    @property
    def kinds(self) -> frozenset[Kind]:
        return frozenset({Kind.CARD})

    def key_of(self, value: str) -> str | None:
        return value

    def probes(self, values: Values, groups: Values, shapes: Collection[int]) -> Iterator[Values]:
        yield values
        for length in sorted(shapes, reverse=True):
            yield [group and f"{group[:length]}*" for group in groups]

    def _parse(self, text: str) -> list[EntryKey]:
        if prefix := _CARD_PREFIX.fullmatch(text):
            digits = digits_of(prefix[1])
            return [EntryKey(f"{digits}*", len(digits))]
        if KEYED_HASH.fullmatch(text) and text.startswith("card_"):
            return [EntryKey(text)]
        if text.startswith(_TOKEN):
            text = text.removeprefix(_TOKEN).strip()
        else:
            self._check(text)
        label = f"…{text[-4:]}" if has_long_number([text]) else text
        return [EntryKey(self.hash_card(text), 0, label)]

    def _check(self, text: str) -> None:
        """Refuses what would be hashed to something that no card has."""
        digits, has_letters = digits_of(text), any(map(str.isalpha, text))
        unless_token = f"; if it is a token, write {_TOKEN} before it"
        if re.search(r"[*•]|[0-9 -][xX]{4}", text):
            raise ValueError(
                "a masked number names no card; write it in full, or a prefix: 411111*"
            )
        if not has_letters and len(digits) > _CARD_DIGITS[-1]:
            raise ValueError(
                f"it is too long for one card, so put each on its own line{unless_token}"
            )
        if not has_letters and len(digits) in _CARD_DIGITS:
            if self.hash_card(text) != self.hash_card(digits):
                raise ValueError(f"its digits are not grouped as a card's are{unless_token}")
        elif re.search(r"[\s,;|]", text) or not re.search(r"[\d_-]", text):
            raise ValueError(f"it is not one card number, and nothing else{unless_token}")
        elif re.fullmatch(r"[2-6]([0-9]{5}|[0-9]{7})", text):
            raise ValueError(f"for all the cards that begin so, write {text}*{unless_token}")


class InferredCardType(CardType):
    """An untyped list with issuers' prefixes. Its other members are cards however they look."""

    def parse(self, text: str) -> list[EntryKey]:
        return self._parse(text) if is_card_prefix(text) else [EntryKey(self.hash_card(text))]


class DetailType(ListType):
    """A list of phone numbers, postal addresses or accounts, hashed as a flow's `hashed` are."""

    holds = "a value of the list's type"

    @property
    def kinds(self) -> frozenset[Kind]:
        return frozenset({Kind.TEXT, DETAILS[self.name]})

    def key_of(self, value: str) -> str | None:
        return hash_detail(self.name, value, self.calling_code, self.hash_card)

    def _parse(self, text: str) -> list[EntryKey]:
        is_hash = KEYED_HASH.fullmatch(text)
        if "*" in text or not (key := self.key_of(text)) or (is_hash and key != text):
            raise ValueError(f"'{text}' is not {DETAILS[self.name].value}")
        if self.name == "phone" and not is_hash and len(digits_of(text)) > 19:
            raise ValueError("it is too long for one phone number, so put each on its own line")
        return [EntryKey(key, 0, "" if is_hash else hash_card_numbers(text, self.hash_card))]


class EmailType(DetailType):
    """A list of e-mail addresses, and of whole domains."""

    holds = "an email address"

    def key_to_add(self, value: str, is_pattern: bool) -> str | None:
        return f"*@{email_domain(f'@{value}')}" if is_pattern else self.key_of(value)

    def probes(self, values: Values, groups: Values, shapes: Collection[int]) -> Iterator[Values]:
        yield from super().probes(values, groups, shapes)
        if shapes:
            domains = (g or (v and email_domain(v)) for v, g in zip(values, groups, strict=True))
            yield [domain and f"*@{domain}" for domain in domains]

    def _parse(self, text: str) -> list[EntryKey]:
        if _WHOLE_DOMAIN.fullmatch(text):
            return [EntryKey(f"*@{email_domain(text)}", 1)]
        if not _ADDRESS.fullmatch(text) and not KEYED_HASH.fullmatch(text):
            raise ValueError(
                f"'{text}' is not one email address; for a whole domain, write *@example.com"
            )
        return super()._parse(text)


class NetworkType(ListType):
    """A list of IP addresses and networks, of either version."""

    holds = "an IP address"

    def key_of(self, value: str) -> str | None:
        address = _read_address(value)
        return address and _network_key(*address)

    def key_to_add(self, value: str, is_pattern: bool) -> str | None:
        # Otherwise one event that gave 0.0.0.0/0 as its address would block everybody.
        return self.key_of(value) if is_pattern or "/" not in value else None

    def probes(self, values: Values, groups: Values, shapes: Collection[int]) -> Iterator[Values]:
        addresses = [_read_address(value) if value else None for value in values]
        yield [address and _network_key(*address) for address in addresses]
        for shape in sorted(shapes, reverse=True):
            size, length = (
                (16, shape - _IPV6_SHAPES - 1) if shape > _IPV6_SHAPES else (4, shape - 1)
            )
            yield [
                _network_key(own[0], length)
                if own and len(own[0]) == size and length <= own[1]
                else None
                for own in addresses
            ]

    def _parse(self, text: str) -> list[EntryKey]:
        keys = (str(self.key_of(str(network))) for network in _networks(text))
        return [EntryKey(key, shape_of(key)) for key in keys]


class NameType(ListType):
    """A list of the names of people or firms, which also match when they are only alike."""

    holds = "a name"

    def key_of(self, value: str) -> str | None:
        return plain_name(value) or None

    def _parse(self, text: str) -> list[EntryKey]:
        text = hash_card_numbers(text, self.hash_card)
        if not any(map(str.isalpha, text)):
            raise ValueError(f"'{text}' is not a name")
        return [EntryKey(plain_name(text), 0, text)]


LIST_TYPES: dict[str, type[ListType]] = {
    "card": CardType,
    "network": NetworkType,
    "email": EmailType,
    "text": ListType,
    "name": NameType,
    **dict.fromkeys(("phone", "address", "account"), DetailType),
}


def shape_of(key: str) -> int:
    """The shape of a network's or a whole domain's key. It is zero for any other."""
    if "/" in key and (address := _read_address(key)):
        packed, length = address
        return length + 1 + _IPV6_SHAPES * (len(packed) == 16)
    return int(key.startswith("*@"))


def is_card_prefix(text: str) -> bool:
    return text.endswith("*") and bool(_CARD_PREFIX.fullmatch(text))


def is_whole_domain(text: str) -> bool:
    return text.startswith(("*@", "@")) and bool(_WHOLE_DOMAIN.fullmatch(text))


def email_domain(address: str) -> str | None:
    """What follows the last @, in lower case."""
    _, at, domain = address.rpartition("@")
    return unicodedata.normalize("NFKC", domain).casefold().strip(" .") if at else None


def _read_address(text: str) -> tuple[bytes, int] | None:
    """The bytes and the prefix length of an address, or of a network such as `subnet` gives."""
    address, _, length = text.strip().partition("/")
    try:
        packed = socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)
        bits = int(length) if length else 8 * len(packed)
    except (OSError, ValueError):
        return None
    if packed.startswith(_IPV4_IN_IPV6) and bits >= 96:
        packed, bits = packed[12:], bits - 96
    return (packed, bits) if 0 <= bits <= 8 * len(packed) else None


def _network_key(packed: bytes, length: int) -> str:
    family = socket.AF_INET if len(packed) == 4 else socket.AF_INET6
    if not (host_bits := 8 * len(packed) - length):
        return socket.inet_ntop(family, packed)
    first = (int.from_bytes(packed) >> host_bits << host_bits).to_bytes(len(packed))
    return f"{socket.inet_ntop(family, first)}/{length}"


def _networks(text: str) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    """The networks of an address, a CIDR block, a range, or the likes of 192.0.2.*."""
    if wildcard := _IPV4_WILDCARD.fullmatch(text):
        given = wildcard[1].count(".")
        text = f"{wildcard[1]}{'.'.join('0' * (4 - given))}/{8 * given}"
    try:
        if "-" in text:
            first, last = (ipaddress.ip_address(part.strip()) for part in text.split("-"))
            return list(ipaddress.summarize_address_range(first, last))
        if "%" in text:
            raise ValueError
        network = ipaddress.ip_network(text, strict=False)
    except (ValueError, TypeError):
        raise ValueError(
            f"'{text}' is not an IP address, a network like 192.0.2.0/24, or a range like "
            "192.0.2.10-192.0.2.20"
        ) from None
    if network.network_address != ipaddress.ip_interface(text).ip:
        address = text.partition("/")[0]
        raise ValueError(f"'{text}' could mean the network {network} or just {address}; write one")
    return [network]
