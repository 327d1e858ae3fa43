"""Keeping a long-running process small, its threads few and its pauses short."""

import asyncio
import ctypes
import gc
import os
import sys
from importlib.abc import MetaPathFinder

import uvloop

_UNUSED = ("pandas", "sklearn")
"""XGBoost and Arrow import these if they can, which takes 100 MB and stalls the first batch."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
"""The numbers of these settings in glibc."""


class _ImportBlocker(MetaPathFinder):
    """An import hook that makes the unused libraries look as if they were not installed."""

    def find_spec(self, name: str, *_where: object) -> None:
        if name in _UNUSED:
            raise ModuleNotFoundError(f"a worker does without {name}", name=name)


def reduce_footprint() -> None:
    """Sets up the libraries for low memory use. It must run before numpy is imported."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's jemalloc is not in use, and its thread would rule out forking.
    os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")
    # These keep freed memory from piling up. The last two are for programs that it starts.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if "MALLOC_ARENA_MAX" not in os.environ:
        _set_allocator(_M_ARENA_MAX, 2)
    os.environ.setdefault("MALLOC_ARENA_MAX", "2")
    os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(1 << 20))
    sys.meta_path.insert(0, _ImportBlocker())
    # A batch lets go of the interpreter many times, and a reload's thread keeps it this long.
    sys.setswitchinterval(0.0005)
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())  # Also for Faust's threads.


def suit_bulk_work() -> None:
    """Sets up a process that no decision waits for, and that keeps making large buffers."""
    sys.setswitchinterval(0.005)
    # Large buffers would leave holes in the heap. Smaller ones stay in it, since memory that goes
    # back to the system after each batch has to be cleared for the next.
    _set_allocator(_M_MMAP_THRESHOLD, 1 << 20)
    _set_allocator(_M_TRIM_THRESHOLD, 4 << 20)
    _set_allocator(_M_ARENA_MAX, 1)


def _set_allocator(setting: int, value: int) -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(setting, value)


async def release_memory() -> None:
    """Gives freed memory back to the system, where the C library can."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def calm_garbage_collector() -> None:
    """Exempts what start-up has made from collection, and makes collections rare."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
