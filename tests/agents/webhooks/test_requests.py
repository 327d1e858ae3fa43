"""The project file's section, secrets, and single requests. None of these needs a service."""

import ssl
from base64 import b64encode
from contextlib import closing

import pytest
import trustme
from standardwebhooks import WebhookVerificationError

from riskstream.cli.doctor.webhooks import check_webhooks
from riskstream.core.errors import InputError
from riskstream.core.project.reloading import check_reloadable, has_same_structure
from riskstream.streams.permissions import Grant, kafka_grants
from tests.agents.webhooks.records import FLOWS, project_text
from tests.support.program import riskstream, write_project
from tests.support.receiver import ENDLESS, HANG, SECRET, Receiver

NEW_SECRET = "whsec_" + b64encode(b"n" * 24).decode()


def send_test(folder, url, status=0, **settings):
    write_project(folder, project_text(ops={"url": url, **settings}))
    result = riskstream(folder, "webhooks", "test", "ops", status=status)
    assert "hush" not in result.out + result.err
    return " ".join((result.out + result.err).split())


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"url": "http://hooks.example/hush"}, "use https"),
        ({"url": "https://me:hush@hooks.example"}, "has a login"),
        ({"url": "https://hooks.example:hush/"}, "not a URL"),
        ({"url": "hush"}, "not a URL"),
        ({"url": "https://hooks.example/hush/${TOKEN}"}, "the whole URL"),
        ({"url": "https://hooks.slack.com/services/hush"}, "a Slack URL is a secret"),
        ({"secret": "whsec_hush"}, "secret: name the variable"),
        ({"secret": None}, "secret: name the variable"),
        ({"events": []}, "list what to send"),
        ({"events": ["cases"]}, "did you mean 'case'"),
        ({"flows": ["transaction"]}, "did you mean 'transactions'"),
        ({"flows": []}, "list some flows"),
    ],
)
def test_a_mistake_in_the_section_is_named_without_quoting_a_secret(tmp_path, settings, problem):
    with pytest.raises(InputError, match=problem) as caught:
        write_project(tmp_path, project_text(ops={"url": "${URL}"} | settings))
    assert "hush" not in str(caught.value)


def test_a_webhook_needs_only_the_topics_that_it_sends_and_no_restart(tmp_path):
    without = write_project(tmp_path, FLOWS)
    webhook = {"url": "${URL}", "events": ["case", "drift_alert"]}
    project = write_project(tmp_path, project_text(ops=webhook))
    added = set(kafka_grants(project)) - set(kafka_grants(without))
    assert added == {Grant("topic", "decisions", "Read")}
    check_reloadable(without, project)
    assert has_same_structure(without, project)


def test_during_a_rotation_either_secret_verifies(tmp_path, receiver, monkeypatch):
    send_test(tmp_path, f"{receiver.url}/hush?key=a%2Fb")
    monkeypatch.setenv("HOOK_SECRET", f"{NEW_SECRET} {SECRET}")
    send_test(tmp_path, f"{receiver.url}/hush?key=a%2Fb")
    before, during = receiver.at("/hush?key=a%2Fb")
    assert before.verified()["type"] == "test"
    assert during.verified(NEW_SECRET) == during.verified(SECRET)
    assert during.headers["Content-Type"] == "application/json"
    with pytest.raises(WebhookVerificationError):
        before.verified(NEW_SECRET)


def test_slack_needs_no_secret_and_a_name_is_looked_up(tmp_path, receiver, monkeypatch):
    monkeypatch.setenv("URL", receiver.url.replace("127.0.0.1", "localhost"))
    send_test(tmp_path, "${URL}", format="slack", secret=None)
    (request,) = receiver.requests
    assert request.json()["text"] == "riskstream: Test message"
    assert "webhook-signature" not in request.headers


def test_a_redirect_is_not_followed(tmp_path, receiver):
    receiver.answers["/hush"] = 307
    receiver.headers["Location"] = f"{receiver.url}/elsewhere"
    assert "status 307, a redirect" in send_test(tmp_path, f"{receiver.url}/hush", status=1)
    assert len(receiver.requests) == 1


def test_a_reply_that_never_comes_or_never_ends_is_not_waited_for(tmp_path, receiver):
    receiver.answers = {"/hush": HANG, "/endless": ENDLESS}
    said = send_test(tmp_path, f"{receiver.url}/hush", status=1, timeout="100ms")
    assert said.endswith("no answer in 100ms")
    assert send_test(tmp_path, f"{receiver.url}/endless").endswith("status 200")


def test_a_certificate_must_be_from_a_trusted_authority(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    with closing(Receiver(tls)) as receiver:
        assert "TLS handshake failed" in send_test(tmp_path, f"{receiver.url}/hush", status=1)
        monkeypatch.setenv("RISKSTREAM_WEBHOOK_OPS_CA_FILE", str(tmp_path / "ca.pem"))
        send_test(tmp_path, f"{receiver.url}/hush")
        assert len(receiver.requests) == 1


@pytest.mark.parametrize(
    ("variable", "value", "text"),
    [
        ("URL", "", "URL is not set"),
        ("URL", "hush", "URL: it is not a URL"),
        ("HOOK_SECRET", "", "HOOK_SECRET is not set"),
        ("HOOK_SECRET", "whsec_hush", "HOOK_SECRET is not a signing secret"),
        ("HOOK_SECRET", "hush!" * 20, "HOOK_SECRET is not a signing secret"),
    ],
)
def test_nothing_is_sent_without_a_usable_secret_and_doctor_says_so(
    tmp_path, receiver, monkeypatch, variable, value, text
):
    monkeypatch.setenv("URL", receiver.url)
    project = write_project(tmp_path, project_text(ops={"url": "${URL}"}))
    assert [own.status for own in check_webhooks(project)] == ["ok", "not_checked"]
    monkeypatch.setenv(variable, value)
    assert [(own.status, own.text) for own in check_webhooks(project)] == [("failed", text)]
    assert text in send_test(tmp_path, "${URL}", status=2)
    assert receiver.requests == []
