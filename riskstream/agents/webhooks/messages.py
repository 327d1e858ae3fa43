"""What a webhook is sent: a record from Kafka, its message id, and the body that carries it."""

from base64 import b32encode
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import msgspec

from riskstream.agents.webhooks.slack import slack_body
from riskstream.core.project.sections.webhooks import BodyFormat, WebhookEvent
from riskstream.core.times import format_time, now_us

_MAX_SUBJECT = 256


@dataclass(frozen=True)
class Message:
    """One event, as any webhook of the project gets it."""

    id: str
    """The same for every copy of the record, and for every attempt."""
    project: str
    event: str
    flow: str | None
    subject: str
    """What it is about, for people: an event's id, an alert's id, or the step of a rollout."""
    time: str
    record: bytes
    """As it is on the topic, with any fields that this release does not know."""

    def body(self, body_format: BodyFormat, console_url: str | None = None) -> bytes:
        if body_format == "slack":
            record = msgspec.json.decode(self.record)
            # Slack shows when a message arrived, which after a retry is late, and out of order.
            origin = f"{self.project}, {str(self.time)[:19].replace('T', ' ')} UTC"
            return msgspec.json.encode(slack_body(origin, self.event, record, console_url))
        envelope = {"schema": 1, "type": self.event, "timestamp": self.time}
        content = {"project": self.project, "data": msgspec.Raw(self.record)}
        return msgspec.json.encode(envelope | content)


def read_message(project: str, event: WebhookEvent, value: bytes) -> Message | None:
    """The message for a record of the event's topic. None for a decision that is no case.

    Raises a ValueError for anything that is not such a record.
    """
    if event == "case" and b'"review"' not in value:  # Most decisions are never parsed.
        return None
    record = msgspec.json.decode(value, type=dict[str, Any])
    try:
        if event == "case" and (record["outcome"], record["mode"]) != ("review", "live"):
            return None
        identity, subject, time = _describe(event, record)
    except KeyError as error:
        raise ValueError(f"it has no {error}") from None
    flow = None if record.get("flow") is None else str(record["flow"])
    message_id = _message_id(project, event, *identity)
    return Message(message_id, project, event, flow, str(subject)[:_MAX_SUBJECT], time, value)


def trial_message(project: str) -> Message:
    """A message of the type `test`, with an id of its own."""
    time = format_time(now_us())
    record = msgspec.json.encode({"summary": "This endpoint can be reached."})
    return Message(_message_id(project, "test", time), project, "test", None, "", time, record)


def _describe(event: WebhookEvent, record: dict[str, Any]) -> tuple[list[object], object, str]:
    """A record's identity, its subject and its time."""
    match event:
        case "drift_alert":
            identity = [record["alert_id"], record["sequence"]]
            return identity, record["alert_id"], record["detected_at"]
        case "model_event":
            return [record["flow"], record["sequence"]], record["kind"], record["time"]
        case "verdict":
            identity = [record["flow"], record["event_id"], record.get("sequence") or 1]
            return identity, record["event_id"], record["decided_at"]
        case "case":
            return [record["flow"], record["event_id"]], record["event_id"], record["decided_at"]


def _message_id(*identity: object) -> str:
    """Receivers drop repeats by it, so what goes into it must never change."""
    digest = sha256(msgspec.json.encode(identity)).digest()
    return f"msg_{b32encode(digest[:15]).decode().lower()}"
