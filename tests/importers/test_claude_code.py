import base64

import pytest

import turnlog
from tests.support.transcripts import (
    PIXEL,
    T0,
    Claude,
    imported,
    lines_of,
    stamp,
    story,
    text,
    valid_requests,
    value,
    write,
)
from turnlog.importers import import_paths


@pytest.fixture
def file(tmp_path):
    return tmp_path / "transcript.jsonl"


def test_parallel_results_as_siblings_stay_in_one_history(store, file):
    lines = Claude().user("go").call("m1", "a").call("m1", "b").result("b", "B", parentUuid="u2")
    lines.call("m1", "c", parentUuid="u2", output=9).result("a", "A", parentUuid="u1").result("c", "C", parentUuid="u4")
    assert len(imported(store, file, lines.reply("m2", "done", parentUuid="u5"))) == 1
    assert story(store, "s") == [
        *["user: go", "assistant: a() b() c()", "user: a=A", "user: b=B", "user: c=C", "assistant: done"]
    ]
    usage = value(store, "s", "usage").own
    assert (usage.input_tokens, usage.output_tokens) == (20, 10)


def test_an_edited_prompt_exposes_both_branches(store, file):
    lines = Claude().user("one").reply("m1", "1").add("system").user("two").reply("m2", "2")
    lines.add("attachment", parentUuid="u2").user("edited").reply("m3", "3")
    main, branch = imported(store, file, lines)
    assert story(store, main.id) == ["user: one", "assistant: 1", "user: edited", "assistant: 3"]
    assert story(store, branch.id) == ["user: one", "assistant: 1", "user: two", "assistant: 2"]
    assert (main.id, store.read(branch.id).header.parent_session) == ("s", "s")
    assert [value(store, each.id, "usage").own.total for each in (main, branch)] == [33, 0]


def test_two_branches_that_take_turns_each_keep_their_own_history(store, file):
    lines = Claude().user("root").user("a0").user("b0", parentUuid="u0")
    for n in range(1, 30):
        lines.user(f"a{n}", parentUuid=f"u{2 * n - 1}").user(f"b{n}", parentUuid=f"u{2 * n}")
    *_, last = imported(store, file, lines)
    assert story(store, "s") == ["user: root", *(f"user: b{n}" for n in range(30))]
    assert story(store, last.id) == ["user: root", *(f"user: a{n}" for n in range(30))]


def test_a_missing_parent_is_bridged_and_reported_and_a_compaction_applied(store, file):
    lines = Claude().user("one").reply("m1", "1").user("two", parentUuid="gone").reply("m2", "2")
    (session,) = imported(store, file, lines.compact("summary").user("three"))
    assert [message.text for message in store.page("s").messages] == ["one", "1", "two", "2", "three"]
    assert story(store, "s") == ["user: summary", "user: three"]
    assert session.warnings == ("line 3 has a parent that is not in the file, 'gone'; the gap was bridged",)
    assert value(store, "s", "context") == 2 * (8 + 2)


def test_a_transcript_can_start_at_its_summary(store, file):
    imported(store, file, Claude().compact("summary").user("next"))
    assert story(store, "s") == ["user: summary", "user: next"]


def test_signed_thinking_replays_and_images_become_blobs(store, file):
    thinking = {"type": "thinking", "thinking": "", "signature": "c2ln"}
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
    imported(store, file, Claude().user([image, text("what?")]).reply("m1", thinking).call("m1", "a").result("a", "A"))
    assert valid_requests(store, "s")["anthropic"]["messages"][1]["content"][0] == thinking
    view = store.read("s")
    assert view.blob(view.derive_messages()[0].content[0].blob) == base64.b64decode(PIXEL)


def test_what_no_person_typed_and_no_model_wrote_is_told_apart(store, file):
    lines = Claude().user("caveat", isMeta=True).user("<command-name>/x</command-name>").user("real prompt")
    lines.reply("e", "API Error", isApiErrorMessage=True).user("again").user("[Request interrupted by user]")
    imported(store, file, lines.add("from-the-future", what=1))
    events = store.read("s").events
    assert value(store, "s", "title") == "real prompt"
    assert [line for line in story(store, "s") if line.startswith("assistant")] == []
    assert [event.data["reason"]["kind"] for event in events.select("turn/end")] == ["error", "aborted"]
    assert (events[-1].type, events[-1].data, events[-1].time) == ("claude-code/from-the-future", lines[-1], T0 + 6000)


def test_what_an_editor_put_before_a_prompt_is_kept_and_is_not_the_title(store, file):
    opened = "<ide_opened_file>a.py</ide_opened_file>"
    imported(store, file, Claude().user([text(opened), text("Fix it")]))
    assert story(store, "s") == [f"user: {opened}", "user: Fix it"]
    assert value(store, "s", "title") == "Fix it"


