"""A caller without internals sees the conversation, and nothing else. Every hidden text here holds `SECRET`."""

import hashlib
from contextlib import ExitStack, suppress
from dataclasses import replace

import msgspec
import pytest
from playwright.sync_api import expect

import turnlog
from tests.support.server import client_of, following, hosting
from turnlog import Image, Reasoning, Text, ToolCall
from turnlog.server import Access, app, create_app, wire
from turnlog.server.access import ACTIONS
from turnlog.server.endpoints import ENDPOINTS, Endpoint
from turnlog.server.narrowing import narrow

SECRET = "zebra"
LABELS = {"user": "ann"}
ANN = Access(labels=LABELS, actions=ACTIONS)
CALLERS = {"ann": ANN, "developer": replace(ANN, internals=True), "staff": Access(internals=False)}
SHOWN_BLOBS, HIDDEN_BLOBS = [b"asked", b"drawn"], [b"zebra result", b"zebra context", b"zebra summary"]
PRIVATE = {"providerData": {"p": "zebra provider"}, "extra": "zebra field"}


def digest(body):
    return hashlib.sha256(body).hexdigest()


def picture(body):
    return Image.from_bytes(body, "image/png")


def converse(session):
    """Log one turn with a secret in every hidden place. It leaves a call waiting for approval."""
    session.append("system/message", {"content": "zebra system"})
    session.append("user/message", {"content": "zebra injected", "source": {"kind": "plugin"}})
    session.append("context/message", {"content": ["zebra context", picture(b"zebra context")]})
    session.append("request/header", {"model": "zebra-model", "tools": ["zebra tool"], "settings": {"a": "zebra"}})
    session.append("langgraph/checkpoint", {"state": "zebra adapter"})
    with session.turn([{"type": "text", "text": "my question", **PRIVATE}, picture(b"asked")]) as turn:
        session.append("todo/write", {"todos": [{"content": "zebra todo", "status": "pending"}]})
        session.append("steering/message", {"content": "zebra nudge", "source": {"kind": "monitor"}})
        session.append("steering/message", {"content": "my correction", "source": {"kind": "user", "ip": "zebra"}})
        with suppress(TimeoutError), turn.step():
            raise TimeoutError("zebra outage")
        with turn.step() as step:
            session.append("assistant/chunk", {"index": 0, "kind": "reasoning", "delta": "zebra thought"})
            session.append("assistant/chunk", {"index": 1, "kind": "tool-call", "delta": "zebra", "name": "look"})
            content = [
                Reasoning("zebra thought кот"),
                Text("the answer котик", {"signature": "zebra"}),
                picture(b"drawn"),
                {"type": "server-tool", "text": "zebra unknown"},
                ToolCall("c1", "look", '{"q": "zebra argument"}'),
                ToolCall("c2", "refund", '{"to": "zebra account"}'),
            ]
            look, refund = step.reply(content=content, model="zebra-model", usage={"inputTokens": 5}).tool_calls
            with step.tool(look) as run:
                with run.child(f"zebra-agent-of-{session.id}") as child:
                    child.user("zebra task")
                run.result(["zebra result", picture(b"zebra result")])
            step.defer(refund, note="zebra note")
    summary = {"role": "user", "content": ["zebra summary", picture(b"zebra summary")]}
    session.append("history/replace", {"start": 1, "end": 2, "messages": [summary]})
    session.append("session/title", {"title": "my title", **PRIVATE})


def plant(store):
    fold = turnlog.Projection("notes", state=str, version=1, initial="zebra", view=turnlog.View(str, str))
    store.projections.register(fold)
    with store.create("s", labels=LABELS, cwd="/zebra/cwd") as session:
        converse(session)
    store.send("s", turnlog.ContextMessage("zebra entry"), key="zebra-key")
    store.send("s", "my message", key="mine")

    with store.create("zebra-child", parent="s") as child, child.turn("zebra task") as turn, turn.step() as step:
        step.defer(step.reply(content=[ToolCall("c", "zebra", "{}")]).tool_calls[0])
    with store.create("unprompted", labels=LABELS) as session:
        session.append("user/message", {"content": "zebra injected", "source": {"kind": "plugin"}})

    def fail(turn):
        with turn.step() as step:
            (call,) = step.reply(content=[ToolCall("c", "look", "{}")]).tool_calls
            with step.tool(call):
                raise ValueError("zebra error")

    submitted = store.submit("failed", "my request", key="k", labels=LABELS, data={"a": "zebra data"})
    with turnlog.Worker(store, fail, attempts=1):
        assert SECRET in store.outcome(submitted, wait=60).error
    store.submit("failed", "my next request", queue="zebra-queue", data={"a": "zebra data"})

    streaming = store.create("streaming", labels=LABELS)
    streaming.append("turn/start", {"turn": 1})
    streaming.append("step/start", {"turn": 1, "step": 1})
    for index, (kind, delta) in enumerate([("reasoning", SECRET), ("text", "so far"), ("tool-call", SECRET)]):
        streaming.append("assistant/chunk", {"index": index, "kind": kind, "delta": delta})
    streaming.flush()


