"""Model versions: `<models>/<flow>/<version>/`, written once and checked by hash when read."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from hashlib import sha256
from typing import Literal

import msgspec
from msgspec import Struct

from riskstream.core.decision_tables.table import DecisionTable, NamedOutput
from riskstream.core.errors import InputError, suggest
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.sections.lending import Lending
from riskstream.core.records import Outcome, Value
from riskstream.core.runtime.storage import Storage
from riskstream.core.runtime.telemetry import warn
from riskstream.inference.registry.migration import with_training_profile
from riskstream.inference.registry.model import (
    REFERENCE_FILE,
    InputMismatchError,
    Manifest,
    Model,
    file_hashes,
    input_mismatch,
)
from riskstream.inference.registry.rollout import AUTOMATION, RolloutJournal, pretty_json, read_json

CARD_FILE = "card.md"
_MANIFEST = "manifest.json"
_TITLE = "the model store"


class StoredRule(Struct):
    """A rule as a stored policy holds it. Its `repr` enters the policy's version, so it must not
    change.
    """

    name: str
    when: str
    then: Outcome
    reason: str
    customer_safe: bool
    shadow: bool


class StoredLoanInputs(Struct):
    """A flow's `LoanInputs`, with each expression as its text."""

    amount_fields: tuple[str, ...]
    term_fields: tuple[str, ...]
    derived: dict[str, str]
    lookup_keys: tuple[str, ...]


class StoredListType(Struct):
    """How a typed list matched. Which entries an event matched is in its audit record."""

    of: str
    kinds: list[str]
    is_managed: bool
    is_inferred: bool
    similarity: float
    calling_code: str


class StoredPolicy(Struct, kw_only=True):
    """The rules, lists and thresholds that a decision's `policy` stands for, with card numbers
    hashed.
    """

    format: Literal[1] = 1
    version: str
    rules: list[StoredRule]
    lists: dict[str, list[str]]
    thresholds: dict[Outcome, float]
    on_invalid: Outcome | None
    exploration: tuple[float, float] | None
    """The share, and the highest amount."""
    timezone: str
    terms: dict[str, tuple[str, str]]
    """Each field's and feature's kind and definition."""
    card_key: str | None = None
    """The id of the key that hashed the cards."""
    cards: dict[str, str] = {}
    """The hashes of the tokens that rules take for cards, for when that key has gone."""
    lending: Lending | None = None
    on_missing: dict[str, Outcome] = {}
    """By rule."""
    model_on_missing: Outcome | None = None
    loan_inputs: StoredLoanInputs | None = None
    functions: dict[str, str] = {}
    """The source hash of each plugin function that its rules and counter-offers call."""
    binding: list[str] = []
    """The review rules that hold against an approve rule."""
    list_types: dict[str, StoredListType] = {}
    outputs: dict[str, NamedOutput] = {}
    decision_tables: tuple[DecisionTable, ...] = ()
    sets: dict[str, dict[str, Value]] = {}
    """By rule, the outputs that it sets."""
    adds: dict[str, list[tuple[str, str, int | None]]] = {}
    """By rule, each list that it adds to, with the value and the microseconds for which it does."""


