"""The command, as a user runs it."""

import json
import signal
import subprocess
import sys

import pytest
from redis import Redis
from tritonclient.grpc import InferenceServerClient

from riskstream.core.project.loader import load_project
from riskstream.streams.admin import end_offsets, group_names, topic_names
from tests.support import payments as simple
from tests.support.program import riskstream, write_project
from tests.support.shifting_fraud import FLOW, PROJECT, Site, payments, write_rows

WINDOWED = PROJECT + "    features: {card_count_1d: {by: card, agg: count, window: 1d}}\n"


def everything(deployment):
    """What carries the project's name, as the scratch copy's things do too."""
    services = deployment.services
    name = deployment.name
    with Redis.from_url(f"redis://{services.redis}") as redis:
        keys = {key: redis.dump(key) for key in redis.scan_iter(f"rs1:{name}*", count=5000)}
    with InferenceServerClient(services.triton) as triton:
        models = [m.name for m in triton.get_inference_statistics().model_stats if name in m.name]
    topics = [topic for topic in topic_names(services.kafka) if name in topic]
    files = [file for file in deployment.folder.rglob("*") if file.is_file()]
    return {
        "keys": keys,
        "models": models,
        "topics": {topic: end_offsets(services.kafka, topic) for topic in topics},
        "groups": {group for group in group_names(services.kafka) if name in group},
        "files": {file: file.read_bytes() for file in files},
    }


def test_it_measures_a_copy_and_leaves_everything_as_it_was(deployment):
    deployment.configure(WINDOWED)
    Site(deployment.folder).train(payments(0, 15))
    deployment.run("backfill", FLOW, write_rows(deployment.folder / "day.jsonl", payments(15, 1)))
    deployment.produce(FLOW, *payments(16, 1)[:5])
    before = everything(deployment)
    assert before["keys"]

    options = ("--max-rate", 100, "--seconds", 1, "--rate", 700, "--json")
    result = deployment.run("capacity", "--p99", "30s", *options)

    report = json.loads(result.out)
    assert (report["highest_rate"], report["safe_rate"], report["limit"]) == (100, 70, None)
    assert (report["tier"], report["model"]) == ("triton", "transactions/1")
    assert report["estimate"]["workers"] == 10
    assert report["estimate"]["ledger_bytes"] > 0
    assert report["estimate"]["window_bytes"] > 0
    assert "live traffic" in result.err
    deployment.wait(lambda: not everything(deployment)["models"])
    assert everything(deployment) == before


def test_it_removes_the_copy_when_it_is_stopped(deployment):
    deployment.configure(WINDOWED)
    load_project(deployment.folder)  # The first load makes the card key.
    before = everything(deployment)
    command = [sys.executable, "-m", "riskstream", "-C", deployment.folder, "capacity", "--p99=30s"]
    with subprocess.Popen([*command, "--max-rate=10", "--seconds=600"]) as process:
        try:
            deployment.wait(lambda: _has_begun(deployment) or process.poll())
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 130
    assert everything(deployment) == before


def _has_begun(deployment):
    return any(deployment.name in group for group in group_names(deployment.services.kafka))


@pytest.mark.parametrize(
    ("text", "arguments", "status", "words"),
    [
        (simple.PROJECT, ["--p99", "100"], 2, "write it like 100ms"),
        (simple.PROJECT, ["--p99", "0ms"], 2, "from 1ms to 1m"),
        (simple.PROJECT, ["transaction", "--p99", "1s"], 2, "did you mean 'transactions'"),
        ("flows: {}", ["--p99", "1s"], 2, "has no flow"),
        (simple.PROJECT, ["--p99", "1s"], 1, "riskstream stack up"),
    ],
)
def test_a_call_that_cannot_work_says_why(tmp_path, text, arguments, status, words):
    write_project(tmp_path, text)
    assert words in riskstream(tmp_path, "capacity", *arguments, status=status).err
