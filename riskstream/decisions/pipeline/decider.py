"""From events with their features to decisions: score, apply the policy, and explain.

Live traffic, files, backtests and replays all come through `Decider.decide`.
"""

import asyncio
import time
from collections.abc import Sequence
from functools import cache
from itertools import product

import msgspec
import numpy as np

from riskstream.core.columns import Column, Integers, Numbers
from riskstream.core.expressions.expression import Kind
from riskstream.core.expressions.list_tests import LISTED
from riskstream.core.project.model import Flow, Project
from riskstream.core.project.sections.features import stable_hash
from riskstream.core.readers.events import Events, fingerprints
from riskstream.core.records import OUTCOMES, ExperimentArm, ListMatch, Timings
from riskstream.core.runtime.breaker import Deadline
from riskstream.core.times import now_us
from riskstream.decisions.function_errors import function_errors
from riskstream.decisions.ledger.entries import (
    DecisionContext,
    LedgerEntry,
    RuleInfo,
    Sentence,
    VariableInfo,
)
from riskstream.decisions.ledger.store import MAPPING_BYTES
from riskstream.decisions.list_additions import wanted_additions
from riskstream.decisions.pipeline.served_model import ServedModel
from riskstream.decisions.pipeline.underwriter import Underwriter
from riskstream.decisions.policy import Policy, PolicyResult
from riskstream.decisions.reasons.neighbours import payment_reason
from riskstream.decisions.reasons.payments import is_material, recorded_reasons
from riskstream.decisions.reasons.sentences import SentenceWriter
from riskstream.inference.blender import Blender
from riskstream.inference.ensemble_scorer import ScoredBatch
from riskstream.inference.explanations.explainer import Explainer
from riskstream.inference.neighbours.index import NeighbourIndex
from riskstream.inference.registry.model import Matrix, encode_inputs

MAX_DRIVERS = 4
"""The most model inputs that a payment's reasons name."""
_MAX_ROWS_EXPLAINED_INLINE = 2
_MAX_ROWS_COMPACTED_SINGLY = 4
INVALID_EVENT = "invalid_event"


class Stopwatch:
    """Times a batch's steps for its audit records, and carries its deadline, if it is live."""

    def __init__(self, deadline: Deadline | None = None) -> None:
        self.timings = Timings()
        self.deadline = deadline
        self._last = time.perf_counter()

    def lap(self) -> float:
        """Milliseconds since the last lap."""
        before = self._last
        self._last = time.perf_counter()
        return round((self._last - before) * 1000, 3)


def mapping_hash(project: Project, flow: Flow) -> bytes:
    """A short hash of which fields are mapped, and with which card key."""
    fields = sorted((field.name, field.type) for field in flow.fields.values())
    return bytes.fromhex(stable_hash(project.hash_card.key_id, *fields))[:MAPPING_BYTES]


def claims_of(project: Project, flow: Flow, events: Events) -> list[bytes]:
    """Each event's claim: a fingerprint of its mapped fields, after the hash of the mapping.

    An id may be used again only with the same claim.
    """
    return claims_under(mapping_hash(project, flow), flow, events)


def claims_under(mapping: bytes, flow: Flow, events: Events) -> list[bytes]:
    """As `claims_of`, for a caller that has kept the flow's `mapping_hash`."""
    return [mapping + fingerprint for fingerprint in fingerprints(events, list(flow.fields))]


