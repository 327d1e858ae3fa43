"""The rule functions for email and IP addresses: `domain`, `subnet` and `in_network`."""

import re
import unicodedata
from collections.abc import Callable
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address

from riskstream.core.columns import Texts, factorize, texts
from riskstream.core.expressions.expression import Kind
from riskstream.core.expressions.functions.registry import RuleFunction, register_function
from riskstream.core.expressions.networks import Networks

# A label has no dot, so a text splits into labels in one way only, and matching takes linear time.
_LABEL = r"""[^\s@.,;:<>()\[\]\\/"'?#*]+"""
_EMAIL = re.compile(rf"[^\s@<>,;]+@((?:{_LABEL}\.)+(?![0-9]){_LABEL})\.?")
_IPV4_BITS, _IPV6_BITS = range(1, 33), range(1, 129)
_IPV4_PREFIX, _IPV6_PREFIX = 24, 48
"""In each version, the smallest network that is routed across the internet."""


def _of_each(read: Callable[[str], str | None], column: Texts) -> Texts:
    """`read` of each value that is present. Equal values are read once."""
    places, values = factorize(column.tolist())
    return texts([read(value.strip()) if value else None for value in values])[places]


def _domain(email: str) -> str | None:
    found = _EMAIL.fullmatch(email)
    return unicodedata.normalize("NFC", found[1].lower()) if found else None


def _subnet(text: str, ipv4_bits: int, ipv6_bits: int) -> str | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped is None:
            return str(IPv6Network((int(address), ipv6_bits), strict=False))
        address = address.ipv4_mapped
    return str(IPv4Network((int(address), ipv4_bits), strict=False))


def _subnets(column: Texts, bits: int = _IPV4_PREFIX, ipv6_bits: int | None = None) -> Texts:
    """Each address's network, such as 192.0.2.0/24.

    A single length is for one version only, since the /24 of an IPv6 address is a whole provider.
    """
    if ipv6_bits is None:
        bits, ipv6_bits = (bits, _IPV6_PREFIX) if bits in _IPV4_BITS else (_IPV4_PREFIX, bits)
    return _of_each(lambda text: _subnet(text, bits, ipv6_bits), column)


register_function(
    RuleFunction(
        "domain",
        (Kind.TEXT,),
        lambda emails: _of_each(_domain, emails),
        Kind.TEXT,
        yields_to_plugin=True,
        failure="domain was given something that is not an email address",
    )
)
register_function(
    RuleFunction(
        "subnet",
        (Kind.TEXT,),
        _subnets,
        Kind.TEXT,
        options=((_IPV6_BITS,), (_IPV4_BITS, _IPV6_BITS)),
        yields_to_plugin=True,
        failure="subnet was given something that is not an IP address",
    )
)
register_function(
    RuleFunction(
        "in_network",
        (Kind.TEXT, Kind.TEXT),
        None,
        Kind.TRUTH,
        yields_to_plugin=True,
        failure="in_network was given something that is not an IP address",
        read_targets=Networks.checked,
    )
)