@pytest.fixture
def clients(store):
    plant(store)
    served = create_app(store, authorize=lambda request: CALLERS[request.headers["authorization"].split()[1]])
    with hosting(served) as site, ExitStack() as stack:
        yield {name: stack.enter_context(client_of(site, name)) for name in CALLERS}


SEARCHES = [{"q": q} for q in (SECRET, "zebra result", "answer", "question", "look", "my")]
# The queries or bodies with which each operation is tried. A new route must be given a line here.
WALK = {
    "sessions": [{}, {"parent": "s"}, {"q": SECRET}, {"id": "zebra-child"}],
    "follow_list": [{}],
    "search": SEARCHES,
    "page": [{}, {"rewound": True}, {"around": 3}, {"at": 12}, {"messages": 2}, {"styled": True}],
    "stream": [{}],
    "branches": [{"seq": seq} for seq in range(6)],
    "switch": [{"seq": seq} for seq in range(6)],
    "request": [{"seq": seq} for seq in range(0, 20, 2)],
    "card": [{"result": seq} for seq in range(0, 20, 2)],
    "follow": [{"after": -1}, {"after": -1, "once": True}],
    "history": [{}],
    "events": [{}, {"chunks": False}],
    "timeline": [{}],
    "lineage": [{}],
    "blob": [{}],
    "approvals": [{}],
    "session_approvals": [{}],
    "outcome": [{"key": "k"}],
    "inbox": [{}],
    "session_work": [{}],
    "work": [{"group": group} for group in ("queued", "retrying", "failed")],
    "caller": [{}],
    "usage": [{}],
    "start": [{"prompt": "hi"}],
    "submit": [{"prompt": "hi", "key": "k"}, {"prompt": "hi", "before": 0}],
    "decide": [{"key": "k", "approve": True}],
    "withdraw": [{"key": "none"}],
    "rename": [{"title": ""}],
    "tag": [{"add": ["starred"]}],
    "fork": [{}],
    "send": [{"content": "hi"}],
    "cancel": [{}],
    "delete": [{}],
}


def read_feed(client, path, query):
    """Return a feed's baseline and, for a session, its frames through the last event."""
    with following(client, path, params=query) as frames:
        seen = [next(frames)]
        if "id" in seen[0]:
            tail = client.get(path.replace("/follow", "/events"), params={"limit": 1000}).json()["events"]
            while tail and seen[-1]["id"] < tail[-1]["seq"]:
                seen.append(next(frames))
    return str(seen)


def walk(client, ids, methods):
    """Return all that each operation in the OpenAPI description says about the sessions `ids`."""
    paths = client.get("/api/openapi.json").json()["paths"]
    operations = [(path, method, each) for path, by_method in paths.items() for method, each in by_method.items()]
    assert {each["operationId"] for _, _, each in operations} == set(WALK)
    said = {}
    for template, method, operation in operations:
        name, replies = operation["operationId"], []
        urls = {template.format(id=id, hash=digest(body)) for id in ids for body in SHOWN_BLOBS + HIDDEN_BLOBS}
        for url, given in [(url, given) for url in sorted(urls) for given in WALK[name] if method in methods]:
            if "text/event-stream" in str(operation["responses"]):
                replies.append(read_feed(client, url, given))
                continue
            reply = client.request(method, url, **{"params" if method == "get" else "json": given})
            assert reply.status_code < 500, (url, reply.text)
            replies.append(reply.text)
        said[name] = "\n".join(replies)
    return said


def leaking(said):
    return {name for name, text in said.items() if SECRET in text}


@pytest.mark.parametrize("caller", ["ann", "staff"])
def test_no_route_shows_internals_even_through_a_fork(clients, caller):
    client, ids = clients[caller], ["s", "failed", "streaming", "unprompted"]
    ids += [client.post(f"/api/sessions/{id}/fork").json()["id"] for id in ("s", "streaming")]
    said = walk(client, ids, ["get"])
    assert leaking(said) == set()
    for name in ("page", "events", "follow"):
        for text in ("my question", "my correction", "the answer", "so far", "look", "my title", digest(b"drawn")):
            assert text in said[name], (name, text)
    assert leaking(walk(client, ids, ["post", "delete"])) == set()


