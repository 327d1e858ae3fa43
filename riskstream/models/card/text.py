"""The text of a model card."""

import csv
import io
from collections.abc import Iterator

from riskstream.core.project.model import Flow
from riskstream.core.project.sections.lending import Lending
from riskstream.inference.explanations.importance import importance_by_gain
from riskstream.inference.neighbours.stored import StoredNeighbours
from riskstream.inference.registry.model import SMALL, EnsembleInfo, Manifest
from riskstream.inference.registry.store import CARD_FILE, ModelRegistry
from riskstream.models.card.findings import CardFindings
from riskstream.models.card.markdown import bullets, plain, table
from riskstream.models.fairness.groups import MIN_GROUP_SIZE
from riskstream.models.fairness.tables import PROXY_HEADER, group_table, percent, proxy_row
from riskstream.models.training.hardening.evasion import EVASION_RATE, EVASION_VALUE_SHARE

_PURPOSES = {
    "credit": "It estimates the probability that an applicant defaults. With the flow's rules and "
    "thresholds, that decides whether to approve, review or decline, and at what price.",
    "payments": "It estimates the probability that a payment is fraud. With the flow's rules and "
    "thresholds, that decides the payment's outcome.",
}
_LIMITS = {
    "credit": (
        "It learned only from applications whose outcome is known, which usually means approved "
        "ones. Even with reject inference, it is least sure of those who used to be declined.",
        "Leaving out a protected attribute does not rule out a disparate impact through other "
        "inputs, and an attribute that the data lacks cannot be checked.",
    ),
    "payments": (
        "Fraud that was never reported counts as good, and declined payments rarely get a label.",
        "It knows only the kinds of fraud that its training period had.",
    ),
}
_DIRECTIONS = {1: "only raises the risk", -1: "only lowers the risk", 0: "either"}


def card_of(registry: ModelRegistry, flow: Flow, version: int) -> str:
    """The stored card, or one made now for a version that has none."""
    model = registry.load_as_trained(version)
    if (stored := registry.attachment(model, CARD_FILE)) is not None:
        return stored.decode()
    # The gain needs no events, but only trees have one.
    findings = CardFindings(importance_by_gain(model) if model.has_trees else {}, {}, {})
    return render_card(flow, findings, model.manifest, is_late=True)


def render_card(
    flow: Flow, findings: CardFindings, manifest: Manifest, is_late: bool = False
) -> str:
    """The card as Markdown. `is_late` is for a version that was registered without one."""
    origin = (
        "This version was registered without a card. Descriptions, special codes, protected "
        "attributes and policy are those of today's project file."
        if is_late
        else "The policy described is the one in force then, and may have changed since."
    )
    source = manifest.training.origin
    made = f"Imported from {plain(source)}" if source else "Trained"
    measure = "gain in the trees' splits" if is_late else "mean absolute SHAP contribution"
    make_up = manifest.make_up.replace(" trees", " gradient-boosted trees")
    warnings = [f"Warning: {text}." for text in manifest.training.warnings]
    blocks = [
        f"# Model card: {plain(manifest.flow)}/{manifest.version}",
        f"{made} on {manifest.created_at[:10]}. {origin}",
        *(("## Warnings", bullets(warnings)) if warnings else ()),
        "## Purpose",
        f"{_PURPOSES[flow.kind]} It is made of {plain(make_up)}.",
        *_data(manifest),
        *_inputs(flow, manifest, findings, measure),
        *_points(findings.points),
        *_figures(manifest),
        *_ensemble(manifest.ensemble),
        *_network(manifest),
        *_evasion(flow, manifest),
        *_thresholds(flow, manifest),
        *_neighbours(flow, findings.neighbours),
    ]
    if flow.lending:
        blocks += [*_lending(flow.lending), *_pricing_rules(manifest)]
        blocks += [*_protected(flow, manifest), *_groups(findings)]
    hashes = manifest.sha256 | manifest.attachments
    blocks += [
        *("## Limits", bullets(_limits(flow, manifest))),
        *("## Files", "\n".join(f"- {plain(name)}: SHA-256 `{hashes[name]}`" for name in hashes)),
    ]
    return "\n\n".join(blocks) + "\n"


def _data(manifest: Manifest) -> Iterator[str]:
    training = manifest.training
    first, last = training.first_event, training.last_event
    yield "## Data"
    yield bullets(
        [
            f"Source: {training.source}",
            f"Period: {first[:10]} to {last[:10]}" if first and last else "Period: not known",
            f"Labelled events: {training.events:,}, of which {training.bad:,} are bad",
            *([f"Trained for the drift of {training.onset[:10]}"] if training.onset else []),
            *training.notes,
        ]
    )


