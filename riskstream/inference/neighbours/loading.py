"""Reading a version's index from the model store, as a model that can decide."""

from riskstream.core.errors import InputError
from riskstream.core.project.lineage import window_dependents
from riskstream.core.project.model import Flow
from riskstream.inference.neighbours.index import require_faiss
from riskstream.inference.neighbours.stored import StoredNeighbours
from riskstream.inference.registry.model import NEIGHBOURS_FILE, Manifest, Model, input_mismatch
from riskstream.inference.registry.store import ModelRegistry

NO_INPUT = "every input of the flow needs a window, so nothing is left to compare events by"


def load_neighbours(registry: ModelRegistry, manifest: Manifest) -> Model:
    """The `neighbours` tier of a version, whether or not today's project file has its inputs.

    Raises InputError if the version has no index or a damaged one, or if the extra is missing.
    """
    require_faiss()
    whole = Model(manifest, {})
    if (content := registry.attachment(whole, NEIGHBOURS_FILE)) is None:
        raise InputError(
            f"model {whole.name} has no index of neighbours; "
            f"run: riskstream train {manifest.flow} FILE --champion"
        )
    return as_tier(manifest, content)


def as_tier(manifest: Manifest, content: bytes) -> Model:
    """The model that decides with this stored index, under the name of the manifest's version."""
    stored = StoredNeighbours.from_bytes(content)
    return Model(manifest, {}).updated(
        {NEIGHBOURS_FILE: content},
        kind="neighbours",
        inputs=stored.inputs,
        metrics=stored.metrics,
        thresholds=stored.thresholds,
        stateless=None,
        ensemble=None,
        network=None,
        adjustments=[],
    )


def usable_neighbours(registry: ModelRegistry, manifest: Manifest, flow: Flow) -> Model:
    """As `load_neighbours`, but the flow must provide the inputs, and without Redis."""
    if window_dependents(flow).issuperset([*flow.model_inputs, *(i.name for i in manifest.inputs)]):
        raise InputError(f"{NO_INPUT}; take neighbours out of fallback")
    tier = load_neighbours(registry, manifest)
    if problem := input_mismatch(tier.manifest, flow):
        raise InputError(
            f"the index of {tier.name} needs {problem}; "
            f"restore it, or run: riskstream train {flow.name} FILE --champion"
        )
    return tier