class ModelRegistry:
    """The stored models, policies and rollout of one flow, in a folder or an object store."""

    def __init__(self, project: Project, flow: Flow) -> None:
        self._location = project.models
        self._flow = flow
        self._storage = Storage(project.models, _TITLE, flow.name)
        self.journal = RolloutJournal(self._storage, flow.name)

    def register(
        self,
        model: Model,
        attachments: Mapping[str, bytes],
        as_champion: bool = False,
        by: str = AUTOMATION,
        card: Callable[[Manifest], str] | None = None,
    ) -> Model:
        """Stores the model as the next version. A flow's first version becomes its champion.

        `card` is called once the version's number is known.
        """
        with self.journal.change(by) as change:
            version = max(self._numbers(), default=0) + 1
            manifest = msgspec.structs.replace(
                model.manifest, version=version, attachments=file_hashes(attachments)
            )
            if card:
                attachments = {**attachments, CARD_FILE: card(manifest).encode()}
                manifest = msgspec.structs.replace(manifest, attachments=file_hashes(attachments))
            # The manifest last: without it, what a crash leaves behind is no version.
            files = {**model.files, **attachments, _MANIFEST: pretty_json(manifest)}
            for name, content in files.items():
                self._storage.write(f"{version}/{name}", content)
            model = Model(manifest, model.files)
            training = manifest.training
            events = f"{training.events:,} events ({training.bad:,} bad)"
            made = f"imported from {training.origin}, with" if training.origin else "trained on"
            summary = f"{model.name} was {made} {events} from {training.source}."
            change.record("registered", version, summary)
            if change.state.champion is None:
                change.make_champion(version, "it is the flow's first model")
            elif as_champion:
                verb = "imported" if training.origin else "trained"
                change.make_champion(version, f"it was {verb} with --champion")
                if hold := change.state.hold(version):
                    warn(f"{model.name} is the champion, although {hold}")
        return model

    def versions(self) -> list[int]:
        return [n for n in self._numbers() if self._storage.read(f"{n}/{_MANIFEST}") is not None]

    def champion(self) -> Model | None:
        version = self.journal.state().champion
        return None if version is None else self.load(version)

    def manifest(self, version: int) -> Manifest:
        name = f"{self._flow.name}/{version}"
        if (content := self._storage.read(f"{version}/{_MANIFEST}")) is None:
            known = suggest("", map(str, self.versions()))
            raise InputError(f"there is no model {name} in {self._storage.name}{known}")
        try:
            return msgspec.json.decode(content, type=Manifest)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"model {name} cannot be read: {_MANIFEST}: {error}") from None

    def load(self, version: int) -> Model:
        """Reads a version for use. Raises InputMismatchError if the flow no longer provides its
        inputs.
        """
        model = self.load_as_trained(version)
        if problem := input_mismatch(model.manifest, self._flow):
            raise InputMismatchError(
                f"model {self._flow.name}/{version} needs {problem}; "
                f"restore it, or run: riskstream train {self._flow.name} FILE --champion"
            )
        return model

    def load_as_trained(self, version: int) -> Model:
        """Reads a version, whether or not today's project file still provides its inputs."""
        manifest = self.manifest(version)
        files = {file: self._checked(version, file, sha) for file, sha in manifest.sha256.items()}
        model = Model(manifest, files)
        if manifest.training.complete is not None:
            return model
        return Model(with_training_profile(manifest, self.attachment(model, REFERENCE_FILE)), files)

    def attachment(self, model: Model, name: str) -> bytes | None:
        """A file that is stored with a model and not needed to score, such as its card."""
        sha = model.manifest.attachments.get(name)
        return self._checked(model.manifest.version, name, sha) if sha else None

    def save_policy(self, policy: StoredPolicy) -> None:
        """Stores a policy once. One from before `loan_inputs` were kept is given them."""
        path = f"policies/{policy.version}.json"
        stored = self._storage.read(path)
        if stored is None or (policy.loan_inputs and b'"amount_fields"' not in stored):
            self._storage.write(path, pretty_json(policy))

    def policy(self, version: str) -> StoredPolicy | None:
        path = f"policies/{version}.json"
        title = f"{self._flow.name}/{path}"
        return read_json(self._storage, path, StoredPolicy, title) if version.isalnum() else None

    def training_lock(self, wait_s: float = 0) -> AbstractContextManager[None]:
        """The lock that lets one retraining at a time run in the whole project."""
        return Storage(self._location, _TITLE, "").lock("training", wait_s)

    def _numbers(self) -> list[int]:
        names = (entry.base_name for entry in self._storage.entries())
        return sorted(int(name) for name in names if name.isascii() and name.isdigit())

    def _checked(self, version: int, file: str, sha: str) -> bytes:
        """Reads a version's file, and raises unless it has this hash."""
        content = self._storage.read(f"{version}/{file}")
        name = f"{self._flow.name}/{version}"
        if content is None or sha256(content).hexdigest() != sha:
            problem = "is missing" if content is None else "is not the file that was trained"
            raise InputError(f"model {name}: {self._storage.name}/{name}/{file} {problem}")
        return content
