"""Bearer tokens for SASL OAUTHBEARER: from an OIDC provider, or signed for Amazon MSK."""

import base64
import http.client
import math
import threading
import time
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

import msgspec

from riskstream.core.errors import ServiceError
from riskstream.core.privacy import without_password
from riskstream.core.runtime.credentials import TlsSettings
from riskstream.core.runtime.impairments import IMPAIRMENTS

OAUTH_PREFIX = "RISKSTREAM_KAFKA_OAUTH"
_TIMEOUT_S = 5
_RETRY_S = 5
_MAX_ANSWER_BYTES = 1 << 20


class Token(NamedTuple):
    """A bearer token, and when it expires, in seconds since the epoch."""

    value: str
    expires_s: float


class _TokenAnswer(msgspec.Struct):
    """A token endpoint's answer (RFC 6749, section 5.1)."""

    access_token: Annotated[str, msgspec.Meta(min_length=1)]
    expires_in: Annotated[float, msgspec.Meta(gt=0)] = 300


@dataclass(frozen=True)
class OidcClient:
    """A client of an OIDC provider, which gets tokens by the client credentials grant."""

    url: str
    client_id: str
    secret: str = field(repr=False)
    scope: str | None
    audience: str | None
    tls: TlsSettings

    def fetch(self) -> Token:
        form = {"grant_type": "client_credentials", "scope": self.scope, "audience": self.audience}
        body = urlencode({name: value for name, value in form.items() if value})
        login = f"{quote_plus(self.client_id)}:{quote_plus(self.secret)}".encode()
        request = Request(self.url, body.encode(), {"Accept": "application/json"})
        # Unredirected, so that the secret goes to no other address than this one.
        request.add_unredirected_header(
            "Authorization", f"Basic {base64.b64encode(login).decode()}"
        )
        asked_s = time.time()
        try:
            with urlopen(request, timeout=_TIMEOUT_S, context=self.tls.context()) as response:
                content = response.read(_MAX_ANSWER_BYTES)
            answer = msgspec.json.decode(content, type=_TokenAnswer, strict=False)
        except HTTPError as error:
            names = f"{OAUTH_PREFIX}_URL, _CLIENT_ID, _CLIENT_SECRET and _SCOPE"
            raise self._error(f"it gave no token (HTTP {error.code}); check {names}") from None
        except (OSError, http.client.HTTPException) as error:
            names = f"{OAUTH_PREFIX}_URL and _CA_FILE"
            raise self._error(f"no answer ({error}); check {names}") from None
        except ValueError:
            raise self._error(f"its answer is not a token; check {OAUTH_PREFIX}_URL") from None
        return Token(answer.access_token, asked_s + answer.expires_in)

    def _error(self, problem: str) -> ServiceError:
        return ServiceError("Kafka's token endpoint", without_password(self.url), problem)


@dataclass(frozen=True)
class MskSigner:
    """Signs tokens for Amazon MSK with the AWS credentials that the process finds."""

    region: str

    def fetch(self) -> Token:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

        try:
            value, expires_ms = MSKAuthTokenProvider.generate_auth_token(self.region)
        except AttributeError:  # The signer's way to say that AWS's chain found nothing.
            problem = "there are no AWS credentials; give the process a role, or set AWS_PROFILE"
            raise ServiceError("MSK's IAM", self.region, problem) from None
        except Exception as error:  # Each source of credentials has error types of its own.
            raise ServiceError("MSK's IAM", self.region, error) from None
        return Token(value, expires_ms / 1000)


class TokenCache:
    """One token for all of a process's clients, renewed when half of its life has passed."""

    def __init__(self, source: OidcClient | MskSigner) -> None:
        self._source = source
        self._token: Token | None = None
        self._renew_at_s = -math.inf
        self._lock = threading.Lock()

    def current(self) -> Token:
        """A token that has not expired. While its source fails, the last one serves if it can."""
        with self._lock:
            if self._token and time.time() < self._renew_at_s:
                return self._token
            try:
                self._token = self._source.fetch()
            except ServiceError as error:
                if not self._token:
                    raise
                text = f"Kafka's token cannot be renewed, and work stops when it expires: {error}"
                IMPAIRMENTS.report("kafka_token_failing", "", text)
                if time.time() >= self._token.expires_s:
                    raise
                self._renew_at_s = min(time.time() + _RETRY_S, self._token.expires_s)
            else:
                IMPAIRMENTS.clear("kafka_token_failing", "")
                self._renew_at_s = (time.time() + self._token.expires_s) / 2
            return self._token


@cache
def token_cache(source: OidcClient | MskSigner) -> TokenCache:
    """The process's one cache for that source."""
    return TokenCache(source)


def is_in_use() -> bool:
    """Whether this process logs in to Kafka with tokens."""
    return token_cache.cache_info().currsize > 0
