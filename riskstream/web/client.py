"""A client for the HTTP API. It loads nothing of the server."""

import json
import math
import random
import time
from collections.abc import Mapping, Sequence
from datetime import date
from decimal import Decimal
from http import HTTPStatus
from types import TracebackType
from typing import Any, Self
from urllib.parse import quote

import urllib3

from riskstream.core.errors import InputError, RiskstreamError, ServiceError

_WORTH_RETRYING = {408, 429, 502, 503, 504}
_FIRST_WAIT_S = 0.05
_CONNECTIONS = 32


class RequestRefusedError(InputError):
    """The server refused a request, and would refuse it again."""

    def __init__(self, status: int, code: str | None, field: str | None, detail: str) -> None:
        super().__init__(detail)
        self.status: int = status
        """The HTTP status, such as 409 or 422."""
        self.code: str | None = code
        """What was wrong, for programs, such as `conflicting_id`."""
        self.field: str | None = field
        """The field at fault, if any, as your producer names it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.status, self.code, self.field, str(self))


class DecisionRecord(dict[str, Any]):
    """A decision: a dict with the fields of the record, of which three are also attributes."""

    @property
    def outcome(self) -> str:
        """`approve`, `challenge`, `review` or `decline`."""
        return str(self["outcome"])

    @property
    def score(self) -> float | None:
        """The probability of fraud or default, or None if the rules alone decided."""
        return None if self["score"] is None else float(self["score"])

    @property
    def reasons(self) -> list[dict[str, Any]]:
        """Each with a `code`, a `text` and `customer_safe`."""
        return list(self["reasons"])


class Client:
    """A client for `riskstream serve`, which threads can share.

    A request that times out, loses its connection or finds the server busy is sent again, up to
    `retries` times and for at most `timeout` seconds in all. That is safe, as an event's id gets
    one decision and is counted once. If none succeeds, it raises `ServiceError`.
    """

    def __init__(self, url: str, key: str, *, timeout: float = 10, retries: int = 5) -> None:
        if not _is_server_url(url):
            raise InputError("write the server's URL like http://127.0.0.1:8080")
        key = key.strip() if isinstance(key, str) else ""
        if not (key and key.isascii() and key.isprintable()):
            raise InputError("give the key that 'riskstream keys create' printed")
        if timeout <= 0 or retries < 0:
            raise InputError("timeout must be above 0, and retries at least 0")
        self._url, self._timeout_s, self._retries = str(url).rstrip("/"), timeout, retries
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        self._pool = urllib3.PoolManager(headers=headers, maxsize=_CONNECTIONS, retries=False)

    def decide(self, flow: str, event: Mapping[str, Any]) -> DecisionRecord:
        """Decides one event, which has your own field names, as a Kafka message would."""
        return DecisionRecord(self._send("POST", f"/v1/flows/{quote(flow, '')}/decisions", event))

    def decision(self, flow: str, event_id: str | int) -> DecisionRecord:
        """Looks up the decision that an event got, with its `final_outcome` and its `verdicts`."""
        path = f"/v1/flows/{quote(flow, '')}/decisions/{quote(str(event_id), '')}"
        return DecisionRecord(self._send("GET", path, None))

    def verdict(
        self,
        flow: str,
        event_id: str | int,
        outcome: str,
        *,
        note: str = "",
        reasons: Sequence[Mapping[str, str]] = (),
        terms: Mapping[str, float] | None = None,
        appeal: bool = False,
    ) -> dict[str, Any]:
        """Approves or declines a case, or with `appeal` overrides a decline. Returns the verdict.

        Each reason has the `code` of one of the decision's, or a `text`. `terms` are a loan's.
        """
        given = {"event_id": event_id, "outcome": outcome, "note": note, "appeal": appeal}
        path = f"/v1/flows/{quote(flow, '')}/verdicts"
        return self._send("POST", path, given | {"reasons": list(reasons), "terms": terms})

    def label(
        self,
        flow: str,
        event_id: str | int,
        bad: bool,
        *,
        time: str | date | None = None,
        kind: str | None = None,
        source: str | None = None,
    ) -> None:
        """Reports that an event was bad or good. `time` is when that became known."""
        label = {"flow": flow, "event_id": event_id, "bad": bad}
        self._send("POST", "/v1/labels", label | {"time": time, "kind": kind, "source": source})

    def close(self) -> None:
        """Closes its connections, as the end of a `with` block does."""
        self._pool.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client of {self._url}>"

    def _send(self, method: str, path: str, content: Mapping[str, Any] | None) -> dict[str, Any]:
        body = None if content is None else json.dumps(_as_json(content)).encode()
        end_s = time.monotonic() + self._timeout_s
        for attempt in range(self._retries + 1):
            wait_s = _FIRST_WAIT_S * 2**attempt * random.uniform(0.5, 1)
            # One request that hangs must leave time for another.
            left_s = max(end_s - time.monotonic(), 0.001)
            limit = urllib3.Timeout(min(left_s, self._timeout_s / 2) if self._retries else left_s)
            try:
                answer = self._pool.request(method, self._url + path, body=body, timeout=limit)
            except urllib3.exceptions.HTTPError as error:
                problem = str(error)
            else:
                if answer.status not in _WORTH_RETRYING:
                    return self._read(answer)
                problem = f"{answer.status} {_object_in(answer).get('detail', answer.reason)}"
                asked = answer.headers.get("Retry-After", "")
                wait_s += int(asked) if asked.isdecimal() else 0
            if attempt == self._retries or time.monotonic() + wait_s >= end_s:
                break
            time.sleep(wait_s)
        raise ServiceError("riskstream", self._url, f"{problem} (tried {attempt + 1} times)")

    def _read(self, answer: urllib3.BaseHTTPResponse) -> dict[str, Any]:
        found = _object_in(answer)
        if answer.status < HTTPStatus.MULTIPLE_CHOICES and "event_id" in found:
            return found
        detail = str(found.get("detail", f"{answer.status} {answer.reason}"))
        if HTTPStatus.BAD_REQUEST <= answer.status < HTTPStatus.INTERNAL_SERVER_ERROR:
            raise RequestRefusedError(answer.status, found.get("code"), found.get("field"), detail)
        if answer.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise ServiceError("riskstream", self._url, detail)
        raise RiskstreamError(f"{self._url} answered {detail}, but not as riskstream does")


def _is_server_url(url: object) -> bool:
    try:
        parts = urllib3.util.parse_url(str(url))
    except urllib3.exceptions.LocationParseError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.host) and not parts.auth


def _object_in(answer: urllib3.BaseHTTPResponse) -> dict[str, Any]:
    try:
        found = answer.json()
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def _as_json(value: Any) -> Any:
    """A value as JSON can hold it. The NaN, NaT and NA of a data frame's row become null."""
    if isinstance(value, Mapping) or hasattr(value, "to_dict"):
        return {str(name): _as_json(own) for name, own in value.items()}
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if type(value).__name__ == "datetime64":
        return None if value != value else str(value)
    if type(value).__name__ == "float32":  # Through text, so that 19.99 stays 19.99.
        value = float(str(value))
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, float | Decimal):
        return None if math.isnan(value) else float(value)
    if isinstance(value, date):
        return value.isoformat()
    if value is None or isinstance(value, str | int):
        return value
    if type(value).__name__ == "UUID":
        return str(value)
    raise InputError(f"an event cannot hold a value of the type {type(value).__name__}")
