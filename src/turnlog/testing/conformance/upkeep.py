"""These tests check the calls and operations that work on a whole store."""

from datetime import timedelta

from ...log.event_types import Usage
from ...operations import copy, export, salvage, verify
from ...sessions.ownership.bulk_import import NewSession
from ...storage.backends.sqlite.database import MemoryDatabase
from ...storage.database import Database
from ...store.store import SessionStore
from ...store.submit import Outcome
from ...worker.worker import Worker
from .clients import Clients, play_turn, texts

_SECRET = "sk-made-up-1234"


def _fill(store: SessionStore) -> None:
    """Store two sessions and a fork of the one that holds the secret, and have search index them."""
    for id, prompt in (("plain", "about walruses"), ("leaky", f"the key is {_SECRET}")):
        with store.create(id, labels={"kind": id}) as session:
            play_turn(session, prompt, "a long result " * 10_000)
    store.fork("leaky", id="fork").close()
    assert _found(store, "walruses") == {"plain"}


def _found(store: SessionStore, query: str) -> set[str]:
    return {hit.session_id for hit in store.search(query)}


def _histories(store: SessionStore) -> dict[str, list[str]]:
    return {row.id: texts(store.read(row.id).derive_messages()) for row in store.list()}


class UpkeepTests(Clients):
    def test_redaction_reaches_histories_the_inbox_and_search(self, store: SessionStore) -> None:
        _fill(store)
        store.send("plain", f"waiting with {_SECRET}")
        store.redact(_SECRET)
        store.resume("plain").close()
        assert not [id for id in ("plain", "leaky", "fork") if _SECRET.encode() in b"".join(export(store, id))]
        assert (_found(store, _SECRET), _found(store, "walruses")) == (set(), {"plain"})
        assert verify(store).ok

    def test_pruning_removes_what_it_is_asked_to_and_no_more(self, store: SessionStore) -> None:
        _fill(store)
        histories = _histories(store)
        store.prune(ids=list(histories), chunks=True)
        store.prune(older_than=timedelta(days=1))
        assert _histories(store) == histories
        for id in ("leaky", "plain", "fork"):
            store.prune(ids=[id])
            del histories[id]
            assert _histories(store) == histories
            assert _found(store, "answer") <= set(histories)
            assert verify(store).ok

    def test_a_store_is_measured(self, store: SessionStore) -> None:
        empty = store.disk_usage().total
        _fill(store)
        with store.create("large") as session, session.turn("count") as turn, turn.step() as step:
            step.text_delta(" ".join(str(n**3) for n in range(30_000)))
            step.reply(Usage(input_tokens=7, output_tokens=3))
        assert store.disk_usage().total > empty
        assert store.usage(by="model").total.output_tokens == 3
        store.set_billing_labels(["tenant"])
        with store.create("billed", labels={"tenant": "acme"}) as session:
            session.record_usage(Usage(output_tokens=5), model="small")
        store.delete("billed")
        assert store.usage(by=["day", "label:tenant"], labels={"tenant": "acme"}).total.output_tokens == 5

    def test_a_store_is_copied_out_and_mirrored_back(self, store: SessionStore) -> None:
        _fill(store)
        with SessionStore(MemoryDatabase(timeout=30)) as backup:
            assert not copy(store, backup).failed
            assert _histories(backup) == _histories(store)
            store.prune(ids=list(_histories(store)))
            assert not copy(backup, store).failed
            backup.redact(_SECRET)
            backup.delete("plain")
            assert not copy(backup, store, mirror=True).failed
            assert _histories(store) == _histories(backup)
        assert verify(store).ok

    def test_submitted_work_is_redacted_run_and_deleted(self, db: Database, store: SessionStore) -> None:
        first, second = store.submit("s", f"the key is {_SECRET}", data=_SECRET), store.submit("s", "again")
        assert [row.id for row in store.list(status="queued")] == ["s"]
        store.redact(_SECRET)
        seen: list[object] = []
        with Worker(store, lambda turn: seen.append(turn.data)):
            assert [store.outcome(each, wait=60) for each in (first, second)] == [Outcome("completed")] * 2
        assert (seen, _histories(store)["s"]) == (["[REDACTED]", None], ["the key is [REDACTED]", "again"])
        store.delete("s")
        assert not db.query("SELECT 1 FROM submissions")

    def test_titles_tags_and_withdrawals_reach_a_live_session(self, db: Database, store: SessionStore) -> None:
        with store.create("s") as session:
            store.set_title("s", "Walruses")
            store.tag("s", add=["starred"])
            store.send("s", "never mind", key="k")
            assert store.withdraw("s", "k")
            play_turn(session)
        assert [(row.values["title"], row.tags) for row in store.list(tags=["starred"])] == [("Walruses", ("starred",))]
        assert "never mind" not in "".join(_histories(store)["s"])
        assert not verify(store).findings
        store.delete("s")
        assert not db.query("SELECT 1 FROM tag_names")

    def test_a_session_is_salvaged(self, store: SessionStore) -> None:
        _fill(store)
        salvage(store, "fork", new_id="saved")
        histories = _histories(store)
        assert histories["saved"] == histories["fork"]

    def test_a_session_is_imported_once(self, store: SessionStore) -> None:
        with SessionStore(MemoryDatabase(timeout=30)) as source, source.create("s") as session:
            play_turn(session)
            new = NewSession(session.header, list(session.events))
        assert [store.import_sessions([new])[0].status for _ in range(2)] == ["created", "exists"]
        assert _histories(store)["s"][-1] == "answer"
