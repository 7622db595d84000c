"""Erasing a user. All that is theirs holds `MARK`, their label and their sessions' ids included."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnlog
from tests.support.cli import cli
from tests.support.remains import remains
from tests.support.server import eventually, process, writer
from turnlog.plugins import JsonlPlugin
from turnlog.storage import shared_writes
from turnlog.store import erase

MARK = "quokka"
ANN, BOB = {"user": MARK}, {"user": "bob"}

WORKER = """
import sys, time, turnlog
from turnlog.plugins import JsonlPlugin

def agent(turn):
    prompt = turn.session.derive_messages()[-1].text
    with turn.step() as step:
        (call,) = step.reply(content=[turnlog.ToolCall("c", "research", "{}")]).tool_calls
        with step.tool(call) as run, run.child() as child, child.turn(prompt) as inner, inner.step() as thinking:
            child.flush()
            print("running", flush=True)
            while "stubborn" in prompt:
                time.sleep(1)
            while True:
                thinking.text_delta(prompt)
                time.sleep(0.01)

store = turnlog.open(sys.argv[1])
with JsonlPlugin(store, sys.argv[2]), turnlog.Worker(store, agent):
    sys.stdin.read()
"""


@pytest.fixture
def store(url, monkeypatch):
    monkeypatch.setattr(erase, "_GRACE", 0.05)
    with turnlog.open(url) as opened:
        yield opened


def chat(store, id, labels, text):
    """Log a turn with an image, which leaves a call waiting for approval."""
    prompt = [text, turnlog.Image.from_bytes(f"{text} picture".encode(), "image/png")]
    with store.create(id, labels=labels) as session, session.turn(prompt) as turn, turn.step() as step:
        call = turnlog.ToolCall("c", "refund", json.dumps({"to": text}))
        step.defer(step.reply(turnlog.Usage(input_tokens=7), content=[call], model="small").tool_calls[0], note=text)


def ids(store):
    return sorted(row.id for row in store.list())


def test_a_user_is_erased_while_workers_and_writers_have_their_sessions(url, store, tmp_path):
    folder = tmp_path / "mirrors"
    with JsonlPlugin(store, folder), process("-c", WORKER, url, folder) as worker:
        chat(store, "bob's", BOB, "bob's words")
        chat(store, f"{MARK}-waiting", ANN, MARK)
        store.fork(f"{MARK}-waiting", id=f"{MARK}-fork").close()
        store.send(f"{MARK}-fork", MARK)
        store.tag(f"{MARK}-fork", add=[MARK])
        here = store.create(f"{MARK}-here", labels=ANN)
        here.user(MARK)
        for _ in range(3):
            store.submit(f"{MARK}-running", MARK, labels=ANN, data=MARK)
        assert worker.stdout.readline() == "running\n"
        store.create(f"{MARK}-elsewhere", labels=ANN).close()
        assert store.search(MARK)

        with writer(url, f"{MARK}-elsewhere") as run:
            run(f"session.user({MARK!r})")
            erased = store.erase(ANN, wait=60)
            run("import contextlib; lost = session; session = turnlog.open(':memory:').create()")
            run(f"with contextlib.suppress(turnlog.OwnershipLost): lost.user({MARK!r}); lost.close()")
        with pytest.raises(turnlog.OwnershipLost, match="erased"):
            here.user(MARK)
        here.close()

        assert (len(erased.sessions), ids(store), store.live()) == (6, ["bob's"], [])
        assert MARK.encode() not in remains(store)
        assert [MARK in file.read_text() for file in folder.glob("*.jsonl")] == [False]
        assert [file for file in folder.rglob("*") if MARK in file.name] == []
        assert [row.session_id for row in store.approvals()] == ["bob's"]
        assert store.usage().total.input_tokens == 14
        store.submit("bob's next", "bob again", labels=BOB)
        assert worker.stdout.readline() == "running\n"


def test_a_turn_that_does_not_stop_is_reported_until_it_has_ended(url, store, tmp_path):
    chat(store, "idle", ANN, MARK)
    with process("-c", WORKER, url, tmp_path / "mirrors") as worker:
        first, second = (store.submit("stuck", f"stubborn {MARK}", labels=ANN) for _ in range(2))
        assert worker.stdout.readline() == "running\n"
        with pytest.raises(turnlog.ErasureIncomplete, match="still runs") as raised:
            store.erase(ANN, wait=0.1)
        report = raised.value.report
        assert ([each.id for each in report.sessions], sorted(report.skipped)) == (["idle"], ids(store))
        assert (store.outcome(first), store.outcome(second).status) == (None, "cancelled")
        worker.kill()
    if not url.startswith("postgres"):  # There, a killed owner seems alive until its lease ends.
        eventually(lambda: store.read("stuck").status != "running")
        with pytest.raises(turnlog.ErasureIncomplete, match="plugin's copy"):
            store.erase(ANN)
        assert "plugin's copy" in cli(url, "erase", f"--label=user={MARK}", "--yes", status=1).stderr
        cli(url, "erase", f"--label=user={MARK}", "--yes", "--jsonl", tmp_path / "mirrors")
        assert (ids(store), list((tmp_path / "mirrors").glob("*.jsonl"))) == ([], [])


def test_what_arrives_during_an_erasure_is_erased_or_reported(store):
    def submit_again(id):
        if prompts:
            store.submit(id, prompts.pop(), labels=ANN)

    chat(store, "s", ANN, MARK)
    prompts = [MARK] * 4
    with store.on("session/deleted", submit_again):
        with pytest.raises(turnlog.ErasureIncomplete, match="during the erasure"):
            store.erase(ANN, wait=0)
        assert len(asyncio.run(store.aerase(ANN)).sessions) == 4
    assert MARK.encode() not in remains(store)


def test_a_fork_that_another_user_has_is_reported_every_time_and_never_removed(store):
    chat(store, "ann's", ANN, MARK)
    store.fork("ann's", id="between").close()
    store.fork("between", id="bob's", labels=BOB).close()
    store.delete("between")
    assert list(store.erase(ANN, dry_run=True).skipped) == ["ann's"]
    for _ in range(2):
        with pytest.raises(turnlog.ErasureIncomplete, match="bob's"):
            store.erase(ANN)
    store.delete("bob's")
    store.erase(ANN)
    assert MARK.encode() not in remains(store)


def test_a_child_with_no_labels_goes_too_unless_its_parent_was_an_earlier_session(store):
    store.create("orphan", parent="s", created_at=1).close()
    store.create("child", parent="s", created_at=3).close()  # As turnlog 0.1 made them, without the parent's labels.
    store.create("s", labels=ANN, created_at=2).close()
    store.create("bob's", parent="s", labels=BOB).close()
    store.erase(ANN)
    assert ids(store) == ["bob's", "orphan"]


@pytest.mark.parametrize("labels", [{}, None, {"user": None}])
def test_a_failed_lookup_erases_nobody(labels):
    with turnlog.open(":memory:") as store, pytest.raises(turnlog.InvalidInput):
        store.erase(labels)


def test_the_command_asks_first(tmp_path):
    path = tmp_path / "store.db"
    with turnlog.open(path) as store:
        chat(store, "s", ANN, MARK)
        assert "Would remove 1 session" in cli(path, "erase", f"--label=user={MARK}", "--dry-run").stdout
        cli(path, "erase", f"--label=user={MARK}", input="n\n", status=1)
        assert ids(store) == ["s"]
        assert "Removed 1 session" in cli(path, "erase", f"--label=user={MARK}", input="y\n").stdout
        assert ids(store) == []


def test_a_plugin_removes_its_file_when_it_closes_a_session_that_another_store_erased(url, store, tmp_path):
    with turnlog.open(url) as other, JsonlPlugin(other, tmp_path / "mirrors") as plugin:
        session = other.create("s", labels=ANN)
        session.user(MARK)
        session.flush()
        with pytest.raises(turnlog.ErasureIncomplete, match="plugin's copy"):
            store.erase(ANN)
        with pytest.raises(turnlog.OwnershipLost):
            session.close()
        assert not plugin.path("s").exists()
    store.erase(ANN)


def test_what_arrives_while_the_free_space_is_cleaned_is_erased_too(store, monkeypatch):
    def reclaim_and_submit(db):
        reclaim(db)
        if prompts:
            store.submit("late", prompts.pop(), labels=ANN)

    reclaim, prompts = erase.disk_space.reclaim, [MARK]
    monkeypatch.setattr(erase.disk_space, "reclaim", reclaim_and_submit)
    assert [each.id for each in store.erase(ANN).sessions] == ["late"]
    assert MARK.encode() not in remains(store)


def test_a_commit_that_is_under_way_as_its_session_is_erased_ends_cleanly(store, monkeypatch):
    def write_slowly(db, writes):
        write(db, writes)
        written.set()
        time.sleep(0.2)

    def delete_and_commit(db, groups):
        changed = delete(db, groups)
        session.user("too late")
        flushes.append(pool.submit(session.flush))
        written.wait(10)
        return changed

    session, written, flushes = store.create("s", labels=ANN), threading.Event(), []
    write, delete = shared_writes.write, erase.delete_unchanged
    monkeypatch.setattr(shared_writes, "write", write_slowly)
    monkeypatch.setattr(erase, "delete_unchanged", delete_and_commit)
    with ThreadPoolExecutor(1) as pool:
        store.erase(ANN, wait=0)
    assert [type(flush.exception()) for flush in flushes] == [turnlog.OwnershipLost]
