"""The Redis ACL that a project needs.

The manual's table, `doctor` and the test under ACLs all come from the lists here.
"""

from collections.abc import Sequence
from pathlib import Path

from riskstream.core.redis.keyspace import Keyspace
from riskstream.core.redis.lua import LuaScript

_SCRIPT = LuaScript(Path(__file__).with_name("permissions.lua"))
CALLS = {
    "Scripts": ("EVAL return 0", "EVALSHA 0 0"),
    "Strings": ("APPEND key 1", "GET key", "MGET key", "SET key 1"),
    "Hashes": (
        *("HDEL key 1", "HGET key 1", "HGETALL key", "HINCRBY key 1 1"),
        *("HKEYS key", "HMGET key 1", "HSET key 1 1", "HSETNX key 1 1"),
    ),
    "Lists": ("LINDEX key 0", "LRANGE key 0 0", "RPUSH key 1"),
    "Sorted sets": (
        *("ZADD key 1 1", "ZRANGE key 0 0", "ZREM key 1"),
        *("ZREMRANGEBYRANK key 0 0", "ZREMRANGEBYSCORE key 0 0"),
    ),
    "Keys": ("DEL key", "EXISTS key", "EXPIRE key 1", "PERSIST key", "PEXPIRE key 1"),
    "The server": ("INFO", "TIME"),
}
"""By purpose, an example of each command that is used, for Redis to judge and not to run."""
COMMANDS = {purpose: [call.split()[0].lower() for call in own] for purpose, own in CALLS.items()}
FOR_RESHARDING = ("SCAN 0", "DUMP key", "PEXPIRETIME key", "RESTORE key 0 1")
FOR_CONNECTING = {
    "Naming the client library": ["client|setinfo"],
    "A database other than 0": ["select"],
    "Redis Cluster": ["asking", "cluster|slots", "command"],
}
"""What the client library sends by itself, depending on the server."""


def acl_rules(project: str) -> list[str]:
    """The rules of `ACL SETUSER` that allow a project's keys and commands."""
    groups = (*COMMANDS.values(), *FOR_CONNECTING.values())
    return [f"~rs1:{project}:*", *(f"+{command}" for group in groups for command in group)]


async def denied_commands(keyspace: Keyspace, more: Sequence[str] = ()) -> list[str]:
    """Those of the usual commands, and of `more`, that this login may not run."""
    calls = [call.encode() for own in (*CALLS.values(), more) for call in own]
    (denied,) = await keyspace.run(_SCRIPT, [([keyspace.key("permissions")], calls)])
    return [command.decode().lower() for command in denied]
