"""Reads a request's JSON body into a struct."""

from typing import TypeVar

import msgspec
from aiohttp import web

from riskstream.core.privacy import mask_long_numbers
from riskstream.web.http.bodies import read_body
from riskstream.web.http.problems import RefusedError

T = TypeVar("T")


async def read_json(request: web.Request, type_: type[T], max_bytes: int) -> T:
    """The body as that type. An empty one counts as an object with no fields."""
    content = await read_body(request, max_bytes)
    try:
        return msgspec.json.decode(content or b"{}", type=type_)
    except msgspec.ValidationError as error:
        raise RefusedError(422, "unusable", mask_long_numbers(str(error))[:300]) from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise RefusedError(400, "invalid_json", "the body is not valid JSON") from None
