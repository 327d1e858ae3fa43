"""Keeping a long-running process small, its threads few and its pauses short."""

import asyncio
import gc
import os
import sys
from importlib.abc import MetaPathFinder

import uvloop

_UNUSED = ("pandas", "sklearn")
"""XGBoost and Arrow import these if they can, which takes 100 MB and stalls the first batch."""


class _ImportBlocker(MetaPathFinder):
    """An import hook that makes the unused libraries look as if they were not installed."""

    def find_spec(self, name: str, *_where: object) -> None:
        if name in _UNUSED:
            raise ModuleNotFoundError(f"a worker does without {name}", name=name)


def reduce_footprint() -> None:
    """Sets up the libraries for low memory use. It must run before numpy is imported."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # These keep freed memory from piling up. The last two take effect in child processes.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    os.environ.setdefault("MALLOC_ARENA_MAX", "2")
    os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(1 << 20))
    sys.meta_path.insert(0, _ImportBlocker())
    # A batch lets go of the interpreter many times, and a reload's thread keeps it this long.
    sys.setswitchinterval(0.0005)
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())  # Also for Faust's threads.


def calm_garbage_collector() -> None:
    """Exempts what start-up has made from collection, and makes collections rare."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
