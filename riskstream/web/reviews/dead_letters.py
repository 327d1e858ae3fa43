"""Finding the dead letters of an event, so that a search can say why it got no decision."""

from collections.abc import Collection
from contextlib import closing, suppress
from itertools import chain

import msgspec

from riskstream.core.project.model import Project
from riskstream.core.records import DeadLetter, record_key
from riskstream.streams.reader import TopicReader

LATEST_PER_PARTITION = 10_000
_MOST = 20


def dead_letters_of(
    project: Project, kafka: str, events: Collection[tuple[str, str]]
) -> list[DeadLetter]:
    """These events' dead letters among the topic's latest, each once."""
    keys = {record_key(*event) for event in events}
    found = {}
    topic = project.topics["dead_letters"]
    with closing(TopicReader(kafka, topic, latest=LATEST_PER_PARTITION)) as reader:
        for message in chain.from_iterable(reader.backlog()):
            if message.key() in keys:
                with suppress(ValueError):
                    content = message.value() or b""
                    found[content] = msgspec.json.decode(content, type=DeadLetter)
    return list(found.values())[-_MOST:]
