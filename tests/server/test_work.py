"""Submitting, deciding, the inbox and tags over HTTP, on both backends."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import turnlog
from tests.support.server import client_of, hosting
from tests.support.work import echo, history_of
from turnlog.server import Access, create_app, paging, work
from turnlog.server.access import ACTIONS
from turnlog.server.call import Call
from turnlog.store import submit as submitting


@pytest.fixture
def store(url):
    with turnlog.open(url) as opened:
        yield opened


@pytest.fixture
def callers():
    return {
        "ann": Access(labels={"user": "ann"}, actions=ACTIONS, name="Ann", internals=True),
        "bob": Access(labels={"user": "bob"}, actions=["submit", "decide", "send"]),
        "admin": Access(),
    }


@pytest.fixture
def clients(store, callers):
    """Clients for Ann, Bob and the administrator."""
    app = create_app(store, authorize=lambda request: callers.get(request.headers["authorization"].split()[1]))
    with hosting(app) as site, ExitStack() as stack:
        yield [stack.enter_context(client_of(f"{site}/api", name)) for name in callers]


def defer(store, id, user, arguments='{"amount": 500}'):
    """Leave a refund waiting in a new session, and return its key."""
    with store.create(id, labels={"user": user}) as session, session.turn("Refund.") as turn, turn.step() as step:
        step.defer(step.reply(content=[turnlog.ToolCall("c", "refund", arguments)]).tool_calls[0], note=user)
    return next(row.key for row in store.approvals() if row.session_id == id)


def ids(client, **query):
    return [row["id"] for row in client.get("/sessions", params=query).json()["sessions"]]


def test_a_prompt_is_queued_answered_and_regenerated(store, clients):
    ann, _, _ = clients
    reply = ann.post("/sessions", json={"prompt": "hi"})
    id, key = reply.json()["sessionId"], reply.json()["key"]
    assert (reply.status_code, store.read(id).header.labels) == (202, {"user": "ann"})
    assert (ids(ann, status="queued"), ann.get(f"/sessions/{id}/page").json()["status"]) == ([id], "queued")
    assert ann.get(f"/sessions/{id}/outcome", params={"key": key}).json() == {"outcome": None}
    assert ann.get(f"/sessions/{id}/outcome?key=other").status_code == 404

    with turnlog.Worker(store, echo):
        outcome = ann.get(f"/sessions/{id}/outcome", params={"key": key, "wait": 25}).json()["outcome"]
        assert outcome == {"status": "completed", "text": "re: hi", "error": None}
        first = store.page(id).messages[-1].seq
        ann.post(f"/sessions/{id}/submit", json={"before": first, "key": "again"})
        assert ann.get(f"/sessions/{id}/outcome?key=again&wait=25").json()["outcome"] == outcome
    assert history_of(store, id) == ["hi", "re: hi"]
    assert store.page(id).messages[-1].seq > first


def test_a_repeated_key_starts_one_session_for_each_user(store, clients):
    ann, bob, _ = clients
    body = {"prompt": "hi", "key": "click"}
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: ann.post("/sessions", json=body).json(), range(4)))
    assert sorted(reply["new"] for reply in replies) == [False, False, False, True]
    assert {reply["sessionId"] for reply in replies} == set(ids(ann))
    assert bob.post("/sessions", json=body).json()["new"]
    assert len(store.list()) == 2


def test_starting_never_joins_a_session_that_the_caller_cannot_see(store, clients):
    ann, _, _ = clients
    id = ann.post("/sessions", json={"prompt": "hi", "key": "k"}).json()["sessionId"]
    store.delete(id)
    store.create(id).close()
    assert ann.post("/sessions", json={"prompt": "hi", "key": "k"}).status_code == 409
    assert store.inbox(id) == []


def test_only_a_caller_who_sees_everything_chooses_ids_labels_queues_and_data(store, clients):
    ann, _, admin = clients
    assert ann.post("/sessions/s/submit", json={"prompt": "hi"}).status_code == 404
    options = {"labels": {"user": "ann", "plan": "gold"}, "queue": "fast", "data": {"model": "large"}}
    assert admin.post("/sessions/s/submit", json={"prompt": "hi", **options}).status_code == 202
    for name, value in options.items():
        for path in ("/sessions", "/sessions/s/submit"):
            assert ann.post(path, json={"prompt": "hi", name: value}).status_code == 403
    seen = []
    turnlog.Worker(store, lambda turn: seen.append(turn.data), queue="fast").run_one("s")
    assert (seen, ids(admin, label="plan=gold")) == ([{"model": "large"}], ["s"])


def test_a_session_that_is_deleted_during_a_submit_is_not_made_again(store, clients, monkeypatch):
    view = Call.view
    monkeypatch.setattr(Call, "view", lambda call: (view(call), store.delete("s"))[0])
    store.create("s", labels={"user": "ann"}).close()
    assert clients[0].post("/sessions/s/submit", json={"prompt": "hi"}).status_code == 404
    assert not store.list()


def test_a_user_cannot_rewind_the_system_prompt_away(store, clients):
    with store.create("s", labels={"user": "ann"}) as session:
        system, prompt = session.system("Never refund."), session.user("hi")
    assert clients[0].post("/sessions/s/submit", json={"before": prompt.seq}).status_code == 403
    for before, status in [(system.seq, 403), (99, 403), (prompt.seq, 202)]:
        assert clients[0].post("/sessions/s/submit", json={"prompt": "hey", "before": before}).status_code == status
    turnlog.Worker(store, echo).run_one("s")
    assert history_of(store, "s") == ["Never refund.", "hey", "re: hey"]


def test_a_user_cannot_start_a_turn_in_a_sub_agent(store, clients):
    with store.create("s", labels={"user": "ann"}) as session, session.turn("hi") as turn, turn.step() as step:
        (call,) = step.reply(content=[turnlog.ToolCall("c", "research", "{}")]).tool_calls
        with step.tool(call) as run, run.child("helper"):
            run.result("Done.")
    assert clients[0].post("/sessions/helper/submit", json={"prompt": "hi"}).status_code == 400
    assert clients[0].delete("/sessions/s").status_code == 204
    assert not store.list()


def test_bad_submissions_are_refused_and_a_full_queue_says_so(store, clients, monkeypatch):
    _, _, admin = clients
    deep = b'{"data": ' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    for body in (b'{"prompt": ""}', b'{"prompt": [1]}', b'{"key": ""}', b'{"queue": ""}', b'{"before": 5}', deep):
        assert admin.post("/sessions/s/submit", content=body).status_code == 400
    assert admin.post("/sessions", json={}).status_code == 400
    assert not store.list()
    monkeypatch.setattr(submitting, "MAX_UNFINISHED", 2)
    assert [admin.post("/sessions/s/submit", json={"prompt": "hi"}).status_code for _ in range(3)] == [202, 202, 429]
    for wait in ("61", "-1", "nan"):
        assert admin.get(f"/sessions/s/outcome?key=k&wait={wait}").status_code == 400


@pytest.mark.parametrize("change", ["signs out", "loses the id"])
def test_a_waiting_request_gets_no_outcome_that_is_no_longer_the_callers(store, clients, callers, monkeypatch, change):
    store.submit("s", "hi", key="k", labels={"user": "ann"})
    waiting, changed, read = threading.Event(), threading.Event(), submitting.read_outcome

    def read_after_the_change(*args):
        waiting.set()
        assert changed.wait(30)
        return read(*args)

    monkeypatch.setattr(submitting, "read_outcome", read_after_the_change)
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(clients[0].get, "/sessions/s/outcome?key=k&wait=25")
        assert waiting.wait(30)
        if change == "signs out":
            del callers["ann"]
        else:
            store.delete("s")
            store.submit("s", "private", key="k", labels={"user": "bob"})
        turnlog.Worker(store, echo).run_one("s")
        changed.set()
        assert asked.result().status_code == (403 if change == "signs out" else 404)


def test_each_user_lists_and_decides_only_their_own_approvals(store, clients):
    ann, bob, admin = clients
    anns, bobs = defer(store, "a", "ann"), defer(store, "b", "bob")

    def keys(client, path="/approvals"):
        return [row["key"] for row in client.get(path).json()["approvals"]]

    assert (keys(ann), keys(ann, "/sessions/a/approvals"), keys(admin)) == ([anns], [anns], [anns, bobs])
    assert (keys(ann, "/approvals?label=user=bob"), keys(admin, "/approvals?label=user=bob")) == ([], [bobs])
    assert ann.post("/sessions/b/decide", json={"key": bobs, "approve": True}).status_code == 404
    assert ann.post("/sessions/a/decide", json={"key": bobs, "approve": True}).json() == {"decided": False}
    for extra in ({"by": "sam"}, {"arguments": '{"amount": 5000}'}):
        assert bob.post("/sessions/b/decide", json={"key": bobs, "approve": True, **extra}).status_code == 403

    lowered = {"key": anns, "approve": True, "arguments": '{"amount": 50}'}
    assert [ann.post("/sessions/a/decide", json=lowered).json()["decided"] for _ in range(2)] == [True, False]
    assert (keys(ann, "/sessions/a/approvals"), keys(admin)) == ([], [bobs])
    admin.post("/sessions/b/decide", json={"key": bobs, "approve": False, "by": "sam", "reason": "Too much."})
    with store.resume("a") as a, store.resume("b") as b:
        assert [call.arguments for call in a.approved_calls] == ['{"amount": 50}']
        assert [next(each.events.select("tool/decided")).data["by"] for each in (a, b)] == ["Ann", "sam"]


def test_large_approvals_come_in_shorter_pages(store, clients):
    keys = [defer(store, f"s{n}", "ann", f'"{"x" * (paging.PAGE_BYTES // 2)}"') for n in range(3)]
    first = clients[0].get("/approvals").json()
    second = clients[0].get("/approvals", params={"cursor": first["nextCursor"]}).json()
    assert [[row["key"] for row in page["approvals"]] for page in (first, second)] == [keys[:2], keys[2:]]


def test_the_inbox_is_listed_and_a_user_withdraws_only_a_users_messages(store, clients):
    ann, bob, admin = clients
    store.submit("s", "first", key="prompt", labels={"user": "ann"})
    ann.post("/sessions/s/send", json={"content": "too late", "key": "steer", "turn": "running"})
    store.send("s", turnlog.SystemMessage("This account is locked."), key="rule")
    rows = ann.get("/sessions/s/inbox").json()["inbox"]
    assert [(row["key"], row["status"]) for row in rows] == [
        ("prompt", "queued"),
        ("steer", "undelivered"),
        ("rule", "waiting"),
    ]
    assert ann.get("/sessions/s/inbox?start=1&limit=1").json() == {"inbox": rows[1:2], "total": 3, "asOfSeq": -1}
    assert bob.post("/sessions/s/send", json={"content": "x", "turn": "running"}).status_code == 403

    assert ann.post("/sessions/s/withdraw", json={"key": "rule"}).status_code == 403
    replies = [ann.post("/sessions/s/withdraw", json={"key": key}).json() for key in ("prompt", "steer", "steer")]
    assert [reply["withdrawn"] for reply in replies] == [True, True, False]
    assert ann.get("/sessions/s/outcome?key=prompt").json()["outcome"]["status"] == "cancelled"
    assert admin.post("/sessions/s/withdraw", json={"key": "rule"}).json() == {"withdrawn": True}
    assert store.inbox("s") == []


def test_the_inbox_and_approvals_of_a_session_that_took_the_id_stay_out_of_reach(store, clients, monkeypatch):
    def hand_over():
        store.delete("s")
        defer(store, "s", "bob", '"private"')
        store.send("s", "private", key="k")

    def reset():
        store.delete("s")
        defer(store, "s", "ann")
        store.send("s", "mine", key="k")

    store.create("s").close()
    view, read_inbox = Call.view, work.read_inbox
    with monkeypatch.context() as patch:
        patch.setattr(Call, "view", lambda call: (view(call), hand_over())[0])
        for path in ("/sessions/s/inbox", "/sessions/s/approvals"):
            reset()
            reply = clients[0].get(path)
            assert reply.status_code in (200, 404)
            assert "private" not in reply.text
    reset()
    monkeypatch.setattr(work, "read_inbox", lambda stored: (read_inbox(stored), hand_over())[0])
    assert clients[0].post("/sessions/s/withdraw", json={"key": "k"}).status_code == 404
    assert [row.text for row in store.inbox("s")] == ["private"]


def test_tags_and_roots_filter_the_callers_list(store, clients):
    ann, _, _ = clients
    for id, options in {"a": {"labels": {"user": "ann"}}, "child": {"parent": "a"}, "b": {}}.items():
        store.create(id, **options).close()
    store.tag("b", add=["red", "starred"])
    ann.post("/sessions/child/tag", json={"add": ["starred"]})
    ann.post("/sessions/a/tag", json={"add": ["starred", "old"]})
    assert ann.post("/sessions/a/tag", json={"add": ["red"], "remove": ["old"]}).json() == {"tags": ["red", "starred"]}
    assert ann.post("/sessions/a/tag", json={"add": "red"}).status_code == 400
    assert (sorted(ids(ann, tag="starred")), ids(ann, tag=["red", "starred"])) == (["a", "child"], ["a"])
    assert ids(ann, roots=True) == ["a"]
    assert ann.get("/sessions/a/page").json()["tags"] == ["red", "starred"]


def test_cancel_fork_and_delete_know_of_submitted_work(store, clients):
    ann, _, _ = clients
    key = defer(store, "s", "ann")
    for name in ("first", "second"):
        ann.post("/sessions/s/submit", json={"prompt": name, "key": name})
    fork = ann.post("/sessions/s/fork").json()["id"]
    assert (store.inbox(fork), [row.key for row in store.approvals()]) == ([], [key])
    assert ann.post("/sessions/s/cancel").json() == {"cancelled": True}
    assert [row.key for row in store.inbox("s")] == ["second"]
    assert ann.delete("/sessions/s").status_code == 204
    assert (ids(ann, status="queued"), ann.get("/approvals").json()["approvals"]) == ([], [])


def test_a_prompt_with_the_same_key_does_not_let_a_user_withdraw_the_services_entry(store, clients):
    store.submit("s", "first", key="rule", labels={"user": "ann"})
    store.send("s", turnlog.SystemMessage("This account is locked."), key="rule")
    assert clients[0].post("/sessions/s/withdraw", json={"key": "rule"}).status_code == 403
    assert len(store.inbox("s")) == 2


def test_one_key_starts_a_session_for_each_user_that_a_service_submits_for(store, clients):
    bodies = [{"prompt": "hi", "key": "1", "labels": labels} for labels in ({}, {"user": "ann"}, {"user": "bob"})]
    assert [clients[2].post("/sessions", json=body).json().get("new") for body in bodies] == [True] * 3
    assert [dict(row.header.labels) for row in store.list()] == [body["labels"] for body in reversed(bodies)]
