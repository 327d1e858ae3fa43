"""Reads a data source's request template: its URL, headers, query and body.

In a template, `{name}` is a field of the event, `{message.PATH}` is text from the producer's
message, and `${NAME}` is a secret from the environment. The host and the headers take nothing from
the event.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

import yaml

from riskstream.core.errors import suggest
from riskstream.core.expressions.expression import Kind
from riskstream.core.loopback import is_loopback
from riskstream.core.privacy import is_secret_name, snake_case
from riskstream.core.project.sections.evidence_tools import ToolScope
from riskstream.core.project.settings import Setting

KEYS = ("url", "method", "headers", "query", "body", "idempotency_header")
EVENT_ID = "id"
_MESSAGE = "message."
_PLACEHOLDER = re.compile(r"(\$?\{[^{}]*\})")
_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
_OWN_HEADERS = ("host", "content-length", "transfer-encoding", "accept-encoding")
_CREDENTIAL = re.compile(r"(^|_)(authorization|api_?key|secret|token)$")
_JSON_CONSTANT = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?")


@dataclass(frozen=True)
class Secret:
    """The place of an environment variable's value in a template."""

    variable: str


@dataclass(frozen=True)
class Placeholder:
    """The place of an event's value in a template."""

    written: str
    input: str
    """The name of the tool's input that holds the value, or `EVENT_ID`."""
    kind: Kind
    is_optional: bool


Text = tuple[str | Secret | Placeholder, ...]
Body = Text | Mapping[str, "Body"] | list["Body"] | float | bool | None


@dataclass(frozen=True)
class RequestTemplate:
    """An HTTP request with places for an event's values and for secrets."""

    method: str
    origin: str
    """The scheme, host and port."""
    path: Text
    query: Mapping[str, Text]
    headers: Mapping[str, Text]
    body: Body
    idempotency_header: str | None
    """None for a vendor that would charge for a repeated request."""

    @property
    def inputs(self) -> list[str]:
        found = (part.input for part in self._parts() if isinstance(part, Placeholder))
        return [name for name in dict.fromkeys(found) if name != EVENT_ID]

    @property
    def secrets(self) -> list[str]:
        return sorted({part.variable for part in self._parts() if isinstance(part, Secret)})

    def _parts(self) -> Iterator[str | Secret | Placeholder]:
        return _parts_of([self.path, self.query, self.headers, self.body])


def _parts_of(body: Body) -> Iterator[str | Secret | Placeholder]:
    if isinstance(body, tuple):
        yield from body
    elif isinstance(body, Mapping | list):
        for item in body.values() if isinstance(body, Mapping) else body:
            yield from _parts_of(item)


def read_request(setting: Setting, scope: ToolScope) -> RequestTemplate:
    method = setting["method"].choice(("POST", "GET"), "POST")
    if method == "GET" and setting["body"]:
        setting["body"].fail("a GET request has no body; use 'query'")
    header = setting["idempotency_header"]
    idempotency_header = None if header.is_off else header.optional_text() or "Idempotency-Key"
    if idempotency_header:
        _check_header_name(header, idempotency_header)
    elif method == "GET":
        header.fail("clients and proxies repeat a GET by themselves, so 'off' needs method: POST")
    origin, path = _split_url(setting["url"])
    return RequestTemplate(
        method=method,
        origin=origin,
        path=_read_text(setting["url"], path, scope),
        query={n: _read_entry(n, own, scope) for n, own in setting["query"].entries().items()},
        headers=_read_headers(setting["headers"], scope, idempotency_header),
        body=_read_body("", setting["body"], scope),
        idempotency_header=idempotency_header,
    )


def _split_url(setting: Setting) -> tuple[str, str]:
    """Returns the URL's scheme, host and port, and then its path."""
    url = setting.read(urlsplit)
    if "@" in url.netloc:
        setting.fail("leave the login out; send it in a header, from a secret like ${BUREAU_TOKEN}")
    if "{" in url.netloc:
        setting.fail("the host must be written out; placeholders may only follow it")
    if url.scheme not in ("http", "https") or not url.hostname:
        setting.fail("write it like https://bureau.example/v1/reports")
    setting.read(lambda _: url.port)
    if url.scheme == "http" and not is_loopback(url.hostname):
        setting.fail("use https, as the request carries personal details and secrets")
    if url.query or url.fragment:
        setting.fail("it may have no '?' or '#'; put parameters under 'query'")
    return f"{url.scheme}://{url.netloc}", url.path


