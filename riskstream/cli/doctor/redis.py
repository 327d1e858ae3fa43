"""The checks of Redis: the login, permissions, eviction, persistence, memory, tags and clock."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from redis.asyncio import RedisCluster

from riskstream.core.addresses import service_address
from riskstream.core.errors import RiskstreamError, ServiceError
from riskstream.core.findings import Finding, Status, failure
from riskstream.core.privacy import without_password
from riskstream.core.project.model import Project
from riskstream.core.redis.connection import RedisRefusedError, redis_errors
from riskstream.core.redis.keyspace import Keyspace, open_keyspace
from riskstream.core.redis.layout import MOST_IMBALANCE, tags_for
from riskstream.core.redis.layout_record import LayoutError
from riskstream.core.redis.permissions import denied_commands

Info = Mapping[str, Any]
_ACL_REMEDY = "give the user the rules that 'riskstream doctor --acls' prints"
_FULL = 0.8
_SKEW_WARNS_S, _SKEW_FAILS_S = 1, 5
"""Restoring Redis allows for clocks that are 5 seconds apart."""


def check_redis(project: Project) -> list[Finding]:
    return asyncio.run(_check(service_address("redis", project.folder, project), project))


async def _check(address: str, project: Project) -> list[Finding]:
    try:
        async with open_keyspace(
            address, project.name, tags=project.redis_tags, check="none"
        ) as keyspace:
            with redis_errors(address):
                primaries = await _infos(keyspace)
            version = primaries[0].get("redis_version")
            text = f"{without_password(address)} answers, with version {version}"
            return [
                Finding("access", "ok", text),
                await _permissions(keyspace),
                await _writing(keyspace),
                await _layout(keyspace),
                *judge_servers(primaries),
                await _clock(keyspace),
            ]
    except RedisRefusedError as error:
        advice = f"check the login in RISKSTREAM_REDIS, and {_ACL_REMEDY}"
        raise RiskstreamError(f"{error}; {advice}") from None


async def _infos(keyspace: Keyspace) -> list[Info]:
    """What each primary says to INFO."""
    client: Any = await keyspace.connect()
    nodes = client.get_primaries() if isinstance(client, RedisCluster) else [client]
    return [await node.execute_command("INFO") for node in nodes]


async def _permissions(keyspace: Keyspace) -> Finding:
    try:
        denied = await denied_commands(keyspace)
    except RedisRefusedError as error:
        return Finding("permissions", "failed", str(error), _ACL_REMEDY)
    except ServiceError as error:
        remedy = "compare the user's rules with 'riskstream doctor --acls'"
        return Finding("permissions", "not_checked", str(error), remedy)
    if denied:
        remedy = f"add these to the user: {' '.join(f'+{command}' for command in denied)}"
        return Finding("permissions", "failed", f"this login lacks {', '.join(denied)}", remedy)
    return Finding("permissions", "ok", "this login may run every command on the project's keys")


async def _writing(keyspace: Keyspace) -> Finding:
    try:
        await keyspace.command("SET", keyspace.key("doctor"), 1, "PX", 1)
    except ServiceError as error:
        remedy = "mend what Redis names, such as the replicas that min-replicas-to-write asks for"
        return Finding("writing", "failed", str(error), remedy)
    return Finding("writing", "ok", "it takes a write")


async def _layout(keyspace: Keyspace) -> Finding:
    layout = keyspace.layout
    try:
        if record := await keyspace.layout_in_force():
            record.require(layout)
    except LayoutError as error:
        return failure("hash tags", error)
    except ServiceError as error:
        return Finding("hash tags", "not_checked", str(error), _ACL_REMEDY)
    client: Any = await keyspace.connect()
    if not isinstance(client, RedisCluster):
        return judge_spread([layout.count])
    by_shard = Counter({node.name: 0 for node in client.get_primaries()})
    with redis_errors(keyspace.address):
        nodes: list[Any] = [client.get_node_from_key(f"{{{tag}}}") for tag in layout.tags]
    by_shard.update(node.name for node in nodes)
    return judge_spread(list(by_shard.values()))


def judge_spread(tags_by_shard: Sequence[int]) -> Finding:
    """Whether the project's hash tags fall about evenly on the shards."""
    tags, shards = sum(tags_by_shard), len(tags_by_shard)
    if shards == 1:
        return Finding("hash tags", "ok", f"the project's {tags} hash tags are on one server")
    least, most = min(tags_by_shard), max(tags_by_shard)
    text = f"each of {shards} shards has {least} to {most} of the project's {tags} hash tags"
    if most * shards / tags <= MOST_IMBALANCE:
        return Finding("hash tags", "ok", text)
    remedy = "give each shard an equal range of slots"
    if (advised := tags_for(shards)) > tags:
        remedy = f"set redis_tags: {advised}, and run: riskstream reshard"
    return Finding("hash tags", "warning", f"{text}, so their load is uneven", remedy)


