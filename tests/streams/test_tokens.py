"""Getting, keeping and renewing the tokens of SASL OAUTHBEARER."""

import asyncio
import base64
import os
import subprocess
import sys
import time
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from riskstream.core.errors import InputError, ServiceError
from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.streams import tokens
from riskstream.streams.faust_login import faust_credentials
from riskstream.streams.security import kafka_security
from tests.streams.token_issuer import SECRET, TokenIssuer


@pytest.fixture
def issuer(monkeypatch):
    with closing(TokenIssuer(life_s=600)) as running:
        running.log_in(monkeypatch, "risk")
        yield running
    tokens.token_cache.cache_clear()


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=time.time(), time=lambda: clock.now)
    monkeypatch.setattr(tokens, "time", clock)
    return clock


def token_of_librdkafka():
    return kafka_security().confluent_settings()["oauth_cb"](None)


def token_of_aiokafka():
    return asyncio.run(faust_credentials().oauth_cb.token())


def test_all_clients_share_one_token_until_half_of_its_life_has_passed(issuer, clock):
    value, expires_s, _, extensions = token_of_librdkafka()
    assert (expires_s, extensions) == (clock.now + 600, {"logicalCluster": "c-1"})
    assert faust_credentials().oauth_cb.extensions() == extensions
    clock.now += 299
    assert (token_of_aiokafka(), len(issuer.issued)) == (value, 1)
    clock.now += 2
    assert (token_of_librdkafka()[1], len(issuer.issued)) == (clock.now + 600, 2)


def test_a_provider_that_is_down_is_reported_while_the_last_token_still_serves(issuer, clock):
    value = token_of_aiokafka()
    issuer.is_down = True
    clock.now += 400
    assert token_of_aiokafka() == value
    assert [own.kind for own in IMPAIRMENTS.current()] == ["kafka_token_failing"]
    clock.now += 201
    with pytest.raises(ConnectionError, match="HTTP 503"):
        token_of_aiokafka()
    issuer.is_down = False
    assert token_of_librdkafka()[1] > clock.now
    assert IMPAIRMENTS.current() == []


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"CLIENT_SECRET": SECRET + "!"}, r"HTTP 401\); check RISKSTREAM_KAFKA_OAUTH_URL, _CLIENT"),
        ({"CLIENT_ID": ""}, "OAUTHBEARER needs RISKSTREAM_KAFKA_OAUTH_URL"),
        ({"URL": "127.0.0.1/token"}, "must be an https:// or http:// URL"),
        ({"EXTENSIONS": "logicalCluster"}, "EXTENSIONS must be like"),
    ],
)
def test_a_wrong_setting_is_named_and_no_secret_is(issuer, monkeypatch, changes, cause):
    issuer.log_in(monkeypatch, "risk", **changes)
    with pytest.raises((InputError, ServiceError), match=cause) as caught:
        token_of_librdkafka()
    assert SECRET not in str(caught.value)


def test_an_answer_without_a_token_is_refused(issuer, monkeypatch):
    issuer.log_in(monkeypatch, "risk", URL=issuer.url + "s")
    with pytest.raises(ServiceError, match="its answer is not a token"):
        token_of_librdkafka()


def test_oauth_settings_without_the_mechanism_are_refused(issuer, monkeypatch):
    monkeypatch.delenv("RISKSTREAM_KAFKA_SASL_MECHANISM")
    with pytest.raises(InputError, match="set RISKSTREAM_KAFKA_SASL_MECHANISM"):
        kafka_security()


@pytest.fixture
def no_aws(monkeypatch, tmp_path):
    """An environment in which AWS's libraries find no credentials, and ask no one for any."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("RISKSTREAM_KAFKA_SASL_MECHANISM", "AWS_MSK_IAM")
    yield
    tokens.token_cache.cache_clear()


def test_msk_gets_a_signed_token_over_tls(no_aws, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "FAKEKEYID")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "fake")
    with pytest.raises(InputError, match="needs the cluster's region"):
        kafka_security()
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    settings = kafka_security().confluent_settings()
    assert (settings["security.protocol"], settings["sasl.mechanism"]) == (
        "SASL_SSL",
        "OAUTHBEARER",
    )
    assert faust_credentials().protocol.value == "SASL_SSL"
    before_s = time.time()
    tokens.token_cache.cache_clear()
    value, expires_s, _, _ = token_of_librdkafka()
    assert before_s + 899 <= expires_s <= time.time() + 900
    assert token_of_aiokafka() == value
    query = dict(parse_qsl(urlsplit(base64.urlsafe_b64decode(value + "==").decode()).query))
    assert query["Action"] == "kafka-cluster:Connect"
    assert query["X-Amz-Credential"].startswith("FAKEKEYID/")
    assert query["X-Amz-Credential"].endswith("/eu-west-1/kafka-cluster/aws4_request")


def test_msk_without_credentials_says_so(no_aws, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    with pytest.raises(ServiceError, match="there are no AWS credentials"):
        token_of_librdkafka()


ENDING = """
import atexit, os, sys
from riskstream.cli import main
from riskstream.streams.security import kafka_security

class Teardown:
    def __del__(self, write=os.write):
        write(1, b"torn down")

def command():
    kafka_security()
    sys.exit(*map(int, sys.argv[1:]))

sys.kept, main.run_command = Teardown(), command
atexit.register(print, "cleaned up")
main.main()
"""


def test_a_process_that_uses_tokens_ends_before_python_is_torn_down_under_its_clients(issuer):
    def ending(environment, *status):
        command = [sys.executable, "-c", ENDING, *status]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        return done.returncode, done.stdout.splitlines()

    assert ending(os.environ, "3") == (3, ["cleaned up"])
    assert ending(os.environ) == (0, ["cleaned up"])  # As a forked child ends.
    without = {name: value for name, value in os.environ.items() if "_KAFKA_" not in name}
    assert ending(without, "3") == (3, ["cleaned up", "torn down"])
