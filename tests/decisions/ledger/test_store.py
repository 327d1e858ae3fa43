import asyncio
import json
import uuid

import numpy as np
import redis

from riskstream.core.redis.keyspace import open_keyspace
from riskstream.decisions.ledger.entries import DecisionContext, LedgerEntry
from riskstream.decisions.ledger.store import Ledger
from tests.support.payments import at

CONTEXT = DecisionContext("transactions/1", "policy", "triton", None, "live")
ID, CLAIM = b"i" * 16, b"maps" + b"12345678"


def with_two_workers(services, story):
    async def run():
        async with open_keyspace(services.redis, f"test-{uuid.uuid4().hex}") as keyspace:
            workers = [Ledger(keyspace, "transactions", 60_000_000) for _ in range(2)]
            await story(*workers)

    asyncio.run(run())


def test_of_two_workers_with_the_same_claim_the_first_to_commit_wins(services):
    async def story(slow, quick):
        other = DecisionContext("transactions/2", "policy", "triton", None, "live")
        slow.contexts[CONTEXT.key()], quick.contexts[other.key()] = CONTEXT, other
        assert (await slow.claim([ID], [CLAIM])).undecided == [0]
        assert (await quick.claim([ID], [CLAIM])).undecided == [0]
        first = LedgerEntry(other.key(), CLAIM, 1, 3, 0.9, False, True, [1, 2.5, None, "x"])
        assert await quick.commit([ID], [first]) == {}
        second = LedgerEntry(CONTEXT.key(), CLAIM, 2, 0, 0.1, False, True)
        assert await slow.commit([ID], [second]) == {ID: first}
        assert slow.contexts[first.context] == other

    with_two_workers(services, story)


def test_a_claim_conflicts_only_with_one_made_under_the_same_mapping(services):
    async def story(one, two):
        await one.claim([ID], [CLAIM])
        claims = await two.claim([ID, ID], [b"maps" + b"87654321", b"edit" + b"87654321"])
        assert (claims.conflicts, claims.undecided) == ({0}, [1])

    with_two_workers(services, story)


def test_an_entry_with_the_default_features_takes_at_most_420_bytes(deployment):
    rng = np.random.default_rng(0)
    events = [
        {
            "id": str(uuid.UUID(int=n)),
            "time": at(minutes=37 * n, microseconds=int(rng.integers(1e6))),
            "amount": round(rng.lognormal(3, 1), 2),
            **{role: f"{role}-{rng.integers(12)}" for role in ("card", "merchant", "device", "ip")},
        }
        for n in range(2500)
    ]
    file = deployment.folder / "history.jsonl"
    file.write_text("\n".join(json.dumps(e | {"fraud": int(e["amount"] > 70)}) for e in events))
    deployment.run("init", "transactions", file)
    deployment.run("train", "transactions", file)
    deployment.configure((deployment.folder / "riskstream.yaml").read_text())
    deployment.run("backfill", "transactions", file)
    deployment.produce("transactions", *events[-300:])
    deployment.start_decider()
    audits = deployment.read("audit", 300)
    assert len(audits[0]["features"]) > 30
    assert any(audit["decision"]["reasons"] for audit in audits)
    store = redis.Redis.from_url(f"redis://{deployment.services.redis}")
    keys = list(store.scan_iter(f"rs1:{deployment.name}:*:d:*", count=5000))
    assert len(keys) == 300
    assert max(map(store.memory_usage, keys)) <= 420
    assert all(0 < store.ttl(key) <= 7200 for key in keys)
