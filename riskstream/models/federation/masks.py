"""Secure aggregation by pairwise masks, which cancel in the sum of all parties' numbers.

This is the masking of Bonawitz et al. (2017), without its recovery from a drop-out: nobody is ever
asked for a secret, so a sum that lacks one party stays random. Each pair agrees on a secret by
X25519, and expands it with HKDF and ChaCha20, all three from the library `cryptography`.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from riskstream.core.columns import Integers
from riskstream.models.federation.messages import FederationError


class Masks:
    """One party's masks for one session."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._key = X25519PrivateKey.generate()
        self._secrets: dict[str, bytes] = {}
        self.public_key = self._key.public_key().public_bytes_raw()

    def agree(self, public_keys: Mapping[str, bytes]) -> None:
        for name in public_keys.keys() - {self._name}:
            try:
                public_key = X25519PublicKey.from_public_bytes(public_keys[name])
                self._secrets[name] = self._key.exchange(public_key)
            except ValueError:
                raise FederationError(f"{name} sent an unusable key for the masks") from None

    def hide(self, numbers: Integers, transcript: bytes) -> bytes:
        """Masks the numbers. `transcript` is a hash of all that the coordinator has said.

        So no mask is used twice, and masks cancel only among parties who were told the same.
        """
        if not self._secrets:
            raise FederationError("a sum was asked for before the masks were agreed")
        hidden = numbers.astype("<i8").ravel()
        for name, secret in self._secrets.items():
            key = HKDF(SHA256(), 32, salt=None, info=transcript).derive(secret)
            stream = Cipher(ChaCha20(key, bytes(16)), None).encryptor().update(bytes(hidden.nbytes))
            mask = np.frombuffer(stream, "<i8")
            hidden += mask if self._name < name else -mask
        return hidden.tobytes()


def sum_of(parts: Iterable[bytes]) -> Integers:
    """The sum of all parties' masked numbers. It wraps around, as the masking did."""
    return np.asarray(np.sum([np.frombuffer(part, "<i8") for part in parts], axis=0))
