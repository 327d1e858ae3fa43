"""Past drift alerts, which only their topic keeps."""

from contextlib import closing
from itertools import chain

import msgspec

from riskstream.core.project.model import Project
from riskstream.core.records import DriftAlert
from riskstream.core.runtime.telemetry import warn
from riskstream.streams.reader import TopicReader


def read_alerts(project: Project, kafka: str) -> list[DriftAlert]:
    """Every alert on the topic, the latest first, without repeats."""
    topic = project.topics["drift_alerts"]
    found = {}
    unreadable = 0
    with closing(TopicReader(kafka, topic)) as reader:
        for message in chain.from_iterable(reader.backlog()):
            try:
                alert = msgspec.json.decode(message.value() or b"", type=DriftAlert)
            except ValueError:
                unreadable += 1
            else:
                found[alert.alert_id, alert.sequence] = alert
    if unreadable:
        warn(f"{unreadable:,} messages of '{topic}' are left out, as they are not drift alerts")
    return sorted(found.values(), key=lambda alert: alert.detected_at, reverse=True)
