"""One project on the shared services, with topics and keys of its own, and its workers."""

import json
import math
import re
import subprocess
import sys
import uuid
from concurrent.futures import wait
from contextlib import closing, suppress
from textwrap import dedent

from confluent_kafka import (
    Consumer,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from riskstream.core.project.model import DEFAULT_TOPICS, STREAM_TOPICS
from riskstream.decisions.monitoring.trace_settings import wants_traces
from tests.support.api import Api
from tests.support.fork_server import ForkedCommand
from tests.support.program import riskstream
from tests.support.waits import wait_for

PARTITIONS = 3
_ADDRESS = re.compile(r"ready: listening on (http://[0-9.:]+)")


class Deployment:
    """A project folder, the processes that a test starts in it, and clients for its topics."""

    def __init__(self, folder, services):
        self.folder = folder
        self.services = services
        self.name = f"t{uuid.uuid4().hex[:10]}"
        self._workers = []
        self._readers = {}
        self._records = {}
        self.connect()
        self.create_topics("transactions", "applications", *DEFAULT_TOPICS.values())

    def connect(self):
        """Makes new Kafka clients. After a broker's restart the old ones can wait for ever."""
        self._close_readers()
        settings = {"bootstrap.servers": self.services.kafka, "log_level": 4}
        self.admin = AdminClient(settings)
        self.producer = Producer(settings | {"enable.idempotence": True})

    def _close_readers(self):
        for reader in self._readers.values():
            reader.close()
        self._readers.clear()

    def topic(self, name):
        return f"{self.name}-{name}"

    def create_topics(self, *names, config=None):
        topics = [NewTopic(self.topic(name), PARTITIONS, config=config or {}) for name in names]
        for request in self.admin.create_topics(topics).values():
            request.result()

        def has_leaders():
            if math.isfinite(self._end_of(*names)):
                return True
            # The client may keep an early answer, that the topic is unknown, for minutes.
            self.admin = AdminClient({"bootstrap.servers": self.services.kafka, "log_level": 4})
            return False

        self.wait(has_leaders)

    def configure(self, text):
        """Writes the project file, with this deployment's services and topics added."""
        text = dedent(text).replace("version: 1\n", "").replace("PREFIX", self.name)
        for flow in ("transactions", "applications"):
            added = f"    topic: {self.topic(flow)}\n"
            # On a busy machine a short deadline would send batches to the fallback tiers.
            added += "" if "deadline" in text else "    deadline: 4s\n"
            text = text.replace(f"\n  {flow}:\n", f"\n  {flow}:\n{added}")
        settings = {
            "version": 1,
            "name": self.name,
            "services": vars(self.services),
            "topics": {k: self.topic(name) for k, name in (DEFAULT_TOPICS | STREAM_TOPICS).items()},
            "archive": {"every": "200ms"},
        }
        head = "".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items())
        (self.folder / "riskstream.yaml").write_text(head + text)

    def run(self, *arguments, status=0):
        return riskstream(self.folder, *arguments, status=status)

    def start_worker(self, *flags, **options):
        return self._start("worker", *flags, **options)

    def _start(self, *arguments, launcher=("-m", "riskstream")):
        arguments = *launcher, "-C", self.folder, *arguments
        with (self.folder / "workers.log").open("ab") as log:
            if wants_traces():  # Tracing changes what is imported.
                process = subprocess.Popen([sys.executable, *arguments], stdout=log, stderr=log)
            else:
                process = ForkedCommand(arguments, log)
        self._workers.append(process)
        return process

    def serve(self, *flags):
        """Starts `serve` on a free port, and returns a client for it."""
        before = len(_ADDRESS.findall(self.log()))
        process = self._start("serve", "--port=0", *flags)
        found = self.wait(
            lambda: process.poll() is not None or _ADDRESS.findall(self.log())[before:]
        )
        assert process.poll() is None, self.log()
        return Api(found[0], self, process)

    def key(self, role, *flags):
        """A new API key with that role."""
        return self.run("keys", "create", "--role", role, *flags).out.strip()

    def start_decider(self, **options):
        return self.start_worker("--only", "decide", **options)

    def stop(self, worker):
        worker.terminate()
        assert worker.wait(60) == 0, self.log()

    def log(self):
        """All that the deployment's processes have logged."""
        file = self.folder / "workers.log"
        return file.read_text() if file.exists() else ""

    def produce(self, topic, *messages, key=b"one", **options):
        """Sends the messages to the topic. With one key, as by default, they keep their order."""
        for message in messages:
            value = message if isinstance(message, bytes | None) else json.dumps(message).encode()
            own_key = key(message) if callable(key) else key
            self.producer.produce(self.topic(topic), value, own_key, **options)
        assert self.producer.flush(60) == 0

    def read(self, topic, count=0, until=None):
        """Everything on the topic, once there are at least `count` records."""
        if topic not in self._readers:
            reader = self._consumer()
            reader.assign([TopicPartition(self.topic(topic), n, 0) for n in range(PARTITIONS)])
            self._readers[topic] = reader
            self._records[topic] = []
        reader = self._readers[topic]
        records = self._records[topic]

        def has_arrived():
            records.extend(json.loads(message.value()) for message in reader.consume(10_000, 0.05))
            enough = len(records) >= count and (not until or until(records))
            return enough and len(records) >= self._end_of(topic)

        self.wait(has_arrived, progress=lambda: min(len(records), count))
        return list(records)

    def by_id(self, topic, count):
        """The topic's last record for each event, once there are at least `count` records."""
        records = self.read(topic, count)
        return {record.get("decision", record)["event_id"]: record for record in records}

    def wait(self, condition, **options):
        return wait_for(condition, explain=self.log, **options)

    def wait_until_committed(self, flow, group_name=None):
        """Waits until the flow's consumer group, or the named one of a topic, has no lag."""
        committed = 0

        def has_no_lag():
            nonlocal committed
            try:
                found = group.committed(parts, 5)
            except KafkaException:  # A new broker needs a moment to have a group coordinator.
                return False
            committed = sum(max(part.offset, 0) for part in found)
            return committed == self._end_of(flow)

        parts = [TopicPartition(self.topic(flow), n) for n in range(PARTITIONS)]
        with closing(self._consumer(group_name or f"{self.name}-{flow}")) as group:
            self.wait(has_no_lag, progress=lambda: committed)

    def _consumer(self, group="unused"):
        settings = {"group.id": group, "fetch.wait.max.ms": 50, "enable.auto.commit": False}
        return Consumer({"bootstrap.servers": self.services.kafka, **settings})

    def _end_of(self, *topics):
        """The sum of the topics' end offsets, or infinity while one of them is unknown."""
        parts = [TopicPartition(self.topic(t), n) for t in topics for n in range(PARTITIONS)]
        requests = self.admin.list_offsets(dict.fromkeys(parts, OffsetSpec.latest())).values()
        return sum(math.inf if r.exception() else r.result().offset for r in requests)

    def close(self):
        """Kills the processes and deletes the topics, which would slow every later Kafka client."""
        for worker in self._workers:
            worker.kill()
            worker.wait()
        self._close_readers()
        del self.producer  # Or it would create its topics again.
        with suppress(KafkaException):  # A test's own broker may be away.
            topics = self.admin.list_topics(timeout=5).topics
            if own := [topic for topic in topics if topic.startswith(self.name)]:
                wait(self.admin.delete_topics(own, request_timeout=5).values())
