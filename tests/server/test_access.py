import subprocess
import sys
from contextlib import contextmanager

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

import turnlog
from tests.support.server import PIXEL, client_of, events_through, following, hosting
from turnlog.server import Access, create_app
from turnlog.server.access import ACTIONS
from turnlog.server.endpoints import ENDPOINTS

BODIES = {
    "rename": {"title": "mine"},
    "send": {"content": "hi"},
    "start": {"prompt": "hi"},
    "submit": {"prompt": "hi", "key": "k"},
    "decide": {"key": "k", "approve": True},
    "withdraw": {"key": "k"},
    "switch": {"seq": 1},
    "tag": {"add": ["starred"]},
}
CHANGES = [endpoint for endpoint in ENDPOINTS if endpoint.method != "GET"]
OF_A_SESSION = [endpoint for endpoint in ENDPOINTS if "{id}" in endpoint.path]


async def by_token(request):
    user = request.headers.get("authorization", "").removeprefix("Bearer ")
    return Access(labels={"user": user}, actions=ACTIONS, internals=True) if user else None


@contextmanager
def mounted(store, user):
    service = FastAPI()
    service.mount("/tools/log", create_app(store, authorize=by_token))
    with hosting(service) as url, client_of(f"{url}/tools/log", user) as client:
        yield client


def direct(store, access=Access(), **options):  # noqa: B008 - frozen
    return TestClient(create_app(store, authorize=lambda request: access, **options), base_url="http://localhost")


def ask(client, endpoint, id="bob's", hash="0" * 64, **options):
    body = BODIES.get(endpoint.handler.__name__)
    return client.request(endpoint.method, endpoint.path.format(id=id, hash=hash), json=body, **options)


def test_a_mounted_app_cannot_be_made_without_authorize(store):
    with pytest.raises(TypeError, match="authorize"):
        create_app(store)
    with pytest.raises(turnlog.InvalidInput, match="authorize"):
        create_app(store, authorize=None)


def test_every_endpoint_refuses_a_caller_that_authorize_refuses(store):
    client = direct(store, None)
    assert {ask(client, endpoint).status_code for endpoint in ENDPOINTS} == {401}
    assert [client.get(path).status_code for path in ("/", "/api/openapi.json")] == [401, 401]


@pytest.mark.parametrize("answer", [True, "alice", {"user": "alice"}])
def test_nothing_but_an_access_is_taken_for_consent(store, answer):
    with pytest.raises(TypeError, match="must return"):
        direct(store, answer).get("/api/sessions")


@pytest.mark.parametrize("labels", [None, {"user": None}])
def test_a_failed_lookup_cannot_become_access_to_everything(labels):
    with pytest.raises(turnlog.InvalidInput):
        Access(labels=labels)


def test_another_users_session_answers_exactly_as_one_that_does_not_exist(store):
    with mounted(store, "alice") as alice:
        absent = [ask(alice, endpoint, params={"at": 99, "key": "k", "seq": 0}) for endpoint in OF_A_SESSION]
        with store.create("bob's", labels={"user": "bob"}) as session:
            digest = session.user([{"type": "image", "data": PIXEL}]).data["content"][0]["blob"]
        present = [
            ask(alice, endpoint, hash=digest, params={"at": 99, "key": "k", "seq": 0}) for endpoint in OF_A_SESSION
        ]

    assert [(reply.status_code, reply.text) for reply in present] == [(404, reply.text) for reply in absent]
    assert (len(store.list()), store.resume("bob's").seq) == (1, 1)


def test_lists_feeds_search_and_lineage_show_only_the_callers_sessions(store):
    with store.create("bob's", labels={"user": "bob"}) as session:
        session.user("shared words")
        store.fork(session, id="alice's", labels={"user": "alice"}).close()
        session.user("private words")
    store.fork("alice's", id="bob's fork", labels={"user": "bob"}).close()

    with mounted(store, "alice") as alice:
        assert [row["id"] for row in alice.get("/api/sessions").json()["sessions"]] == ["alice's"]
        assert alice.get("/api/sessions?label=user=bob").json()["sessions"] == []
        assert [hit["snippet"] for hit in alice.get("/api/search?q=words").json()["hits"]] == ["shared words"]
        assert alice.get("/api/search?q=words&label=user=bob").json()["hits"] == []
        family = alice.get("/api/sessions/alice's/lineage").json()
        assert (family["ancestors"], family["children"]) == ([], [])
        assert alice.post("/api/sessions/alice's/fork", json={"id": "bob's next"}).status_code == 403
        with following(alice, "/api/sessions/follow") as frames:
            assert [row["id"] for row in next(frames)["sessions"]] == ["alice's"]
            store.create("bob's second", labels={"user": "bob"})
            store.create("alice's second", labels={"user": "alice"})
            assert next(frames)["order"] == ["alice's second", "alice's"]
        assert "process" not in alice.delete("/api/sessions/alice's second").text


