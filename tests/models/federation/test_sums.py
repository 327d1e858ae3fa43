"""Masks, noise and bins, and what a party refuses to answer."""

import msgspec
import numpy as np
import pytest
from scipy.stats import norm

from riskstream.core.errors import InputError
from riskstream.models.federation import messages
from riskstream.models.federation.adoption import adopt
from riskstream.models.federation.binning import find_bins
from riskstream.models.federation.forest import Forest, Node, is_tree
from riskstream.models.federation.gathering import Parties
from riskstream.models.federation.masks import Masks, sum_of
from riskstream.models.federation.members import terms_of
from riskstream.models.federation.messages import UNIT, FederationError
from riskstream.models.federation.own_rows import OwnRows
from riskstream.models.federation.privacy import Budget, budget_of
from riskstream.models.federation.tallies import Tallies
from tests.support.known_risk import applicants

BUDGET = Budget(2, 1e-6)
NUMBERS = np.array([3, -5, 0])


@pytest.fixture(scope="module")
def own(flow):
    return OwnRows.of(flow, applicants(flow, 0, 2000)[0], is_private=False)


def tallies_of(own, budget=None):
    return Tallies(own, terms_of(own.run.flow, {}, budget).inputs, budget)


class OneParty(Parties):
    """Stands in for the connections, with one party's tallies."""

    def __init__(self, own):
        super().__init__(terms_of(own.run.flow, {}, None))
        self.tallies = tallies_of(own)
        self.rows = own.learned["search"]

    def ask(self, message, _expected):
        return [self.tallies.common_values(message.share)]

    def sum(self, question, *shape):
        return self.tallies.answer(question).reshape(shape) / UNIT

    def bins(self):
        return find_bins(self, self.terms.inputs, len(self.rows), self.rows.bad_share)


def test_masks_cancel_only_among_all_parties_who_were_told_the_same():
    masks = {name: Masks(name) for name in "abc"}
    for party in masks.values():
        party.agree({name: other.public_key for name, other in masks.items()})
    parts = [party.hide(NUMBERS, b"same") for party in masks.values()]
    assert sum_of(parts).tolist() == [9, -15, 0]
    assert np.abs(sum_of(parts[:2])).min() > 2**30
    assert np.abs(sum_of([*parts[:2], masks["c"].hide(NUMBERS, b"other")])).min() > 2**30


def test_bins_are_about_even_at_any_scale(flow):
    examples, _ = applicants(flow, 0, 5000)
    examples.events.columns["age_days"][:] = 2020 + examples.events.columns["age_days"] / 1e9
    party = OneParty(OwnRows.of(flow, examples, is_private=False))
    bins = {own.name: own for own in party.bins()}
    for name in ("age_days", "debt", "income"):
        sizes, _ = np.histogram(party.rows.events.columns[name], [-1e9, *bins[name].cuts, 1e9])
        assert len(sizes) > 45
        assert sizes.max() < 0.04 * len(party.rows)
    assert sorted(bins["job"].categories, key=bins["job"].categories.get)[-1] == "c"


@pytest.mark.parametrize("epsilon", [0.1, 1, 8])
def test_the_noise_meets_the_budget_by_the_definition_of_privacy(epsilon):
    noise = Budget(epsilon, 1e-5).noise(1, 1)
    points, step = np.linspace(-12 * noise, 12 * noise, 200_001, retstep=True)
    excess = norm.pdf(points, 1, noise) - np.exp(epsilon) * norm.pdf(points, 0, noise)
    assert excess.clip(0).sum() * step == pytest.approx(1e-5 / 2, rel=0.01)


def test_a_sum_gets_the_noise_of_its_share_and_the_budget_runs_out(own):
    cuts = np.linspace(-3, 3, 3999).tolist()
    question = messages.CountCells(0.6, {"debt": cuts, "income": cuts})
    private = tallies_of(own, BUDGET)
    noise = (private.answer(question) - tallies_of(own).answer(question)) / UNIT
    assert noise.std() == pytest.approx(BUDGET.noise(1, 1) * np.sqrt(2 / 0.6), rel=0.06)
    with pytest.raises(FederationError, match="beyond the privacy budget of epsilon 2"):
        private.answer(question)


@pytest.mark.parametrize(
    ("question", "text"),
    [
        (messages.SumLoss(0.1), "which the privacy budget does not cover"),
        (messages.CountLabels(0), "beyond the privacy budget"),
        (messages.CountCells(0.1, {"label": [0.5]}), "not an agreed input"),
        (messages.CountValues(0.1, {"job": ["a", "a"]}), "names a value twice"),
        (messages.SumGradients(0.1, [Node(left=1)], [0], [0]), "a damaged tree"),
        (messages.SumGradients(0.1, [Node()], [0], [7]), "a column that does not exist"),
    ],
)
def test_a_party_refuses_what_was_not_agreed(own, question, text):
    with pytest.raises(FederationError, match=text):
        tallies_of(own, BUDGET).answer(question)


def test_a_party_refuses_trees_that_break_a_monotone_direction(own):
    party = OneParty(own)
    party.tallies.use_bins(party.bins())
    inputs = party.tallies.model_inputs
    income = [item.name for item in inputs].index("income")
    forest = Forest(-2, [[Node(left=1, column=income, last_bin=30), Node(-0.1), Node(0.1)]])
    result = messages.Judge(forest, forest, forest, 100, 10)
    with pytest.raises(FederationError, match="not monotone where declared"):
        adopt(result, inputs, party.tallies.columns, own, party.terms, 0.5)


def test_a_party_refuses_final_trees_that_rank_badly_though_the_trial_ones_are_good(own):
    party = OneParty(own)
    party.tallies.use_bins(party.bins())
    inputs, columns = party.tallies.model_inputs, party.tallies.columns
    split = Node(left=1, column=[item.name for item in inputs].index("debt"), last_bin=30)
    good, upside_down = (Forest(-2, [[split, Node(-step), Node(step)]]) for step in (1, -1))
    terms = inputs, columns, own, party.terms, 0.6
    assert adopt(messages.Judge(good, good, good, 100, 10), *terms).manifest.metrics["auc"] > 0.6
    with pytest.raises(FederationError, match="clearly worse"):
        adopt(messages.Judge(good, good, upside_down, 100, 10), *terms)


def test_trees_and_sums_have_a_largest_size():
    def chain(depth):
        tree = [Node()]
        for _ in range(depth):
            tree[-1:] = Node(left=len(tree)), Node(), Node()
        return tree

    assert is_tree(chain(8), 1)
    assert not is_tree(chain(9), 1)
    for leaves, columns in ((129, 1), (1, 41)):
        sent = msgspec.msgpack.encode(
            messages.SumGradients(0, [Node()], [0] * leaves, [0] * columns)
        )
        with pytest.raises(msgspec.ValidationError, match="length"):
            msgspec.msgpack.decode(sent, type=messages.AnyMessage)


@pytest.mark.parametrize(("epsilon", "delta"), [(0, None), (np.nan, None), (1, 0.5), (None, 1e-6)])
def test_a_budget_that_means_nothing_is_refused(epsilon, delta):
    with pytest.raises(InputError, match=r"--(epsilon|delta)"):
        budget_of(epsilon, delta)
