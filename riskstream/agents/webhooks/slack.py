"""A record as a message for Slack's incoming webhooks.

Whatever comes from a record goes into a `plain_text` block, in which Slack reads no markup. The
top-level `text`, in which it would find links and mentions, holds only our own words. The link to
the console is the exception, and its values are percent-encoded.
"""

from collections.abc import Callable, Iterator, Mapping
from html import escape
from typing import Any
from urllib.parse import urlencode

Record = Mapping[str, Any]
_MAX_LINE, _MAX_REASONS = 400, 5
_MAX_BLOCK = 3000
"""Slack refuses a section with a longer text."""


def slack_body(origin: str, event: str, record: Record, console_url: str | None) -> dict[str, Any]:
    """`origin` is the small print under the message."""
    title, page, describe = _KINDS[event]
    lines = (escape(_one_line(line), quote=False) for line in describe(record))
    details = "\n".join(lines)[:_MAX_BLOCK]
    links = _links(console_url, page, record) if console_url else []
    return {
        "text": f"riskstream: {title}",
        "blocks": [
            {"type": "header", "text": _plain(title)},
            {"type": "section", "text": _plain(details)},
            {"type": "context", "elements": [_plain(escape(origin, quote=False)), *links]},
        ],
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _links(console_url: str, page: str, record: Record) -> list[dict[str, Any]]:
    """The link to the record's page, or none if Slack would refuse its length."""
    named = {"flow": record.get("flow"), "id": record.get("event_id")}
    query = urlencode({name: value for name, value in named.items() if value is not None})
    url = f"{console_url}/console/{page}?{query}".removesuffix("?")
    text = f"<{escape(url, quote=False)}|Open in the console>"
    return [{"type": "mrkdwn", "text": text, "verbatim": True}] if len(text) <= _MAX_BLOCK else []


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
        yield f"On appeal, this overrides the {overridden}"
    if isinstance(offer := record.get("offer"), dict):
        yield from _offer(offer)
    yield from _reasons(record)


def _offer(offer: Record) -> Iterator[str]:
    kind = "Counter-offer" if offer.get("counter") else "Offer"
    amount, instalment = (_number(offer.get(name), ",.2f") for name in ("limit", "instalment"))
    apr = _number(offer.get("apr"), ".2%")
    months = offer.get("term_months")
    yield f"{kind}: {amount} over {months} months at {apr} APR, {instalment} a month"
    yield from _reasons(offer)


def _number(value: object, style: str) -> str:
    return format(value, style) if isinstance(value, int | float) else "?"


def _reasons(record: Record) -> Iterator[str]:
    reasons = record.get("reasons")
    if not isinstance(reasons, list):
        return
    for reason in reasons[:_MAX_REASONS]:
        yield f"\N{BULLET} {reason.get('text') if isinstance(reason, dict) else reason}"
    if len(reasons) > _MAX_REASONS:
        yield f"and {len(reasons) - _MAX_REASONS} more"


def _test(record: Record) -> Iterator[str]:
    yield record["summary"]


_KINDS: dict[str, tuple[str, str, Callable[[Record], Iterator[str]]]] = {
    "drift_alert": ("Drift alert", "drift", _drift_alert),
    "model_event": ("Model event", "models", _model_event),
    "case": ("A case waits for review", "decision", _case),
    "verdict": ("Verdict", "decision", _verdict),
    "test": ("Test message", "webhooks", _test),
}
"""By event: the title, the console's page, and what writes the lines."""