def _read_headers(setting: Setting, scope: ToolScope, taken: str | None) -> dict[str, Text]:
    headers = {}
    for name, entry in setting.entries().items():
        _check_header_name(entry, name)
        if taken and name.lower() == taken.lower():
            entry.fail("this header carries the idempotency key, which riskstream sets")
        headers[name] = _read_entry(name, entry, scope)
        if any(isinstance(part, Placeholder) for part in headers[name]):
            entry.fail("a header takes nothing from the event; use 'body' or 'query'")
        if not entry.text().isprintable():
            entry.fail("a header is one line of text")
    return headers


def _check_header_name(setting: Setting, name: str) -> None:
    if not _HEADER_NAME.fullmatch(name) or name.lower() in _OWN_HEADERS:
        setting.fail(f"'{name}' is not a header that can be set")


def _read_body(name: str, setting: Setting, scope: ToolScope) -> Body:
    if not setting:
        return None
    if setting.is_mapping:
        entries = setting.entries()
        if len(entries) == 1 and not any(entries.values()):  # YAML reads a bare {name} so.
            setting.fail('put a placeholder in quotes, like "{income}"')
        return {key: _read_body(key, entry, scope) for key, entry in entries.items()}
    if isinstance(setting.node, yaml.SequenceNode):
        return [_read_body(name, item, scope) for item in setting]
    text = _read_entry(name, setting, scope)
    is_quoted = isinstance(setting.node, yaml.ScalarNode) and setting.node.style
    if not is_quoted and _JSON_CONSTANT.fullmatch(setting.text()):
        constant: float | bool = json.loads(setting.text())
        return constant
    return text


def _read_entry(name: str, setting: Setting, scope: ToolScope) -> Text:
    """Reads a named value, and refuses a credential that is written out."""
    text = _read_text(setting, setting.text(), scope)
    is_credential = is_secret_name(name) or _CREDENTIAL.search(snake_case(name))
    if is_credential and all(isinstance(part, str) for part in text):
        setting.fail("keep this out of the file: name an environment variable, like ${BUREAU_KEY}")
    return text


def _read_text(setting: Setting, text: str, scope: ToolScope) -> Text:
    parts: list[str | Secret | Placeholder] = []
    for place, piece in enumerate(_PLACEHOLDER.split(text)):
        if place % 2 and piece.startswith("$"):
            parts.append(_read_secret(setting, piece[2:-1]))
        elif place % 2:
            parts.append(_read_placeholder(setting, piece[1:-1].strip(), scope))
        elif "{" in piece or "}" in piece:
            setting.fail("a brace is not part of a placeholder; write a JSON body as YAML keys")
        elif piece:
            parts.append(piece)
    return tuple(parts)


def _read_secret(setting: Setting, variable: str) -> Secret:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable):
        setting.fail("name an environment variable in capitals, like ${BUREAU_TOKEN}")
    if variable.startswith("RISKSTREAM_"):
        setting.fail("riskstream's own variables are never sent to a vendor; choose another name")
    return Secret(variable)


def _read_placeholder(setting: Setting, written: str, scope: ToolScope) -> Placeholder:
    name = written.removesuffix("?")
    is_optional = name != written
    if name == EVENT_ID:
        return Placeholder(name, name, Kind.TEXT, is_optional)
    if name.startswith(_MESSAGE):
        path = replace(setting, node=yaml.ScalarNode("", name.removeprefix(_MESSAGE)))
        return Placeholder(name, scope.source(path), Kind.TEXT, is_optional)
    if name not in scope.fields:
        setting.fail(
            f"'{name}' is not a role or a field (a path in the message is written "
            f"{{{_MESSAGE}{name}}}){suggest(name, scope.fields)}"
        )
    if scope.fields[name] is Kind.CARD:
        setting.fail("a card is never sent to a vendor")
    if scope.fields[name].is_hashed:
        setting.fail(f"'{name}' is kept only as a hash; name its path, like {{{_MESSAGE}{name}}}")
    return Placeholder(name, name, scope.fields[name], is_optional)
