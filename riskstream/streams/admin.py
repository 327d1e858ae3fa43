"""Topics and consumer groups."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from riskstream.errors import ServiceError

TIMEOUT_S = 15
_library_log = logging.getLogger("librdkafka")
_library_log.addHandler(logging.NullHandler())


def client_settings(address: str) -> dict[str, Any]:
    """What every confluent-kafka client here has in common."""
    return {"bootstrap.servers": address, "client.id": "riskstream", "logger": _library_log}


@contextmanager
def kafka_errors(address: str, doing: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise ServiceError("Kafka", address, f"{doing}: {error.args[0].str()}") from None


def connect(address: str, timeout_s: float = 5) -> AdminClient:
    with kafka_errors(address, "no answer"):
        admin = AdminClient(client_settings(address))
        admin.list_topics(timeout=timeout_s)
    return admin


def partition_counts(address: str) -> dict[str, int]:
    """Every topic whose partitions all have a leader."""
    with kafka_errors(address, "no answer"):
        topics = AdminClient(client_settings(address)).list_topics(timeout=5).topics
    return {
        name: len(topic.partitions)
        for name, topic in topics.items()
        if topic.partitions and all(part.leader >= 0 for part in topic.partitions.values())
    }


def ensure_topics(address: str, names: Iterable[str]) -> list[str]:
    """Creates the missing topics with the broker's default settings, and returns their names."""
    admin = connect(address)
    with kafka_errors(address, "no answer"):
        missing = sorted(set(names) - set(admin.list_topics(timeout=TIMEOUT_S).topics))
    if not missing:
        return []
    requests = admin.create_topics([NewTopic(name) for name in missing], request_timeout=TIMEOUT_S)
    for name, request in requests.items():
        with kafka_errors(address, f"topic '{name}' is missing and could not be created"):
            try:
                request.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise
    deadline = time.monotonic() + TIMEOUT_S
    while waiting := sorted(set(missing) - set(partition_counts(address))):
        if time.monotonic() > deadline:
            raise ServiceError("Kafka", address, f"topic '{waiting[0]}' has no leader")
        time.sleep(0.1)
    return missing


def start_group_at(address: str, group: str, topic: str, time_us: int) -> bool:
    """Points the group at the first messages that the broker dates `time_us` or later.

    Partitions that the group has already read stay where they are, so that a restart never
    skips a message. Returns whether any was moved.
    """
    partitions = [TopicPartition(topic, n) for n in range(partition_counts(address)[topic])]
    settings = client_settings(address) | {"group.id": group, "enable.auto.commit": False}
    with closing(Consumer(settings)) as consumer, kafka_errors(address, f"group '{group}'"):

        def unread() -> list[int]:
            return [p.partition for p in consumer.committed(partitions, TIMEOUT_S) if p.offset < 0]

        wanted = [TopicPartition(topic, n, max(time_us // 1000, 0)) for n in unread()]
        if not wanted:
            return False
        # The ends are read first: a message that arrives between the two calls is then kept.
        ends = {p.partition: consumer.get_watermark_offsets(p, TIMEOUT_S)[1] for p in wanted}
        offsets = [
            TopicPartition(topic, p.partition, p.offset if p.offset >= 0 else ends[p.partition])
            for p in consumer.offsets_for_times(wanted, TIMEOUT_S)
        ]
        try:
            consumer.commit(offsets=offsets, asynchronous=False)
        except KafkaException:
            if unread():  # Otherwise a worker that started at the same time got there first.
                raise
    return True
