"""The checks of webhooks: their URLs, secrets and certificates. No endpoint is called."""

from collections.abc import Iterator

from riskstream.agents.webhooks.endpoint import check_secrets, tls_context
from riskstream.core.errors import InputError
from riskstream.core.findings import Finding, failure
from riskstream.core.project.model import Project


def check_webhooks(project: Project) -> Iterator[Finding]:
    for name, webhook in project.webhooks.items():
        try:
            check_secrets(webhook)
            tls_context(webhook)
        except InputError as error:
            yield failure(f"{name} secrets", error)
            continue
        yield Finding(f"{name} secrets", "ok", "all that it names are set")
        text = f"{webhook.shown_url} was not called, as people may read what it gets"
        remedy = f"run 'riskstream webhooks test {name}'"
        yield Finding(f"{name} access", "not_checked", text, remedy)
