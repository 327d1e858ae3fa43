from dataclasses import replace

import msgspec
import pytest

from riskstream.agents.webhooks.endpoint import Attempt
from riskstream.agents.webhooks.outbox import Delivery, Outbox
from riskstream.agents.webhooks.status import problems, webhook_status
from riskstream.core.project.sections.webhooks import Webhook
from riskstream.core.times import DAY, HOUR, MINUTE, SECOND

START = 20_000 * DAY
TAKEN = Attempt("status 200", is_delivered=True)
DOWN = Attempt("it cannot be reached")
REFUSED = Attempt("status 400", is_outage=False)
WEBHOOK = Webhook("ops", None, "URL", None, ("verdict",), (), "json", SECOND, DAY, 1, None)


def delivery(number, **more):
    known = {"event": "verdict", "flow": "f", "subject": "s", "topic": "t", "partition": 0}
    return Delivery(id=f"m{number}", offset=number, queued_us=START, **known | more)


def outbox_of(count):
    outbox = Outbox(positions={"t": {0: count}})
    for number in range(count):
        outbox.add(delivery(number))
    return outbox


def run(outbox, answer, seconds, start_s=0):
    """Sends what is due in each second. Returns each attempt's second and id."""
    tried = []
    for second in range(start_s, start_s + seconds):
        now_us = START + second * SECOND
        while due := outbox.next_due(now_us, ()):
            tried.append((second, due.id))
            outbox.note(due, answer(due), now_us)
    return tried


def test_retries_double_up_to_ten_minutes():
    tried = run(outbox_of(1), lambda _: REFUSED, 2300)
    assert [second for second, _ in tried] == [
        0,
        1,
        3,
        7,
        15,
        31,
        63,
        127,
        255,
        511,
        1023,
        1623,
        2223,
    ]


def test_a_refused_message_does_not_hold_up_the_next():
    tried = run(outbox_of(3), lambda own: REFUSED if own.id == "m0" else TAKEN, 1)
    assert tried == [(0, "m0"), (0, "m1"), (0, "m2")]


def test_a_message_that_always_breaks_the_endpoint_does_not_hold_up_the_rest_for_good():
    outbox = outbox_of(50)
    run(outbox, lambda own: Attempt("status 500") if own.id == "m0" else TAKEN, 10)
    assert list(outbox.waiting) == ["m0"]


def test_a_dead_endpoint_is_tried_once_a_minute_and_gets_everything_when_it_is_back():
    outbox = outbox_of(200)
    assert len(run(outbox, lambda _: DOWN, 3600)) == 65
    assert "65 times in a row (it cannot be" in problems("ops", outbox, START)["webhook_failing"]
    tried = run(outbox, lambda _: TAKEN, 60, start_s=3600)
    assert len(tried) == outbox.delivered_count == 200
    assert len({second for second, _ in tried}) == 1
    assert problems("ops", outbox, START + 2 * HOUR) == {}


@pytest.mark.parametrize(("asked_s", "paused_s"), [(30, 30), (86_400, 600)])
def test_retry_after_is_obeyed_within_a_limit(asked_s, paused_s):
    limited = Attempt("status 429", retry_after_us=asked_s * SECOND)
    assert run(outbox_of(2), lambda _: limited, paused_s + 1) == [(0, "m0"), (paused_s, "m1")]


def test_an_overdue_message_is_given_up_and_reported_until_it_is_resent():
    outbox = outbox_of(3)
    run(outbox, lambda _: DOWN, 1)
    outbox.give_up_overdue(DAY, START + DAY, ())
    assert list(problems("ops", outbox, START + 6 * MINUTE)) == ["webhook_lagging"]
    later = START + DAY + 1
    outbox.give_up_overdue(DAY, later, busy={"m2"})
    results = {own.id: own.result for own in outbox.deliveries("given_up")}
    assert results == {"m0": "it cannot be reached", "m1": "too old by its turn"}
    assert "gave up 2 " in problems("ops", outbox, later)["webhook_gave_up"]
    assert "webhook_gave_up" not in problems("ops", outbox, later + HOUR)
    outbox.resend("m0", later)
    outbox.resend("m1", later)
    outbox.give_up_overdue(DAY, later + 1, busy={"m2"})
    assert list(outbox.waiting) == ["m2", "m0", "m1"]
    assert "webhook_gave_up" not in problems("ops", outbox, later)
    assert outbox.safe_positions() == {"t": {0: 2}}


def test_the_record_is_bounded_and_deliveries_do_not_push_out_failures():
    outbox = outbox_of(1200)
    outbox.give_up_overdue(0, START + 1, ())
    for number in range(1200, 2000):
        outbox.add(delivery(number))
    run(outbox, lambda _: TAKEN, 1)
    assert (len(outbox.given_up), outbox.given_up_count) == (1000, 1200)
    assert (len(outbox.delivered), outbox.delivered_count) == (500, 800)
    assert not outbox.add(delivery(1999))


def test_a_changed_webhook_drops_what_it_no_longer_takes_and_tries_the_rest_at_once():
    outbox = outbox_of(1)
    outbox.add(delivery(1, flow="other"))
    outbox.add(delivery(2, event="case"))
    outbox.add(delivery(3, flow=None))
    outbox.positions["decisions"] = {0: 5}
    run(outbox, lambda _: DOWN, 100)
    outbox.adapt(replace(WEBHOOK, flows=("f",)), ["t"])
    assert sorted(run(outbox, lambda _: TAKEN, 1)) == [(0, "m0"), (0, "m3")]
    assert list(outbox.positions) == ["t"]


def test_a_webhook_is_ok_only_while_a_worker_says_so():
    outbox = Outbox(saved_us=START, positions={"t": {}})
    assert webhook_status(WEBHOOK, outbox, START + SECOND).state == "ok"
    assert webhook_status(WEBHOOK, outbox, START + MINUTE).problems == [
        "no worker has run the webhook ops since 2024-10-04T00:00:00Z"
    ]
    assert webhook_status(WEBHOOK, None, START).state == "unknown"
    assert webhook_status(WEBHOOK, Outbox(saved_us=START), START).state == "unknown"


def test_an_outbox_of_format_1_opens():
    stored = b"""{"format": 1, "positions": {"t": {"0": 8}}, "delivered_count": 7, "waiting": {"m":
        {"id": "m", "event": "case", "flow": "f", "subject": "s", "topic": "t", "partition": 0,
        "offset": 7, "queued_us": 1, "state": "waiting", "attempts": 2, "result": "status 500"}}}"""
    outbox = msgspec.json.decode(stored, type=Outbox)
    assert (outbox.delivered_count, outbox.safe_positions()) == (7, {"t": {0: 7}})
