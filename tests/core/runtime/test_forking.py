"""A worker's first archiving child is a fork, which shares what the worker has imported."""

import json
import os
import subprocess
import sys
from textwrap import dedent

import pytest

from riskstream.core.runtime.priority import NICE_VARIABLE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks.")
HEAD = """
import asyncio, json, os, sys, threading
from riskstream.core.runtime.forking import fork_child

async def run(child, is_awaited=True):
    async with child.running():
        if is_awaited:
            await child.wait()
    print(await child.wait())
"""


def printed(code):
    command = [sys.executable, "-c", HEAD + dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert not done.stderr
    return list(map(json.loads, done.stdout.splitlines()))


def test_a_started_child_has_a_session_and_a_low_priority_and_gives_its_status(monkeypatch):
    monkeypatch.setenv(NICE_VARIABLE, "3")
    facts, status = printed("""
        def work(_socket):
            print(json.dumps([os.getsid(0) == os.getpid(), os.nice(0)]))
            sys.exit(3)
        asyncio.run(run(fork_child(work)))
    """)
    assert (facts, status) == ([True, min(os.nice(0) + 3, 19)], 3)


def test_a_child_does_not_outlast_its_block():
    assert printed("asyncio.run(run(fork_child(lambda s: os.read(s, 1)), False))") == [-9]


def test_a_child_that_was_never_started_ends_with_its_parent_and_does_nothing():
    assert printed("print(int(fork_child(print).pid > 0))") == [1]


def test_a_process_with_another_thread_does_not_fork():
    code = """
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        print(json.dumps(fork_child(print)))
    """
    assert printed(code) == [None]


def test_a_workers_imports_start_no_thread_load_nothing_heavy_and_make_no_id():
    child, status, parent, modules = printed("""
        from riskstream.agents.worker.footprint import reduce_footprint
        reduce_footprint()
        import riskstream.agents.worker.process
        from riskstream.agents.worker.archiver_child import fork_archiver
        from riskstream.decisions.monitoring.meter import METER
        def print_id(_socket=None):
            print(json.dumps(METER._tallies._id))
        asyncio.run(run(fork_archiver(print_id)))
        print_id()
        print(json.dumps(list(sys.modules)))
    """)
    assert status == 0
    assert child != parent
    assert not {"pandas", "sklearn", "torch", "scipy.stats", "onnx", "xgboost"} & set(modules)
