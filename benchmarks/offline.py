"""The peak memory and the CPU time of `features` and `score` on a large file.

The file is the Handbook, repeated with new ids and later dates.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import HANDBOOK, project_folder, run, start
from benchmarks.speed import events
from benchmarks.speed.events import FLOW

_TRAINING_ROWS = 100_000
_DAY = np.timedelta64(1, "D")


def write_file(file: Path, size: int, is_one_day: bool, has_chargebacks_only: bool) -> None:
    """Writes `size` payments. Once later dates would be in the future, the times close up."""
    handbook = events.rows(0, size)
    if has_chargebacks_only:
        handbook = events.with_chargebacks_only(handbook)
    times = handbook["TX_DATETIME"].to_numpy()
    span = ((times[-1] - times[0]) // _DAY + 1) * _DAY
    copies = -(-size // pq.read_metadata(HANDBOOK).num_rows)
    room = _DAY if is_one_day else np.datetime64("today") - times[0] - _DAY
    scale = min(room / (span * copies), 1)
    with pq.ParquetWriter(file, handbook.schema) as writer:
        for copy in range(copies):
            first = copy * len(handbook)
            table = handbook.set_column(0, "TRANSACTION_ID", [first + np.arange(len(handbook))])
            later = times[0] + (times - times[0] + copy * span) * scale
            table = table.set_column(1, "TX_DATETIME", pa.array(later))
            writer.write_table(table.slice(0, size - first))


def measure(folder: Path, command: str, file: Path, size: int) -> dict[str, Any]:
    """Runs a command with its usual output format, and counts the lines that it writes."""
    began = time.monotonic()
    process = start(folder, command, FLOW, file, stdout=subprocess.PIPE)
    assert process.stdout
    lines = 0
    while block := os.read(process.stdout.fileno(), 1 << 20):
        lines += block.count(b"\n")
    _, status, usage = os.wait4(process.pid, 0)
    if status or lines - (command == "features") != size:
        sys.exit(f"{command} ended with status {status}, after {lines:,} lines")
    return {
        "peak_mb": round(usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)),
        "cpu_us_a_row": round((usage.ru_utime + usage.ru_stime) / size * 1e6, 1),
        "seconds": round(time.monotonic() - began, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--one-day", action="store_true", help="put all payments within one day")
    parser.add_argument(
        "--chargebacks-only",
        action="store_true",
        help="leave good payments unlabelled, so that the flow's own declines change its windows",
    )
    options = parser.parse_args()
    with project_folder() as folder:
        history, file = folder / "history.parquet", folder / "payments.parquet"
        pq.write_table(events.rows(0, _TRAINING_ROWS), history)
        run(folder, "init", FLOW, history)
        run(folder, "train", FLOW, history)
        # In a process of its own: a command's peak would include what its parent once held.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            shape = options.rows, options.one_day, options.chargebacks_only
            pool.submit(write_file, file, *shape).result()
        found = {name: measure(folder, name, file, options.rows) for name in ("features", "score")}
    print(json.dumps(vars(options) | found, indent=2))


if __name__ == "__main__":
    main()