def test_a_fork_for_another_user_opens_nothing_of_its_parent_past_the_fork(store):
    def picture(session, body):
        return session.user([turnlog.Image.from_bytes(body, "image/png")]).data["content"][0]["blob"]

    with store.create("parent", labels={"user": "bob"}) as session:
        shared = picture(session, b"shared")
        session.user("a private question")
        private = picture(session, b"private")
        session.append("session/title", {"title": "private title"})
        store.fork(session, at=0, id="s", labels={"user": "alice"}).close()

    with mounted(store, "alice") as alice:
        assert [alice.get(f"/api/sessions/s/blobs/{each}").status_code for each in (shared, private)] == [200, 404]
        reads = ["page?rewound=true", "page?around=2", "page?before=9", "history", "events?before=9", "lineage"]
        paths = [*(f"sessions/s/{read}" for read in reads), "sessions", "search?q=private", "sessions?parent=parent"]
        for reply in (alice.get(f"/api/{path}") for path in paths):
            assert (reply.status_code, "private" in reply.text) == (200, False)
        assert alice.get("/api/sessions/-/page?id=parent").status_code == 404
        assert alice.post("/api/sessions/s/fork", json={"at": 1}).status_code == 400
        assert alice.post("/api/sessions/s/fork", json={"labels": {"user": "bob"}}).status_code == 400
        assert alice.post("/api/sessions/s/fork").json()["header"]["labels"] == {"user": "alice"}
        with following(alice, "/api/sessions/s/follow?after=-1") as frames:
            assert [event["seq"] for event in events_through(frames, 0)] == [0]
            store.delete("s")
            store.create("s", labels={"user": "bob"}).user("private again")
            assert "private" not in str(list(frames))


def refused(store, access):
    """Return the names of the handlers that answer 403."""
    client = direct(store, access)
    return {endpoint.handler.__name__ for endpoint in CHANGES if ask(client, endpoint, "none").status_code == 403}


def test_a_caller_who_is_limited_by_labels_gets_work_only_by_a_grant(store):
    assert refused(store, Access(labels={"user": "ann"})) == {"start", "submit", "decide", "withdraw", "tag", "switch"}
    assert not store.list()
    assert refused(store, Access()) == set()


@pytest.mark.parametrize("labels", [{}, {"user": "ann"}])
def test_actions_name_every_change_that_is_allowed(store, labels):
    changes = {endpoint.handler.__name__ for endpoint in CHANGES}
    assert refused(store, Access(labels=labels, actions=[])) == changes
    assert refused(store, Access(labels=labels, actions=ACTIONS, read_only=True)) == changes
    for action in ACTIONS:
        allowed = changes - refused(store, Access(labels=labels, actions=[action]))
        assert allowed == {"submit": {"start", "submit"}, "amend": set()}.get(action, {action})


@pytest.mark.parametrize("actions", ["submit", ["sumbit"], True, [["submit"]]])
def test_an_unknown_action_is_refused(actions):
    with pytest.raises(turnlog.InvalidInput, match="actions must be a list of"):
        Access(actions=actions)


def test_read_only_access_changes_nothing(store):
    store.create("s").close()
    client = direct(store, Access(read_only=True))
    assert {ask(client, endpoint, "s").status_code for endpoint in CHANGES} == {403}
    assert client.get("/api/sessions/s/page").json()["readOnly"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8765"}, 200),
        ({"Host": "[::1]:8765"}, 200),
        ({"Host": "App.test"}, 200),
        ({"Host": "other.test"}, 400),
        ({"Host": "localhost.other.test"}, 400),
        ({"Host": "127.0.0.1.other.test:80"}, 400),
        ({"Host": ""}, 400),
        ({"Origin": "http://localhost"}, 200),
        ({"Origin": "https://front.test", "Sec-Fetch-Site": "cross-site"}, 200),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "image"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
    ],
)
def test_host_and_origin_are_checked(store, headers, status):
    reply = direct(store, hosts=["app.test"], origins=["https://front.test"]).get("/api/sessions", headers=headers)
    assert reply.status_code == status
    assert reply.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
    assert (reply.headers["x-content-type-options"], reply.headers["cache-control"]) == ("nosniff", "no-store")


def test_without_the_extra_export_works_and_the_server_says_what_to_install():
    script = """
import sys
sys.modules.update(dict.fromkeys(["starlette", "sse_starlette", "uvicorn"]))
import turnlog.server
store = turnlog.open(":memory:")
print(turnlog.server.export_html(store, store.create().id)[:15])
turnlog.server.create_app(store, authorize=print)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.stdout == "<!doctype html>\n"
    assert done.stderr.endswith('pip install ".[server]"\n')
