"""The checks of single sign-on that need no person: the secret, discovery and the signing keys."""

from collections.abc import Iterator

from riskstream.core.errors import RiskstreamError
from riskstream.core.findings import Finding, failure
from riskstream.core.project.model import Project


def check_single_sign_on(project: Project) -> Iterator[Finding]:
    """No findings if the project has no single sign-on. It blocks."""
    if not (settings := project.console.oidc):
        return
    from riskstream.web.sso import provider

    try:
        provider.client_secret()
        yield Finding("client secret", "ok", "it is set, and the first sign-in will test it")
    except RiskstreamError as error:
        yield failure("client secret", error)
    try:
        count = len(provider.signing_keys(provider.discover(settings.issuer)).keys)
        yield Finding("provider", "ok", f"{settings.issuer} answers; signing keys: {count}")
    except RiskstreamError as error:
        yield failure("provider", error)
