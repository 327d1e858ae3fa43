"""One TLS connection between the coordinator and a party, which carries whole messages."""

import socket
import ssl
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

import msgspec

from riskstream.core.errors import InputError
from riskstream.models.federation.messages import AnyMessage, FederationError, Message, Stop

Expected = TypeVar("Expected", bound=Message)
MOST_BYTES = 64 * 2**20
_DECODER = msgspec.msgpack.Decoder(AnyMessage)
_LONGEST_REASON = 1000


class Link:
    """Sends and receives messages, each as its length in four bytes and then MessagePack."""

    def __init__(self, connection: ssl.SSLSocket, peer: str, timeout_s: float) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection = connection
        self.peer, self.timeout_s = peer, timeout_s
        self.transcript = b""
        """A hash of every message that was received."""

    def send(self, message: Message) -> None:
        content = msgspec.msgpack.encode(message)
        try:
            self._connection.settimeout(self.timeout_s)
            self._connection.sendall(len(content).to_bytes(4) + content)
        except OSError as error:
            raise self._lost(error) from None

    def receive(self, expected: type[Expected], most_bytes: int = MOST_BYTES) -> Expected:
        """The next message. Raises FederationError if it is late, damaged or of another kind."""
        deadline = time.monotonic() + self.timeout_s
        size = int.from_bytes(self._read(4, deadline))
        if size > most_bytes:
            raise self.nonsense(f"a message of {size:,} bytes, where {most_bytes:,} is the limit")
        content = self._read(size, deadline)
        try:
            message = _DECODER.decode(content)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self.nonsense(f"an unreadable message ({str(error)[:200]})") from None
        if isinstance(message, Stop):
            raise FederationError(f"{self.peer} stopped: {message.why[:_LONGEST_REASON]}")
        if not isinstance(message, expected):
            raise self.nonsense(f"{type(message).__name__} in place of {expected.__name__}")
        self.transcript = sha256(self.transcript + content).digest()
        return message

    def nonsense(self, what: str) -> FederationError:
        return FederationError(f"{self.peer} sent nonsense: {what}")

    def close(self, failure: BaseException | None = None) -> None:
        """Ends the connection. Of a failure, the peer hears only what is safe to tell."""
        if failure:
            is_safe = isinstance(failure, FederationError)
            self.timeout_s = 1
            with suppress(FederationError):
                self.send(Stop(str(failure) if is_safe else "it failed; its own output says why"))
        self._connection.close()

    def _read(self, size: int, deadline: float) -> bytearray:
        content = bytearray(size)
        rest = memoryview(content)
        try:
            while rest:
                self._connection.settimeout(max(deadline - time.monotonic(), 0.001))
                if not (count := self._connection.recv_into(rest)):
                    raise ConnectionResetError
                rest = rest[count:]
        except OSError as error:
            raise self._lost(error) from None
        return content

    def _lost(self, error: OSError) -> FederationError:
        if isinstance(error, TimeoutError):
            return FederationError(
                f"{self.peer} did not answer within {self.timeout_s:g} s; if it is only slow, "
                "start again with a longer --timeout"
            )
        return FederationError(f"{self.peer} dropped out; start again when it is back")


def connect(address: str, authority: Path | None, timeout_s: float) -> Link:
    """A party's link to the coordinator, whose certificate must be valid for the host."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise InputError(f"--coordinator {address}: give it as HOST:PORT")
    host = host.strip("[]")
    try:
        context = ssl.create_default_context(cafile=authority)
    except OSError:
        raise InputError(f"--ca {authority} holds no PEM certificate") from None
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    try:
        with socket.create_connection((host, int(port)), timeout_s) as plain:
            connection = context.wrap_socket(plain, server_hostname=host)
    except ssl.SSLCertVerificationError as error:
        raise FederationError(
            f"the certificate of {address} is not trusted ({error.verify_message}); it must be "
            f"in date, made for {host}, and from a public authority or the one in --ca"
        ) from None
    except OSError as error:
        raise FederationError(
            f"cannot reach the coordinator at {address} ({error.strerror or error}); "
            "check that 'riskstream federation serve' is waiting there"
        ) from None
    return Link(connection, "the coordinator", timeout_s)


def server_context(certificate: Path, key: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    try:  # With no password at all, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(certificate, key, "")
    except OSError:
        raise InputError(
            f"{certificate} and {key} are not a PEM certificate and its unencrypted key"
        ) from None
    return context


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from None
