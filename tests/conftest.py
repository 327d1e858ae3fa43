import os

import pytest
from hypothesis import settings

from tests.support.services import real_services

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_services_of_the_user(monkeypatch):
    for name in list(os.environ):
        if name.startswith("RISKSTREAM_") and name not in ("RISKSTREAM_CACHE", "RISKSTREAM_DATA"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def services(tmp_path_factory):
    """The addresses of a real Kafka, Redis and Triton, shared by all tests."""
    with real_services(tmp_path_factory.mktemp("stack")) as addresses:
        yield addresses
