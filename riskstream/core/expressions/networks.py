"""Testing whether IP addresses are in written-out networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_interface
from socket import AF_INET, AF_INET6, inet_ntop, inet_pton

import numpy as np

from riskstream.core.columns import Numbers, Texts, factorize
from riskstream.core.expressions.expression import ExpressionError

_IPV4_MAPPED = 0xFFFF
"""What stands before the last 32 bits of an IPv4 address in IPv6 form."""


@dataclass(frozen=True)
class Networks:
    """The test of whether an address is in any of some networks."""

    networks: tuple[IPv4Network | IPv6Network, ...]

    @classmethod
    def checked(cls, written: Sequence[str]) -> "Networks":
        return cls(tuple(map(_read_network, written)))

    def __call__(self, column: Texts) -> Numbers:
        places, values = factorize(column.tolist())
        found = NetworkIndex([self]).find([own if isinstance(own, str) else "" for own in values])
        return np.array([np.nan if own is None else bool(own) for own in found], float)[places]


def _read_network(text: str) -> IPv4Network | IPv6Network:
    try:
        written = ip_interface(text.strip())
    except ValueError:
        raise ExpressionError(
            f"'{text}' is not a network; write it like '192.0.2.0/24' or '2001:db8::/32', and "
            "several as a list"
        ) from None
    network = written.network
    first = int(network.network_address)
    if int(written.ip) != first:
        raise ExpressionError(
            f"'{text}' is not the start of a network; write '{network}', or '{written.ip}' for "
            "that address alone"
        )
    if first >> 32 == _IPV4_MAPPED:
        return IPv4Network((first & 0xFFFFFFFF, network.prefixlen - 96))
    return network


def _read_address(text: str) -> tuple[int, int] | None:
    """An address's version and number. This takes a tenth of the time that `ipaddress` does."""
    text = text.strip()
    try:
        if ":" not in text:
            packed = inet_pton(AF_INET, text)
            # Some systems accept leading zeros, which others read as octal.
            return (4, int.from_bytes(packed)) if inet_ntop(AF_INET, packed) == text else None
        number = int.from_bytes(inet_pton(AF_INET6, text.partition("%")[0]))
    except (OSError, ValueError):
        return None
    return (4, number & 0xFFFFFFFF) if number >> 32 == _IPV4_MAPPED else (6, number)


class NetworkIndex:
    """Many tests for networks, which cost an address a look-up for each length of prefix at
    most.
    """

    def __init__(self, tests: Sequence[Networks]) -> None:
        self._owners: dict[int, dict[int, dict[int, list[int]]]] = {4: {}, 6: {}}
        """The places of the tests, by version, by the number of host bits, and by prefix."""
        networks = [network for test in tests for network in test.networks]
        self._widest: dict[int, tuple[int, set[int]]] = {}
        """By version, the most host bits, and what is left of each network without them."""
        for version in self._owners:
            own = [network for network in networks if network.version == version]
            shift = max((network.max_prefixlen - network.prefixlen for network in own), default=0)
            self._widest[version] = shift, {int(network[0]) >> shift for network in own}
        for place, test in enumerate(tests):
            for network in test.networks:
                shift = network.max_prefixlen - network.prefixlen
                prefixes = self._owners[network.version].setdefault(shift, {})
                prefixes.setdefault(int(network.network_address) >> shift, []).append(place)

    def find(self, values: Sequence[str]) -> Sequence[Sequence[int] | None]:
        """For each value, the places of the tests that it passes, or None if it is no address."""
        return [address and self._passed(*address) for address in map(_read_address, values)]

    def _passed(self, version: int, number: int) -> Sequence[int]:
        widest, near = self._widest[version]
        if number >> widest not in near:
            return ()
        places: list[int] = []
        for shift, prefixes in self._owners[version].items():
            if number >> shift in prefixes:
                places += prefixes[number >> shift]
        return places
