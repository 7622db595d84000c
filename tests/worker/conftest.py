from collections.abc import Iterator

import pytest

import turnlog
from turnlog.sessions.work import attempts
from turnlog.worker import dispatcher


@pytest.fixture(autouse=True)
def short_delays(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(attempts, "FIRST_DELAY", 0.002)
    monkeypatch.setattr(dispatcher, "PATROL", 0.03)


@pytest.fixture
def store(url: str) -> Iterator[turnlog.SessionStore]:
    """A store on each backend."""
    with turnlog.open(url) as opened:
        yield opened
