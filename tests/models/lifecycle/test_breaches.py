"""Fraud at breached merchants, which a challenger can tell by a constant of theirs, `b`."""

import numpy as np
import pytest

from tests.support.program import write_project
from tests.support.shifting_fraud import FLOW, PROJECT, Site, payments


def at_merchants(first_day, days, breached=0, unseen=0.01, new_fraud=False):
    """A share `unseen` is fraud that nothing shows. With `new_fraud`, so is a very low `a`."""
    random, rows = np.random.default_rng(first_day), payments(first_day, days)
    for row in rows:
        row["b"] = shop = int(random.integers(100))
        row["shop"] = f"m{shop}"
        chance = 0.5 if shop < breached else unseen
        if random.random() < chance or (new_fraud and row["a"] < -2):
            row["fraud"] = 1
    return rows


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("merchants")
    write_project(folder, PROJECT.replace("card: pan", "card: pan, merchant: shop"))
    site = Site(folder)
    site.train(at_merchants(0, 30))
    return site


@pytest.mark.parametrize(
    ("traffic", "verdict"),
    [({}, False), ({"new_fraud": True}, True), ({"unseen": 0}, True)],
    ids=["only a breach", "a new kind of fraud too", "no other fraud"],
)
def test_a_gain_must_hold_without_the_breached_merchants(trained, tmp_path, traffic, verdict):
    site = trained.copy(tmp_path / "site")
    site.live_through(at_merchants(30, 40, breached=1, **traffic))
    out = site.run("models", "retrain", FLOW).out
    assert ("not checked, as most bad cards" in out) == ("unseen" in traffic)
    checks = {check.name: check.passed for check in site.registry.journal.events()[-1].checks}
    assert (checks["quality"], checks.get("breaches")) == (True, verdict)
    assert (site.state.challenger is None) == (verdict is False)
