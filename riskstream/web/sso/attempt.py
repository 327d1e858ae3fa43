"""One attempt to sign in, from leaving for the provider until coming back."""

import secrets
from dataclasses import dataclass, field
from hashlib import sha256


@dataclass(frozen=True)
class Attempt:
    """A random secret, and the protocol's three one-time values that follow from it.

    Only the browser keeps the secret, in a cookie. So any replica can finish what another began,
    and a stranger's attempts fill no store.
    """

    secret: str = field(default_factory=lambda: secrets.token_hex(32), repr=False)

    @property
    def state(self) -> str:
        return self._derived("state")

    @property
    def nonce(self) -> str:
        return self._derived("nonce")

    @property
    def code_verifier(self) -> str:
        return self._derived("verifier")

    def _derived(self, purpose: str) -> str:
        return sha256(f"{purpose} {self.secret}".encode(errors="replace")).hexdigest()
