import gc
import os
import shutil
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import turnlog
from tests.support.old_release import OldRelease, unpack_source
from tests.support.postgres import Cluster, NotInstalled, find_program
from tests.support.systems import WINDOWS, missing_posix_name
from tests.support.torture import FULL

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_MEMORY = "/dev/shm"
_ROOM_NEEDED = 4 * 2**30


def pytest_configure() -> None:
    """Keep temporary files in memory, where fsync is free, unless TMPDIR names a place or this is `make torture`."""
    if FULL or "TMPDIR" in os.environ or not os.access(_MEMORY, os.W_OK):
        return
    if shutil.disk_usage(_MEMORY).free > _ROOM_NEEDED:
        os.environ["TMPDIR"] = tempfile.tempdir = _MEMORY


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers() -> Generator[None, int, int]:
    """Run one worker more than there are cores, since many tests wait for a lease, a lock or another process."""
    return (yield) + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection() -> Iterator[None]:
    """Hide the imported SDKs from the garbage collector, which takes a second for each pass over them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Iterator[None]:
    """On Windows, skip a test when it reaches for something like `os.fork` or `signal.SIGALRM`."""
    try:
        return (yield)
    except (AttributeError, ModuleNotFoundError) as error:
        if WINDOWS and (name := missing_posix_name(error)):
            pytest.skip(f"Windows has no {name}")
        raise


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture
def path(tmp_path: Path) -> Path:
    return tmp_path / "store.db"


@pytest.fixture
def store(path: Path) -> Iterator[turnlog.SessionStore]:
    """A store in the SQLite file at `path`."""
    with turnlog.open(path) as opened:
        yield opened


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request: pytest.FixtureRequest, path: Path) -> str:
    """The location of a new store on each backend that outlives a process."""
    return str(path) if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def postgres_url(cluster: Cluster) -> str:
    """The location of a new store on PostgreSQL."""
    return cluster.new_url()


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    """This process's PostgreSQL server. A test that stops or fills one starts its own."""
    _require("initdb")
    with Cluster() as running:
        yield running


@pytest.fixture(scope="session")
def pgbouncer(cluster: Cluster) -> Iterator[int]:
    """The port of a PgBouncer in transaction mode, in front of `cluster`."""
    _require("pgbouncer")
    with cluster.pgbouncer() as port:
        yield port


def _require(program: str) -> None:
    if WINDOWS:
        pytest.skip("the tests' PostgreSQL server is started through a POSIX shell")
    try:
        find_program(program)
    except NotInstalled as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))


@pytest.fixture
def corpus() -> Path:
    """Other people's session files, which are not part of the repository."""
    folder = Path(__file__).parents[2] / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("the corpus of real session logs is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def old_source(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return unpack_source(tmp_path_factory.mktemp("old-release"))


@pytest.fixture
def old_release(old_source: Path) -> Iterator[OldRelease]:
    """A running process of turnlog 0.1.0."""
    with OldRelease(old_source) as process:
        yield process
