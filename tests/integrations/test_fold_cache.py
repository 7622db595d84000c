import asyncio

import pytest

import turnlog
from turnlog.integrations import fold_cache
from turnlog.integrations.fold_cache import Conversations, retry_while_busy


class Notes:
    types = ("app/note",)

    def __init__(self):
        self.notes = []

    def apply(self, event, blob):
        self.notes.append(event.data)


def write(store, id, note):
    with Conversations(store, Notes).writing(id) as (session, _):
        session.append("app/note", note)


def state(store, id):
    with Conversations(store, Notes).reading(id) as (_, found):
        return found


def test_a_cached_state_catches_up_with_another_worker(url):
    with turnlog.open(url) as one, turnlog.open(url) as two:
        write(one, "s", 1)
        cached = state(one, "s")
        write(two, "s", 2)
        assert state(one, "s") is cached
        assert cached.notes == [1, 2]


def test_a_session_made_again_under_its_id_is_read_afresh(store):
    write(store, "s", "old")
    store.delete("s")
    with store.create("s") as session:
        session.append("app/note", "new")
    assert state(store, "s").notes == ["new"]


def test_reading_creates_nothing(store):
    assert state(store, "s").notes == []
    assert list(store.list()) == []


def test_a_write_that_raises_leaves_the_session_free(store):
    with pytest.raises(KeyError), Conversations(store, Notes).writing("s"):
        raise KeyError
    assert store.live() == []


@pytest.mark.parametrize(("limit", "value"), [("MAX_CONVERSATIONS", 2), ("MAX_BYTES", 250)])
def test_the_least_recently_used_state_is_dropped(store, monkeypatch, limit, value):
    monkeypatch.setattr(fold_cache, limit, value)
    cached = {}
    for id in "abc":
        write(store, id, id * 100)
        cached[id] = state(store, id)
    assert state(store, "b") is cached["b"]
    assert state(store, "a") is not cached["a"]
    assert state(store, "a").notes == ["a" * 100]


@pytest.mark.parametrize("ticks", range(4))
def test_a_cancelled_hold_leaves_the_session_free(store, ticks):
    async def hold():
        async with Conversations(store, Notes).holding("s"):
            await asyncio.Event().wait()

    async def main():
        task = asyncio.create_task(hold())
        await asyncio.sleep(ticks / 500)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert store.live() == []


def test_more_waiters_than_worker_threads_all_get_their_turn(store):
    async def main():
        async with Conversations(store, Notes).holding("s"):
            writes = asyncio.gather(*[retry_while_busy(lambda n=n: write(store, "s", n), 60) for n in range(40)])
            await asyncio.sleep(0.02)
        await writes

    asyncio.run(main())
    assert sorted(state(store, "s").notes) == list(range(40))


def test_a_listed_session_is_read_again_only_if_it_has_changed(url):
    looked_at = []

    def look(view, fold):
        looked_at.append(view.id)
        return tuple(fold.notes)

    def listed():
        looked_at.clear()
        return Conversations(store, Notes).read_listed(store.list(), look), sorted(looked_at)

    with turnlog.open(url) as store, turnlog.open(url) as other:
        for id in "abcd":
            write(other, id, {"text": f"secret of {id}"})
        other.delete("d")  # The first deletion adds tables, which changes every incarnation.
        first, _ = listed()
        assert listed() == (first, [])
        write(other, "a", 2)
        other.delete("b")
        write(other, "b", {"text": "new"})
        assert listed() == (first | {"a": (*first["a"], 2), "b": ({"text": "new"},)}, ["a", "b"])
        other.redact("secret of c")
        found, read = listed()
        assert "c" in read
        assert "secret" not in str(found["c"])


def test_a_lost_write_leaves_nothing_in_a_fold_that_was_evicted_during_it(url, monkeypatch):
    monkeypatch.setattr(fold_cache, "MAX_CONVERSATIONS", 1)
    with turnlog.open(url) as one, turnlog.open(url) as two:
        conversations, others = Conversations(one, Notes), ["another"]

        def add_ours(session, _):
            if others:  # As another thread's read would, this evicts the fold that is being written.
                state(one, others.pop())
            session.append("app/note", "ours")
            with conversations.cached("s", session):
                pass

        conversations.write("s", lambda session, _: session.append("app/note", "first"))
        write(two, "s", "theirs")
        conversations.write("s", add_ours)
        assert [event.data for event in one.read("s").events] == ["first", "theirs", "ours"]
        assert state(one, "s").notes == ["first", "theirs", "ours"]
