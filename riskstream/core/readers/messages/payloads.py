"""Decodes a JSON message, and redacts one that has to be shown."""

import json
import re
from collections.abc import Collection
from datetime import date, time
from decimal import Decimal
from typing import Any

import msgspec

from riskstream.core.paths import has_wildcard, overlap
from riskstream.core.privacy import HIDDEN, mask_long_numbers
from riskstream.core.project.model import FieldOrigin, Flow
from riskstream.core.readers.fields.mapping import Document
from riskstream.core.records import Fault

MAX_MESSAGE_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_DECIMAL_BYTES = 64
"""Converting a binary decimal takes quadratic time."""
MAX_PAYLOAD_SHOWN = 2000
HEADER_BYTES = 5
"""Confluent's wire format begins with a zero byte and the schema's id."""

_decode = msgspec.json.Decoder().decode
TOO_DEEP = Fault("too_deep", None, f"the message is nested more than {MAX_DEPTH} deep")
_KINDS = {list: "an array", str: "a string", type(None): "null", bool: "true or false"}


def schema_id_of(payload: bytes | None) -> int | None:
    """The schema id of a message in Confluent's wire format, or None for any other.

    That format begins with a zero byte, which JSON never does.
    """
    if not payload or payload[0] or len(payload) < HEADER_BYTES:
        return None
    return int.from_bytes(payload[1:HEADER_BYTES])


def decode_message(payload: bytes | None) -> Document | Fault:
    """The JSON object in a message, or the fault that makes it unusable."""
    if not payload:
        return Fault("empty", None, "the message has no value")
    if len(payload) > MAX_MESSAGE_BYTES:
        problem = f"the message has {len(payload)} bytes; the limit is {MAX_MESSAGE_BYTES}"
        return Fault("too_large", None, problem)
    if not payload[0] and schema_id_of(payload) is not None:
        problem = "the message looks like Avro or Protobuf, which need RISKSTREAM_SCHEMA_REGISTRY"
        return Fault("no_schema_registry", None, problem)
    try:
        try:
            document = _decode(payload)
        except ValueError:
            document = _decode_leniently(payload)
    except RecursionError:
        return TOO_DEEP
    except UnicodeError:
        return Fault("invalid_json", None, "the message is not valid UTF-8 text")
    except ValueError as error:
        return Fault("invalid_json", None, f"the message is not valid JSON: {error}")
    if type(document) is not dict:
        kind = _KINDS.get(type(document), "a number")
        return Fault("not_an_object", None, f"expected a JSON object, got {kind}")
    if payload.count(b"{") + payload.count(b"[") > MAX_DEPTH and _is_deeper(document, MAX_DEPTH):
        return TOO_DEEP
    return document


def _decode_leniently(payload: bytes) -> Any:
    """Lets NaN and Infinity through, so that the error can name the field that holds one."""
    document = json.loads(payload.decode("utf-8-sig"))
    json.dumps(document, ensure_ascii=False).encode()  # Refuses half a surrogate pair.
    return document


def encode_message(document: object) -> bytes | Fault:
    """A document from another format as a JSON message, or the fault that it is too large."""
    payload = _encode(document).encode()
    if len(payload) > MAX_MESSAGE_BYTES:
        problem = f"as JSON the message has {len(payload)} bytes"
        return Fault("too_large", None, f"{problem}; the limit is {MAX_MESSAGE_BYTES}")
    return payload


def _as_json(value: object) -> object:
    if isinstance(value, Decimal):
        # A whole number stays exact, as it may be an id or a card number.
        is_whole = value == value.to_integral_value() and value.adjusted() < 40
        return int(value) if is_whole else float(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode("latin-1")  # As in Avro's own JSON encoding.
    return str(value)


_encode = json.JSONEncoder(default=_as_json, ensure_ascii=False, separators=(",", ":")).encode


def _is_deeper(node: Any, limit: int) -> bool:
    if not isinstance(node, dict | list):
        return False
    children = node.values() if isinstance(node, dict) else node
    return limit == 0 or any(_is_deeper(child, limit - 1) for child in children)


def visible_paths(flow: Flow) -> frozenset[str]:
    """The paths whose values a dead letter may show."""
    fields = [f for f in (flow.message_id, *flow.fields.values()) if not f.kind.is_hashed]
    return frozenset([*flow.accept, *(p for f in fields for o in f.origins for p in _shown(o))])


def _shown(origin: FieldOrigin) -> tuple[str, ...]:
    """Of an array, just the values that are aggregated. What is counted or tested may be
    personal.
    """
    if not origin.aggregate:
        return () if origin.part else origin.paths
    is_test = origin.aggregate.function == "any" and origin.aggregate.where
    return () if origin.aggregate.function == "count" or is_test else (origin.path,)


def redact(payload: bytes | None, visible: Collection[str]) -> str:
    """The message's shape, with only the values at the `visible` paths.

    Nobody has said what the other fields hold, so all of them are taken to be secret.
    """
    if payload and not payload[0]:
        return f"[{len(payload)} bytes of binary data]"  # Any of them could be a card's digits.
    document = decode_message(payload)
    if isinstance(document, Fault):
        # With no structure to go by, only what looks like a key is kept.
        text = (payload or b"")[:MAX_PAYLOAD_SHOWN].decode(errors="replace")
        text = re.sub(r'("[^\W\d][\w.]{0,40}"\s*:)|\w', lambda found: found[1] or "*", text)
        return re.sub(r"[0-9]", "*", text)
    return redact_document(document, visible)


def redact_document(document: Document, visible: Collection[str]) -> str:
    """As `redact`, for a message that has been decoded."""
    in_arrays = list(filter(has_wildcard, visible))

    def is_visible(path: str) -> bool:
        return path in visible or any(overlap(path, own) for own in in_arrays)

    def shape(node: Any, path: str) -> Any:
        if isinstance(node, dict):
            return {key: shape(value, f"{path}{key}.") for key, value in node.items()}
        if isinstance(node, list):
            return [shape(item, f"{path}{place}.") for place, item in enumerate(node[:20])]
        if node is not None and not is_visible(path[:-1]):
            return HIDDEN
        masked = mask_long_numbers(str(node))
        return node if masked == str(node) else masked

    text = json.dumps(shape(document, ""), ensure_ascii=False, default=str)
    return mask_long_numbers(text)[:MAX_PAYLOAD_SHOWN]