def test_internals_show_the_secrets_on_the_same_walk(clients):
    said = walk(clients["developer"], ["s", "failed"], ["get"])
    assert leaking(said) >= {
        *("sessions", "follow_list", "search", "page", "follow", "history", "events", "timeline", "lineage", "blob"),
        *("approvals", "session_approvals", "outcome", "inbox"),
    }


def test_what_is_hidden_cannot_be_counted_or_guessed(clients):
    ann = clients["ann"]
    for query in (SECRET, "answer zebra", "кот"):
        assert ann.get("/api/search", params={"q": query}).json()["hits"] == []
    assert [hit["snippet"] for hit in ann.get("/api/search?q=question").json()["hits"]] == ["my question"]
    assert ann.get("/api/sessions?cwd=/zebra/cwd").status_code == 403
    inbox = ann.get("/api/sessions/s/inbox").json()
    assert ([row["key"] for row in inbox["inbox"]], inbox["total"]) == (["mine"], 1)
    assert ann.post("/api/sessions/s/withdraw", json={"key": "zebra-key"}).json() == {"withdrawn": False}
    blobs = [ann.get(f"/api/sessions/s/blobs/{digest(body)}") for body in SHOWN_BLOBS + HIDDEN_BLOBS]
    assert [reply.status_code for reply in blobs] == [200, 200, 404, 404, 404]
    for id in ("zebra-agent-of-s", "zebra-child"):
        assert ann.get(f"/api/sessions/{id}/page").status_code == 404
        assert clients["staff"].post(f"/api/sessions/{id}/submit", json={"prompt": "hi"}).status_code == 404


def test_followers_with_and_without_internals_each_get_their_own_frames(store, clients):
    def through_the_title(frames):
        seen = [next(frames)]
        while seen[-1].get("values", {}).get("title") != "my title":
            seen.append(next(frames))
        return str(seen)

    with ExitStack() as stack:
        session = stack.enter_context(store.create("live", labels=LABELS))
        feeds = [stack.enter_context(following(clients[name], "/api/sessions/live/follow")) for name in CALLERS]
        for frames in feeds:
            assert next(frames)["type"] == "baseline"
        converse(session)
        said = [through_the_title(frames) for frames in feeds]
    assert [(SECRET in text, "the answer" in text) for text in said] == [(False, True), (True, True), (False, True)]


class Report(wire.Json):
    text: str


def report(call, given: wire.Nothing) -> Report:
    return Report(SECRET)


@pytest.mark.parametrize(("options", "status"), [({}, 403), ({"internal": False}, 500)])
def test_a_route_or_a_reply_that_nobody_listed_is_refused(store, monkeypatch, options, status):
    monkeypatch.setattr(app, "ENDPOINTS", (*ENDPOINTS, Endpoint("GET", "/api/report", report, **options)))
    with hosting(create_app(store, authorize=lambda request: ANN)) as site, client_of(site) as client:
        reply = client.get("/api/report")
    assert (reply.status_code, SECRET in reply.text) == (status, False)


def test_a_projection_that_nobody_listed_is_left_out():
    baseline = narrow(wire.Baseline(None, "i", 0, {"title": "mine", "new": SECRET}))
    assert msgspec.to_builtins(baseline)["values"] == {"title": "mine"}


def test_internals_are_granted_only_by_true_or_by_seeing_every_session():
    assert [Access().sees_internals, replace(Access(), labels=LABELS).sees_internals] == [True, False]
    with pytest.raises(turnlog.InvalidInput, match="internals"):
        Access(labels=LABELS, internals="false")


def test_the_inspector_shows_the_conversation_and_asks_for_nothing_hidden(store, page):
    plant(store)
    refused = []
    page.on("response", lambda response: response.status >= 400 and refused.append(response.url))
    with hosting(create_app(store, authorize=lambda request: ANN)) as site:
        page.goto(site)
        page.get_by_role("link", name="my title").click()
        for text in ("my question", "my correction", "the answer", "look", "refund"):
            expect(page.locator("main")).to_contain_text(text)
        for summary in page.locator("main summary").all():
            summary.click()
        page.get_by_role("link", name="Events").click()
        expect(page.locator("main")).to_contain_text("tool/result")
        assert SECRET not in page.content()
        page.close()
    assert refused == []
