"""Telling the hosts that are this machine, to which a request needs no TLS."""

import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def is_private_channel(url: str) -> bool:
    """Whether what is sent to a URL is encrypted, or stays on the machine."""
    with suppress(ValueError):
        parts = urlsplit(url)
        host = parts.hostname or ""
        is_local = parts.scheme == "http" and is_loopback(host)
        return bool(host) and parts.port != 0 and (parts.scheme == "https" or is_local)
    return False
