"""The HTTP API of a running server, beside a worker."""

import asyncio
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing
from functools import partial
from urllib.parse import quote, urlsplit

import jsonschema
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from openapi_spec_validator import validate
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from riskstream.audit.tail import TopicTail
from riskstream.core.project.loader import load_project
from riskstream.web.server import open_server
from tests.decisions.lending import lender
from tests.support.deployment import Deployment
from tests.support.payments import CARD, PROJECT, payment

DECISIONS = "/v1/flows/transactions/decisions"
OPEN = {"/healthz", "/readyz", "/openapi.json", "/metrics", "/", "/console/", "/console/sign-in"}
OPEN |= {"/console/sign-in/start", "/console/sign-in/callback"}
NESTED = """
  refunds:
    kind: payments
    topic: PREFIX-refunds
    deadline: 4s
    accept: {type: refund}
    on_invalid: review
    roles: {id: [id, data.id], time: data.at, amount: {path: data.cents, minor_units: true}}
"""


@pytest.fixture(scope="module")
def api(tmp_path_factory, services):
    with closing(Deployment(tmp_path_factory.mktemp("api"), services)) as deployment:
        flows = PROJECT + lender.PROJECT.replace("flows:\n", "") + NESTED
        deployment.configure(
            re.sub(r"(\n  (transactions|applications):\n)", r"\1    deadline: 4s\n", flows)
        )
        file = lender.write_csv(deployment.folder / "past.csv", lender.applicants(0, 500))
        deployment.run("train", "applications", file)
        deployment.start_worker()
        yield deployment.serve()


