"""Titles, tags and a view's status, in every state that a session can be in."""

import asyncio
import signal

import pytest

import turnlog
from tests.support.children import Child, tell
from turnlog import ToolCall
from turnlog.importers import import_paths
from turnlog.operations import copy, export_file, salvage, verify
from turnlog.storage.upgrade import is_upgraded


def titles(store, id="s"):
    """Return the distinct titles that the ways of reading one give."""
    (row,) = [row for row in store.list() if row.id == id]
    snapshots = map(store.projections.snapshot, [id, store.read(id), *store.read_many([row])])
    return {row.values["title"], *(snapshot.values["title"] for snapshot in snapshots)}


def logged_titles(store):
    return [event.data["title"] for event in store.read("s").events.select("session/title")]


def tagged(store, *tags):
    return [row.id for row in store.list(tags=tags)]


def kill_in_a_turn(path, prompt):
    def work():
        with turnlog.open(path) as store, store.open_session("s") as session, session.turn(prompt):
            session.flush()
            tell("in a turn")
            signal.pause()

    with Child(work) as child:
        child.hear()
        child.kill()


def test_a_killed_session_is_renamed_and_nothing_else_about_it_changes(store, path):
    kill_in_a_turn(path, "first prompt")
    store.send("s", "waiting")
    before, closers = store.list()[0], store.read("s").closers
    store.set_title("s", "Renamed")
    after = store.list()[0]
    assert (titles(store), logged_titles(store)) == ({"Renamed"}, ["Renamed"])
    assert (after.status, after.updated_at, len(store.inbox("s"))) == ("interrupted", before.updated_at, 1)
    assert [event.time for event in store.read("s").closers] == [event.time for event in closers]
    store.set_title("s", "")
    assert titles(store) == {"first prompt"}
    assert verify(store).ok
    assert not is_upgraded(store._db)


def test_a_title_shows_at_once_while_another_store_runs_the_session(url):
    with turnlog.open(url) as owner, turnlog.open(url) as other:
        with owner.create("s") as session, session.turn("first prompt") as turn:
            with turn.step():
                for title in ("One", "Two"):
                    other.set_title("s", title)
                    session.append("app/note", {})
                    session.flush()
                    assert titles(other) == titles(owner) == {title}
                assert other.inbox("s") == []
            with turn.step():
                assert (titles(other), logged_titles(other)) == ({"Two"}, ["Two"])
                other.set_title("s", "In the last step")
        assert (titles(other), logged_titles(other)) == ({"In the last step"}, ["Two", "In the last step"])


def test_the_owners_own_title_replaces_one_that_waits(url):
    with turnlog.open(url) as owner, turnlog.open(url) as other:
        with owner.create("s") as session, session.turn("hi") as turn:
            other.set_title("s", "Older")
            session.flush()
            owner.set_title("s", "Newer")
            assert titles(other) == {"Newer"}
            with turn.step():
                pass
        assert logged_titles(other) == ["Newer"]


def test_a_listener_can_rename_its_own_session(store):
    store.on("session/event", lambda session, event: event.type == "user/message" and store.set_title("s", "Auto"))
    with store.create("s") as session:
        session.user("hi")
        assert titles(store) == {"Auto"}
    assert logged_titles(store) == ["Auto"]


def test_a_title_reaches_a_session_that_0_1_0_runs(url, old_release):
    with turnlog.open(url) as store:
        old_release.run(f"store = turnlog.open({url!r}); session = store.create('s')")
        store.set_title("s", "Renamed")
        assert titles(store) == {"Renamed"}
        old_release.run("with session.turn('hi') as turn, turn.step(): pass")
        assert (titles(store), logged_titles(store)) == ({"Renamed"}, ["Renamed"])


def test_tags_show_at_once_and_keep_the_lists_order_while_a_session_runs(url):
    with turnlog.open(url) as owner, turnlog.open(url) as other:
        assert tagged(other, "starred") == []
        with owner.create("s", created_at=1) as session:
            owner.create("later", labels={"starred": "yes"}).close()
            assert other.tag("s", add=["work", "starred", "work"]) == ("starred", "work")
            other.tag("later", add=["starred"])
            assert (tagged(other, "starred"), tagged(other, "work", "starred")) == (["later", "s"], ["s"])
            session.user("now I am the latest")
        assert tagged(other, "starred") == ["s", "later"]
        assert other.list()[0].tags == other.read("s").tags == ("starred", "work")
        assert asyncio.run(other.atag("s", remove=["starred", "absent"])) == ("work",)
        assert tagged(other, "starred") == ["later"]
        assert other.fork("s").id not in tagged(other, "work")
        assert verify(other).findings == ()
        other.delete("s")
        other.create("s").close()
        assert (tagged(other, "work"), other.read("s").tags, verify(other).findings) == ([], (), ())


