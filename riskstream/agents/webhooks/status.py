"""How a webhook is doing, judged from its outbox: for impairments, commands and the console."""

from typing import Literal

from msgspec import Struct

from riskstream.agents.webhooks.outbox import FAILING_AFTER, Delivery, DeliveryState, Outbox
from riskstream.core.errors import InputError, name_some
from riskstream.core.project.sections.webhooks import Webhook
from riskstream.core.runtime.impairments import ImpairmentKind
from riskstream.core.times import HOUR, MINUTE, SECOND, format_time

_LAGGING_US, _REMEMBERED_US, _SILENCE_US = 5 * MINUTE, HOUR, 30 * SECOND
State = Literal["ok", "failing", "lagging", "gave_up", "unknown"]
_STATES: dict[ImpairmentKind, State] = {
    "webhook_failing": "failing",
    "webhook_lagging": "lagging",
    "webhook_gave_up": "gave_up",
}
KINDS = tuple(_STATES)


class WebhookStatus(Struct, kw_only=True):
    """One webhook, as it is listed. The counts of finished deliveries are since it was added."""

    name: str
    url: str
    format: str
    events: tuple[str, ...]
    flows: tuple[str, ...]
    state: State
    problems: list[str]
    waiting: int
    delivered: int
    given_up: int
    last_delivered_at: str | None


class ShownDelivery(Struct, kw_only=True):
    """One delivery, as it is listed."""

    id: str
    event: str
    flow: str | None
    subject: str
    state: DeliveryState
    attempts: int
    result: str
    queued_at: str
    changed_at: str | None
    source: str

    @classmethod
    def of(cls, own: Delivery) -> "ShownDelivery":
        return cls(
            id=own.id,
            event=own.event,
            flow=own.flow,
            subject=own.subject,
            state=own.state,
            attempts=own.attempts,
            result=own.result,
            queued_at=format_time(own.queued_us),
            changed_at=format_time(own.changed_us) if own.changed_us else None,
            source=f"{own.topic}/{own.partition}/{own.offset}",
        )


def problems(name: str, outbox: Outbox, now_us: int) -> dict[ImpairmentKind, str]:
    """What is wrong, the worst first."""
    found: dict[ImpairmentKind, str] = {}
    if obstacle := next(iter(outbox.obstacles.values()), None):
        found["webhook_failing"] = f"the webhook {name} is failing: {obstacle}"
    elif outbox.failures >= FAILING_AFTER and outbox.waiting:
        found["webhook_failing"] = (
            f"the webhook {name} has failed {outbox.failures:,} times in a row "
            f"({outbox.last_failure}); its messages wait, and are tried again"
        )
    queued = (own.queued_us for own in outbox.waiting.values())
    lag_us = now_us - min([now_us, *queued, *outbox.caught_up_us.values()])
    if lag_us > _LAGGING_US and not found:
        found["webhook_lagging"] = (
            f"the webhook {name} is {lag_us // MINUTE:,} minutes behind; "
            f"see 'riskstream webhooks deliveries {name} --state waiting'"
        )
    if losses := _losses(name, outbox, now_us - _REMEMBERED_US):
        found["webhook_gave_up"] = f"the webhook {name} {', and '.join(losses)}"
    return found


def _losses(name: str, outbox: Outbox, since_us: int) -> list[str]:
    losses = []
    if outbox.skipped_us > since_us:
        losses.append(f"may have missed messages, as {outbox.skipped}")
    if count := sum(own.changed_us > since_us for own in outbox.given_up.values()):
        losses.append(
            f"gave up {count:,} of its messages in the last hour; once the cause is mended, run "
            f"'riskstream webhooks resend {name} --given-up'"
        )
    return losses


def webhook_status(webhook: Webhook, stored: Outbox | None, now_us: int) -> WebhookStatus:
    """It is `ok` only if a worker has just said so."""
    outbox = stored or Outbox()
    found = problems(webhook.name, outbox, now_us)
    state, texts = next((_STATES[kind] for kind in found), None), list(found.values())
    if now_us - outbox.saved_us > _SILENCE_US:
        when = f"since {format_time(outbox.saved_us)[:19]}Z" if stored else "yet"
        state, texts = "unknown", [f"no worker has run the webhook {webhook.name} {when}"]
    elif not state and len(outbox.positions) < len(webhook.events):
        state, texts = "unknown", [f"the webhook {webhook.name} has yet to begin reading Kafka"]
    latest_us = max((own.changed_us for own in outbox.delivered.values()), default=0)
    return WebhookStatus(
        name=webhook.name,
        url=webhook.shown_url,
        format=webhook.format,
        events=webhook.events,
        flows=webhook.flows,
        state=state or "ok",
        problems=texts,
        waiting=len(outbox.waiting),
        delivered=outbox.delivered_count,
        given_up=outbox.given_up_count,
        last_delivered_at=format_time(latest_us) if latest_us else None,
    )


def choose_to_resend(outbox: Outbox | None, message_ids: list[str], given_up: bool) -> list[str]:
    """These ids, and on request all that were given up. One not on record is an InputError."""
    outbox = outbox or Outbox()
    known = {own.id for own in outbox.deliveries()}
    if unknown := [own[:40] for own in message_ids if own not in known]:
        raise InputError(f"the webhook's record has no message {name_some(unknown)}")
    return list(dict.fromkeys([*message_ids, *(outbox.given_up if given_up else ())]))
