"""Kafka's Fetch request and its answer, versions 4 to 11, for one topic.

aiokafka's own classes take several calls for each field, which costs a lone event more than
parsing it does. These have the methods that its connection uses.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from typing import Any, NamedTuple, Self

from aiokafka.errors import IncompatibleBrokerVersion

_API_KEY, _OLDEST, _NEWEST = 1, 4, 11
_NO_REPLICA, _READ_COMMITTED = -1, 1
_MAX_BYTES = 50 << 20
PARTITION_BYTES = 128 * 1024
"""What a partition gives in one fetch, before decompression. A larger batch still comes whole."""


class PartitionAnswer(NamedTuple):
    """What a leader answered for one partition."""

    partition: int
    error_code: int
    end: int
    """The last stable offset. From there on, transactions may be open."""
    aborted: Sequence[tuple[int, int]]
    """The producer and the first offset of each aborted transaction."""
    batches: bytes


class _Header(NamedTuple):
    """The header of a request, or of an answer."""

    correlation_id: int
    version: int = 0
    client_id: str = ""

    def encode(self) -> bytes:
        numbers = struct.pack(">hhi", _API_KEY, self.version, self.correlation_id)
        return numbers + _text(self.client_id)


class FetchRequest:
    """Asks for committed records from each partition's position. It is also its answer's parser."""

    def __init__(
        self, topic: str, positions: Mapping[int, int], wait_ms: int, min_bytes: int
    ) -> None:
        self._topic = topic
        self.positions = positions
        self._limits = wait_ms, min_bytes, _MAX_BYTES
        self._version = _NEWEST

    def prepare(self, versions: Mapping[int, tuple[int, int]]) -> Self:
        """Settles on the newest version that the broker knows."""
        oldest, newest = versions.get(_API_KEY, (0, 0))
        self._version = min(newest, _NEWEST)
        if self._version < max(oldest, _OLDEST):
            raise IncompatibleBrokerVersion(f"it has no Fetch of version {_OLDEST} to {_NEWEST}")
        return self

    def build_request_header(self, correlation_id: int, client_id: str) -> _Header:
        return _Header(correlation_id, self._version, client_id)

    def encode(self) -> bytes:
        version = self._version
        no_session = struct.pack(">ii", 0, -1) if version >= 7 else b""
        no_epoch = b"\xff" * 4 if version >= 9 else b""
        no_log_start = b"\xff" * 8 if version >= 5 else b""
        no_forgotten_topics = bytes(4) if version >= 7 else b""
        no_rack = _text("") if version >= 11 else b""
        pack = struct.Struct(f">i{len(no_epoch)}sq{len(no_log_start)}si").pack
        parts = [
            struct.pack(">iiiib", _NO_REPLICA, *self._limits, _READ_COMMITTED),
            no_session,
            struct.pack(">i", 1),
            _text(self._topic),
            struct.pack(">i", len(self.positions)),
            *[
                pack(n, no_epoch, at, no_log_start, PARTITION_BYTES)
                for n, at in self.positions.items()
            ],
            no_forgotten_topics,
            no_rack,
        ]
        return b"".join(parts)

    def parse_response_header(self, answer: BytesIO) -> _Header:
        return _Header(*_read(">i", answer))

    @property
    def RESPONSE_TYPE(self) -> Self:  # noqa: N802
        return self

    def decode(self, answer: BytesIO) -> list[PartitionAnswer]:
        # An `x` skips a byte: here those of the throttle time and of the session, which is unused.
        (topics,) = _read(">10xi" if self._version >= 7 else ">4xi", answer)
        return [part for _ in range(topics) for part in self._partitions(answer)]

    def _partitions(self, answer: BytesIO) -> Iterator[PartitionAnswer]:
        # Skipped are the high watermark, the log's start and the preferred replica.
        head = ">ih8xq8xi" if self._version >= 5 else ">ih8xqi"
        tail = ">4xi" if self._version >= 11 else ">i"
        (name_size,) = _read(">h", answer)
        (count,) = _read(f">{name_size}xi", answer)
        for _ in range(count):
            partition, error_code, end, aborts = _read(head, answer)
            aborted = [_read(">qq", answer) for _ in range(aborts)] if aborts > 0 else ()
            (size,) = _read(tail, answer)
            yield PartitionAnswer(partition, error_code, end, aborted, answer.read(max(size, 0)))


def _read(layout: str, answer: BytesIO) -> Any:
    return struct.unpack(layout, answer.read(struct.calcsize(layout)))


def _text(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack(">h", len(encoded)) + encoded