@pytest.mark.parametrize("add", ["starred", [""], [1], ["x" * 257], map(str, range(65)), None, ["both"]])
def test_bad_tags_change_nothing(store, add):
    store.create("s").close()
    with pytest.raises(turnlog.InvalidInput):
        store.tag("s", add=add, remove=["both"])
    assert store.read("s").tags == ()


def test_redaction_removes_a_tag_that_holds_the_secret_and_keeps_the_others(url):
    secret = "sk-live-0123456789abcdef"
    with turnlog.open(url) as store:
        store.create("s", labels={"key": secret}).close()
        store.tag("s", add=["work", f"key {secret}"])
        store.redact(secret)
        assert (store.read("s").tags, tagged(store, "work"), tagged(store, f"key {secret}")) == (("work",), ["s"], [])
        assert verify(store).findings == ()


def test_a_copy_follows_changes_of_tags(url, tmp_path):
    with turnlog.open(tmp_path / "source.db") as source, turnlog.open(url) as dest:
        source.create("s").close()
        for change, expected in [({}, ()), ({"add": ["work"]}, ("work",)), ({"remove": ["work"]}, ())]:
            source.tag("s", **change)
            copy(source, dest)
            assert (dest.read("s").tags, len(tagged(dest, "work"))) == (expected, len(expected))
            assert verify(dest).findings == ()


def test_tags_come_back_from_an_export_but_a_second_import_leaves_them_alone(store, tmp_path):
    store.create("s").close()
    store.tag("s", add=["starred", "work"])
    export_file(store, "s", tmp_path / "s.jsonl")
    with turnlog.open(":memory:") as other:
        import_paths(other, tmp_path / "s.jsonl")
        assert other.tag("s", remove=["work"]) == ("starred",)
        import_paths(other, tmp_path / "s.jsonl")
        assert other.read("s").tags == ("starred",)


def test_a_view_has_the_status_that_the_list_shows(store, path):
    def status():
        assert store.read("s").status == store.list()[0].status
        return store.read("s").status

    session = store.create("s")
    assert status() == "idle"
    with session.turn("hi") as turn, turn.step() as step:
        assert status() == "running"
        step.defer(step.reply(content=[ToolCall("c", "refund", "{}")]).tool_calls[0])
    assert status() == "suspended"
    assert [store.read("s", at=at).status for at in (-1, 1)] == ["idle", "interrupted"]
    session.close()
    kill_in_a_turn(path, "never mind")
    assert status() == "interrupted"
    store.submit("s", "carry on")
    assert status() == "queued"


def test_a_title_that_waits_for_the_owner_reaches_a_fork_and_a_salvage(url):
    with turnlog.open(url) as owner, turnlog.open(url) as other, owner.create("s") as session:
        session.user("first prompt")
        session.user("second prompt")
        session.flush()
        other.set_title("s", "Renamed")
        other.tag("s", add=["starred"])
        other.fork("s", id="fork").close()
        other.fork("s", at=0, id="earlier").close()
        salvage(other, "s", new_id="new")
        assert [titles(other, id) for id in ("fork", "new", "earlier")] == [{"Renamed"}, {"Renamed"}, {"first prompt"}]
        assert set(tagged(other, "starred")) == {"s", "new"}
        assert verify(other).findings == ()


def test_a_message_for_a_turn_that_crashed_is_undelivered_before_any_repair(store, path):
    kill_in_a_turn(path, "go")
    store.send("s", "tied", turn="running")
    store.send("s", "for any turn")
    assert [row.status for row in store.inbox("s")] == ["undelivered", "waiting"]


def test_a_title_that_waits_for_the_owner_comes_back_from_an_export(store, path, tmp_path):
    with turnlog.open(path) as owner, owner.create("s") as session:
        session.user("first prompt")
        session.flush()
        store.set_title("s", "Renamed")
        export_file(store, "s", tmp_path / "s.jsonl")
    with turnlog.open(":memory:") as other:
        for _ in range(2):
            import_paths(other, tmp_path / "s.jsonl")
            assert (len(other.list()), logged_titles(other)) == (1, ["Renamed"])
