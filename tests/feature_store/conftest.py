"""What the feature store's tests share."""

import shutil

import pytest
import redis

from riskstream.feature_store import kernel


@pytest.fixture
def client(services):
    with redis.Redis.from_url(f"redis://{services.redis}") as client:
        yield client


@pytest.fixture
def arithmetic(request, monkeypatch):
    functions = "KERNEL", "PACKER", "UNPACKER"
    if request.param == "no compiler":
        for name in functions:
            monkeypatch.setattr(kernel, name, None)
    elif not all(getattr(kernel, name) for name in functions):
        assert not shutil.which("cc"), "there is a compiler, but the kernel was not built"
        pytest.skip("no C compiler")
    elif request.param == "kernel only":
        monkeypatch.setattr(kernel, "MAX_ASKING", 10_000)
