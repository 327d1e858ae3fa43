"""HTTP errors as problem details (RFC 9457).

The docstring of `Problem` is published in the OpenAPI document.
"""

import math
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from riskstream.core.privacy import scrub
from riskstream.core.records import Fault

MEDIA_TYPE = "application/problem+json"
_STATUS_OF_FAULT = {
    **dict.fromkeys(("empty", "invalid_json", "not_an_object", "no_schema_registry"), 400),
    "conflicting_id": 409,
    "too_large": 413,
}


class Problem(Struct, kw_only=True):
    """Why a request was refused."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: Annotated[str, Meta(description="For programs. More may be added.")]
    field: Annotated[str | None, Meta(description="As your producer names it.")]


@dataclass(eq=False)
class RefusedError(Exception):
    """Refuses a request. Raise it in any handler, and the guard makes the response."""

    status: int
    code: str
    detail: str
    field: str | None = None
    retry_after_s: float | None = None
    heading: str = ""
    """For the console's error page, if the status says too little."""

    def __post_init__(self) -> None:
        self.headers: dict[str, str] = {}
        if self.retry_after_s is not None or self.status == HTTPStatus.SERVICE_UNAVAILABLE:
            self.headers["Retry-After"] = str(max(math.ceil(self.retry_after_s or 1), 1))
        if self.status == HTTPStatus.UNAUTHORIZED:
            self.headers["WWW-Authenticate"] = "Bearer"

    @classmethod
    def of(cls, fault: Fault) -> "RefusedError":
        """The refusal of an event that would be a dead letter had it come by Kafka."""
        return cls(_STATUS_OF_FAULT.get(fault.code, 422), fault.code, fault.message, fault.field)

    @property
    def title(self) -> str:
        return HTTPStatus(self.status).phrase

    def response(self) -> web.Response:
        problem = Problem(
            title=self.title,
            status=self.status,
            # What a caller sent can hold half a surrogate pair, which JSON cannot.
            detail=scrub(self.detail).encode(errors="replace").decode(),
            code=self.code,
            field=self.field,
        )
        body = msgspec.json.encode(problem)
        return web.Response(
            body=body, status=self.status, content_type=MEDIA_TYPE, headers=self.headers
        )


OVERLOADED = 503, "overloaded", "it could not be decided in time, and was not"
_OVERLOADED_BODY = RefusedError(*OVERLOADED).response().body
_OVERLOADED_HEADERS = {"Content-Type": MEDIA_TYPE, "Retry-After": "1"}


def overloaded() -> web.Response:
    """The 503 for a shed request. Its body is made once, so that shedding stays cheap."""
    return web.Response(body=_OVERLOADED_BODY, status=503, headers=_OVERLOADED_HEADERS)