def test_a_call_with_no_result_is_answered_in_its_place(store, file):
    imported(store, file, Claude().user("one").call("m1", "a").user("two").call("m2", "b"))
    assert story(store, "s") == [
        *["user: one", "assistant: a()", "user: a=error", "user: two", "assistant: b()", "user: b=error"]
    ]
    with store.resume("s") as session:
        assert [call.id for call in session.recovery.outcome_unknown] == ["b"]


def test_a_result_that_comes_a_turn_late_still_answers_its_call(store, file):
    imported(store, file, Claude().user("one").call("m1", "a").user("two").result("a", "A"))
    assert story(store, "s") == ["user: one", "assistant: a()", "user: a=A", "user: two"]


def test_repeated_lines_are_imported_once(store, file):
    lines = Claude().user("one").reply("m1", "1")
    assert len(imported(store, file, lines + lines)) == 1
    assert story(store, "s") == ["user: one", "assistant: 1"]


def test_inline_sidechains_become_sessions_of_their_own(store, file):
    side = {"isSidechain": True}
    lines = Claude().user("go").call("m1", "a").user("x", parentUuid=None, **side).user("y", parentUuid=None, **side)
    lines.reply("m2", "X", parentUuid="u2", **side).reply("m3", "Y", parentUuid="u3", **side)
    _, *children = imported(store, file, lines.result("a", "A", parentUuid="u1"))
    assert story(store, "s") == ["user: go", "assistant: a()", "user: a=A"]
    assert [story(store, each.id) for each in children] == [["user: x", "assistant: X"], ["user: y", "assistant: Y"]]
    assert len(list(store.list(parent="s", labels={"origin": "subagent"}))) == 2


def test_a_title_that_the_user_chose_wins(store, file):
    titles = [{"type": "custom-title", "customTitle": "mine"}, {"type": "ai-title", "aiTitle": "theirs"}]
    imported(store, file, Claude().user("one") + titles)
    assert value(store, "s", "title") == "mine"


def test_a_bad_block_costs_only_itself(store, file):
    lines = Claude().user("go").reply("m1", "fine").reply("m1", {"type": "text", "text": 5}).call("m1", "a")
    (session,) = imported(store, file, lines.result("a", "A"))
    assert story(store, "s") == ["user: go", "assistant: fine a()", "user: a=A"]
    assert session.warnings[0].startswith("line 2 starts a damaged reply")


def queue_line(operation, **fields):
    return {"type": "queue-operation", "operation": operation, "sessionId": "s", "content": "in metres"} | fields


@pytest.mark.parametrize("records", ["a", "r", "ar", "ra"])
def test_a_prompt_typed_mid_turn_is_in_history_and_search_once(store, file, records):
    lines = Claude().user("measure").call("m1", "a").result("a", "3 ft")
    lines.append(queue_line("enqueue"))
    for record in records:
        if record == "a":
            lines.add("attachment", parentUuid="u2", attachment={"type": "queued_command", "prompt": "in metres"})
        else:
            lines.append(queue_line("remove", reason="absorbed_mid_turn"))
    imported(store, file, lines.reply("m2", "0.9", parentUuid="u2"))
    assert ["in metres" in line for line in story(store, "s")] == [False, False, False, True, False]
    assert len(store.search("metres")) == 1


@pytest.mark.parametrize(
    ("head", "tail", "anchor", "expected"),
    [
        ("u2", "u5", "u7", ["user: summary", "user: two", "assistant: a()", "user: a=A", "assistant: 2"]),
        ("u0", "u1", "u6", ["user: one", "assistant: 1", "user: summary"]),
    ],
)
@pytest.mark.parametrize("follows_tail", [False, True])
def test_what_a_compaction_preserved_stays_beside_its_summary(store, file, head, tail, anchor, expected, follows_tail):
    lines = Claude().user("one").reply("m1", "1").user("two").call("m2", "a").result("a", "A").reply("m3", "2")
    lines.compact("summary").user("three", parentUuid=tail if follows_tail else "u7")
    lines[6]["compactMetadata"] = {"preservedSegment": {"headUuid": head, "tailUuid": tail, "anchorUuid": anchor}}
    assert len(imported(store, file, lines)) == 1
    assert story(store, "s") == [*expected, "user: three"]


