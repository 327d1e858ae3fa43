"""A record as a message for Slack's incoming webhooks.

Whatever comes from a record goes into a `plain_text` block, in which Slack reads no markup. The
top-level `text`, in which it would find links and mentions, holds only our own words.
"""

from collections.abc import Callable, Iterator, Mapping
from html import escape
from typing import Any

Record = Mapping[str, Any]
_MAX_LINE, _MAX_REASONS = 400, 5
_MAX_BLOCK = 3000
"""Slack refuses a section with a longer text."""


def slack_body(project: str, event: str, record: Record) -> dict[str, Any]:
    title, describe = _KINDS[event]
    lines = (escape(_one_line(line), quote=False) for line in describe(record))
    details = "\n".join(lines)[:_MAX_BLOCK]
    return {
        "text": f"riskstream: {title}",
        "blocks": [
            {"type": "header", "text": _plain(title)},
            {"type": "section", "text": _plain(details)},
            {"type": "context", "elements": [_plain(project)]},
        ],
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _plain(text: str) -> dict[str, Any]:
    return {"type": "plain_text", "text": text, "emoji": False}


def _one_line(text: str) -> str:
    """Without line breaks, so that no value can pass for a line of ours."""
    line = " ".join(text.split())
    return line if len(line) <= _MAX_LINE else f"{line[:_MAX_LINE]}\N{HORIZONTAL ELLIPSIS}"


def _drift_alert(record: Record) -> Iterator[str]:
    yield f"{record.get('flow')}: {record.get('severity')}, {record.get('state')}"
    yield str(record.get("summary"))
    if (action := record.get("action")) and action != "none":
        yield f"Action: {str(action).replace('_', ' ')}"


def _model_event(record: Record) -> Iterator[str]:
    yield f"{record['flow']}: {str(record['kind']).replace('_', ' ')}, by {record.get('by')}"
    yield str(record.get("summary"))


def _case(record: Record) -> Iterator[str]:
    yield f"{record['flow']}: {record['event_id']}"
    if isinstance(score := record.get("score"), int | float):
        yield f"Score: {score:.3g}"
    yield from _reasons(record)


def _verdict(record: Record) -> Iterator[str]:
    yield f"{record['flow']}: {record['event_id']}"
    yield f"Outcome: {record.get('outcome')}, by {record.get('by')}"
    if overridden := record.get("overrides"):
        yield f"Overrides: {overridden}"
    if isinstance(offer := record.get("offer"), dict):
        yield f"Offer: {offer.get('limit')} over {offer.get('term_months')} months"
    yield from _reasons(record)


def _reasons(record: Record) -> Iterator[str]:
    reasons = record.get("reasons")
    for reason in reasons[:_MAX_REASONS] if isinstance(reasons, list) else ():
        yield f"\N{BULLET} {reason.get('text') if isinstance(reason, dict) else reason}"


def _test(record: Record) -> Iterator[str]:
    yield record["summary"]


_KINDS: dict[str, tuple[str, Callable[[Record], Iterator[str]]]] = {
    "drift_alert": ("Drift alert", _drift_alert),
    "model_event": ("Model event", _model_event),
    "case": ("A case waits for review", _case),
    "verdict": ("Verdict", _verdict),
    "test": ("Test message", _test),
}
