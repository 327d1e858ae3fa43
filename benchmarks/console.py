"""Times the console's pages on a real server, for `benchmarks.audit`, which makes the archive."""

import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import psutil
import urllib3

from benchmarks.harness import run, stack, start
from riskstream.core.stack_state import stack_folder

_TRIES = 5
Page = Callable[[int], tuple[str, str]]
"""For a try's number: a path under /console/, and a text that its page must have."""


def time_pages(folder: Path, pages: dict[str, Page]) -> None:
    """Prints each page's first time, and its median and worst over five other values."""
    key = run(folder, "keys", "create", "--role", "analyst").strip()
    pool = urllib3.PoolManager(headers={"Authorization": f"Bearer {key}"}, retries=False)
    log = folder / "serve.log"
    with stack(folder), log.open("w") as stream:
        server = start(folder, "serve", "--port=0", stdout=stream, stderr=subprocess.STDOUT)
        try:
            while not (ready := re.search(r"listening on (\S+)", log.read_text())):
                assert server.poll() is None, log.read_text()
                time.sleep(0.2)
            print("| Page | First | Median | Worst |\n|---|---|---|---|")
            for title, page in pages.items():
                first, *rest = (_timed(pool, ready[1], *page(n)) for n in range(_TRIES + 1))
                times = first, statistics.median(rest), max(rest)
                print(f"| {title} | {' | '.join(f'{own:.2f} s' for own in times)} |", flush=True)
            print(
                f"The server then had {psutil.Process(server.pid).memory_info().rss / 1e6:.0f} MB"
            )
        finally:
            server.terminate()
            server.wait()
    shutil.rmtree(stack_folder(folder))  # Or later commands would ask for its services.


def _timed(pool: urllib3.PoolManager, url: str, path: str, wanted: str) -> float:
    before = time.perf_counter()
    answer = pool.request("GET", f"{url}/console/{path}", timeout=300)
    took_s = time.perf_counter() - before
    assert (answer.status, wanted in answer.data.decode()) == (200, True), (path, answer.status)
    return took_s
