"""The record in Redis of a project's layout, which keeps two processes from using different ones.

The first layout needs no record, as earlier releases wrote none: its loss marker shows that it is
in force. Those releases do not read the record either, so any other layout puts a fence, a plain
string, in place of that marker and of the lease. They can then neither count a batch nor lead.
"""

from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from riskstream.core.errors import InputError
from riskstream.core.redis.connection import Client
from riskstream.core.redis.layout import FIRST_TAGS, Layout

FENCE = b"this project has moved to other hash tags; see: riskstream reshard --help"
BACKFILLED = "backfilled-1"
CARD_KEYS = "card-keys-1"
"""A list of the ids of the card keys that have been in use. The last one still is."""
FIRST_CARD_KEY = "card-key-id"
"""The first card key's id, as earlier releases noted it. They left it so through a rotation."""
_LEFT_BY_BACKFILLS = (BACKFILLED, CARD_KEYS, FIRST_CARD_KEY)
"""A backfill writes no loss marker. Those of earlier releases left only the card key's id."""
_SCRIPT = Path(__file__).with_name("layout_record.lua").read_bytes()


class LayoutError(InputError):
    """The project's keys are not where this process would look for them."""


class Move(Struct, kw_only=True):
    """A move to another layout that has begun."""

    to: int
    servers: str
    """A hash that changes if any shard restarts, fails over or is emptied."""
    marker: tuple[str, int, dict[int, int], int] | None
    """The worst of the loss markers at the start. None if the data is to be rebuilt."""


class LayoutRecord(Struct, kw_only=True):
    """How many hash tags a project's keys have."""

    format: Literal[1] = 1
    tags: int
    move: Move | None = None

    def require(self, layout: Layout) -> None:
        """Raises unless a process may use that layout."""
        if self.move:
            raise LayoutError(
                f"the project's keys are being moved from {self.tags} to {self.move.to} hash tags; "
                f"wait for 'riskstream reshard', or run it again with redis_tags: {self.move.to}"
            )
        if self.tags != layout.count:
            raise LayoutError(
                f"the project's keys have {self.tags} hash tags, but this process has read "
                f"redis_tags: {layout.count}; set it to {self.tags} and restart, or move the keys "
                "with: riskstream reshard"
            )


def record_key(project: str) -> bytes:
    return f"rs1:{project}:{{0}}:layout".encode()


def fenced_keys(project: str) -> tuple[bytes, bytes]:
    """The first layout's first loss marker, and its lease."""
    return f"rs1:{project}:{{0}}:mark:\0".encode(), f"rs1:{project}:{{0}}:lease".encode()


async def layout_in_force(
    client: Client, project: str, proposed: Layout | None = None
) -> LayoutRecord | None:
    """The project's layout, or None if it has none yet. In that case `proposed` is recorded."""
    signs = (f"rs1:{project}:{{0}}:{purpose}" for purpose in _LEFT_BY_BACKFILLS)
    keys = record_key(project), *fenced_keys(project), *signs
    arguments = [msgspec.json.encode(LayoutRecord(tags=FIRST_TAGS))]
    if proposed:
        arguments += [msgspec.json.encode(LayoutRecord(tags=proposed.count)), FENCE]
    execute: Any = client.execute_command
    return _decode(await execute("EVAL", _SCRIPT, len(keys), *keys, *arguments))


async def require_layout(client: Client, project: str, layout: Layout, may_record: bool) -> None:
    """Raises a LayoutError if another layout is in force."""
    execute: Any = client.execute_command
    record = _decode(await execute("GET", record_key(project)))
    if not record and layout.count != FIRST_TAGS:
        record = await layout_in_force(client, project, layout if may_record else None)
    if record:
        record.require(layout)


def _decode(text: bytes | None) -> LayoutRecord | None:
    try:
        return msgspec.json.decode(text, type=LayoutRecord) if text else None
    except ValueError:
        raise LayoutError(
            "the record of the project's hash tags in Redis cannot be read; "
            "use the release of riskstream that last ran 'reshard'"
        ) from None
