"""The `federation` commands, with which several parties train one model and share no row."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option, Typer

from riskstream.cli.options import (
    AllowLeak,
    AsChampion,
    AsJson,
    FlowName,
    From,
    Labels,
    Source,
    Until,
    With,
    open_flow,
    open_run,
)
from riskstream.cli.output import print_json, print_table
from riskstream.core.runtime.telemetry import note, warn

federation = Typer(name="federation", help="Train one model with other lenders, sharing no row.")

Members = Annotated[
    Path, Option(metavar="FILE", help="Every party's line from 'federation key'. All use the same.")
]
Epsilon = Annotated[
    float | None,
    Option(metavar="E", help="Add differential privacy, with this budget for the whole training."),
]
Delta = Annotated[float | None, Option(metavar="D", help="The budget's delta. Default: 1e-6.")]
Timeout = Annotated[
    float,
    Option(
        min=1, max=86_400, metavar="SECONDS", help="How long a party may take to join or answer."
    ),
]
_TIMEOUT_S = 600


@federation.command()
def simulate(
    context: Context,
    flow_name: FlowName,
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Each party's events.")],
    start: From = None,
    end: Until = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    champion: AsChampion = False,
    allow_leak: AllowLeak = None,
    timeout: Timeout = _TIMEOUT_S,
    as_json: AsJson = False,
) -> None:
    """Train a joint model on this machine, with one party process for each file.

    They talk as real parties do, over TLS on loopback. The first file is this project's own: the
    model is calibrated on it, and registered as 'riskstream train' would.
    """
    from riskstream.cli.views.training import print_registered
    from riskstream.inference.registry.store import ModelRegistry
    from riskstream.models.federation import simulation
    from riskstream.models.federation.privacy import budget_of

    project, flow = open_flow(context, flow_name)
    options = [f"--allow-leak={name}" for name in allow_leak or ()]
    options += [f"--{flag}={time}" for flag, time in (("from", start), ("until", end)) if time]
    options += ["--champion"] if champion else []
    budget = budget_of(epsilon, delta)
    results = simulation.simulate(project.folder, flow, files, budget, timeout, options)
    gains = [_gain(own["party"], own["training"]["held_out"], own["metrics"]) for own in results]
    if as_json:
        print_json(results[0] | {"parties": gains})
        return
    model = ModelRegistry(project, flow).load_as_trained(results[0]["version"])
    print_registered(project, flow, model, as_json=False)
    _print_gains(gains)


@federation.command()
def key(
    name: Annotated[str, Argument(metavar="NAME", help="What the others call this party.")],
    output: Annotated[
        Path, Option("-o", "--output", metavar="OUT", help="The file for the private key.")
    ],
) -> None:
    """Make a party's key, and print its line for the file of members."""
    from riskstream.models.federation.members import create_key

    print(create_key(name, output))


@federation.command()
def serve(
    context: Context,
    flow_name: FlowName,
    members: Members,
    cert: Annotated[Path, Option(metavar="FILE", help="The TLS certificate, as PEM.")],
    cert_key: Annotated[Path, Option(metavar="FILE", help="The certificate's key, as PEM.")],
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The port.")] = 8470,
    epsilon: Epsilon = None,
    delta: Delta = None,
    timeout: Timeout = _TIMEOUT_S,
) -> None:
    """Coordinate one joint training, once every member has joined.

    It needs the flow's definition and no events. It registers nothing: each party does that.
    """
    from riskstream.models.federation.coordinator import coordinate
    from riskstream.models.federation.gathering import gathered
    from riskstream.models.federation.links import listen, server_context
    from riskstream.models.federation.members import read_members, terms_of
    from riskstream.models.federation.privacy import budget_of

    _, flow = open_flow(context, flow_name)
    terms = terms_of(flow, read_members(members), budget_of(epsilon, delta))
    tls = server_context(cert, cert_key)
    with listen(host, port) as listener:
        note(f"Waiting on {host}:{listener.getsockname()[1]} for {', '.join(terms.members)}")
        with gathered(listener, tls, terms, timeout) as parties:
            result = coordinate(parties)
    print(
        f"All {len(terms.members)} parties accepted {len(result.final.trees)} trees, trained on "
        f"{result.events:,} events with {terms.budget or 'no differential privacy'}."
    )


@federation.command()
def join(
    context: Context,
    flow_name: FlowName,
    source: Source,
    coordinator: Annotated[str, Option(metavar="HOST:PORT", help="Where 'serve' is waiting.")],
    members: Members,
    key_file: Annotated[Path, Option("--key", metavar="FILE", help="This party's private key.")],
    ca: Annotated[
        Path | None,
        Option(metavar="FILE", help="Who vouches for the coordinator. Default: the system's list."),
    ] = None,
    start: From = None,
    end: Until = None,
    labels: Labels = None,
    others: With = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    champion: AsChampion = False,
    allow_leak: AllowLeak = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Take part and see the gain, but register nothing here.")
    ] = False,
    timeout: Timeout = _TIMEOUT_S,
    as_json: AsJson = False,
) -> None:
    """Take part in a joint training, and register the model, calibrated on your own events.

    Only masked sums and the common values of categories leave this machine.
    """
    from riskstream.cli.views.training import print_registered
    from riskstream.models.federation import party
    from riskstream.models.federation.links import connect
    from riskstream.models.federation.members import read_key, read_members, terms_of
    from riskstream.models.federation.privacy import budget_of

    listed, budget = read_members(members), budget_of(epsilon, delta)
    name, private_key = read_key(key_file, listed)
    if len(listed) == 2 and not budget:
        warn("with two parties, one that also sees the coordinator's sums knows the other's")
    run = open_run(context, flow_name, source, labels, start, end, others)
    member = party.Party(name, private_key, terms_of(run.flow, listed, budget))
    # The coordinator's own wait for a silent party must end first, as it knows whom to name.
    link = partial(connect, coordinator, ca, 2 * timeout)
    model = party.join(member, run, link, allow_leak or (), champion, registers=not dry_run)
    manifest = model.manifest
    if not dry_run:
        print_registered(run.project, run.flow, model, as_json)
    elif as_json:
        print_json({"model": None, "training": manifest.training, "metrics": manifest.metrics})
    else:
        print("Nothing was registered, as this was a dry run.")
    if not as_json:
        _print_gains([_gain(name, manifest.training.held_out, manifest.metrics)])


def _gain(party: str, held_out: int, metrics: dict[str, float]) -> dict[str, Any]:
    figures = {name: metrics[name] for name in ("auc_alone", "auc", "auc_gain")}
    return {"party": party, "held_out": held_out, **figures}


def _print_gains(gains: list[dict[str, Any]]) -> None:
    formats = {"party": "", "held_out": ",", "auc_alone": ".3f", "auc": ".3f", "auc_gain": "+.3f"}
    rows = ([format(own[name], form) for name, form in formats.items()] for own in gains)
    print()
    print_table(["Party", "Held out", "AUC alone", "AUC joint", "Gain"], rows, text_columns=1)