def _inputs(flow: Flow, manifest: Manifest, findings: CardFindings, measure: str) -> Iterator[str]:
    rows = []
    for item in sorted(manifest.inputs, key=lambda item: -findings.importance.get(item.name, 0)):
        variable = flow.variables.get(item.name)
        field = flow.fields.get(item.name)
        about = variable.description if variable and variable.description != item.name else ""
        direction = _DIRECTIONS[item.direction] if item.categories is None else "category"
        codes = "; ".join(f"{c:.10g}: {meaning}" for c, meaning in field.special) if field else ""
        share = percent(findings.importance[item.name]) if findings.importance else ""
        rows.append([item.name, share, direction, about, codes])
    header = ["Input", "Importance", "More of it", "Description", "Special codes"]
    used = [n for n in range(len(header)) if any(row[n] for row in rows)]
    yield "## Inputs"
    if findings.importance:
        yield f"Importance is an input's share of the {measure}."
    yield table([header[n] for n in used], ([row[n] for n in used] for row in rows))


def _points(content: bytes | None) -> Iterator[str]:
    if content:
        _, *rows = csv.reader(io.StringIO(content.decode()))
        yield "## Points"
        yield (
            "An event gets the base points, and those of one bin of each input. More is less risk."
        )
        yield table(["Input", "Bin", "Points", "Events", "Bad share"], rows)


def _figures(manifest: Manifest) -> Iterator[str]:
    count = manifest.training.held_out
    if manifest.training.origin:
        yield "## Figures"
        yield f"On {count:,} events of the history. What the model was fitted on is not known."
    else:
        yield "## Held-out figures"
        # A second fit would have cost a joint model more of its privacy budget.
        refitted = " The registered model was then fitted on all events."
        is_private = "epsilon" in manifest.metrics
        measured = f"On {count:,} events, for a model fitted without them."
        yield measured if is_private else measured + refitted
    yield table(["Metric", "Value"], ([name, f"{v:.4g}"] for name, v in manifest.metrics.items()))
    if manifest.stateless:
        figures = ", ".join(f"{name} {v:.4g}" for name, v in manifest.stateless.metrics.items())
        yield f"The model that decides while Redis is away has {plain(figures)}."


def _ensemble(ensemble: EnsembleInfo | None) -> Iterator[str]:
    if not ensemble:
        return
    yield "## Members"
    yield f"Each alone, on the held-out events. The one called {SMALL} imitates the whole."
    names = list(ensemble.members[0].metrics)
    rows = []
    for member in ensemble.members:
        size = (
            f"{member.network.parameters:,} weights" if member.network else f"{member.trees} trees"
        )
        rows.append([member.name, size, *(f"{member.metrics[name]:.4g}" for name in names)])
    yield table(["Member", "Size", *names], rows)
    yield (
        "An event takes the first route that fits it. Its score is a weighted sum of the log-odds "
        "of the members that answer in time, and a shift."
    )
    rows = []
    for route in ensemble.routes:
        for blend in route.blends:
            weights = ", ".join(f"{name} {weight:.3f}" for name, weight in blend.weights.items())
            rows.append([route.name, weights, f"{blend.shift:+.3f}"])
    yield table(["Route", "Weights", "Shift"], rows)
    if ensemble.cascade is not None:
        share = next(m.metrics["answers_alone"] for m in ensemble.members if m.name == SMALL)
        yield (
            f"Cascade: the small model answers alone at scores under {ensemble.cascade:g}, "
            f"as it was for {percent(share)} of the held-out events."
        )


def _network(manifest: Manifest) -> Iterator[str]:
    for network in manifest.networks:
        yield "## Network"
        yield bullets(
            [
                f"Trained for {network.epochs} epoch(s) on {network.device}",
                f"Served in {network.precision}; devices must agree within {network.tolerance:g}",
                *network.variants,
            ]
        )


def _evasion(flow: Flow, manifest: Manifest) -> Iterator[str]:
    if flow.kind != "payments":
        return
    yield "## Evasion"
    yield plain(manifest.hardening or "It was not hardened against evasion.")
    if EVASION_RATE in manifest.metrics:
        yield (
            f"Evasion rate: a fresh search of the budget gets "
            f"{percent(manifest.metrics[EVASION_RATE])} of "
            "the declined held-out frauds under the decline threshold. They then take "
            f"{percent(manifest.metrics[EVASION_VALUE_SHARE])} of all fraud value. "
            "Rules are not counted."
        )


