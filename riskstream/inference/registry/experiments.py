"""What the model store knows of a flow's experiments, in `<models>/<flow>/experiments/`.

<name>.json           its ending; writing it is what ends the experiment
announced/<name>      an empty file, once the journal has that ending
records/<name>.json   how it was set up, which outlasts its place in the project file
looks/<name>.json     the guardrail's last look at it
"""

from contextlib import AbstractContextManager
from typing import Literal, TypeVar

from msgspec import Struct

from riskstream.core.project.model import Experiment, Flow, Project
from riskstream.core.runtime.storage import Storage
from riskstream.core.times import format_time, now_us
from riskstream.inference.registry.rollout import pretty_json, read_json

Stored = TypeVar("Stored", bound=Struct)
_LOCK_WAIT_S = 70


class ExperimentEnding(Struct, kw_only=True):
    """When an experiment was ended, by whom, and why."""

    format: Literal[1] = 1
    ended_at: str
    by: str
    reason: str


class ExperimentSetup(Struct, frozen=True, kw_only=True):
    """One version of an experiment's section in the project file."""

    share: float
    by: str | None
    changes: list[str]
    """How the treatment differs from the control, in words."""


class ExperimentRecord(Struct, kw_only=True):
    """An experiment's history, as the guardrail has seen it."""

    format: Literal[1] = 1
    name: str
    first_seen_at: str | None = None
    since_file: str = ""
    """No audit file whose name sorts before this one has any of its decisions."""
    setups: list[ExperimentSetup] = []
    """The latest last."""
    left_at: str | None = None
    """When it was found to have left the project file."""


class ExperimentStore:
    """One flow's experiments. An ended one stays so, whatever the project file says."""

    def __init__(self, project: Project, flow: Flow) -> None:
        self._flow = flow
        self._storage = Storage(project.models, "the model store", f"{flow.name}/experiments")

    def ending(self, name: str) -> ExperimentEnding | None:
        return self._read(f"{name}.json", ExperimentEnding)

    def end(self, name: str, by: str, reason: str) -> ExperimentEnding:
        """Ends an experiment. If it has been ended already, that ending stands."""
        if earlier := self.ending(name):
            return earlier
        ending = ExperimentEnding(ended_at=format_time(now_us()), by=by, reason=reason)
        self._storage.write(f"{name}.json", pretty_json(ending))
        return ending

    def names(self) -> set[str]:
        """Those of the experiments that have a record or an ending."""
        entries = (*self._storage.entries(), *self._storage.entries("records"))
        files = (entry.base_name for entry in entries if entry.is_file)
        return {file.removesuffix(".json") for file in files if file.endswith(".json")}

    def record(self, name: str) -> ExperimentRecord | None:
        return self._read(f"records/{name}.json", ExperimentRecord)

    def save_record(self, record: ExperimentRecord) -> None:
        self._storage.write(f"records/{record.name}.json", pretty_json(record))

    def look(self, name: str, type_: type[Stored]) -> Stored | None:
        return self._read(f"looks/{name}.json", type_)

    def save_look(self, name: str, look: Struct) -> None:
        self._storage.write(f"looks/{name}.json", pretty_json(look))

    def is_announced(self, name: str) -> bool:
        return self._storage.has(f"announced/{name}")

    def mark_announced(self, name: str) -> None:
        self._storage.write(f"announced/{name}", b"")

    def announcing(self) -> AbstractContextManager[None]:
        """The lock under which an ending is written to the journal."""
        return self._storage.lock("announcing", _LOCK_WAIT_S)

    def _read(self, path: str, type_: type[Stored]) -> Stored | None:
        return read_json(self._storage, path, type_, f"{self._flow.name}/experiments/{path}")


def running_experiment(project: Project, flow: Flow) -> Experiment | None:
    """The flow's experiment, unless it has been ended."""
    own = flow.experiment
    return own if own and not ExperimentStore(project, flow).ending(own.name) else None


def ended_notice(project: Project, flow: Flow) -> str | None:
    """What to tell whoever has left an ended experiment in the project file."""
    ending = flow.experiment and ExperimentStore(project, flow).ending(flow.experiment.name)
    if not ending:
        return None
    return (
        f"it was ended on {ending.ended_at[:10]} by {ending.by}, so it decides nothing; remove it "
        "from the project file, or give it a new name to start a new experiment"
    )
