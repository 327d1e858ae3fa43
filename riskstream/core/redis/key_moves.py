"""Finding a layout's keys, naming their places in another layout, and copying them there."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from riskstream.core.errors import RiskstreamError
from riskstream.core.redis.connection import redis_errors
from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.wire import Command

SPREAD = {
    b"d": ("ledger", 2),
    b"w": ("windows", 3),
    b"revisions-1": ("revisions", 2),
    b"graph1": ("graph", 3),
}
"""By the first word of each purpose that is given to `Keyspace.keys`: what its keys hold, and how
many words the purpose has. A key's digest follows those."""
WITNESS = "moving"
_STAYING = {b"mark", WITNESS.encode(), b"lease", b"layout", b"layout-lock"}
"""The purposes that are about a layout or its servers, and hold none of the project's state."""
_AT_ONCE, _SCANNED_AT_ONCE = 200, 2000


async def state_keys(keyspace: Keyspace) -> AsyncIterator[list[bytes]]:
    """Batches of the keys that hold state under the keyspace's tags. Some batches are empty.

    A key that exists throughout comes at least once.
    """
    tags = {f"{{{tag}}}".encode() for tag in keyspace.layout.tags}
    batch: list[bytes] = []
    seen = 0
    with redis_errors(keyspace.address):
        client = await keyspace.connected()
        async for key in client.scan_iter(f"rs1:{keyspace.project}:*", count=_SCANNED_AT_ONCE):
            _, _, tag, purpose, *_ = (key + b":").split(b":", 4)
            if tag in tags and purpose not in _STAYING:
                batch.append(key)
            seen += 1
            if seen % _AT_ONCE == 0:
                yield batch
                batch = []
    yield batch


def new_name(source: Keyspace, target: Keyspace, key: bytes) -> tuple[str, bytes]:
    """What one of the source's keys holds, and its name in the target."""
    rest = key.split(b":", 3)[3]
    first_word = rest.partition(b":")[0]
    if first_word in SPREAD:
        holds, length = SPREAD[first_word]
        *words, digest = rest.split(b":", length)  # With any suffix, such as a tree's.
        purpose = b":".join(words).decode(errors="replace")
        if len(digest) > 1 and source.keys(purpose, [digest]) == [key]:
            return holds, target.keys(purpose, [digest])[0]
    elif key == source.key("") + rest:
        return "other", target.key("") + rest
    raise RiskstreamError(
        f"Redis has '{first_word[:40].decode(errors='replace')}' keys of this project, which this "
        "release cannot move; run 'reshard' with the release that wrote them, or delete them"
    )


async def copy_keys(keyspace: Keyspace, keys: Sequence[bytes], names: Sequence[bytes]) -> None:
    """Copies keys with their expiry. A name that is taken already has its copy, and keeps it."""
    asked: list[Command] = [(name, key) for key in keys for name in ("DUMP", "PEXPIRETIME")]
    replies = await _send(keyspace, asked)
    restores: list[Command] = [
        ("RESTORE", name, max(expires_ms, 0), value, "ABSTTL")
        for name, value, expires_ms in zip(names, replies[::2], replies[1::2], strict=True)
        if value is not None and expires_ms != -2  # Or it has just expired.
    ]
    await _send(keyspace, restores, harmless="BUSYKEY")


async def delete_keys(keyspace: Keyspace, keys: Sequence[bytes]) -> None:
    await _send(keyspace, [("DEL", key) for key in keys])


async def _send(keyspace: Keyspace, commands: Sequence[Command], harmless: str = "") -> list[Any]:
    with redis_errors(keyspace.address):
        replies = await keyspace.exchange(commands)
        for reply in replies:
            if isinstance(reply, Exception) and not (harmless and str(reply).startswith(harmless)):
                raise reply
    return replies
