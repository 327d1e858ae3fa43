from contextlib import closing

import pytest

from tests.support.receiver import SECRET, Receiver


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    with closing(Receiver()) as receiver:
        yield receiver
