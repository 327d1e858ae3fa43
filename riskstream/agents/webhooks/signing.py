"""A webhook's secrets, and its signatures by the Standard Webhooks scheme."""

import hmac
from base64 import b64decode, b64encode
from collections.abc import Sequence

from riskstream.core.errors import InputError
from riskstream.core.project.sections.webhooks import Webhook, check_url
from riskstream.core.runtime.credentials import read_secret

_MIN_KEY_BYTES = 24


def read_url(webhook: Webhook) -> str:
    """The URL to call. A missing or unusable one is an InputError, which does not quote it."""
    if not webhook.url_variable:
        assert webhook.url
        return webhook.url
    try:
        return check_url(_required(webhook.url_variable))
    except ValueError as error:
        raise InputError(f"{webhook.url_variable}: {error}") from None


def read_keys(webhook: Webhook) -> list[bytes]:
    """The keys to sign with. During a rotation the variable holds several, between spaces."""
    if not (variable := webhook.secret_variable):
        return []
    try:
        secrets = _required(variable).split()
        keys = [b64decode(secret.removeprefix("whsec_"), validate=True) for secret in secrets]
    except ValueError:
        keys = []
    if not keys or min(map(len, keys)) < _MIN_KEY_BYTES:
        raise InputError(
            f"{variable} is not a signing secret; it takes whsec_ and then at least "
            f"{_MIN_KEY_BYTES} random bytes in base64, as 'openssl rand -base64 32' prints them"
        )
    return keys


def signed_headers(
    keys: Sequence[bytes], message_id: str, sent_s: int, body: bytes
) -> dict[str, str]:
    """The scheme's headers for one attempt. With no key there is no signature."""
    headers = {"webhook-id": message_id, "webhook-timestamp": str(sent_s)}
    content = f"{message_id}.{sent_s}.".encode() + body
    digests = [b64encode(hmac.digest(key, content, "sha256")).decode() for key in keys]
    if digests:
        headers["webhook-signature"] = " ".join(f"v1,{digest}" for digest in digests)
    return headers


def _required(variable: str) -> str:
    if not (value := (read_secret(variable) or "").strip()):
        raise InputError(
            f"{variable} is not set; set that environment variable, or name a file in "
            f"{variable}_FILE"
        )
    return value
