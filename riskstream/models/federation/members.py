"""Who takes part, the keys that prove it, and the terms that they agree on."""

import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec.structs import replace

from riskstream.core.errors import InputError, name_some
from riskstream.core.project.model import Flow
from riskstream.core.runtime.atomic import atomic_write
from riskstream.core.runtime.telemetry import warn
from riskstream.models.federation.messages import (
    MOST_INPUTS,
    FederationError,
    Hello,
    InputTerms,
    Terms,
)
from riskstream.models.federation.privacy import Budget

MOST_PARTIES = 20
_MOST_FILE_BYTES = 2**16
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}"
_LINE = re.compile(rf"({_NAME})\s+ed25519:([0-9a-f]{{64}})")


def create_key(name: str, file: Path) -> str:
    """Writes a new private key that only its owner can read. Returns its line for the members."""
    if not re.fullmatch(_NAME, name):
        raise InputError("a party's name has up to 40 letters, digits, dots, hyphens and _")
    if file.exists() or not file.parent.is_dir():
        raise InputError(f"cannot write {file}: it exists already, or its folder does not")
    key = Ed25519PrivateKey.generate()
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    with atomic_write(file, mode=0o600, replace=False) as stream:
        stream.write(key.private_bytes(*form, serialization.NoEncryption()))
    return f"{name} ed25519:{key.public_key().public_bytes_raw().hex()}"


def read_members(file: Path) -> dict[str, str]:
    """Each party's public key, by its name."""
    members: dict[str, str] = {}
    for number, line in enumerate(_read(file).decode("utf-8-sig", "replace").splitlines(), 1):
        if not (text := line.partition("#")[0].strip()):
            continue
        if not (found := _LINE.fullmatch(text)):
            raise InputError(f"{file}, line {number}: expected a line from 'federation key'")
        if found[1] in members or found[2] in members.values():
            raise InputError(f"{file}, line {number}: this name or key is listed twice")
        members[found[1]] = found[2]
    if not 2 <= len(members) <= MOST_PARTIES:
        raise InputError(f"{file} must list 2 to {MOST_PARTIES} parties, not {len(members)}")
    return members


def read_key(file: Path, members: dict[str, str]) -> tuple[str, Ed25519PrivateKey]:
    """A party's private key, and the name that the members know it by."""
    try:
        key = serialization.load_pem_private_key(_read(file), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(f"{file} is not a key from 'riskstream federation key'")
    if file.stat().st_mode & 0o044:
        warn(f"others can read {file}, and so pose as this party; run: chmod 600 {file}")
    for name, public in members.items():
        if public == key.public_key().public_bytes_raw().hex():
            return name, key
    raise InputError(f"the key in {file} is not among the members; add its line to their file")


def signed(hello: Hello, session: bytes, key: Ed25519PrivateKey) -> Hello:
    return replace(hello, signature=key.sign(_signed_part(hello, session)))


def is_from_member(hello: Hello, session: bytes, members: dict[str, str]) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(members[hello.name]))
        key.verify(hello.signature, _signed_part(hello, session))
    except (KeyError, InvalidSignature):
        return False
    return True


def terms_of(flow: Flow, members: dict[str, str], budget: Budget | None) -> Terms:
    if not 1 <= (count := len(flow.model_inputs)) <= MOST_INPUTS:
        raise InputError(f"a joint model takes 1 to {MOST_INPUTS} inputs; {flow.name} has {count}")
    inputs = []
    for name in sorted(flow.model_inputs):
        variable = flow.variables[name]
        direction = 0 if variable.kind.is_text else flow.model_settings.monotone.get(name, 0)
        inputs.append(InputTerms(name, variable.definition, variable.kind.is_text, direction))
    return Terms(members, inputs, budget)


def check_terms(hello: Hello, own: Terms) -> None:
    """Raises FederationError, which names the difference, unless the party has the same terms."""
    theirs = hello.terms
    if theirs.members != own.members:
        raise FederationError(f"{hello.name} has another list of members; share one file")
    if theirs.budget != own.budget:
        asked, expected = (terms.budget or "no differential privacy" for terms in (theirs, own))
        raise FederationError(
            f"{hello.name} asks for {asked}, where {expected} is expected; "
            "give everybody the same --epsilon and --delta"
        )
    if theirs.inputs == own.inputs:
        return
    given, wanted = ({item.name: item for item in terms.inputs} for terms in (theirs, own))
    differences = {
        "lacks": [name for name in wanted if name not in given],
        "adds": [name for name in given if name not in wanted],
        "has another type, definition or monotone direction for": [
            name for name in wanted if given.get(name, wanted[name]) != wanted[name]
        ],
    }
    found = "; ".join(f"it {how} {name_some(names)}" for how, names in differences.items() if names)
    raise FederationError(
        f"{hello.name} has other inputs: {found}. Every project file must give the model the same "
        "ones; model.exclude leaves one out"
    )


def joint_inputs(hellos: Sequence[Hello]) -> list[InputTerms]:
    """The agreed inputs, without those that any party left out."""
    left_out = {name for hello in hellos for name in hello.left_out}
    if inputs := [item for item in hellos[0].terms.inputs if item.name not in left_out]:
        return inputs
    raise FederationError("every input is a clock or a running number to some party")


def _signed_part(hello: Hello, session: bytes) -> bytes:
    unsigned = msgspec.msgpack.encode(replace(hello, signature=b""))
    as_received = msgspec.msgpack.decode(unsigned, type=Hello)  # An epsilon of 1 arrives as 1.0.
    content = "riskstream federation", session, as_received
    return msgspec.msgpack.encode(content, order="deterministic")


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            content = stream.read(_MOST_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    if len(content) > _MOST_FILE_BYTES:
        raise InputError(f"{file} has over {_MOST_FILE_BYTES:,} bytes: too many for keys")
    return content
