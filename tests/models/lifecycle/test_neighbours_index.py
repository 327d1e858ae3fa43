"""Retraining gives a challenger its own index of neighbours."""

from riskstream.inference.neighbours.index import NeighbourIndex
from riskstream.inference.neighbours.loading import load_neighbours
from riskstream.inference.registry.model import encode_inputs
from tests.support.shifting_fraud import FLOW, payments


def test_a_challengers_index_knows_the_new_fraud_and_the_declined_kind(site):
    site.configure("fallback: [neighbours]")
    site.live_through(payments(30, 22, new_fraud=True))
    site.run("models", "retrain", FLOW)
    index = NeighbourIndex.of(load_neighbours(site.registry, site.registry.manifest(2)))
    usual = payments(60, 1)[0] | {"amount": 20, "a": 0, "b": 0}
    events = site.events([usual, usual | {"a": 3}, usual | {"b": 3}])
    good, old, new = index.run(encode_inputs(index.stored.inputs, events.columns, 3))
    assert good < 0.05 < 0.3 < min(old, new)
