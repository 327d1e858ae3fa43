"""A whole federation on this machine: the coordinator here, and a real process for each party."""

import json
import re
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from riskstream.core.errors import InputError, RiskstreamError
from riskstream.core.project.model import Flow
from riskstream.core.runtime.processes import start_command, stop_process
from riskstream.core.runtime.telemetry import note
from riskstream.models.federation.coordinator import coordinate
from riskstream.models.federation.gathering import gathered
from riskstream.models.federation.links import listen, server_context
from riskstream.models.federation.members import MOST_PARTIES, create_key, read_members, terms_of
from riskstream.models.federation.privacy import Budget

LOOPBACK = "127.0.0.1"
_GRACE_S = 30


@dataclass(frozen=True)
class _PartyProcess:
    """A running `federation join`, and the files that its output goes to."""

    name: str
    file: Path
    process: "subprocess.Popen[bytes]"
    output: Path
    errors: Path

    def check(self) -> None:
        """Raises the party's own error, if it has failed."""
        if status := self.process.poll():
            said = self.errors.read_text(errors="replace").rpartition("error: ")[2]
            why = " ".join(said.split())[-2000:] or f"it ended with the status {status}"
            kind = InputError if status == InputError.exit_status else RiskstreamError
            raise kind(f"{self.name} ({self.file}): {why}")

    def result(self) -> dict[str, Any]:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_GRACE_S)
        self.check()
        for line in self.errors.read_text(errors="replace").splitlines():
            note(f"{self.name}: {line}")
        return {"party": self.name, **json.loads(self.output.read_bytes())}


def simulate(
    project_folder: Path,
    flow: Flow,
    files: Sequence[Path],
    budget: Budget | None,
    timeout_s: float,
    options: Sequence[str],
) -> list[dict[str, Any]]:
    """What each party's `join --json` says. The first file's party registers in the project."""
    if not 2 <= len(files) <= MOST_PARTIES:
        raise InputError(f"give 2 to {MOST_PARTIES} files, one for each party")
    if len({file.resolve() for file in files}) < len(files):
        raise InputError("a file is given twice; each party needs rows of its own")
    names = [f"{n}-{re.sub(r'[^A-Za-z0-9_.-]', '_', f.stem)[:30]}" for n, f in enumerate(files, 1)]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="riskstream-")))
        members = folder / "members.txt"
        members.write_text("\n".join(create_key(name, folder / f"{name}.key") for name in names))
        terms = terms_of(flow, read_members(members), budget)
        certificate, key = loopback_certificate(folder)
        listener = stack.enter_context(listen(LOOPBACK, 0))
        shared = [
            *("--coordinator", f"{LOOPBACK}:{listener.getsockname()[1]}", "--ca", certificate),
            *("--members", members, "--timeout", timeout_s, "--json", *options),
            *(("--epsilon", budget.epsilon, "--delta", budget.delta) if budget else ()),
        ]
        started: list[_PartyProcess] = []
        for name, file in zip(names, files, strict=True):
            own = ["--key", folder / f"{name}.key", *(["--dry-run"] if started else [])]
            command = "federation", "join", flow.name, file.absolute(), *shared, *own
            output, errors = folder / f"{name}.out", folder / f"{name}.err"
            with output.open("wb") as out, errors.open("wb") as err:
                process = start_command("-C", project_folder, *command, stdout=out, stderr=err)
            stack.callback(stop_process, process, _GRACE_S)
            started.append(_PartyProcess(name, file, process, output, errors))

        def check_all() -> None:
            for party in started:
                party.check()

        tls = server_context(certificate, key)
        try:
            with gathered(listener, tls, terms, timeout_s, check_all) as parties:
                coordinate(parties)
        except RiskstreamError as error:
            _raise_private_failure(started, error)
            raise
        return [party.result() for party in started]


def _raise_private_failure(started: Sequence[_PartyProcess], error: RiskstreamError) -> None:
    """A party keeps the cause of its own failure from the coordinator. Here the user is both."""
    for party in started:
        if f"{party.name} stopped: it failed" in str(error):
            with suppress(subprocess.TimeoutExpired):
                party.process.wait(_GRACE_S)
            party.check()


def loopback_certificate(folder: Path) -> tuple[Path, Path]:
    """Writes a self-signed certificate for the loopback address, and its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "riskstream federation")])
    now = datetime.now(UTC)
    validity = now - timedelta(hours=1), now + timedelta(days=7)
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ip_address(LOOPBACK))])
    draft = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), *validity
    )
    certificate = draft.add_extension(addresses, critical=False).sign(key, hashes.SHA256())
    files = folder / "coordinator.pem", folder / "coordinator-key.pem"
    pem = serialization.Encoding.PEM
    files[0].write_bytes(certificate.public_bytes(pem))
    files[1].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return files
