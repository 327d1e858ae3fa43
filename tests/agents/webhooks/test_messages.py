import json

import pytest

from riskstream.agents.webhooks.messages import read_message
from tests.agents.webhooks.records import TIME, alert, decision, model_event, verdict


def message(event, record):
    return read_message("shop", event, json.dumps(record).encode())


def test_the_body_carries_the_whole_record_with_fields_that_are_not_known():
    record = verdict("t1", sequence=2, overrides="decline", later={"a": [1]})
    assert json.loads(message("verdict", record).body("json")) == {
        "schema": 1, "type": "verdict", "timestamp": TIME, "project": "shop", "data": record,
    }  # fmt: skip


def test_copies_of_a_record_share_an_id_and_other_records_do_not():
    first = message("verdict", verdict("t1")).id
    assert first == "msg_wvmq5nf35zfqexvsbwhksn4x"  # Receivers have stored such ids.
    assert message("verdict", verdict("t1", sequence=1, by="bo")).id == first
    others = [
        message("verdict", verdict("t1", sequence=2)),
        message("verdict", verdict("t1", flow="applications")),
        message("case", decision("t1")),
        message("drift_alert", alert()),
        message("drift_alert", alert(sequence=2)),
        message("model_event", model_event()),
        message("model_event", model_event(sequence=901)),
    ]
    assert len({first, *(own.id for own in others)}) == 8


def test_only_a_live_review_is_a_case():
    assert message("case", decision("t1")).subject == "t1"
    assert message("case", decision("t1", mode="shadow")) is None
    assert message("case", decision("t1", outcome="approve")) is None
    assert message("case", decision("review", outcome="decline")) is None


@pytest.mark.parametrize("value", [b"", b"[1]", b'{"flow": "f"}', b'{"flow": "\xff"}'])
def test_what_is_no_record_is_refused(value):
    with pytest.raises(ValueError, match=r"\w"):
        read_message("shop", "verdict", value)


def slack_lines(event, record):
    body = json.loads(message(event, record).body("slack"))
    return [body["text"], *body["blocks"][1]["text"]["text"].splitlines()]


def test_slack_is_told_each_event_in_a_few_lines():
    assert slack_lines("drift_alert", alert()) == [
        "riskstream: Drift alert",
        "transactions: critical, open",
        "amount is 100 times as large",
        "Action: check upstream",
    ]
    assert slack_lines("model_event", model_event())[1:] == [
        "transactions: rolled back, by automation",
        "back to version 2",
    ]
    offer = {"limit": 5000.0, "term_months": 36, "apr": 0.129, "instalment": 168.229}
    offer |= {"counter": True, "reasons": [{"code": "own", "text": "The income is new"}]}
    override = verdict("t1", outcome="approve", overrides="decline", offer=offer)
    assert slack_lines("verdict", override)[2:] == [
        "Outcome: approve, by ana",
        "On appeal, this overrides the decline",
        "Counter-offer: 5,000.00 over 36 months at 12.90% APR, 168.23 a month",
        "\N{BULLET} The income is new",
    ]
    decline = verdict("t1", reasons=[{"text": f"r{number}"} for number in range(1, 9)])
    assert slack_lines("verdict", decline)[-2:] == ["\N{BULLET} r5", "and 3 more"]


def test_slack_gets_the_records_time_and_a_link_that_no_value_can_leave():
    def links(event, record, url="https://risk.example"):
        body = json.loads(message(event, record).body("slack", url))
        origin, *rest = (own["text"] for own in body["blocks"][2]["elements"])
        assert origin == "shop, 2025-03-01 14:30:00 UTC"
        return rest

    start, end = "<https://risk.example/console", "|Open in the console>"
    assert links("verdict", verdict("a|b> <!here")) == [
        f"{start}/decision?flow=transactions&amp;id=a%7Cb%3E+%3C%21here{end}"
    ]
    assert links("drift_alert", alert(flow=None)) == [f"{start}/drift{end}"]
    assert links("case", decision("<" * 1000)) == links("case", decision("t1"), None) == []


def test_a_value_can_neither_mention_nor_link_in_slack_nor_make_the_message_too_long():
    hostile = "<!channel>\n<https://evil.example|pay> @here"
    record = decision(hostile, reasons=[{"text": "&" * 5000}] * 50)
    content = message("case", record).body("slack")
    body = json.loads(content)
    details = body["blocks"][1].pop("text")
    assert b"<" not in content
    assert "evil" not in json.dumps(body)
    assert details["type"] == "plain_text"
    assert details["text"].startswith("transactions: &lt;!channel&gt; &lt;https://evil.example|")
    assert len(details["text"]) == 3000
