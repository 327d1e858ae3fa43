"""Which experiments have been ended: `<models>/<flow>/experiments/<name>.json`."""

from typing import Literal

from msgspec import Struct

from riskstream.core.project.model import Experiment, Flow, Project
from riskstream.core.runtime.storage import Storage
from riskstream.core.times import format_time, now_us
from riskstream.inference.registry.rollout import pretty_json, read_json


class ExperimentEnding(Struct, kw_only=True):
    """When an experiment was ended, by whom, and why."""

    format: Literal[1] = 1
    ended_at: str
    by: str
    reason: str


class ExperimentStore:
    """The endings of one flow's experiments. An ended one stays so, whatever the project file
    says.
    """

    def __init__(self, project: Project, flow: Flow) -> None:
        self._flow = flow
        self._storage = Storage(project.models, "the model store", f"{flow.name}/experiments")

    def ending(self, name: str) -> ExperimentEnding | None:
        title = f"{self._flow.name}/experiments/{name}.json"
        return read_json(self._storage, f"{name}.json", ExperimentEnding, title)

    def end(self, name: str, by: str, reason: str) -> ExperimentEnding:
        """Ends an experiment. If it has been ended already, that ending stands."""
        if earlier := self.ending(name):
            return earlier
        ending = ExperimentEnding(ended_at=format_time(now_us()), by=by, reason=reason)
        self._storage.write(f"{name}.json", pretty_json(ending))
        return ending


def running_experiment(project: Project, flow: Flow) -> Experiment | None:
    """The flow's experiment, unless it has been ended."""
    own = flow.experiment
    return own if own and not ExperimentStore(project, flow).ending(own.name) else None
