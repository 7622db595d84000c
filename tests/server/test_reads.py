import base64
from contextlib import suppress
from urllib.parse import quote

import pytest

import turnlog
from tests.support.server import PIXEL, writer
from tests.support.sessions import play_turn
from turnlog.server.paging import PAGE_BYTES


def said(page):
    return [block["text"] for message in page["messages"] for block in message["content"] if block["type"] == "text"]


def test_the_list_has_summary_values_filters_and_a_cursor_and_reads_no_log(store, api):
    for n in range(5):
        with store.create(f"s{n}", labels={"team": "ab"[n % 2]}, cwd=f"/work/{n}") as session:
            play_turn(session, f"prompt {n}")
    with store._db.writing() as tx:
        tx.execute("DELETE FROM segments")

    first = api.get("/api/sessions", params={"limit": 2, "label": "team=a"}).json()
    rest = api.get("/api/sessions", params={"label": "team=a", "cursor": first["nextCursor"]}).json()

    assert [row["id"] for row in first["sessions"] + rest["sessions"]] == ["s4", "s2", "s0"]
    assert rest["nextCursor"] is None
    assert first["sessions"][0]["values"]["title"] == "prompt 4"
    assert "outline" not in first["sessions"][0]["values"]
    assert [row["id"] for row in api.get("/api/sessions?cwd=/work/3").json()["sessions"]] == ["s3"]
    assert api.get("/api/sessions?status=running").json()["sessions"] == []


def test_only_the_tail_page_has_projections_and_they_share_its_seq(store, api):
    seen = turnlog.Projection("seen", state=int, version=1, initial=-1, view=turnlog.View(int, lambda seq: seq))
    seen.on("*")(lambda state, event: event.seq)
    store.projections.register(seen)
    session = store.create("s")
    for n in range(3):
        play_turn(session, f"prompt {n}", answer=f"answer {n}")

    tail = api.get("/api/sessions/s/page?messages=4").json()
    older = api.get("/api/sessions/s/page", params={"before": tail["nextBefore"]}).json()
    past = api.get("/api/sessions/s/page?at=1").json()

    assert said(tail) == ["prompt 2", "answer 2"]
    assert tail["asOfSeq"] == tail["values"]["seen"] == session.last_seq
    assert tail["values"].keys() >= {"title", "stats", "usage", "context", "tools", "todos", "outline"}
    assert said(older) == ["prompt 0", "answer 0", "prompt 1", "answer 1"]
    assert (older["nextBefore"], "values" in older) == (None, False)
    assert (said(past), past["values"]["seen"], past["lastSeq"]) == (["prompt 0"], 1, session.last_seq)


@pytest.mark.parametrize("rewound", [False, True])
@pytest.mark.parametrize("size", [1, 3, 50])
def test_pages_add_up_to_the_transcript_with_a_mark_for_each_message(store, api, size, rewound):
    session = store.create("s")
    play_turn(session)
    kept = session.seq
    play_turn(session)
    first_rewind = session.rewind(before=kept)
    play_turn(session)
    session.rewind(before=first_rewind.seq)  # Which brings the second turn back.
    start = session.seq
    play_turn(session)
    session.rewind(before=start)
    play_turn(session)

    messages, marks, query = [], [], {"messages": size, "rewound": rewound}
    while query.get("before", 0) is not None:
        page = api.get("/api/sessions/s/page", params=query).json()
        messages, marks, query["before"] = page["messages"] + messages, page["marks"] + marks, page["nextBefore"]

    assert messages == [turnlog.thaw(each) | {"kind": each.kind} for each in store.page("s", rewound=rewound).messages]
    assert [m["seq"] for m in marks if m["type"].endswith(("/message", "/result"))] == [m["seq"] for m in messages]
    assert [m["data"]["turn"] for m in marks if m["type"] == "turn/start"] == (
        [1, 2, 3, 4, 5] if rewound else [1, 2, 5]
    )