def _thresholds(flow: Flow, manifest: Manifest) -> Iterator[str]:
    yield "## Thresholds"
    rows = []
    for name in {**manifest.thresholds, **flow.thresholds}:
        limits = manifest.thresholds.get(name, "none"), flow.thresholds.get(name, "none")
        rows.append([name, *(own if isinstance(own, str) else f"{own:g}" for own in limits)])
    yield table(["Outcome", "Proposed by training", "In the project file"], rows)


def _neighbours(flow: Flow, stored: StoredNeighbours | None) -> Iterator[str]:
    if not stored:
        return
    figures = ", ".join(f"{name} {v:.4g}" for name, v in stored.metrics.items())
    limits = (f"{n} {f'from {at:g}' if at < 1 else 'never'}" for n, at in stored.thresholds.items())
    yield "## Neighbours tier"
    yield (
        "While Redis is away, the flow's fallback may score an event by the bad share among its "
        f"{stored.count} nearest labelled events, and not with this model. The rest of this card "
        "does not describe those scores."
    )
    lines = [
        f"Events: {len(stored.ids):,}, of which {sum(stored.is_bad):,} are bad",
        "Stored of each: its id, amount and label, and the ranks of its inputs",
        f"Compared by: {', '.join(item.name for item in stored.inputs)}",
        f"Held out: {figures}",
        f"Its own thresholds: {', '.join(limits)}",
    ]
    if flow.lending:
        lines.append("It prices loans, is not monotone, and was not checked for disparate impact")
    yield bullets(lines)


def _lending(lending: Lending) -> Iterator[str]:
    card = lending.scorecard
    pricing = lending.pricing
    grades = ", ".join(f"{name} up to {percent(limit)}" for name, limit in card.grades)
    lines = [
        f"{card.points:g} points at {card.odds:g} good loans for each bad one; "
        f"{card.doubling:g} more double those odds",
        f"Grades, by probability of default: {grades}",
    ]
    if pricing:
        lines += [
            f"Funding cost {pricing.funding_cost:.2%}, margin {pricing.margin:.2%}, "
            f"loss given default {pricing.loss_given_default:.1%}",
            f"Limits: APR {pricing.min_apr:.2%} to {pricing.max_apr:.2%}, "
            f"at most {pricing.max_term} months",
            f"Repayments may take {pricing.max_debt_share:.0%} of income"
            if pricing.income
            else "There is no affordability test",
        ]
    yield "## Scorecard and offers"
    yield bullets(lines if pricing else [*lines, "It makes no offers"])


def _pricing_rules(manifest: Manifest) -> Iterator[str]:
    yield "## Pricing rules"
    if manifest.pricing_verdict:
        yield plain(manifest.pricing_verdict)
    if manifest.pricing_metrics:
        figures = manifest.pricing_metrics.items()
        yield table(["Held out", "Value"], ([name, f"{value:.4g}"] for name, value in figures))
    if manifest.adjustments:
        rows = ([rule.name, rule.text, rule.reason] for rule in manifest.adjustments)
        yield table(["Name", "Rule", "Reason given"], rows)
    else:
        yield "None is part of this model."


def _protected(flow: Flow, manifest: Manifest) -> Iterator[str]:
    inputs = {item.name for item in manifest.inputs}
    used = ", ".join(name for name in flow.protected if name in inputs)
    unused = ", ".join(name for name in flow.protected if name not in inputs)
    yield "## Protected attributes"
    if flow.protected:
        yield bullets([f"Left out: {unused or 'none'}", f"Used as inputs: {used or 'none'}"])
    else:
        yield "The flow has none, so no group could be checked."


def _groups(findings: CardFindings) -> Iterator[str]:
    if findings.groups:
        yield (
            "The figures below are in-sample: they are of labelled applications that the model was "
            "trained on. `riskstream backtest` gives them for applications that it has not seen."
        )
    for attribute, groups in findings.groups.items():
        yield f"### By {plain(attribute)}"
        if shown := [group for group in groups if not group.small]:
            yield table(*group_table(shown))
        if hidden := len(groups) - len(shown):
            yield f"{hidden} group(s) of under {MIN_GROUP_SIZE} are left out, for their privacy."
        if likely := [proxy for proxy in findings.proxies[attribute] if proxy.likely]:
            yield table(PROXY_HEADER, map(proxy_row, likely))
        else:
            yield "No single input was found to be a likely proxy."


def _limits(flow: Flow, manifest: Manifest) -> Iterator[str]:
    yield from _LIMITS[flow.kind]
    if not manifest.training.last_event:
        yield "The data has no time, so the held-out events are a random sample and not later ones."
    yield "The figures hold for events like those it was trained on. Watch for drift."
