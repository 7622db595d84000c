from collections.abc import Iterator
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import turnlog

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def path(tmp_path: Path) -> Path:
    return tmp_path / "store.db"


@pytest.fixture
def store(path: Path) -> Iterator[turnlog.SessionStore]:
    """A store in the SQLite file at `path`."""
    with turnlog.open(path) as opened:
        yield opened


@pytest.fixture(params=["sqlite"])
def url(request: pytest.FixtureRequest, path: Path) -> str:
    """The location of a new store on each backend that outlives a process."""
    return str(path)


@pytest.fixture
def corpus() -> Path:
    """Other people's session files, which are not part of the repository."""
    folder = Path(__file__).parents[2] / "shared" / "corpus"
    if not folder.is_dir():
        pytest.skip("the corpus of real session logs is not beside this checkout")
    return folder