def problem_of(response, status):
    assert response.status_code == status, response.text
    assert response.headers["Content-Type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()


def audits_of(api, event_id, count):
    def own(records):
        return [record for record in records if record["decision"]["event_id"] == event_id]

    return own(api.deployment.read("audit", until=lambda records: len(own(records)) >= count))


def test_an_event_sent_twice_by_http_and_once_by_kafka_has_one_decision_and_counts_once(api):
    event = payment(1, pan="once", amount=2000)
    first, second = api.decide(event).json(), api.decide(event).json()
    # No waiting: the broker had the records before the caller had the answer.
    assert [d for d in api.deployment.read("decisions") if d["event_id"] == "p1"] == [first] * 2
    api.deployment.produce("transactions", event)
    audits = audits_of(api, "p1", 3)
    assert [audit["decision"] for audit in audits] == [first, second, first]
    assert [(a["source"]["topic"] == "http:api", a["repeat"]) for a in audits] == [
        (True, False), (True, True), (False, True),
    ]  # fmt: skip
    assert (first["outcome"], first["reasons"][0]["code"]) == ("decline", "large")
    api.decide(payment(2, pan="once"))
    features = audits_of(api, "p2", 1)[0]["features"]
    assert (features["card_count_1d"], features["card_sum_30d"]) == (2, 2010)


def test_an_id_that_comes_again_with_other_values_gets_409_and_counts_nowhere(api):
    api.deployment.produce("transactions", payment(11, pan="reused"))
    audits_of(api, "p11", 1)
    problem = problem_of(api.decide(payment(11, pan="reused", amount=99)), 409)
    assert (problem["code"], problem["field"]) == ("conflicting_id", "id")
    api.decide(payment(12, pan="reused"))
    assert audits_of(api, "p12", 1)[0]["features"]["card_sum_30d"] == 20


def test_concurrent_callers_share_batches_and_each_gets_its_own_answer(api):
    events = [
        payment(100, id=f"c{n}", pan="busy", amount="x" if n % 5 == 0 else n) for n in range(60)
    ]
    with ThreadPoolExecutor(30) as threads:
        answers = list(threads.map(partial(api.decide, key=api.admin), events))
    assert [a.json().get("event_id") or a.json()["field"] for a in answers] == [
        "amount" if n % 5 == 0 else f"c{n}" for n in range(60)
    ]
    audits = [a for a in api.deployment.read("audit") if a["decision"]["event_id"][0] == "c"]
    assert sorted(audit["features"]["card_count_1d"] for audit in audits) == list(range(1, 49))
    assert len({json.dumps(audit["timings"]) for audit in audits}) < 48


@pytest.mark.parametrize(
    ("body", "status", "code", "field"),
    [
        (json.dumps(payment(20, amount="abc")), 422, "wrong_type", "amount"),
        (json.dumps(payment(20, at=None)), 422, "missing_field", "at"),
        (json.dumps(payment(20, at="2099-01-01")), 422, "impossible_time", "at"),
        (json.dumps(payment(20, amount=CARD + "x")), 422, "wrong_type", "amount"),
        ("[]", 400, "not_an_object", None),
        ('{"id": ', 400, "invalid_json", None),
        ("", 400, "empty", None),
    ],
)
def test_a_wrong_body_is_refused_with_its_field(api, body, status, code, field):
    problem = problem_of(api.post(DECISIONS, data=body), status)
    assert (problem["code"], problem["field"]) == (code, field)
    assert CARD not in problem["detail"]


def test_a_flow_keeps_its_filter_and_its_outcome_for_malformed_events(api):
    event = {"type": "refund", "data": {"id": "r1", "at": "2025-03-01", "cents": "many"}}
    assert problem_of(api.decide(event | {"type": "sale"}, "refunds"), 422)["field"] == "type"
    assert api.decide(event, "refunds").json()["outcome"] == "review"
    assert [letter["event_id"] for letter in api.deployment.read("dead-letters", 1)] == ["r1"]
    assert "did you mean 'refunds'" in problem_of(api.decide(event, "refund"), 404)["detail"]


@pytest.mark.parametrize(
    ("head", "body"),
    [
        ("Content-Length: 999999999\r\nExpect: 100-continue", b""),
        ("Transfer-Encoding: chunked", b"fffff\r\n" + b" " * 300_000),
    ],
    ids=["announced", "chunked"],
)
def test_an_oversized_body_is_refused_before_it_has_all_been_sent(api, head, body):
    place = urlsplit(api.url)
    with socket.create_connection((place.hostname, place.port), timeout=60) as connection:
        lines = f"POST {DECISIONS} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {api.admin}"
        connection.sendall(f"{lines}\r\n{head}\r\n\r\n".encode() + body)
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_decision_can_be_looked_up_at_once_and_from_the_archive(api):
    event_id = "odd/id ?#é"
    decision = api.decide(payment(30, id=event_id)).json()
    decision |= {"final_outcome": "approve", "verdicts": []}
    path = f"{DECISIONS}/{quote(event_id, '')}"
    assert api.get(path).json() == decision
    api.deployment.wait(lambda: _is_archived(api.deployment))
    assert api.get(path).json() == decision
    assert problem_of(api.get(f"{DECISIONS}/never"), 404)["code"] == "unknown_event"


def _is_archived(deployment):
    return not list(TopicTail().read(load_project(deployment.folder), deployment.services.kafka))


def test_a_label_is_checked_and_published_without_its_other_fields(api):
    label = {"flow": "transactions", "event_id": "p1", "bad": True, "time": "2025-03-09T00:00:00Z"}
    assert api.post("/v1/labels", json=label | {"pan": CARD}).status_code == 202
    assert label | {"time": "2025-03-09T00:00:00.000000Z"} in api.deployment.read("labels")
    assert problem_of(api.post("/v1/labels", json=label | {"bad": "maybe"}), 422)["field"] == "bad"


def test_every_route_refuses_no_key_a_false_key_and_too_weak_a_role(api):
    async def declared():
        async with AsyncExitStack() as resources:
            return (await open_server(load_project(api.deployment.folder), resources))[1]

    routes = asyncio.run(declared())
    keys = {role: api.deployment.key(role) for role in ("producer", "analyst")}
    assert {route.path for route in routes if not route.roles} <= OPEN
    assert not any("producer" in r.roles for r in routes if r.path.startswith("/console"))
    assert [set(r.roles) for r in routes if r.path.endswith("/decisions")] == [
        {"producer", "admin"}
    ]
    for route in (route for route in routes if route.roles):
        path = re.sub(r"\{.*?\}", "1", route.path.replace("{flow}", "transactions"))
        for key in (None, "nonsense", api.admin[:-1] + ("a" if api.admin[-1] != "a" else "b")):
            assert api.call(route.method, path, key).status_code == 401, route
        for role in keys.keys() - set(route.roles):
            assert api.call(route.method, path, keys[role]).status_code == 403, (route, role)
    assert api.get("/elsewhere", key=None).status_code == 401
    assert problem_of(api.get("/elsewhere"), 404)
    assert api.call("DELETE", DECISIONS).headers["Allow"] == "POST"
    assert {api.get(p, key=None).status_code for p in ("/healthz", "/readyz")} == {200}


def test_a_key_is_stored_hashed_and_ends_when_it_is_revoked(api):
    key = api.deployment.key("producer", "--name", "checkout")
    stored = "".join(f.read_text() for f in (api.deployment.folder / "models/.access").iterdir())
    assert "checkout" in stored
    assert key[-20:] not in stored + api.deployment.run("keys", "list").out
    assert api.decide(payment(40), key=key).status_code == 200
    api.deployment.run("keys", "revoke", "checkout")
    api.deployment.wait(lambda: api.decide(payment(40), key=key).status_code == 401)
    assert "no key has 'nobody'" in api.deployment.run("keys", "revoke", "nobody", status=2).err


def test_replicas_share_a_keys_quota_and_other_keys_keep_theirs(api):
    other = api.deployment.serve()
    key = api.deployment.key("producer", "--rate=0.01", "--burst=6")
    answers = [(api, other)[n % 2].decide(payment(50), key=key) for n in range(10)]
    assert [answer.status_code for answer in answers] == [200] * 6 + [429] * 4
    assert 30 < int(answers[-1].headers["Retry-After"]) <= 100
    assert other.decide(payment(50)).status_code == 200
    api.deployment.stop(other.process)


def test_the_document_is_valid_and_describes_the_projects_fields_and_model(api):
    document = api.get("/openapi.json", key=None).json()
    validate(document)
    schemas = document["components"]["schemas"]
    assert schemas["Event.transactions"]["required"] == ["id", "at", "amount"]
    for flow in ("transactions", "applications", "refunds"):
        schema = schemas[f"Event.{flow}"]
        (example,) = schema["examples"]
        jsonschema.validate(example, schema)
        assert api.decide(example, flow).json()["tier"] in ("rules", api.deployment.services.tier)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"data": {"at": 0, "cents": 1}}, schemas["Event.refunds"])
    model = document["paths"]["/v1/flows/applications/decisions"]["post"]["x-model"]
    inputs = {item["name"]: item for item in model["inputs"]}
    assert (model["name"], inputs["term"]["usual_range"]) == ("applications/1", [12, 60])
    assert "sex" not in inputs