class Decider:
    """Decides a flow's events with one model, or none, and one policy.

    `contexts` holds every `DecisionContext` that its decisions can refer to: one for each tier and
    cause.
    """

    def __init__(
        self,
        project: Project,
        flow: Flow,
        served: ServedModel | None,
        arm: ExperimentArm | msgspec.UnsetType = msgspec.UNSET,
    ) -> None:
        self._project, self._flow, self._served = project, flow, served
        self.policy = Policy.of_model(project, flow, served.model if served else None)
        self._calls_plugins = bool(project.plugins.functions)
        manifest = served.model.manifest if served else None
        sentences: dict[str, Sentence] = {}
        if manifest and flow.revision > 1:
            writer = SentenceWriter(project, flow)
            sentences = {item.name: writer.of(item.name, item.median) for item in manifest.inputs}
        explainer = served.explainer if served else None
        self._neighbours = explainer if isinstance(explainer, NeighbourIndex) else None
        self._underwriter = None
        if flow.lending:
            self._underwriter = Underwriter(flow, manifest, sentences, bool(self._neighbours))
        terms = [
            VariableInfo(name, own.description, own.kind is Kind.TRUTH, sentences.get(name))
            for name, own in flow.variables.items()
        ]
        revision = flow.revision if flow.revision > 1 else msgspec.UNSET
        self._places = {variable.name: place for place, variable in enumerate(terms)}
        self._missing = {f"{name} is missing": place for name, place in self._places.items()}
        usual = DecisionContext(
            model=served.model.name if served else None,
            policy=self.policy.version,
            tier=served.scorer.tier if served else "rules",
            tier_cause=served.scorer.cause if served else "no_model",
            mode=flow.mode,
            rules=tuple(
                RuleInfo(r.name, r.then, r.reason, r.customer_safe, r.shadow, r.on_missing)
                for r in flow.rules
            ),
            terms=tuple(terms),
            features=flow.computed,
            revision=revision,
            experiment=arm,
            tables=tuple(table.name for table in flow.decision_tables) or msgspec.UNSET,
        )
        invalid = DecisionContext(
            None, self.policy.version, "rules", INVALID_EVENT, flow.mode, revision=revision
        )
        by_cause: dict[str | None, DecisionContext] = {None: usual, INVALID_EVENT: invalid}
        for kind in ("timeout", "error"):
            for cause, tier in ((f"triton_{kind}", "local"), (f"redis_{kind}", usual.tier)):
                by_cause[cause] = msgspec.structs.replace(usual, tier=tier, tier_cause=cause)
        self._keys = {cause: context.key() for cause, context in by_cause.items()}
        self.contexts = {self._keys[cause]: context for cause, context in by_cause.items()}
        self._with_members: dict[tuple[bytes, int, int], bytes] = {}
        if manifest and manifest.ensemble:
            self._add_members(Blender(manifest.ensemble))

    def _add_members(self, blender: Blender) -> None:
        """Adds each context again, for each way in which an ensemble's members can answer."""
        sets = range(1 << len(blender.bits))
        for (key, usual), answered, missed in product(list(self.contexts.items()), sets, sets):
            if answered and not answered & missed:
                members = dict.fromkeys(blender.names_of(answered), "scored")
                members |= dict.fromkeys(blender.names_of(missed), "missed")
                context = msgspec.structs.replace(usual, members=members)
                self._with_members[key, answered, missed] = own = context.key()
                self.contexts[own] = context

    async def decide(
        self, events: Events, claims: Sequence[bytes], watch: Stopwatch, cause: str | None = None
    ) -> list[LedgerEntry]:
        """One decision for each event. `cause` says why the events have no windows, if so."""
        # 1. Score.
        matrix, scored = await self._score(events, watch.deadline)
        scores, answered = scored.scores, scored.answered
        watch.timings.score_ms = watch.lap()
        # 2. Choose the outcomes.
        if self._flow.loan_inputs and self._served:  # A search for counter-offers takes a while.
            result = await asyncio.to_thread(self.policy.judge, events.columns, scores)
        else:
            result = self.policy.judge(events.columns, scores)
        # 3. Explain the scores that counted against an event.
        (rows,) = result.by_score.nonzero()
        if self._neighbours:  # Other events explain its scores, and no input does.
            rows = rows[:0]
        shares = await self._contributions(matrix, answered, rows)
        entries = self._entries(self._context_keys(scored, cause), events, claims, scores, result)
        if self._underwriter:
            by_row = dict(zip(rows.tolist(), shares, strict=True))
            self._underwriter.complete(entries, events.columns, scores, result, by_row)
        else:
            for row, found in zip(rows.tolist(), self._drivers(shares), strict=True):
                entries[row].drivers = found
            for row, names in result.left_out.items():
                places = [self._places[name] for name in names]
                others = [own for own in entries[row].drivers or () if own[0] not in places]
                entries[row].drivers = [*((place, 0) for place in places), *others]
            if self._neighbours:
                self._name_neighbours(entries, events, matrix, np.flatnonzero(result.by_score))
        watch.timings.policy_ms = watch.lap()
        return entries

    def decide_invalid(self, claim: bytes) -> LedgerEntry:
        """The flow's `on_invalid` decision, for a malformed event that has an id."""
        assert self.policy.on_invalid
        outcome = OUTCOMES.index(self.policy.on_invalid)
        entry = LedgerEntry(self._keys[INVALID_EVENT], claim, now_us(), outcome, None, False, False)
        entry.credit = (None, None, None) if self._underwriter else None
        return entry

    async def score(self, events: Events) -> tuple[Matrix, Numbers]:
        """The model's inputs and its scores, with no deadline and no policy."""
        matrix, scored = await self._score(events, None)
        return matrix, scored.scores

    async def _score(self, events: Events, deadline: Deadline | None) -> tuple[Matrix, ScoredBatch]:
        if not (served := self._served):
            return np.empty((len(events), 0), np.float32), ScoredBatch(np.full(len(events), np.nan))
        matrix = encode_inputs(served.model.manifest.inputs, events.columns, len(events))
        scored = await served.score(self._flow, matrix, deadline)
        # Rounded before it meets a threshold, so that the record shows the value that counted.
        return matrix, scored._replace(scores=served.model.rounded(scored.scores))

    def _context_keys(self, scored: ScoredBatch, cause: str | None) -> list[bytes]:
        usual, skipped = self._keys[cause], self._keys[scored.cause or cause]
        if scored.answered is None:
            return [skipped] * len(scored.scores)
        nobody = np.zeros_like(scored.answered)
        missed, local = (nobody if own is None else own for own in (scored.missed, scored.local))
        return [
            self._with_members[skipped if is_local else usual, own, absent]
            for own, absent, is_local in np.column_stack([scored.answered, missed, local]).tolist()
        ]

    async def _contributions(
        self, matrix: Matrix, answered: Integers | None, rows: Integers
    ) -> Numbers:
        """How much each input moved the score of each of these rows, in log-odds."""
        explainer = self._served.explainer if self._served else None
        if not self._served or not isinstance(explainer, Explainer) or not len(rows):
            return np.empty((0, 0))
        matrix, answered = matrix[rows], None if answered is None else answered[rows]
        explain = explainer.contributions
        # A credit model's trees can be deep, and a network is run hundreds of times for a row.
        is_quick = self._served.model.has_trees and not self._underwriter
        if is_quick and len(matrix) <= _MAX_ROWS_EXPLAINED_INLINE:
            return explain(matrix)
        # In a thread, since a batch full of declines would hold up the other flows.
        return await asyncio.to_thread(explain, matrix, answered)

    def _name_neighbours(
        self, entries: Sequence[LedgerEntry], events: Events, matrix: Matrix, rows: Integers
    ) -> None:
        """Words these payments' reasons now, as a repeat may come to a worker with no index."""
        assert self._neighbours
        for row, found in zip(rows.tolist(), self._neighbours.explain(matrix[rows]), strict=True):
            entry = entries[row]
            context = self.contexts[entry.context]
            names = (context.terms[place].name for place, _ in entry.drivers or ())
            values = {name: events.columns[name].item(row) for name in names}
            entry.reasons = [*recorded_reasons(entry, context, values), payment_reason(*found)]

    def _drivers(self, contributions: Numbers) -> list[list[tuple[int, int]]]:
        """For each row, the inputs that raised its score most, as a ledger entry holds them."""
        if not self._served or not len(contributions):
            return []
        places = [self._places[item.name] for item in self._served.model.manifest.inputs]
        shares = np.round(contributions[:, : len(places)] * 10_000).astype(np.int64)
        if self._flow.revision > 1:  # The largest stays in any case, so that there is a reason.
            shares *= is_material(shares / 10_000) | (shares == shares.max(axis=1, keepdims=True))
        largest = np.argsort(-shares, axis=1, kind="stable")[:, :MAX_DRIVERS]
        return [
            [(places[column], own[column]) for column in columns if own[column] > 0]
            for own, columns in zip(shares.tolist(), largest.tolist(), strict=True)
        ]

    def _entries(
        self,
        keys: Sequence[bytes],
        events: Events,
        claims: Sequence[bytes],
        scores: Numbers,
        result: PolicyResult,
    ) -> list[LedgerEntry]:
        now = now_us()
        outcomes = result.outcomes.tolist()
        stated = scores.tolist() if self._served else [None] * len(events)
        entries = [
            LedgerEntry(key, claim, now, outcome, score, False, True, features)
            for key, claim, outcome, score, features in zip(
                keys,
                claims,
                outcomes,
                stated,
                _compact_rows(events, self._flow.computed),
                strict=True,
            )
        ]
        for row, fired in result.fired.items():
            entries[row].fired = fired
        for row, failed in result.failed.items():
            entries[row].failed = [(rule, self._missing.get(why, why)) for rule, why in failed]
        if self._calls_plugins:
            for row, errors in function_errors(self._flow, events, result.function_errors).items():
                entries[row].function_errors = errors
        if exploration := self._flow.exploration:
            for row in np.flatnonzero(result.explorable).tolist():
                entries[row].propensity = exploration.share
        self._add_outputs(entries, result)
        self._add_lists(entries, result)
        return entries

    def _add_outputs(self, entries: Sequence[LedgerEntry], result: PolicyResult) -> None:
        if not (outputs := self.policy.outputs):
            return
        of_event = cache(outputs.of_event)
        for entry, rows in zip(entries, outputs.rows(result.inputs, len(entries)), strict=True):
            entry.outputs = of_event(rows, tuple(entry.fired or ()))
            entry.table_rows = rows or None

    def _add_lists(self, entries: Sequence[LedgerEntry], result: PolicyResult) -> None:
        """Notes the entries that each event matched, and those that its rules would add."""
        for lookup in self._flow.lookups:
            found = result.inputs[LISTED + lookup.text]
            for row in np.flatnonzero(found).tolist():
                match = ListMatch(lookup.list_name, lookup.text, found[row])
                entries[row].listed = [*(entries[row].listed or ()), match]
        additions = wanted_additions(self._project, self._flow, result.inputs, result.fired)
        for row, added in additions.items():
            entries[row].added = added


def _compact_rows(events: Events, names: Sequence[str]) -> list[list[int | float | str | None]]:
    """Each event's features as a list.

    Whole numbers become ints, which take a ninth of the room of floats in the ledger.
    """
    columns = [events.columns[name] for name in names]
    if len(events) <= _MAX_ROWS_COMPACTED_SINGLY:
        return [[_compact(own, row) for own in columns] for row in range(len(events))]
    numbers = np.full((len(events), len(names)), np.nan)
    for place, column in enumerate(columns):
        if column.dtype != object:
            numbers[:, place] = column
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2**53)
    fractional = ~whole & ~np.isnan(numbers)
    cells = np.full(numbers.shape, None)
    cells[whole] = numbers[whole].astype(np.int64)
    cells[fractional] = numbers[fractional]
    for place, column in enumerate(columns):
        if column.dtype == object:
            cells[:, place] = column
    rows: list[list[int | float | str | None]] = cells.tolist()
    return rows


def _compact(column: Column, row: int) -> int | float | str | None:
    value: float | str | None = column.item(row)
    if value is None or isinstance(value, str):
        return value
    number = float(value)
    if number.is_integer() and abs(number) < 2**53:
        return int(number)
    return number if number == number else None
