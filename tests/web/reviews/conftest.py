import pytest

from tests.web.reviews.cases import Cases


@pytest.fixture
def cases(tmp_path):
    return Cases(tmp_path)