def test_pages_of_large_messages_are_short_and_still_add_up(store, api):
    session = store.create("s")
    for n in range(7):
        session.user(f"{n}" * (PAGE_BYTES * 6 // 10 if n % 3 else 1))

    for name, field, given, cursor in [
        ("page", "messages", "before", "nextBefore"),
        ("history", "messages", "stop", "start"),
        ("events", "events", "before", "nextBefore"),
    ]:
        pages = [api.get(f"/api/sessions/s/{name}").json()]
        while pages[-1][cursor]:
            pages.append(api.get(f"/api/sessions/s/{name}", params={given: pages[-1][cursor]}).json())
        assert [[item["seq"] for item in page[field]] for page in pages] == [[4, 5, 6], [1, 2, 3], [0]]
    for seq in range(7):
        assert seq in [each["seq"] for each in api.get(f"/api/sessions/s/page?around={seq}").json()["messages"]]


def test_a_page_around_a_seq_has_it_in_the_middle(store, api):
    session = store.create("s")
    for n in range(30):
        session.user(f"{n}")
    assert said(api.get("/api/sessions/s/page?around=10&messages=5").json()) == ["8", "9", "10", "11", "12"]


def test_the_tail_has_the_reply_in_flight_and_shows_a_killed_owner_without_repairing(store, path, api):
    with writer(path, "s") as run:
        run("turn = session.turn('hi').__enter__(); step = turn.step().__enter__()")
        run("step.reasoning_delta('hm'); step.text_delta('Hel'); step.text_delta('lo')")
        running = api.get("/api/sessions/s/page").json()
    killed = api.get("/api/sessions/s/page").json()

    assert [(block["kind"], block["text"]) for block in running["stream"]] == [("reasoning", "hm"), ("text", "Hello")]
    assert running["status"] == "running"
    assert killed == running | {"status": "interrupted"}


def test_history_has_the_summary_where_the_transcript_keeps_the_messages(store, api):
    session = store.create("s")
    for text in ("one", "two", "three"):
        session.user(text)
    session.compact(session.plan_compaction(keep_tokens=12), "summary")

    assert said(api.get("/api/sessions/s/page").json()) == ["one", "two", "three"]
    assert said(api.get("/api/sessions/s/history").json()) == ["summary", "three"]
    assert said(api.get("/api/sessions/s/history?at=2&stop=2&messages=1").json()) == ["two"]


@pytest.mark.parametrize("chunks", [True, False])
def test_pages_of_events_add_up_to_the_log(store, api, chunks):
    session = store.create("s")
    play_turn(session)
    session.append("app/note", {"n": 1})
    events, query = [], {"limit": 4, "chunks": chunks}
    while query.get("before", 0) is not None:
        page = api.get("/api/sessions/s/events", params=query).json()
        events, query["before"] = page["events"] + events, page["nextBefore"]
    assert events == [event for event in turnlog.thaw(session.events) if chunks or event["type"] != "assistant/chunk"]


def test_the_timeline_has_each_turns_times_and_the_size_of_the_context(store, api):
    with store.create("played") as played:
        for _ in range(5):
            play_turn(played)
        played.compact(played.plan_compaction(keep_tokens=30), "summary")
    store.create("s", seed=[event | {"time": 100 * event["seq"]} for event in turnlog.thaw(played.events)]).close()

    turns, sizes, query = [], [], {"messages": 6}
    while query.get("before", 0) is not None:
        page = api.get("/api/sessions/s/timeline", params=query).json()
        turns, sizes, query["before"] = page["turns"] + turns, page["context"] + sizes, page["nextBefore"]

    assert [(turn["turn"], turn["reason"]) for turn in turns] == [(n, "completed") for n in range(1, 6)]
    spans = [(span["kind"], span["name"], span["end"] - span["start"]) for span in turns[3]["spans"]]
    assert spans == [("model", "m", 500), ("tool", "read", 100), ("model", "m", 300)]
    assert len(sizes) == 21
    for size in sizes:
        assert size["tokens"] == turnlog.estimate_tokens(store.read("s", at=size["seq"]).derive_messages())


def test_a_reply_that_was_stopped_is_not_timed_as_a_failure(store, api):
    with suppress(turnlog.TurnCancelled), store.create("s") as session, session.turn("go") as turn, turn.step() as step:
        step.text_delta("So far")
        raise turnlog.TurnCancelled("stopped")
    assert store.read("s").derive_messages()[-1].interrupted
    (turn,) = api.get("/api/sessions/s/timeline").json()["turns"]
    assert [span["failed"] for span in turn["spans"]] == [False]


def test_a_turn_that_is_longer_than_a_page_of_the_timeline_is_marked_as_partial(store, api):
    session = store.create("s")
    for prompts in (25, 1):
        with session.turn():
            for _ in range(prompts):
                session.user("more")

    pages, query = [], {"messages": 10}
    while query.get("before", 0) is not None:
        page = api.get("/api/sessions/s/timeline", params=query).json()
        pages.append([(turn["turn"], turn["partial"]) for turn in page["turns"]])
        query["before"] = page["nextBefore"]
    assert pages == [[(1, True), (2, False)], [(1, True)], [(1, True)]]


def test_lineage_gives_the_nearest_ancestors_and_says_if_there_are_more(store, api):
    for n in range(52):
        store.create(f"{n}", parent=f"{n - 1}" if n else None).close()
    whole, cut = (api.get(f"/api/sessions/{n}/lineage").json() for n in (50, 51))
    assert (whole["ancestors"][0]["id"], whole["moreAncestors"]) == ("0", False)
    assert (cut["ancestors"][0]["id"], cut["ancestors"][-1]["id"], cut["moreAncestors"]) == ("1", "50", True)


def test_lineage_has_ancestors_and_children_and_survives_a_cycle(store, api):
    with store.create("a") as session:
        session.user("root")
    for parent, child in ("ab", "bc", "cd"):
        store.fork(parent, id=child).close()
    store.create("x", parent="y").close()
    store.create("y", parent="x").close()

    family = api.get("/api/sessions/c/lineage").json()

    assert [each["id"] for each in family["ancestors"]] == ["a", "b"]
    assert family["children"] == [{"id": "d", "title": "root", "inherited": 1}]
    assert [each["id"] for each in api.get("/api/sessions/x/lineage").json()["ancestors"]] == ["y"]


def test_a_blob_is_a_sandboxed_download_unless_it_is_asked_for_as_a_picture(store, api):
    block = {"type": "image", "mediaType": "image/png", "data": PIXEL}
    digest = store.create("s").user([block]).data["content"][0]["blob"]
    store.create("other")

    for asked, served in [
        ("image/png",) * 2,
        *((t, "application/octet-stream") for t in ("text/html", "image/svg+xml")),
    ]:
        reply = api.get(f"/api/sessions/s/blobs/{digest}", params={"type": asked})
        assert (reply.content, reply.headers["content-type"]) == (base64.b64decode(PIXEL), served)
        assert reply.headers["content-disposition"] == ("inline" if asked == served else "attachment")
        assert reply.headers["content-security-policy"].startswith("sandbox;")
    assert api.get(f"/api/sessions/other/blobs/{digest}").status_code == 404


def test_search_gives_the_session_its_title_the_seq_and_a_snippet(store, api):
    session = store.create("s")
    session.user("the title")
    session.assistant("look in foo_bar.py")

    (hit,) = api.get("/api/search", params={"q": "foo_bar.py"}).json()["hits"]

    assert (hit["sessionId"], hit["title"], hit["seq"], hit["snippet"]) == ("s", "the title", 1, "look in foo_bar.py")
    assert api.get("/api/search", params={"q": '" OR * (\0'}).json() == {"hits": [], "nextCursor": None}


def test_any_id_can_be_reached(store, api):
    ids = ["a/b", "a/page", "follow", "-", "50%", "%2F", "a?b#c", "nul\0", "line\n", "<b>", "日本", " ", "/", "..", "."]
    for id in ids:
        store.create(id).close()
    for id in ids:
        assert api.get("/api/sessions/-/page", params={"id": id}).json()["header"]["id"] == id
        if id.strip("."):
            assert api.get(f"/api/sessions/{quote(id, safe='')}/page").json()["header"]["id"] == id
        assert api.delete("/api/sessions/-", params={"id": id}).status_code == 204
    assert list(store.list()) == []


def test_bad_requests_get_an_error_that_names_the_cause(store, api):
    store.create("s").user("hi")
    for path, status, cause in [
        ("sessions?limit=1001", 400, "limit"),
        ("sessions?limit=ten", 400, "limit"),
        ("sessions?cursor=x", 400, "not a cursor"),
        ("sessions?status=asleep", 400, "asleep"),
        ("sessions/follow?label=user", 400, "NAME=VALUE"),
        ("search", 400, "`q`"),
        ("sessions/s/page?messages=0", 400, "messages"),
        ("sessions/s/page?before=1&around=1", 400, "not both"),
        ("sessions/s/page?at=1", 400, "its last is 0"),
        (f"sessions/s/events?before={10**30}", 400, "before"),
        ("sessions/s/follow?after=1", 409, "ends at seq 0"),
        ("sessions/nobody/follow", 404, "no session 'nobody'"),
        (f"sessions/{'x' * 600}/page", 400, "512"),
        ("nowhere", 404, "Not Found"),
    ]:
        reply = api.get(f"/api/{path}")
        assert (path, reply.status_code, cause in reply.json()["error"]["message"]) == (path, status, True)


def test_every_read_works_on_an_empty_session(store, api):
    store.create("s")
    for name, field in [("page", "messages"), ("history", "messages"), ("events", "events"), ("timeline", "turns")]:
        reply = api.get(f"/api/sessions/s/{name}").json()
        assert (reply[field], reply["asOfSeq"]) == ([], -1)
