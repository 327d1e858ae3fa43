"""The OpenAPI 3.1 document, made from the project's own fields and its present champions."""

import asyncio
import math
import time

import msgspec
from aiohttp import web

from riskstream import __version__
from riskstream.audit.reviews.casework import Appeal
from riskstream.core.errors import RiskstreamError
from riskstream.core.lists.typed_list import managed_lists
from riskstream.core.project.model import Flow, Project
from riskstream.core.records import Decision, Label
from riskstream.drift.reference import load_reference
from riskstream.inference.registry.store import ModelRegistry
from riskstream.web.api.decisions import FinalDecision
from riskstream.web.api.event_schema import Schema, event_schema, model_facts
from riskstream.web.api.lists import OPERATIONS, ListChanged
from riskstream.web.api.streams import Counted
from riskstream.web.api.verdicts import AppealRequest
from riskstream.web.http.context import ANYONE, RequestContext, Route, ServerContext
from riskstream.web.http.problems import MEDIA_TYPE, Problem
from riskstream.web.reviews.verdict_requests import VerdictRequest

_FRESH_S = 5
_REFERENCE = "#/components/schemas/{name}"
_REFUSALS = {
    400: "The body is not a JSON object.",
    401: "There is no key, or it was revoked.",
    403: "The key's role may not do this.",
    404: "There is no such decision.",
    408: "The body came too slowly.",
    409: "The id was used for a different event. The first decision stands.",
    413: "The body is too large.",
    415: "The body is compressed.",
    422: "A field is missing or wrong, and `field` names it.",
    429: "The key has used its quota.",
    503: "Overload, or a service is away. Send the same request again.",
}
_BODY_REFUSALS = (400, 401, 408, 413, 415, 422, 429, 503)


def routes(server: ServerContext) -> list[Route]:
    content = b""
    made_at = -math.inf
    lock = asyncio.Lock()

    async def serve(ctx: RequestContext) -> web.Response:
        nonlocal content, made_at
        async with lock:  # It needs no key, so it is served from a cache.
            if time.monotonic() - made_at >= _FRESH_S:
                content = msgspec.json.encode(await ctx.offload(document, server.project))
                made_at = time.monotonic()
        return web.Response(body=content, content_type="application/json")

    return [Route("GET", "/openapi.json", serve, ANYONE)]


