import pytest

from tests.audit.sealed import Sealed


@pytest.fixture
def sealed(tmp_path):
    return Sealed(tmp_path)
