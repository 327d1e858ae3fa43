"""A trained project on a running stack, and the contenders that run on it."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import psutil
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import OffsetSpec
from redis import Redis

from benchmarks.harness import start
from benchmarks.speed import flink
from benchmarks.speed.events import FLOW
from benchmarks.speed.peers.floor import SAMPLES_FILE
from benchmarks.speed.peers.job import Job
from benchmarks.speed.processes import RunningProcess, running
from riskstream.core.project.loader import load_project
from riskstream.inference.registry.model import ONNX_FILE
from riskstream.inference.registry.store import ModelRegistry
from riskstream.inference.triton.client import served_name
from riskstream.streams.admin import connect, ensure_topics
from riskstream.streams.producer.publisher import PRODUCER_SETTINGS
from riskstream.streams.reader import TopicReader

ROOT = Path(__file__).parents[2]
_MODULES = {"faust": "faust_app", "quix": "quix_app", "floor": "floor"}
_FLOOR_SAMPLES = 5000


def _peer_command(kind: str, tools: Path) -> list[str]:
    if kind == "flink":
        return flink.command(ROOT / "build/speed/flink")
    python = str(tools / "python") if kind == "quix" else sys.executable
    return [python, "-m", f"benchmarks.speed.peers.{_MODULES[kind]}"]


class Deployment:
    """Starts riskstream or a peer on one stack, and reads what they publish."""

    def __init__(self, folder: Path, services: dict[str, Any]) -> None:
        self.folder = folder
        self.project = load_project(folder)
        self.kafka, self.redis, self.triton = (services[s] for s in ("kafka", "redis", "triton"))
        self.services = {name: psutil.Process(pid) for name, pid in services["pids"].items()}
        self.registry = ModelRegistry(self.project, self.project.flow(FLOW))
        self.model = self.registry.load(1)
        self.admin = connect(self.kafka)
        self._jobs = 0
        self._partitions: dict[str, list[int]] = {}

    def command(
        self, *arguments: object, grace_s: float = 0, **options: Any
    ) -> AbstractContextManager[RunningProcess]:
        launch = partial(start, self.folder, *arguments, **options)
        return running(str(arguments[0]), self.folder, launch, grace_s)

    def worker(self) -> AbstractContextManager[RunningProcess]:
        return self.command("worker", grace_s=30)

    @contextmanager
    def peer(
        self, kind: str, variant: str, topic: str, tools: Path, lingers: bool = True
    ) -> Iterator[tuple[RunningProcess, Job]]:
        """Runs a peer with no state, from the topic's beginning. This empties Redis.

        A worker must have run before, and left the model on Triton and records for the floor.
        """
        self._jobs += 1
        onnx_file = self.folder / ONNX_FILE
        onnx_file.write_bytes(self.model.files[ONNX_FILE])
        job = Job(
            name=f"{kind}{self._jobs}",
            topic=topic,
            variant=variant,
            kafka=self.kafka,
            redis=self.redis,
            triton=self.triton,
            producer=PRODUCER_SETTINGS | ({} if lingers else {"linger.ms": 0}),
            folder=str(self.folder),
            served_model=served_name(self.project.name, self.model),
            onnx_file=str(onnx_file),
            inputs=[item.name for item in self.model.manifest.inputs],
            thresholds=dict(self.model.manifest.thresholds),
        )
        ensure_topics(self.kafka, [topic, job.decisions, job.audit])
        with Redis.from_url(f"redis://{self.redis}") as redis:
            redis.flushall()
        command = [*_peer_command(kind, tools), json.dumps(asdict(job))]
        launch = partial(subprocess.Popen, command, cwd=ROOT, text=True)
        with running(job.name, self.folder, launch) as peer:
            yield peer, job

    def count(self, topic: str) -> int:
        """How many records the topic has, without reading any."""
        if topic not in self._partitions:
            found = self.admin.list_topics(topic, timeout=15).topics[topic]
            self._partitions[topic] = list(found.partitions)
        wanted = {TopicPartition(topic, n): OffsetSpec.latest() for n in self._partitions[topic]}
        return sum(end.result(30).offset for end in self.admin.list_offsets(wanted).values())

    def archived(self) -> int:
        group = ConsumerGroupTopicPartitions(f"{self.project.name}.archive-audit")
        (found,) = self.admin.list_consumer_group_offsets([group]).values()
        return sum(max(p.offset, 0) for p in found.result(30).topic_partitions)

    def read(self, topic: str) -> Iterator[bytes]:
        with closing(TopicReader(self.kafka, topic)) as reader:
            yield from (message.value() or b"" for part in reader.backlog() for message in part)

    def keep_records_for_floor(self) -> dict[str, int]:
        """Saves a sample of outputs for the floor to publish, and returns their mean sizes in
        bytes.
        """
        samples = {t: list(islice(self.read(t), _FLOOR_SAMPLES)) for t in ("decisions", "audit")}
        pairs = list(zip(*samples.values(), strict=False))
        (self.folder / SAMPLES_FILE).write_bytes(msgspec.msgpack.encode(pairs))
        return {topic: sum(map(len, values)) // len(values) for topic, values in samples.items()}