def document(project: Project) -> Schema:
    bodies = Decision, FinalDecision, Label, Problem, VerdictRequest, AppealRequest, Appeal
    _, schemas = msgspec.json.schema_components(bodies, ref_template=_REFERENCE)
    schemas["Label"]["properties"]["flow"] = {"enum": list(project.flows)}
    paths: Schema = {}
    for flow in project.flows.values():
        schemas[f"Event.{flow.name}"] = event_schema(flow)
        paths |= _paths_of(project, flow)
    for name, stream in project.streams.items():
        schemas["Counted"] = msgspec.json.schema(Counted)["$defs"]["Counted"]
        schemas[f"Event.{name}"] = event_schema(stream)
        count = _operation(f"count_{name}", "Count", 202, "Counted", (*_BODY_REFUSALS, 403, 409))
        paths[f"/v1/streams/{name}/events"] = {"post": count | _request_body(f"Event.{name}")}
    label = _operation(
        "send_label", "Say what an event turned out to be", 202, "Label", _BODY_REFUSALS
    )
    paths["/v1/labels"] = {"post": label | _request_body("Label")}
    if names := list(managed_lists(project.typed_lists)):
        types = [type_ for own in OPERATIONS.values() for type_ in (own.request, own.answer)]
        schemas |= msgspec.json.schema_components(types, ref_template=_REFERENCE)[1]
        paths |= _list_paths(names)
    for path, summary, media_type, refusals in (
        ("/healthz", "Whether the process is alive", "application/json", ()),
        ("/readyz", "Whether it can decide", "application/json", (503,)),
        ("/metrics", "Metrics for Prometheus", "text/plain", ()),
    ):
        success = {"200": {"description": "Yes.", "content": {media_type: {}}}}
        about = {"operationId": path[1:], "summary": summary, "security": []}
        paths[path] = {"get": about | {"responses": success | _refusals(refusals)}}
    return {
        "openapi": "3.1.0",
        "info": {"title": f"{project.name}: decisions", "version": __version__},
        "security": [{"key": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _paths_of(project: Project, flow: Flow) -> Schema:
    name = flow.name
    path = f"/v1/flows/{name}/decisions"
    decide = _operation(f"decide_{name}", "Decide", 200, "Decision", (*_BODY_REFUSALS, 403, 409))
    find = _operation(
        f"find_{name}", "Look up a decision", 200, "FinalDecision", (401, 404, 429, 503)
    )
    refusals = (*_BODY_REFUSALS, 403, 404, 409)
    verdict = _operation(f"verdict_{name}", "Give a verdict", 200, "Verdict", refusals)
    answers = verdict["responses"]
    answers["202"] = answers["200"] | {"description": "It is saved, and will be published."}
    answers["409"]["description"] = "Another verdict stands, or the decision takes none."
    appeal = _operation(f"appeal_{name}", "Appeal against a decline", 200, "Appeal", refusals)
    appeal["responses"]["200"]["description"] = "It waits for a second person."
    appeal["responses"]["409"]["description"] = "The event does not stand declined."
    event_id = {"name": "event_id", "in": "path", "required": True, "schema": {"type": "string"}}
    return {
        path: {"post": decide | _request_body(f"Event.{name}") | _champion(project, flow)},
        path + "/{event_id}": {"get": find | {"parameters": [event_id]}},
        f"/v1/flows/{name}/verdicts": {"post": verdict | _request_body("VerdictRequest")},
        f"/v1/flows/{name}/appeals": {"post": appeal | _request_body("AppealRequest")},
    }


def _list_paths(names: list[str]) -> Schema:
    parameter = {"name": "list", "in": "path", "required": True, "schema": {"enum": names}}
    paths: Schema = {}
    for action, own in OPERATIONS.items():
        answer, refusals = own.answer.__name__, (*_BODY_REFUSALS, 403, 404)
        operation = _operation(f"list_{action}", own.summary, 200, answer, refusals)
        answers = operation["responses"]
        answers["200"]["description"] = "What the list holds."
        answers["404"]["description"] = "There is no such managed list."
        if own.answer is ListChanged:
            answers["200"]["description"] = "The change is durable."
            answers["202"] = answers["200"] | {"description": "It waits for a second admin."}
            answers["409"] = answers["404"] | {"description": "None of these is an entry."}
        operation |= _request_body(own.request.__name__) | {"parameters": [parameter]}
        paths[f"/v1/lists/{{list}}/{action}"] = {"post": operation}
    return paths


def _champion(project: Project, flow: Flow) -> Schema:
    """The description of a flow's decision route, with a table of its champion's inputs."""
    about = "It is safe to repeat: the same event gets the same decision, and is counted once."
    try:
        registry = ModelRegistry(project, flow)
        if not (model := registry.champion()):
            return {"description": f"{about}\n\nThe flow has no model, so its rules alone decide."}
        facts = model_facts(flow, model, load_reference(registry, model))
    except RiskstreamError:
        return {"description": f"{about}\n\nIts model cannot be read at present."}
    rows = "".join(f"\n| `{i['name']}` | {i['source']} | {_range(i)} |" for i in facts["inputs"])
    table = f"| Input | From | 98% of training events |\n|---|---|---|{rows}"
    text = f"{about}\n\nThe champion is {model.name} ({model.manifest.kind}).\n\n{table}"
    return {"description": text, "x-model": facts}


def _range(item: Schema) -> str:
    if "categories" in item:
        return f"{item['categories']} categories"
    return " to ".join(f"{end:g}" for end in item["usual_range"] or ())


def _operation(
    name: str, summary: str, status: int, schema: str, refusals: tuple[int, ...]
) -> Schema:
    answer = {"description": "It is on its topic.", "content": _content("application/json", schema)}
    answers = {str(status): answer} | _refusals(refusals)
    return {"operationId": name, "summary": summary, "responses": answers}


def _request_body(schema: str) -> Schema:
    return {"requestBody": {"required": True, "content": _content("application/json", schema)}}


def _refusals(statuses: tuple[int, ...]) -> Schema:
    wait = {"headers": {"Retry-After": {"required": True, "schema": {"type": "integer"}}}}
    return {
        str(status): {"description": _REFUSALS[status], "content": _content(MEDIA_TYPE, "Problem")}
        | (wait if status in (429, 503) else {})
        for status in sorted(statuses)
    }


def _content(media_type: str, schema: str) -> Schema:
    return {media_type: {"schema": {"$ref": f"#/components/schemas/{schema}"}}}
