"""A closed session takes more events without being opened, for as long as nobody else has touched it."""

import pytest

import turnlog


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
        replace_it,
    ],
    ids=["owned", "opened", "titled", "redacted", "replaced"],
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
