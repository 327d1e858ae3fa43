"""One worker on a backlog of payments and their chargebacks."""

from typing import Any

import pyarrow as pa

from benchmarks.speed import events
from benchmarks.speed.agreement import check_guarantees
from benchmarks.speed.deployment import Deployment
from benchmarks.speed.drain import Drain
from benchmarks.speed.events import FLOW


def work_off(deployment: Deployment, table: pa.Table) -> tuple[dict[str, Any], dict[str, Any]]:
    """Has a worker decide and archive the events. Returns its figures, and the checks."""
    events.produce(deployment.kafka, FLOW, table)
    events.produce_chargebacks(deployment.kafka, table)
    with deployment.worker() as worker:
        drain = Drain(deployment, worker, "decisions")
        figures = drain.until(len(table)) | {"archived": drain.until_archived()}
    guarantees = check_guarantees(deployment, table["TRANSACTION_ID"].to_pylist())
    checks = {"guarantees": guarantees, "warnings": worker.warnings}
    return figures | {"peak_mb": drain.peak_mb}, checks
