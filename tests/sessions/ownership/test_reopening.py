"""A closed session takes more events without being opened, for as long as nobody else has touched it."""

import contextlib

import pytest

import turnlog
from tests.support.children import Child
from turnlog.sessions.write.buffer import WriteBuffer
from turnlog.sessions.write.write_behind import Committer
from turnlog.storage import shared_writes


def closed_session(store: turnlog.SessionStore) -> turnlog.Session:
    with store.open_session("s") as session:
        session.user("first secret")
    return session


def texts(store: turnlog.SessionStore) -> list[str]:
    return [message.text for message in store.read("s").derive_messages()]


def test_a_reopened_session_stores_its_events_and_stays_free(url):
    with turnlog.open(url) as store, turnlog.open(url) as other:
        session = closed_session(store)
        for text in ("second", "third"):
            with session.reopened():
                session.assistant(text)
        assert texts(other) == ["first secret", "second", "third"]
        with pytest.raises(turnlog.SessionClosed):
            session.user("outside the block")
        other.resume("s").close()


def replace_it(store: turnlog.SessionStore) -> None:
    store.delete("s")
    closed_session(store)


@pytest.mark.parametrize(
    "come_between",
    [
        lambda store: store.resume("s"),
        lambda store: store.resume("s").close(),
        lambda store: store.set_title("s", "Named"),
        lambda store: store.redact("secret"),
        lambda store: store.send("s", "steer"),
        replace_it,
    ],
    ids=["owned", "opened", "titled", "redacted", "sent to", "replaced"],
)
def test_nothing_is_stored_once_another_writer_has_come_between(url, come_between):
    with turnlog.open(url) as store, turnlog.open(url) as other:
        session = closed_session(store)
        come_between(other)
        with pytest.raises(turnlog.OwnershipLost), session.reopened():
            session.assistant("stale")
        assert "stale" not in texts(store)


def test_a_session_that_needs_a_real_opening_is_refused_before_the_block(store):
    def refuses(session: turnlog.Session) -> bool:
        with pytest.raises(turnlog.OwnershipLost, match="Open it through the store"), session.reopened():
            pytest.fail("The block ran.")
        return True

    session = closed_session(store)
    with store.on("session/event", lambda *_: None):
        assert refuses(session)
    with store.resume("s") as session:
        assert refuses(session)
        session.append("turn/start", {"turn": 1})
    assert refuses(session)


def test_a_forked_child_cannot_reopen_what_its_parent_closed(store):
    def child():
        # Its commit would have the epoch and the length of the parent's next one, and so pass for that.
        with contextlib.suppress(turnlog.OwnershipLost), session.reopened():
            session.assistant("from the child")

    session = closed_session(store)
    with Child(child) as forked:
        forked.join()
    with session.reopened():
        session.assistant("from the parent")
    assert texts(store) == ["first secret", "from the parent"]


def test_a_commit_that_may_have_landed_is_not_reported_as_safe_to_repeat(url, monkeypatch):
    write, commit = shared_writes.write, Committer.commit

    def losing_the_answer(db, group):
        monkeypatch.setattr(shared_writes, "write", write)
        write(db, shared_writes.Group(group.commits, []))
        other.resume("s").close()
        raise turnlog.StorageError("The connection was cut.")

    def carried_by_another_caller_first(committer, buffer, ticket):
        with contextlib.suppress(turnlog.StorageError):
            commit(committer, buffer, ticket)
        commit(committer, buffer, ticket)

    with turnlog.open(url) as store, turnlog.open(url) as other:
        session = closed_session(store)
        monkeypatch.setattr(Committer, "commit", carried_by_another_caller_first)
        monkeypatch.setattr(shared_writes, "write", losing_the_answer)
        with pytest.raises(turnlog.StorageError, match="may have"), session.reopened():
            session.assistant("once")
        assert texts(store) == ["first secret", "once"]


def test_an_interrupt_as_the_block_ends_leaves_the_session_closed(store, monkeypatch):
    end_reopening = WriteBuffer.end_reopening

    def interrupted(buffer):
        monkeypatch.setattr(WriteBuffer, "end_reopening", end_reopening)
        raise KeyboardInterrupt

    session = closed_session(store)
    monkeypatch.setattr(WriteBuffer, "end_reopening", interrupted)
    with pytest.raises(KeyboardInterrupt), session.reopened():
        session.assistant("kept")
    with pytest.raises(turnlog.SessionClosed):
        session.user("outside the block")
    assert texts(store) == ["first secret", "kept"]


def test_a_store_closes_again_quietly_after_it_refused_a_reopened_sessions_write(store):
    session = store.create("a")
    session.close()
    store.close()
    with pytest.raises(turnlog.SessionClosed), session.reopened():
        session.user("Too late.")
    store.close()
