"""A party: it answers the coordinator with masked sums, and judges the model that comes of them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from riskstream.core.errors import InputError, name_some
from riskstream.core.project.model import Flow
from riskstream.core.runtime.login import current_user
from riskstream.core.runtime.telemetry import note, warn
from riskstream.inference.registry.model import Model
from riskstream.models.federation import messages
from riskstream.models.federation.adoption import adopt, federation_notes
from riskstream.models.federation.links import Link
from riskstream.models.federation.masks import Masks
from riskstream.models.federation.members import (
    check_terms,
    is_from_member,
    joint_inputs,
    signed,
)
from riskstream.models.federation.messages import FederationError, Hello, InputTerms, Terms
from riskstream.models.federation.own_rows import OwnRows
from riskstream.models.federation.tallies import Tallies
from riskstream.models.lifecycle.attachments import register_with_attachments
from riskstream.models.offline.history import with_features
from riskstream.models.offline.run import OfflineRun
from riskstream.models.screening.preparation import allowing_leaks, prepare_training, refuse_leaks
from riskstream.models.training.kinds import load_kind
from riskstream.models.training.train import with_stateless
from riskstream.models.training.training_set import TrainingSet


@dataclass(frozen=True)
class Party:
    """A member, and the terms on which it takes part."""

    name: str
    key: Ed25519PrivateKey
    terms: Terms

    def take_part(
        self,
        link: Link,
        own: OwnRows,
        auc_alone: float,
        keep: Callable[[Model], Model] = lambda model: model,
    ) -> Model:
        """Trains with the others. `keep` gets the model only once they have all accepted it."""
        try:
            masks = Masks(self.name)
            tallies = Tallies(own, self._agree(link, masks, own.run.flow), self.terms.budget)
            result = _answer(link, masks, tallies)
            model = adopt(result, tallies.model_inputs, tallies.columns, own, self.terms, auc_alone)
            link.send(messages.Done())
            link.receive(messages.Register)
            model = keep(model)
        except BaseException as error:
            link.close(error)
            raise
        try:
            link.send(messages.Done())
        except FederationError:
            warn("the coordinator left before it heard that this party had finished")
        link.close()
        return model

    def _agree(self, link: Link, masks: Masks, flow: Flow) -> list[InputTerms]:
        """Greets the others, and returns the joint inputs.

        Every mask key must be signed by its member, so the coordinator cannot slip in its own.
        """
        invitation = link.receive(messages.Invitation)
        if invitation.protocol != messages.PROTOCOL:
            raise FederationError(
                f"the coordinator speaks protocol {invitation.protocol}, and {self.name} speaks "
                f"{messages.PROTOCOL}; run the same release of riskstream"
            )
        session, members = invitation.session, self.terms.members
        left_out = [item.name for item in self.terms.inputs if item.name not in flow.model_inputs]
        own = signed(Hello(self.name, self.terms, left_out, masks.public_key), session, self.key)
        link.send(own)
        hellos = link.receive(messages.Roll).hellos
        if sorted(hello.name for hello in hellos) != sorted(members) or own not in hellos:
            raise link.nonsense("a roll of other parties than the members")
        for hello in hellos:
            if not is_from_member(hello, session, members):
                raise link.nonsense(f"a key for {hello.name} that {hello.name} did not sign")
            check_terms(hello, self.terms)
        masks.agree({hello.name: hello.mask_key for hello in hellos})
        return joint_inputs(hellos)


def join(
    party: Party,
    run: OfflineRun,
    connect: Callable[[], Link],
    allow_leak: Collection[str],
    as_champion: bool,
    registers: bool,
) -> Model:
    """Screens a history, trains on it alone and then with the others, and registers the result."""
    flow = allowing_leaks(_with_plain_trees(run.flow), allow_leak)
    source = Path(str(run.source)).name
    history = with_features(run.project, flow, run.history, run.rows, None)
    prepared, leaks = prepare_training(flow, history, run.rows, source)
    refuse_leaks(flow, leaks)
    own = OwnRows.of(prepared.flow, prepared.examples, party.terms.budget is not None)
    _refuse_empty_fields(prepared.flow, prepared.examples, source)

    def keep(model: Model) -> Model:
        used = {item.name for item in model.manifest.inputs}
        dropped = [name for name in prepared.flow.model_inputs if name not in used]
        prepared.left_out |= dict.fromkeys(dropped, "a clock or a running number to another party")
        prepared.notes += [f"{name} is left out, as another party left it out." for name in dropped]
        prepared.notes += federation_notes(own, party.terms, model)
        if not registers:
            return prepared.noted_in(model)
        model = prepared.noted_in(with_stateless(prepared.flow, model, prepared.examples, source))
        return register_with_attachments(
            run.project, prepared, history, run.rows, model, as_champion, current_user()
        )

    alone = auc_alone(own)
    model = party.take_part(connect(), own, alone, keep)
    for text in model.manifest.training.notes if registers else ():
        note(text)
    for text in model.manifest.training.warnings:
        warn(text)
    return model


def auc_alone(own: OwnRows) -> float:
    """The held-out AUC of the trees that `train` would make of this party's rows."""
    scores = load_kind(own.run.flow, "trees").train(own.run).scores
    return own.run.held_out.summarise(scores)["auc"]


def _answer(link: Link, masks: Masks, tallies: Tallies) -> messages.Judge:
    """Does as the coordinator asks, until it sends the finished trees."""
    while not isinstance(message := link.receive(messages.Message), messages.Judge):
        if isinstance(message, messages.Question):
            link.send(messages.Masked(masks.hide(tallies.answer(message), link.transcript)))
        elif isinstance(message, messages.AddTree):
            tallies.add(message.tree)
        elif isinstance(message, messages.Begin):
            tallies.begin(message)
        elif isinstance(message, messages.ListValues):
            link.send(tallies.common_values(message.share))
        elif isinstance(message, messages.UseBins):
            tallies.use_bins(message.columns)
        else:
            raise link.nonsense(f"{type(message).__name__} during the training")
    return message


def _refuse_empty_fields(flow: Flow, examples: TrainingSet, source: str) -> None:
    """A field that one party lacks would put that party's rows, alone, in its missing bin."""

    def is_empty(name: str) -> bool:
        column = examples.events.columns[name]
        if flow.variables[name].kind.is_text:
            return all(value is None for value in column)
        return bool(np.isnan(column).all())

    if empty := [name for name in flow.model_inputs if name in flow.fields and is_empty(name)]:
        raise InputError(
            f"{source} has no value for {name_some(empty)}, so the totals would give this party's "
            "sums away; map each to its column, or have every party list it under model.exclude"
        )


def _with_plain_trees(flow: Flow) -> Flow:
    settings = flow.model_settings
    if settings.kind not in (None, "trees") or settings.hardening or settings.pricing_rules:
        warn("a joint model is plain trees: model.kind, hardening and pricing_rules do not apply")
    plain = replace(settings, kind="trees", hardening=None, pricing_rules=())
    return replace(flow, model_settings=plain)
