"""A file meets the session that another release's converter made of it."""

import json

import pytest

import turnlog
from tests.support.transcripts import Claude, Codex, imported, samples, story, value, write
from turnlog.importers import import_paths
from turnlog.operations import copy, verify
from turnlog.plugins import JsonlPlugin


@pytest.fixture
def file(tmp_path):
    return tmp_path / "s.jsonl"


@pytest.fixture
def import_with_old_release(old_release, file):
    def run(url, records):
        old_release.run(
            "from turnlog.importers import import_paths\n"
            f"with turnlog.open({str(url)!r}) as store: import_paths(store, {str(write(file, records))!r})"
        )

    return run


def outcome(store):
    return {row.id: story(store, row.id) for row in store.list()}, store.usage().total.total


def store_differently(store, file, records):
    """Store a file as a converter would that adds a field to each reply, and two events at the start."""
    with turnlog.open(":memory:") as scratch:
        imported(scratch, file, records)
        view = scratch.read("s")
        header, events = view.header, json.loads(turnlog.to_json(list(view.events)))
    events = [{"type": "claude-code/extra", "time": header.created_at, "data": {}} for _ in range(2)] + events
    for seq, event in enumerate(events):
        event["seq"] = seq
        if event["type"] == "assistant/message":
            event["data"]["extra"] = 1
    assert store.import_sessions([turnlog.NewSession(header, events)])[0].status == "created"


@pytest.mark.parametrize("format", samples())
def test_what_the_first_release_imported_is_not_doubled_wherever_the_file_ended(
    import_with_old_release, tmp_path, file, format
):
    records = samples()[format]
    with turnlog.open(":memory:") as fresh:
        imported(fresh, file, records)
        expected = outcome(fresh)
    for count in range(2, len(records) + 1):
        import_with_old_release(path := tmp_path / f"{count}.db", records[:count])
        with turnlog.open(path) as store:
            assert {session.added for session in imported(store, file)} == {0}
            imported(store, file, records)
            assert outcome(store) == expected
            assert {session.added for session in imported(store, file)} == {0}
            assert not import_paths(store, file, reconvert=True).failures
            assert outcome(store) == expected
            assert verify(store).ok
        import_with_old_release(path, [{"role": "user", "content": "It can still write to the store."}])


def test_edits_in_the_new_part_reach_the_right_stored_messages(store, file):
    lines = Claude().user("one").reply("m1", "1").user("two").reply("m2", "2")
    store_differently(store, file, lines)
    (session,) = imported(store, file)
    assert (session.id, session.added, session.outdated) == ("s", 0, True)
    imported(store, file, lines.user("edited", parentUuid="u1").reply("m3", "3"))
    assert story(store, "s") == ["user: one", "assistant: 1", "user: edited", "assistant: 3"]
    assert story(store, "s-branch-1") == ["user: one", "assistant: 1", "user: two", "assistant: 2"]
    imported(store, file, lines.compact("summary"))
    assert (story(store, "s"), len(store.list()), store.usage().total.total) == (["user: summary"], 2, 33)


def test_converting_again_replaces_the_session_and_keeps_its_usage_and_given_title(url, file):
    with turnlog.open(url) as store:
        store_differently(store, file, Claude().user("one").reply("m1", "1"))
        with store.resume("s") as session:
            session.append("session/title", {"title": "mine"})
        (redone,) = import_paths(store, file, reconvert=True).sessions
        assert (redone.added, redone.outdated) == (redone.events, False)
        assert not list(store.read("s").events.select("claude-code/extra"))
        assert (len(store.list()), store.usage().total.total, value(store, "s", "title")) == (1, 11, "mine")
        assert import_paths(store, file, reconvert=True).sessions[0].added == 0


def continue_it(store):
    with store.resume("s") as session:
        session.user("more")


@pytest.mark.parametrize(
    "change",
    [
        continue_it,
        lambda store: store.fork("s").close(),
        lambda store: store.redact("hunter2-hunter2"),
        lambda store: store.tag("s", add=["keep"]),
        lambda store: store.send("s", "wait"),
    ],
)
def test_a_session_that_holds_more_than_its_file_is_not_converted_again(store, file, change):
    store_differently(store, file, Claude().user("hunter2-hunter2").reply("m1", "1"))
    change(store)
    before = list(store.read("s").events), outcome(store)
    (session,) = import_paths(store, file, reconvert=True).sessions
    assert "was not converted again" in session.warnings[-1]
    assert (list(store.read("s").events), outcome(store)) == before


def test_the_new_part_of_an_older_conversion_that_was_continued_forks_once(store, file):
    lines = Claude().user("one").reply("m1", "1")
    store_differently(store, file, lines)
    continue_it(store)
    (fork,) = imported(store, file, lines.user("two"))
    (same,) = imported(store, file, lines.reply("m2", "2"))
    assert (same.id, store.usage().total.total) == (fork.id, 22)
    assert story(store, fork.id) == ["user: one", "assistant: 1", "user: two", "assistant: 2"]


def test_two_files_that_the_first_release_told_apart_keep_their_sessions(import_with_old_release, tmp_path, file):
    copies = [Codex(cwd=cwd).turn("one", "1").turn("two", answer) for cwd, answer in (("/a", "2"), ("/b", "other"))]
    for records in copies:
        import_with_old_release(tmp_path / "store.db", records)
    with turnlog.open(tmp_path / "store.db") as store:
        assert [imported(store, file, records)[0].added for records in copies] == [0, 0]
        assert len(store.list()) == 2


def test_converting_again_leaves_no_mirror_of_the_old_events(store, file, tmp_path):
    store_differently(store, file, Claude().user("one").reply("m1", "1"))
    with JsonlPlugin(store, tmp_path / "mirror") as plugin:
        store.resume("s").close()
        assert b"claude-code/extra" in plugin.path("s").read_bytes()
        (session,) = import_paths(store, file, reconvert=True).sessions
        assert session.added
        assert not plugin.path("s").exists()


@pytest.mark.parametrize(
    ("format", "through_a_copy"), [("claude-code", False), ("claude-code", True), ("codex", False)]
)
def test_deleting_an_older_conversion_and_importing_again_counts_its_tokens_once(
    import_with_old_release, tmp_path, file, format, through_a_copy
):
    import_with_old_release(path := tmp_path / "old.db", samples()[format])
    with turnlog.open(path) as store:
        spent = store.usage().total.total
        for row in store.list():
            store.delete(row.id)
    if through_a_copy:
        with turnlog.open(path) as source, turnlog.open(path := tmp_path / "copy.db") as dest:
            copy(source, dest)
    with turnlog.open(path) as store:
        for _ in range(2):
            imported(store, file)
            assert store.usage().total.total == spent
            for row in store.list():
                store.delete(row.id)
