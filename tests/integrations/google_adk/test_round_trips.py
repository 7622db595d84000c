"""How often the service waits for PostgreSQL."""

import asyncio

import pytest

import turnlog
from tests.support.adk import prompt
from tests.support.round_trips import counting_store
from turnlog.integrations.google_adk import TurnlogSessionService
from turnlog.sessions.write.write_behind import Committer


@pytest.fixture(autouse=True)
def nothing_in_the_background(monkeypatch):
    """Nobody waits for the background thread's commits, and their number depends on the clock."""
    monkeypatch.setattr(Committer, "schedule", lambda self, buffer: None)


@pytest.mark.parametrize(
    ("note", "most_trips"), [("short", 3), ("long" * 1000, 13)], ids=["small state", "large state"]
)
def test_a_first_list_takes_no_round_trip_for_each_session_or_user(cluster, postgres_url, note, most_trips):
    async def first_list(app, users):
        expected = {}
        with turnlog.open(postgres_url) as store:
            service = TurnlogSessionService(store)
            for n in range(users):
                state = {"user:n": n, "user:note": note, "note": note}
                session = await service.create_session(app_name=app, user_id=f"user {n}", state=state)
                await service.append_events(session, [prompt("hello", {"last": k + n}) for k in range(20)])
                expected[session.id] = state | {"last": 19 + n}
        with counting_store(cluster, postgres_url) as (store, trips):
            store.list()
            trips.clear()
            listed = await TurnlogSessionService(store).list_sessions(app_name=app)
            assert {session.id: session.state for session in listed.sessions} == expected
            return len(trips)

    assert asyncio.run(first_list("small", 2)) == asyncio.run(first_list("large", 10)) <= most_trips


def test_a_change_to_shared_state_reads_back_nothing_that_it_wrote(cluster, postgres_url):
    async def change(store, trips):
        service = TurnlogSessionService(store)
        session = await service.create_session(app_name="shop", user_id="ann", state={"user:n": 0})
        counts = []
        for n in range(1, 6):
            trips.clear()
            await service.append_event(session, prompt("hello", {"user:n": n}))
            counts.append(len(trips))
        assert await service.get_user_state(app_name="shop", user_id="ann") == {"n": 5}
        return counts

    with counting_store(cluster, postgres_url) as (store, trips):
        assert min(asyncio.run(change(store, trips))) == 6  # A commit that also saves a checkpoint takes one more.


def test_the_append_after_a_change_to_shared_state_does_not_open_the_session(cluster, postgres_url):
    async def append(store, trips):
        service = TurnlogSessionService(store)
        session = await service.create_session(app_name="shop", user_id="ann")
        counts = []
        for n in range(5):
            await service.append_event(session, prompt("hello", {"user:n": n}))
            trips.clear()
            await service.append_event(session, prompt("again"))
            counts.append(len(trips))
        return counts

    with counting_store(cluster, postgres_url) as (store, trips):
        assert min(asyncio.run(append(store, trips))) == 1
