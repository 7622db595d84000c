"""The inbox, copying, pruning, redaction and verification all reach submitted work."""

import base64
from datetime import timedelta

import pytest

import turnlog
from tests.support.remains import remains
from tests.support.work import echo, history_of, outcome_of, status_of
from turnlog import Outcome, Worker
from turnlog.importers import import_paths
from turnlog.operations import copy, export, release_held_work, verify
from turnlog.storage.upgrade import is_upgraded
from turnlog.store.store import live_sessions_of

SECRET = "sk-made-up-98765"


@pytest.fixture
def backup(tmp_path):
    with turnlog.open(tmp_path / "backup.db") as opened:
        yield opened


def test_submitted_prompts_show_in_the_inbox_until_they_start(store):
    store.submit("s", "first", key="a")
    store.send("s", "a hint", key="b")
    store.submit("s", key="c")
    rows = [(row.key, row.type, row.text, row.status) for row in store.inbox("s")]
    assert rows == [
        ("a", "user/message", "first", "queued"),
        ("b", "steering/message", "a hint", "waiting"),
        ("c", "user/message", "", "queued"),
    ]
    seen = []

    def handler(turn):
        with turn.step():
            seen.append(([row.key for row in store.inbox("s")], store.withdraw("s", "a")))

    Worker(store, handler).run_one("s")
    assert seen == [(["c"], False), ([], False)]


def test_a_withdrawn_prompt_is_cancelled_and_never_runs(store):
    first, second, third = (store.submit("s", text, key=text) for text in "123")
    assert [store.withdraw("s", key) for key in "2214"] == [True, False, True, False]
    Worker(store, echo).run_one("s")
    assert [store.outcome(each).status for each in (first, second, third)] == ["cancelled", "cancelled", "completed"]
    assert history_of(store, "s") == ["3", "re: 3"]
    assert not store.submit("s", "2", key="2").new


def test_a_copy_holds_unfinished_work_until_it_is_released(store, backup):
    done = store.submit("s", "done")
    Worker(store, echo).run_one("s")
    first, second = store.submit("s", "1"), store.submit("s", "2")
    assert not copy(store, backup).failed
    with Worker(backup, echo) as worker:
        outcome_of(backup, backup.submit("new", "hi"))
        later = backup.submit("s", "3")
        worker.run_one("s")
        assert backup.cancel("s")
        worker.run_one("s")
        assert [backup.outcome(each) for each in (done, first, second, later)] == [
            Outcome("completed", "re: done"),
            Outcome("cancelled"),
            None,
            None,
        ]
        assert release_held_work(backup) == 1
        outcome_of(backup, later)
    assert history_of(backup, "s") == ["done", "re: done", "2", "re: 2", "3", "re: 3"]
    assert verify(backup).ok


def test_a_second_copy_catches_up_on_outcomes_but_spares_released_work(store, backup):
    ran, cancelled, released = store.submit("a", "1"), store.submit("b", "2"), store.submit("c", "3")
    copy(store, backup)
    Worker(store, echo).run_one("a")
    store.cancel("b")
    assert copy(store, backup).copied == 2
    assert [backup.outcome(each) for each in (ran, cancelled)] == [Outcome("completed", "re: 1"), Outcome("cancelled")]
    assert release_held_work(backup) == 1
    store.cancel("c")
    assert list(copy(store, backup).failed) == ["c"]
    assert backup.outcome(released) is None


def test_redaction_reaches_prompts_data_keys_and_errors(store):
    def fail(turn):
        raise ValueError(f"{SECRET} was refused")

    failed = store.submit("failed", "hi")
    Worker(store, fail, attempts=1).run_one("failed")
    file = {"type": "file", "mediaType": "text/plain", "data": base64.b64encode(f"key={SECRET}".encode()).decode()}
    queued = store.submit("queued", [f"use {SECRET}", file], key=f"k-{SECRET}", data={"token": SECRET})
    store.redact(SECRET)
    assert SECRET.encode() not in remains(store)
    assert store.outcome(failed).error == "ValueError: [REDACTED] was refused"
    Worker(store, echo).run_one("queued")
    assert store.outcome(queued).text == "re: use [REDACTED]"
    assert SECRET.encode() not in remains(store)


def test_a_damaged_submission_is_reported_and_fails_alone(store):
    damaged, sound = store.submit("s", "1"), store.submit("s", "2")
    with live_sessions_of(store).db.writing() as tx:
        tx.execute("UPDATE submissions SET body = ? WHERE number = 1", (b"\0" * 20,))
    assert not verify(store).ok
    assert [row.text for row in store.inbox("s")] == ["2"]
    Worker(store, echo, attempts=2).run_one("s")
    assert [store.outcome(each).status for each in (damaged, sound)] == ["failed", "completed"]


def test_disk_usage_counts_queued_prompts(store):
    store.submit("s", " ".join(str(n**3) for n in range(20_000)))
    usage = store.disk_usage()
    assert min(usage.parts["inbox"], usage.largest[0].bytes) > 50_000


def test_only_a_submit_raises_the_format_version(store):
    db = live_sessions_of(store).db
    store.create("s").close()
    store.send("s", "a hint")
    with Worker(store, echo) as worker:
        worker.run_one("s")
        assert (store.cancel("s"), store.withdraw("s", "k"), release_held_work(store)) == (False, False, 0)
        assert (status_of(store, "s"), is_upgraded(db)) == ("idle", False)
        assert outcome_of(store, store.submit("s", "hi")).status == "completed"
    assert is_upgraded(db)


def test_pruning_by_age_skips_unfinished_work(store):
    store.submit("queued", "hi")
    store.submit("finished", "hi")
    Worker(store, echo).run_one("finished")
    pruned = store.prune(older_than=timedelta(0))
    assert ([each.id for each in pruned.sessions], list(pruned.skipped)) == (["finished"], ["queued"])
    assert [each.id for each in store.prune(older_than=timedelta(0), unfinished=True).sessions] == ["queued"]
    assert verify(store).ok


def test_an_export_lists_the_queue_and_importing_it_queues_nothing(store, backup, tmp_path):
    store.submit("s", "still queued")
    exported = b"".join(export(store, "s"))
    assert b"still queued" in exported
    (tmp_path / "s.jsonl").write_bytes(exported)
    import_paths(backup, [tmp_path / "s.jsonl"])
    assert (status_of(backup, "s"), backup.inbox("s")) == ("idle", [])