@pytest.mark.parametrize("first_by", ["the same import", "an earlier import", "0.1.0"])
def test_a_reply_that_was_copied_into_another_file_counts_once(tmp_path, request, first_by):
    lines = Claude().user("one").reply("m1", "1")
    first, path = write(tmp_path / "in" / "a.jsonl", lines), tmp_path / "store.db"
    if first_by == "0.1.0":
        request.getfixturevalue("old_release").run(
            "from turnlog.importers import import_paths\n"
            f"with turnlog.open({str(path)!r}) as store: import_paths(store, {str(first)!r})"
        )
    with turnlog.open(path) as store:
        if first_by == "an earlier import":
            imported(store, first)
        write(tmp_path / "in" / "b.jsonl", [line | {"sessionId": "t"} for line in lines.user("two").reply("m2", "2")])
        imported(store, tmp_path / "in")
        assert [value(store, id, "usage").own.total for id in "st"] == [11, 11]
        again = imported(store, tmp_path / "in")[1]
        assert (store.usage().total.total, again.added, again.outdated) == (22, 0, False)


def test_a_copied_reply_counts_once_though_many_other_folders_come_between(store, tmp_path):
    first = Claude().user("one").reply("m1", "1")
    write(tmp_path / "in" / "a.jsonl", first)
    for n in range(8):
        other = Claude().user("elsewhere").reply(f"other{n}", "1")
        write(tmp_path / "in" / f"b{n}.jsonl", [line | {"sessionId": f"b{n}", "cwd": f"/b{n}"} for line in other])
    write(tmp_path / "in" / "c.jsonl", [line | {"sessionId": "t"} for line in first.user("two").reply("m2", "2")])
    imported(store, tmp_path / "in")
    assert [value(store, id, "usage").own.total for id in "st"] == [11, 11]


def test_sessions_of_different_folders_are_still_saved_together(store, tmp_path):
    for n in range(8):
        lines = Claude().user("one").reply(f"m{n}", "1")
        write(tmp_path / "in" / f"{n}.jsonl", [line | {"sessionId": f"s{n}", "cwd": f"/{n}"} for line in lines])
    stored = set()
    import_paths(store, tmp_path / "in", progress=lambda done, total: stored.add(len(store.list())))
    assert (stored, len(store.list())) == ({0}, 8)


def test_an_api_error_ends_its_turn_with_its_text(store, file):
    imported(store, file, Claude().user("one").reply("e", "API Error: 529", isApiErrorMessage=True))
    (end,) = store.read("s").events.select("turn/end")
    assert end.data["reason"] == {"kind": "error", "message": "API Error: 529"}


def test_idle_minutes_are_in_no_turn(store, file):
    lines = Claude().user("one").reply("m1", "1").user("<task-notification>done", timestamp=stamp(600))
    lines.reply("m2", "2", timestamp=stamp(602)).user("<command-name>/exit</command-name>", timestamp=stamp(1200))
    imported(store, file, lines)
    times = [(event.time - T0) // 1000 for event in store.read("s").events if event.type.startswith("turn/")]
    assert times == [0, 1, 600, 602]


COMMAND = "<command-message>x</command-message><command-name>/review</command-name><command-args>a.py</command-args>"


@pytest.mark.parametrize(
    ("lines", "title"),
    [
        ([{"type": "summary", "summary": "Theirs", "leafUuid": "x"}, *Claude().user("mine")], "mine"),
        ([{"type": "summary", "summary": "Ours", "leafUuid": "u0"}, *Claude().user("mine")], "Ours"),
        ([*Claude().user("mine"), {"type": "ai-title", "aiTitle": "Theirs", "sessionId": "t"}], "mine"),
        (Claude().user("<system-reminder>note</system-reminder>\nmine"), "mine"),
        (Claude().user("caveat", isMeta=True).user(COMMAND).reply("m1", "1").user("thanks"), "/review a.py"),
        (Claude().user("caveat", isMeta=True).user(COMMAND).user("mine"), "mine"),
        (Claude().user("caveat", isMeta=True), "(no prompt)"),
    ],
)
def test_the_title_is_what_the_person_asked_however_the_file_grew(store, file, lines, title):
    for count in range(1, len(lines) + 1):
        imported(store, file, lines[:count])
    assert value(store, "s", "title") == title


@pytest.mark.parametrize("between", [b"", b"\0\0\0", b'{"type": "user", "message": {"type": "x"}, "uu'])
def test_whole_records_in_a_damaged_line_are_kept(store, file, between):
    one, reply, two = (lines_of([line]) for line in Claude().user("one").reply("m1", "1").user("two"))
    (session,) = imported(store, file, one + reply.rstrip() + between + two)
    assert story(store, "s") == ["user: one", "assistant: 1", "user: two"]
    assert session.warnings[0].startswith("line 2 is damaged")
