"""The fixtures that all tests share, and the set-up of a test run."""

import gc
import os
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import settings
from pyarrow.fs import FileSystem

from riskstream.core.runtime.impairments import IMPAIRMENTS
from riskstream.core.runtime.priority import NICE_VARIABLE
from tests.support.browser import chromium
from tests.support.deployment import Deployment
from tests.support.reaper import reaping
from tests.support.redis_servers import OwnRedis
from tests.support.services import (
    CONTAINERS_VARIABLE,
    STACK_VARIABLE,
    containers,
    real_services,
    running_services,
    shared_services,
)
from tests.support.triton_servers import own_tritons

pytest_plugins = ["tests.support.marks"]

_KEPT = ("RISKSTREAM_CACHE", "RISKSTREAM_DATA", "RISKSTREAM_FULL_TESTS")
_KEPT += (CONTAINERS_VARIABLE, STACK_VARIABLE)
_LONGEST_FIRST = (
    *("test_demo", "test_faults", "end_to_end", "agents", "docs", "test_own_broker"),
    *("web", "cli", "deploy", "models", "inference"),
)
"""Files and folders. They start first, so that no process is left to finish one alone."""

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # Tests wait for archiving and retraining, so these must not yield to the other tests. It is
    # set this early because the benchmarks' harness copies the environment when it is imported.
    os.environ[NICE_VARIABLE] = "0"
    if config.getoption("numprocesses", None):  # Every core is busy, so more threads only spin.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(50_000, 20, 100)
    if not hasattr(config, "workerinput"):  # In pytest's main process, and not in xdist's.
        run = ExitStack()
        run.enter_context(reaping())
        config.add_cleanup(run.close)


@pytest.hookimpl(tryfirst=True)  # Before the fixtures.
def pytest_runtest_setup():
    # No test may reach the user's own services, or see what an earlier command has set.
    for name in list(os.environ):
        if name.startswith("RISKSTREAM_") and name not in _KEPT:
            del os.environ[name]
    os.environ[NICE_VARIABLE] = "0"
    for own in IMPAIRMENTS.current():  # Those that an earlier test left in this process.
        IMPAIRMENTS.clear(own.kind, own.subject)


def pytest_collection_modifyitems(items):
    def place(item):
        names = {item.path.stem, *item.nodeid.split("/")[1:2]}
        places = (n for n, name in enumerate(_LONGEST_FIRST) if name in names)
        return next(places, len(_LONGEST_FIRST))

    items.sort(key=place)


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would go through every module and test.


@pytest.fixture(scope="session")
def services(request, tmp_path_factory):
    """The addresses of a real Kafka, Redis and Triton, which all tests and processes share."""
    folder = tmp_path_factory.getbasetemp()
    if os.environ.get(CONTAINERS_VARIABLE):
        running = containers()
    elif stack := os.environ.get(STACK_VARIABLE):
        running = running_services(Path(stack))
    elif hasattr(request.config, "workerinput"):
        running = shared_services(folder.parent / "stack")
    else:
        running = real_services(folder / "stack")
    with running as addresses:
        yield addresses


@pytest.fixture
def deployment(tmp_path, services):
    with closing(Deployment(tmp_path, services)) as deployment:
        yield deployment


@pytest.fixture
def own_redis(tmp_path):
    """A Redis that the test may freeze, kill and damage."""
    with closing(OwnRedis(tmp_path)) as server:
        yield server


@pytest.fixture(scope="module")
def own_triton(tmp_path_factory):
    """A Triton that the module's tests may keep busy."""
    with own_tritons(tmp_path_factory.mktemp("triton"), count=1) as (server,):
        yield server


@pytest.fixture(scope="session")
def s3_endpoint():
    """The address of a local stand-in for S3."""
    from moto.server import ThreadedMotoServer  # It takes a second to import.

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def s3_url(s3_endpoint, monkeypatch):
    """An empty folder in a bucket there."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    where = f"endpoint_override={s3_endpoint}&scheme=http"
    options = f"{where}&region=us-east-1&allow_bucket_creation=true"
    url = f"s3://user:hush@bucket/{uuid.uuid4().hex}?{options}"
    files, root = FileSystem.from_uri(url)
    files.create_dir(root)
    return url


@pytest.fixture(params=["folder", "s3"])
def location(request, tmp_path):
    """Each kind of place for an archive or a model store."""
    return request.getfixturevalue("s3_url") if request.param == "s3" else str(tmp_path / "store")


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium.

    It is not kept for the session, as Playwright's event loop would block `asyncio.run` elsewhere.
    """
    with chromium() as browser:
        yield browser
