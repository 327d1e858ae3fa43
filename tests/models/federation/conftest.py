import pytest

from riskstream.models.federation import coordinator
from tests.support.known_risk import flow_with


@pytest.fixture(scope="module", autouse=True)
def few_trees():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(coordinator, "_MOST_TREES", 30)
        patch.setattr(coordinator, "_DEEP", coordinator._SHALLOW)
        yield


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    model = "{monotone: {income: down, age_days: up}}"
    return flow_with(tmp_path_factory.mktemp("project"), model)[1]
