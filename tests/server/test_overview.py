"""The routes that the inspector's list and its pages of work and usage rest on."""

import os
from contextlib import ExitStack

import pytest
from starlette.testclient import TestClient

import turnlog
from tests.support.server import client_of, eventually, following, hosting, process
from tests.support.sessions import play_turn
from turnlog.server import Access, create_app, finding

CALLERS = {"all": Access(), "ann": Access(labels={"user": "ann"}, internals=True)}


@pytest.fixture
def served(url):
    """A store on each backend, a client who sees all of it, and one who sees Ann's sessions."""
    with turnlog.open(url) as store, ExitStack() as stack:
        app = create_app(store, authorize=lambda request: CALLERS[request.headers["authorization"].split()[1]])
        site = stack.enter_context(hosting(app))
        yield store, *(stack.enter_context(client_of(site, name)) for name in CALLERS)


def test_sessions_are_found_by_id_and_by_words_in_bounded_steps(served, monkeypatch):
    store, everyone, ann = served
    monkeypatch.setattr(finding, "MOST_WALKED", 4)
    monkeypatch.setattr(finding, "_BATCH", 2)
    for n in range(12):
        with store.create(f"s{n}", labels={"user": "ann" if n % 2 else "bob"}) as session:
            session.user("Große Café order" if n < 5 else "other")

    def pages(client, **query):
        page = client.get("/api/sessions", params=query).json()
        rest = [] if page["nextCursor"] is None else pages(client, **query | {"cursor": page["nextCursor"]})
        return [[row["id"] for row in page["sessions"]], *rest]

    assert pages(everyone, q="CAFE gross", limit=3) == [[], ["s4"], ["s3", "s2", "s1"], ["s0"]]
    assert sum(pages(ann, q="ord"), []) == ["s3", "s1"]  # noqa: RUF017
    assert [pages(ann, id=id) for id in ("s1", "s2", "s", "x" * 600)] == [[["s1"]], [[]], [[]], [[]]]
    assert pages(everyone, id="s2", label="user=ann") == pages(everyone, id="s2", status="running") == [[]]


def test_work_is_listed_by_how_it_stands_and_within_the_callers_labels(served, url):
    store, everyone, ann = served

    def listed(client, group):
        rows = client.get("/api/work", params={"group": group}).json()["work"]
        return [(row["sessionId"], row["prompt"]["state"], row["prompt"]["tries"]) for row in rows]

    def fail(turn):
        raise ValueError("no such order")

    assert listed(everyone, "failed") == []
    for user in ("ann", "bob"):
        store.submit(f"{user}'s", "hello", labels={"user": user})
        turnlog.Worker(store, fail, attempts=1).run_one(f"{user}'s")
    assert [row[0] for row in listed(everyone, "failed")] == ["bob's", "ann's"]
    assert [row[0] for row in listed(ann, "failed")] == ["ann's"]
    assert everyone.get("/api/work?group=failed&limit=1").json()["more"]
    assert "no such order" in ann.get("/api/sessions/ann's/work").json()["prompt"]["error"]

    store.submit("bob's", "again")
    store.submit("bob's", "and again")
    assert [row[0] for row in listed(everyone, "failed")] == ["ann's"]
    assert (listed(everyone, "queued"), listed(ann, "queued")) == ([("bob's", "queued", 0)], [])

    code = "import sys, turnlog; turnlog.Worker(turnlog.open(sys.argv[1]), lambda _: input('on\\n')).run()"
    with process("-c", code, url) as worker:
        worker.stdout.readline()
        assert listed(everyone, "queued") == [("bob's", "running", 0)]
    eventually(lambda: everyone.get("/api/sessions/bob's/work").json()["prompt"]["state"] == "retrying")


def test_usage_covers_only_the_callers_sessions_and_cuts_its_groups_but_not_its_totals(served):
    store, everyone, ann = served
    for labels, tokens in (({"user": "ann"}, 1), ({"user": "bob", "plan": "gold"}, 20)):
        with store.create(labels=labels) as session:
            session.record_usage(turnlog.Usage(tokens, 0), model="m")

    report = everyone.get("/api/usage?by=label:user&limit=1&tz=Asia/Tokyo").json()
    assert ([group["name"] for group in report["groups"]], report["moreGroups"]) == (["bob"], 1)
    assert sum(day["inputTokens"] for day in report["days"].values()) == report["total"]["inputTokens"] == 21
    assert report["labelNames"] == ["plan", "user"]
    own = ann.get("/api/usage").json()
    assert (own["total"]["inputTokens"], own["labelNames"]) == (1, ["user"])
    assert ann.get("/api/usage?label=user=bob").json()["groups"] == []
    assert {everyone.get(f"/api/usage?{bad}").status_code for bad in ("by=day", "tz=Mars", "since=soon")} == {400}


def test_a_feed_that_is_read_once_ends_with_the_log(store, api):
    with store.create("s") as session:
        play_turn(session)
    for after in (2, session.seq - 1):
        with following(api, "/api/sessions/s/follow", params={"after": after, "once": True}) as frames:
            seqs = [event["seq"] for frame in frames for event in frame.get("events", ())]
        assert seqs == list(range(after + 1, session.seq))


def test_a_store_that_cannot_be_written_offers_no_action(store, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *args, **options: False)  # Root may write to any file.
    app = create_app(store, authorize=lambda request: Access())
    assert TestClient(app, base_url="http://localhost").get("/api/access").json()["actions"] == []


def test_a_cancelled_turn_is_stopping_while_a_large_call_runs(served):
    store, everyone, _ = served
    call = turnlog.ToolCall("c", "write", "x" * 200_000)
    with store.create("s") as session, session.turn("Write.") as turn, turn.step() as step:
        step.reply(content=[call])
        with step.tool(call):
            assert not everyone.get("/api/sessions/s/work").json()["stopping"]
            assert store.cancel("s")
            assert everyone.get("/api/sessions/s/work").json()["stopping"]
