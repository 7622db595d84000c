"""Calls on the whole store commit its live sessions together, and only when they need what is waiting."""

import asyncio
from contextlib import ExitStack

import pytest

import turnlog
from tests.support.sessions import texts
from turnlog.operations import copy, verify
from turnlog.sessions.write.write_behind import Committer
from turnlog.storage import shared_writes

LIVE = 12
CALLS = {
    "delete": lambda store: store.delete("old"),
    "prune": lambda store: store.prune(ids=["old"]),
    "search": lambda store: store.search("word"),
    "usage": lambda store: store.usage(),
    "redact": lambda store: store.redact("not-in-any-session"),
    "disk_usage": lambda store: store.disk_usage(),
    "verify": verify,
    "copy": lambda store: copy_to_memory(store),
}


def copy_to_memory(store):
    with turnlog.open(":memory:") as backup:
        copy(store, backup)


@pytest.fixture
def store(url, monkeypatch):
    """Nothing is committed in the background, so every commit is one that a call asked for."""
    monkeypatch.setattr(Committer, "schedule", lambda self, writer: None)
    with turnlog.open(url) as opened:
        yield opened


@pytest.fixture
def groups(monkeypatch):
    """The number of commits in each transaction in which the committer makes any."""
    sizes, write = [], shared_writes.write

    def counting(db, group):
        if group.commits:
            sizes.append(len(group.commits))
        write(db, group)

    monkeypatch.setattr(shared_writes, "write", counting)
    return sizes


@pytest.mark.parametrize("name", CALLS)
def test_a_call_commits_the_live_sessions_at_most_once(store, groups, name):
    store.create("old").close()
    for _ in range(LIVE):
        store.create().user("a word")
    groups.clear()
    CALLS[name](store)
    assert groups == ([] if name in ("delete", "prune") else [LIVE])


def test_search_and_usage_leave_a_stream_alone_and_commit_what_they_read(store, groups):
    with store.create("streaming").turn("go") as turn, turn.step() as step:
        step.text_delta("more")
        groups.clear()
        store.usage()
        assert (store.search("word"), groups) == ([], [])
        store.create("said").user("a word")
        assert ([hit.session_id for hit in store.search("word")], groups) == (["said"], [1])


@pytest.mark.parametrize("name", ["delete", "prune"])
def test_a_removal_commits_only_the_sessions_that_have_just_named_a_stored_image(store, groups, name):
    with store.create("old") as old:
        old.user([turnlog.Image.from_bytes(b"png", "image/png")])
        (image,) = old.derive_messages()[0].content
    borrower = store.create("borrower")
    borrower.user([image])
    store.create("other").user("a word")
    groups.clear()
    CALLS[name](store)
    assert groups == [1]
    assert store.read("borrower").blob(image.blob) == b"png"


@pytest.mark.parametrize("listening", [False, True])
@pytest.mark.parametrize("close", [lambda store: store.close(), lambda store: asyncio.run(store.aclose())])
def test_closing_a_store_ends_every_turn_and_releases_every_session_together(store, url, groups, close, listening):
    durable = {}
    with turnlog.open(url) as other, ExitStack() as turns:
        for n in range(LIVE):
            turns.enter_context(store.create(str(n)).turn("go"))
        if listening:
            store.on("session/flush", lambda session: durable.update({session.id: other.read(session.id).seq}))
        groups.clear()
        close(store)
        # A listener is called once the events are durable, and may append more before the release.
        assert groups == [LIVE] * (2 if listening else 1)
        assert durable == ({str(n): 3 for n in range(LIVE)} if listening else {})
        for n in range(LIVE):
            with other.resume(str(n)) as session:
                assert (session.recovery, texts(session.derive_messages())) == (None, ["go"])
                assert session.events[-1].data["reason"] == {"kind": "aborted", "cause": "closed"}
        turns.pop_all()
