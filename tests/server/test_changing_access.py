"""Ids change hands and users sign out, while a request or a feed is under way."""

import asyncio
import threading
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

import turnlog
from tests.support.server import client_of, following, hosting
from tests.support.stores import query
from turnlog.server import Access, create_app, feeds
from turnlog.server.access import ACTIONS
from turnlog.server.call import Call

ANN = Access(labels={"user": "ann"})
ROUTES = [
    ("POST", "/send", {"content": "from ann"}),
    ("POST", "/rename", {"title": "from ann"}),
    ("POST", "/cancel", {}),
    ("POST", "/fork", {}),
    ("POST", "/submit", {"prompt": "from ann"}),
    ("POST", "/decide", {"key": "k", "approve": True}),
    ("POST", "/tag", {"add": ["from ann"]}),
    ("GET", "/outcome?key=k", None),
    ("DELETE", "", None),
    *[("GET", f"/{action}", None) for action in ("page", "history", "events", "timeline")],
]


@pytest.fixture
def store(url):
    with turnlog.open(url) as opened:
        yield opened


@pytest.fixture
def caller(monkeypatch):
    """Holds what `authorize` does at the moment."""
    monkeypatch.setattr(feeds, "_AUTHORIZE_EVERY", 0.02)
    return SimpleNamespace(answer=lambda: ANN)


@pytest.fixture
def site(store, caller):
    with store.create("s", labels={"user": "ann"}) as session:
        session.user("private")
    with hosting(create_app(store, authorize=lambda request: caller.answer())) as url:
        yield url


@pytest.mark.parametrize("running", [False, True])
def test_no_route_reaches_a_session_that_took_the_id_after_the_labels_were_checked(url, monkeypatch, running):
    view, stored = Call.view, []

    def view_and_hand_over(*args, **options):
        checked = view(*args, **options)
        other.delete("x")
        bobs = other.create("x", labels={"user": "bob"})
        bobs.user("bob's")
        bobs.flush() if running else bobs.close()
        other.submit("x", "bob's prompt", key="k")
        stored[:] = query(other, "SELECT log, count, mail, epoch FROM logs")
        return checked

    monkeypatch.setattr(Call, "view", view_and_hand_over)
    access = Access(labels=ANN.labels, actions=ACTIONS, internals=True)
    with (
        turnlog.open(url) as store,
        turnlog.open(url) as other,
        hosting(create_app(store, authorize=lambda request: access)) as site,
        client_of(site) as client,
    ):
        for method, action, body in ROUTES:
            with other.create("x", labels={"user": "ann"}) as anns:
                anns.user("ann's")
            response = client.request(method, f"/api/sessions/x{action}", json=body)
            assert (action, response.status_code) == (action, 404)
            assert query(other, "SELECT log, count, mail, epoch FROM logs") == stored
            for session in other.live():
                session.close()
            other.delete("x")


@pytest.mark.parametrize("feed", ["/api/sessions/s/follow", "/api/sessions/follow"])
@pytest.mark.parametrize(
    "answer",
    [
        lambda: None,
        lambda: Access(labels={"user": "ann", "team": "a"}),
        lambda: Access(labels={"user": "ann"}, read_only=True),
        lambda: 1 / 0,
        lambda: asyncio.sleep(3600),
    ],
    ids=["signed out", "narrower", "read only", "raises", "hangs"],
)
def test_a_feed_ends_when_its_access_does(site, caller, monkeypatch, feed, answer):
    with client_of(site) as client, following(client, feed, timeout=10) as frames:
        next(frames)
        monkeypatch.setattr(feeds, "_AUTHORIZE_WITHIN", 0.2)
        caller.answer = answer
        assert list(frames) == []


def test_a_feed_ends_when_a_plain_authorize_blocks_its_thread(site, caller, monkeypatch):
    released = threading.Event()
    with client_of(site) as client, following(client, "/api/sessions/s/follow", timeout=10) as frames:
        next(frames)
        monkeypatch.setattr(feeds, "_AUTHORIZE_WITHIN", 0.2)
        caller.answer = lambda: released.wait() and ANN
        try:
            assert list(frames) == []
        finally:
            released.set()


def test_a_feed_goes_on_while_its_access_does(store, site, caller):
    asked = threading.Semaphore(0)
    caller.answer = lambda: asked.release() or Access(labels={"user": "ann"})
    with client_of(site) as client, following(client, "/api/sessions/s/follow") as frames:
        next(frames)
        assert all(asked.acquire(timeout=30) for _ in range(4))
        with store.resume("s") as session:
            session.user("more")
        assert next(frames)["events"][0]["seq"] == 1


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_the_inspector_follows_each_loss_of_access(site, caller, page):
    page.goto(f"{site}/#id=s")
    fork = page.get_by_label("Fork from this message")
    expect(page.locator(".connection")).to_have_text("Live")
    expect(fork).to_have_count(1)
    caller.answer = lambda: Access(labels={"user": "ann"}, read_only=True)
    expect(fork).to_have_count(0)
    caller.answer = lambda: Access(labels={"user": "bob"})
    expect(page.get_by_text("No such session")).to_be_visible()
    expect(page.get_by_text("private")).to_have_count(0)
    caller.answer = lambda: None
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.close()
