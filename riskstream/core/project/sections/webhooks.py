"""Reads the `webhooks` section: the endpoints that are told of alerts, cases and the like."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from riskstream.core.loopback import is_private_channel
from riskstream.core.project.settings import Setting

WebhookEvent = Literal["drift_alert", "model_event", "verdict", "case"]
EVENT_TOPICS: dict[WebhookEvent, str] = {
    "drift_alert": "drift_alerts",
    "model_event": "model_events",
    "verdict": "verdicts",
    "case": "decisions",
}
"""The key of the standard topic that each event is read from."""
BodyFormat = Literal["json", "slack"]
_FORMATS: tuple[BodyFormat, ...] = ("json", "slack")
_KEYS = ("url", "secret", "events", "flows", "format", "timeout", "retry_for", "concurrency")
_MAX_WEBHOOKS = 20
_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")


@dataclass(frozen=True)
class Webhook:
    """An HTTP endpoint, and what is sent to it. It has either a `url` or a `url_variable`."""

    name: str
    url: str | None = field(repr=False)
    url_variable: str | None
    secret_variable: str | None
    events: tuple[WebhookEvent, ...]
    flows: tuple[str, ...]
    """Empty for all."""
    format: BodyFormat
    timeout_us: int
    retry_for_us: int
    concurrency: int
    console_url: str | None
    """Where a Slack message's link leads. With None it has no link."""

    @property
    def shown_url(self) -> str:
        """As much of the URL as may be shown. A path or a query can be a secret."""
        if self.url is None:
            return f"${{{self.url_variable}}}"
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc}"

    def wants(self, event: str, flow: str | None) -> bool:
        """Whether it takes this event. One that is about no flow passes any choice of flows."""
        return event in self.events and (not self.flows or flow is None or flow in self.flows)


def read_webhooks(
    section: Setting, flows: Collection[str], console_url: str | None
) -> dict[str, Webhook]:
    entries = section.entries()
    if len(entries) > _MAX_WEBHOOKS:
        section.fail(f"a project may have at most {_MAX_WEBHOOKS} webhooks")
    return {name: _read_webhook(name, entry, flows, console_url) for name, entry in entries.items()}


def check_url(url: str) -> str:
    """Returns a URL that may be called, or raises a ValueError that does not quote it."""
    try:
        parts = urlsplit(url)
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_whole = False
    if not is_whole or not re.fullmatch(r"[!-~]+", url):
        raise ValueError("it is not a URL; write it like https://hooks.example/riskstream")
    if "@" in parts.netloc:
        raise ValueError("the URL has a login; leave that out, and check the signature instead")
    if not is_private_channel(url):
        raise ValueError("plain http is only for this machine; use https")
    return url


def _read_webhook(
    name: str, setting: Setting, flows: Collection[str], console_url: str | None
) -> Webhook:
    setting.only(*_KEYS).check_name(name)
    body_format = setting["format"].choice(_FORMATS, "json")
    events = {item.choice(EVENT_TOPICS) for item in setting["events"]}
    if not events:
        setting["events"].fail(f"list what to send, from {', '.join(EVENT_TOPICS)}")
    if setting["flows"] and not setting["flows"].texts():
        setting["flows"].fail("list some flows, or leave it out for all")
    url_variable = _variable(setting["url"])
    return Webhook(
        name,
        url=None if url_variable else _read_url(setting["url"]),
        url_variable=url_variable,
        secret_variable=_read_secret(setting["secret"], is_required=body_format == "json"),
        events=tuple(event for event in EVENT_TOPICS if event in events),
        flows=tuple(item.choice(flows) for item in setting["flows"]),
        format=body_format,
        timeout_us=setting["timeout"].duration("10s", least="100ms", most="30s"),
        retry_for_us=setting["retry_for"].duration("1d", least="1m", most="7d"),
        concurrency=setting["concurrency"].whole(1, 32, 1),
        console_url=console_url,
    )


def _variable(setting: Setting) -> str | None:
    """The NAME of a value that is written `${NAME}`."""
    found = _VARIABLE.fullmatch(setting.text())
    return found[1] if found else None


def _read_url(setting: Setting) -> str:
    if "${" in setting.text():
        setting.fail("a variable must hold the whole URL; write only ${NAME}")
    url = setting.read(check_url)
    if urlsplit(url).hostname == "hooks.slack.com":
        setting.fail("a Slack URL is a secret; put it in a variable, and write ${SLACK_URL} here")
    return url


def _read_secret(setting: Setting, is_required: bool) -> str | None:
    if not setting and not is_required:
        return None
    if not setting or not (variable := _variable(setting)):
        setting.fail("name the variable that holds the signing secret, like ${WEBHOOK_SECRET}")
    return variable