def test_schemathesis_finds_no_server_error_and_no_answer_outside_the_document(api):
    schema = schemathesis.openapi.from_url(f"{api.url}/openapi.json")
    wanted = [not_a_server_error, checks.status_code_conformance, checks.content_type_conformance]
    wanted += [checks.response_schema_conformance, checks.response_headers_conformance]
    statuses = set()
    for result in schema.get_all_operations():
        for mode in schemathesis.GenerationMode:
            operation = result.ok()
            if mode.name == "NEGATIVE" and not operation.body:
                continue

            @given(operation.as_strategy(generation_mode=mode))
            @settings(
                max_examples=25 if operation.body else 8,
                phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            )
            def check(case):
                headers = {"Authorization": f"Bearer {api.admin}"}
                statuses.add(case.call_and_validate(headers=headers, checks=wanted).status_code)

            check()
    assert statuses >= {200, 202, 404, 422}
    assert "Traceback" not in api.deployment.log()


class TestSessions:
    def sign_in(self, api, key, **options):
        return api.post("/console/sign-in", key=None, data={"key": key, "wanted": "//x"}, **options)

    def test_a_form_needs_its_token_and_its_own_site(self, api):
        answer = self.sign_in(api, api.admin)
        assert (answer.headers["Location"], "HttpOnly" in answer.headers["Set-Cookie"]) == (
            "/console",
            True,
        )
        session = {"key": None, "cookies": answer.cookies}
        token = re.search(r'name="token" value="(\w+)"', api.get("/console/x", **session).text)[1]
        for data, headers in (
            ({}, {}),
            ({"token": "0" * 64}, {}),
            ({"token": token}, {"Sec-Fetch-Site": "same-site"}),
            ({"token": token}, {"Origin": "http://127.0.0.1:1"}),
        ):
            assert (
                api.post("/console/sign-out", data=data, headers=headers, **session).status_code
                == 403
            )
        assert api.post("/v1/labels", json={}, **session).status_code == 401
        assert api.post("/console/sign-out", data={"token": token}, **session).status_code == 303
        assert api.get("/console/x", **session).status_code == 401

    def test_no_producer_stranger_or_other_site_signs_in(self, api):
        assert self.sign_in(api, api.deployment.key("producer")).status_code == 403
        assert self.sign_in(api, "rsk_wrong").status_code == 401
        assert (
            self.sign_in(api, api.admin, headers={"Sec-Fetch-Site": "cross-site"}).status_code
            == 403
        )

    def test_signing_in_leads_back_to_the_page_but_repeats_no_card_number(self, api):
        html = api.get(f"/console/search?flow=refunds&q={CARD}", key=None).text
        assert 'value="/console/search?flow=refunds"' in html
        assert CARD not in html

    def test_a_session_ends_with_its_key(self, api):
        key = api.deployment.key("analyst")
        cookies = self.sign_in(api, key).cookies
        api.deployment.run("keys", "revoke", key)
        api.deployment.wait(
            lambda: api.get("/console/x", key=None, cookies=cookies).status_code == 401
        )