def judge_servers(primaries: Sequence[Info]) -> Iterator[Finding]:
    """For each check, the worst that any primary shows."""
    order = ("failed", "warning", "not_checked", "ok")
    judges = {"role": _role, "eviction": _eviction, "persistence": _persistence, "memory": _memory}
    for check, judge in judges.items():
        findings = []
        for info in primaries:
            try:
                findings.append(judge(info))
            except KeyError as error:
                text = f"INFO does not tell {error.args[0]}"
                findings.append(Finding(check, "not_checked", text, "look it up at your provider"))
        yield min(findings, key=lambda finding: order.index(finding.status))


def _role(info: Info) -> Finding:
    if info["role"] != "master":
        return Finding("role", "failed", "it is a replica", "name the primary, or its Sentinels")
    if not info.get("run_id"):
        text = "INFO has no run_id, so writes that a restart or a failover loses go unnoticed"
        return Finding("role", "warning", text, "use a Redis whose INFO has one")
    return Finding("role", "ok", "it is a primary")


def _eviction(info: Info) -> Finding:
    if (policy := info["maxmemory_policy"]) != "noeviction":
        text = f"maxmemory-policy is {policy}, which silently shortens windows"
        return Finding("eviction", "failed", text, "set it to noeviction")
    return Finding("eviction", "ok", "it evicts no key")


def _persistence(info: Info) -> Finding:
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        text = "its last write to disk failed, after which Redis refuses writes"
        return Finding("persistence", "failed", text, "free its disk, and read its log")
    if not info["aof_enabled"]:
        text = "it has no append-only file, so after a restart the windows must be rebuilt"
        return Finding("persistence", "warning", text, "set appendonly yes")
    return Finding("persistence", "ok", "it keeps an append-only file")


def _memory(info: Info) -> Finding:
    used, limit = info["used_memory"], info["maxmemory"]
    text = f"it uses {used / 2**20:,.0f} MiB"
    if not limit:
        return Finding("memory", "ok", f"{text}, and has no limit")
    text += f" of {limit / 2**20:,.0f}"
    if used < _FULL * limit:
        return Finding("memory", "ok", text)
    status: Status = "failed" if used >= limit else "warning"
    return Finding("memory", status, f"{text}, and refuses writes when full", "raise maxmemory")


async def _clock(keyspace: Keyspace) -> Finding:
    before_s = time.time()
    try:
        seconds, microseconds = await keyspace.command("TIME")
    except ServiceError as error:
        return Finding("clock", "not_checked", str(error), "allow the command TIME")
    return judge_clock(before_s, seconds + microseconds / 1e6, time.time())


def judge_clock(before_s: float, theirs_s: float, after_s: float) -> Finding:
    """Compares Redis's clock with this machine's before and after the question."""
    skew_s = max(before_s - theirs_s, theirs_s - after_s)
    if skew_s < _SKEW_WARNS_S:
        return Finding("clock", "ok", "this machine's clock agrees with Redis's")
    way = "ahead of" if theirs_s < before_s else "behind"
    text = f"this machine's clock is {skew_s:,.1f} s {way} Redis's"
    status: Status = "failed" if skew_s >= _SKEW_FAILS_S else "warning"
    return Finding("clock", status, text, "synchronise the clocks of all machines with NTP")
