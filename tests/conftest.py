import os
from contextlib import closing

import pytest
from hypothesis import settings

from tests.support.deployment import Deployment
from tests.support.services import real_services

_KEPT = ("RISKSTREAM_CACHE", "RISKSTREAM_DATA", "RISKSTREAM_FULL_TESTS")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_services_of_the_user(monkeypatch):
    for name in list(os.environ):
        if name.startswith("RISKSTREAM_") and name not in _KEPT:
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def services(tmp_path_factory):
    """The addresses of a real Kafka, Redis and Triton, shared by all tests."""
    with real_services(tmp_path_factory.mktemp("stack")) as addresses:
        yield addresses


@pytest.fixture
def deployment(tmp_path, services):
    with closing(Deployment(tmp_path, services)) as deployment:
        yield deployment
