"""The coordinator's side of the connections: admitting the members, and asking them for sums."""

import math
import secrets
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from riskstream.core.columns import Numbers
from riskstream.core.errors import name_some
from riskstream.core.runtime.telemetry import note, warn
from riskstream.models.federation.links import Expected, Link
from riskstream.models.federation.masks import sum_of
from riskstream.models.federation.members import check_terms, is_from_member
from riskstream.models.federation.messages import (
    PROTOCOL,
    UNIT,
    FederationError,
    Hello,
    Invitation,
    Masked,
    Message,
    Question,
    Roll,
    Terms,
)

_GREETING_S, _POLL_S = 10, 0.2
_MOST_HELLO_BYTES = 2**20
_LARGEST_SUM = 2.0**32


@dataclass
class Parties:
    """The parties that have joined."""

    terms: Terms
    links: list[Link] = field(default_factory=list)
    hellos: list[Hello] = field(default_factory=list)

    def tell(self, message: Message) -> None:
        for link in self.links:
            link.send(message)

    def ask(self, message: Message, expected: type[Expected]) -> list[Expected]:
        """Every party's answer. All are heard out first, so that they can be told of a failure."""
        self.tell(message)
        answers, failures = [], []
        for link in self.links:
            try:
                answers.append(link.receive(expected))
            except FederationError as error:
                failures.append(str(error))
        if failures:
            raise FederationError(". ".join(failures))
        return answers

    def sum(self, question: Question, *shape: int) -> Numbers:
        """The sum of every party's answer."""
        parts = [answer.numbers for answer in self.ask(question, Masked)]
        due = 8 * math.prod(shape)
        for link, part in zip(self.links, parts, strict=True):
            if len(part) != due:
                raise link.nonsense(f"a sum of {len(part):,} bytes in place of {due:,}")
        total = sum_of(parts).reshape(shape) / UNIT
        if np.abs(total).max(initial=0) > _LARGEST_SUM:
            raise _impossible("the masks did not cancel")
        return total

    def require(self, holds: object, otherwise: str) -> None:
        """Checks what is true of any real rows' sums. Noise breaks that, so noisy ones pass."""
        if not self.terms.budget and not holds:
            raise _impossible(otherwise)

    def noise(self, sensitivity: float, share: float) -> float:
        """The standard deviation of all parties' noise in a sum."""
        budget = self.terms.budget
        return budget.noise(sensitivity, share) * math.sqrt(len(self.links)) if budget else 0


@contextmanager
def gathered(
    listener: socket.socket,
    tls: ssl.SSLContext,
    terms: Terms,
    timeout_s: float,
    while_waiting: Callable[[], None] = lambda: None,
) -> Iterator[Parties]:
    """Waits for every member, and introduces them to each other. They hear of any failure."""
    parties, session = Parties(terms), secrets.token_bytes(32)
    deadline = time.monotonic() + timeout_s
    listener.settimeout(_POLL_S)
    failure = None
    try:
        while awaited := sorted(terms.members.keys() - {link.peer for link in parties.links}):
            while_waiting()
            if time.monotonic() > deadline:
                raise FederationError(f"{name_some(awaited)} did not join within {timeout_s:g} s")
            members = {name: terms.members[name] for name in awaited}
            if admitted := _admit(listener, tls, session, members):
                link, hello = admitted
                link.peer, link.timeout_s = hello.name, timeout_s
                parties.links.append(link)
                parties.hellos.append(hello)
                check_terms(hello, terms)
                note(f"{hello.name} has joined")
        listener.close()
        parties.tell(Roll(parties.hellos))
        yield parties
    except BaseException as error:
        failure = error
        raise
    finally:
        for link in parties.links:
            link.close(failure)


def _admit(
    listener: socket.socket, tls: ssl.SSLContext, session: bytes, awaited: dict[str, str]
) -> tuple[Link, Hello] | None:
    """The next caller, if it proves to be an awaited member. A stranger stops nothing."""
    try:
        plain, address = listener.accept()
    except (TimeoutError, ConnectionError):
        return None
    try:
        with plain:
            plain.settimeout(_GREETING_S)
            link = Link(tls.wrap_socket(plain, server_side=True), "the caller", _GREETING_S)
    except OSError as error:
        warn(f"turned away {address[0]}: no TLS connection came about ({error})")
        return None
    try:
        link.send(Invitation(PROTOCOL, session))
        hello = link.receive(Hello, _MOST_HELLO_BYTES)
        if not is_from_member(hello, session, awaited):
            raise FederationError("the key is not a member's, or that member has joined already")
    except FederationError as error:
        warn(f"turned away {address[0]}: {error}")
        link.close(error)
        return None
    return link, hello


def _impossible(why: str) -> FederationError:
    return FederationError(
        f"a party sent nonsense: {why}. The masks hide which one; train with fewer to find it"
    )
