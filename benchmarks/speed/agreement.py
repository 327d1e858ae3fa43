"""Do the peers compute what riskstream does, and did riskstream keep its guarantees?"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq
from confluent_kafka.cimpl import NewTopic
from msgspec.json import decode

from benchmarks.harness import run
from benchmarks.speed import events
from benchmarks.speed.deployment import Deployment
from benchmarks.speed.events import FLOW

Values = Mapping[str, Mapping[str, Any]]
"""By event id, then by name."""
_TOPIC = "compared"
_ROWS = 450_000


def _same(ours: Any, theirs: Any) -> bool:
    if ours is None or theirs is None or isinstance(ours, str):
        return ours == theirs
    return math.isclose(ours, theirs, rel_tol=1e-5, abs_tol=1e-5)


def compare(ours: Values, theirs: Values) -> dict[str, Any]:
    """Compares every value that the peer gives with riskstream's."""
    differences = Counter(
        name
        for event_id in ours.keys() & theirs.keys()
        for name, value in theirs[event_id].items()
        if name not in ours[event_id] or not _same(ours[event_id][name], value)
    )
    names = sorted({name for values in theirs.values() for name in values})
    return {
        "events": len(theirs),
        "compared": names,
        "differences": dict(differences),
        "agrees": bool(names) and ours.keys() == theirs.keys() and not differences,
    }


def check_peers(
    deployment: Deployment, tools: Path, cards: int, variants: Mapping[str, str]
) -> dict[str, Any]:
    """Compares each peer's outputs with riskstream's, on 47 days of a few cards.

    Every window then fills and slides. The events are in one partition, since a merchant's windows
    depend on the order of arrival. riskstream is told that all were good, which the peers assume
    even of those that they decline.
    """
    table = events.rows(0, _ROWS)
    table = events.labelled_good(table.filter(pc.less(table["CUSTOMER_ID"], cards)))
    deployment.admin.create_topics([NewTopic(_TOPIC, 1)])[_TOPIC].result(30)
    events.produce(deployment.kafka, _TOPIC, table)
    file = deployment.folder / "compared.parquet"
    out = deployment.folder / "features.parquet"
    pq.write_table(table, file)
    run(deployment.folder, "features", FLOW, file, "-o", out)
    ours = {str(row["event_id"]): row for row in pq.read_table(out).to_pylist()}
    for event in table.to_pylist():
        ours[str(event["TRANSACTION_ID"])]["amount"] = event["TX_AMOUNT"]
    for decision in map(decode, run(deployment.folder, "score", FLOW, file).splitlines()):
        ours[decision["event_id"]] |= {name: decision[name] for name in ("score", "outcome")}
    return {
        kind: compare(ours, _values_of(deployment, tools, kind, variant, len(table)))
        for kind, variant in variants.items()
    }


def _values_of(deployment: Deployment, tools: Path, kind: str, variant: str, count: int) -> Values:
    with deployment.peer(kind, variant, _TOPIC, tools) as (peer, job):
        peer.wait_until("answering every event", lambda: deployment.count(job.audit) >= count)
    values = {}
    for record in map(decode, deployment.read(job.audit)):
        features = record["features"]
        decision = record["decision"]
        if features.keys() >= set(job.inputs):
            features |= {name: decision[name] for name in ("score", "outcome")}
        values[decision["event_id"]] = features
    return values


def check_decisions(decisions: Iterable[dict[str, Any]], ids: Iterable[object]) -> dict[str, Any]:
    unanswered = set(map(str, ids))
    tiers = Counter[str]()
    unrecorded = 0
    for decision in decisions:
        unanswered.discard(decision["event_id"])
        tiers[decision["tier"]] += 1
        unrecorded += not decision["recorded"]
    return {
        "unanswered": len(unanswered),
        "tiers": dict(tiers),
        "unrecorded": unrecorded,
        "holds": not unanswered and not unrecorded and set(tiers) == {"triton"},
    }


def check_guarantees(deployment: Deployment, ids: Iterable[object]) -> dict[str, Any]:
    return check_decisions(map(decode, deployment.read("decisions")), ids)
