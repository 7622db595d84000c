"""Someone who can write to the database, but has no key, changes and moves what is stored."""

from contextlib import nullcontext

import pytest

import turnlog
from tests.support.stores import PICTURE, log_of, picture, three_segments
from turnlog.operations import copy, salvage, verify
from turnlog.operations.datasets.choosing import Chosen, SessionFilter, family_of
from turnlog.sessions.work.claiming import claim
from turnlog.storage import logs, work_queue
from turnlog.storage.encoding.codec import encode, pack
from turnlog.storage.submissions import queue_tag
from turnlog.storage.usage_scopes import name_number
from turnlog.storage.work_list import list_work

KEY = turnlog.new_encryption_key()


class Victim:
    """A store with the sessions `a` and `b`, which have the same shape, and a fork of `a`."""

    def __init__(self, url):
        self.url = url
        with turnlog.open(url, encryption_key=KEY) as store:
            for id in "ab":
                self.ranges = three_segments(store, id)
                store.tag(id, add=[f"tag of {id}"])
            store.fork("a", id="fork").close()
            self.logs = {id: log_of(store, id) for id in ("a", "b", "fork")}
        self.store = turnlog.open(url, encryption_key=KEY)
        self.backend = self.store._db.backend

    def run(self, sql, *values):
        with self.backend.writing() as tx:
            assert tx.execute(sql.format(**self.logs), values).rowcount

    def get(self, sql):
        return self.backend.query(sql.format(**self.logs))[0][0]

    def move(self, table, column, where="1 = 1"):
        """Put b's value in the place of a's."""
        value = self.get(f"SELECT {column} FROM {table} WHERE log = {{b}} AND {where}")
        self.run(f"UPDATE {table} SET {column} = ? WHERE log = {{a}} AND {where}", value)

    def findings(self, id="a"):
        return {finding.check for finding in verify(self.store).findings if finding.session == id}

    def assert_unreadable(self, id="a"):
        with pytest.raises(turnlog.CorruptLog):
            list(self.store.read(id).events)
        assert self.findings(id)


@pytest.fixture
def victim(path):
    victim = Victim(str(path))
    with victim.store:
        yield victim


def test_any_changed_byte_of_a_segment_is_detected(victim):
    stored = victim.get("SELECT messages FROM segments WHERE log = {a} AND start = 0")
    flipped = [stored[:n] + bytes([stored[n] ^ 1]) + stored[n + 1 :] for n in [*range(20), *range(-17, -1)]]
    for changed in [*flipped, stored[:-1], stored[:9], stored + b"\0", b""]:
        victim.run("UPDATE segments SET messages = ? WHERE log = {a} AND start = 0", changed)
        with pytest.raises(turnlog.CorruptLog, match="session 'a' is damaged"):
            victim.store.read("a").derive_messages()


@pytest.mark.parametrize("part", ["others", "messages", "chunks"])
def test_events_from_another_session_are_detected(url, part):
    victim = Victim(url)
    with victim.store:
        victim.move("segments", part, "start = 0")
        victim.assert_unreadable()
        victim.assert_unreadable("fork")
        assert victim.findings("b") == set()


def test_removing_a_segments_messages_is_detected_by_every_reader(url):
    victim = Victim(url)
    with victim.store as store:
        victim.run("UPDATE segments SET messages = NULL WHERE log = {a} AND start = ?", victim.ranges[1][0])
        reads = [
            lambda: store.read("a").derive_messages(),
            lambda: store.read("fork").derive_messages(),
            lambda: store.page("a"),
            lambda: store.resume("a").derive_messages(),
        ]
        for read in reads:
            with pytest.raises(turnlog.CorruptLog):
                read()


def test_events_from_another_position_are_detected_and_the_rest_is_salvaged(victim):
    first, last = victim.ranges[1]
    earlier = victim.get("SELECT messages FROM segments WHERE log = {a} AND start = 0")
    victim.run("UPDATE segments SET messages = ? WHERE log = {a} AND start = ?", earlier, first)
    with pytest.raises(turnlog.CorruptLog):
        victim.store.read("a").derive_messages()
    with turnlog.open(":memory:") as backup:
        assert set(copy(victim.store, backup).failed) == {"a", "fork"}
    salvaged = salvage(victim.store, "a")
    assert all(first <= start <= end <= last for start, end in salvaged.lost)
    texts = [message.text for message in victim.store.read(salvaged.id).derive_messages()]
    assert [text for text in texts if text.startswith("prompt")] == ["prompt 0", "prompt 2"]


def test_events_from_the_same_place_in_another_store_with_the_same_key_are_detected(victim, tmp_path):
    other = Victim(str(tmp_path / "other.db"))
    with other.store:
        theirs = other.get("SELECT messages FROM segments WHERE log = {a} AND start = 0")
    victim.run("UPDATE segments SET messages = ? WHERE log = {a} AND start = 0", theirs)
    victim.assert_unreadable()


def test_a_plain_value_with_a_right_checksum_is_neither_read_nor_salvaged(victim):
    forged = pack(encode([["user/message", 1, 0, {"content": [{"type": "text", "text": "forged"}]}]]))
    # The second is what the store would make of the same bytes, if a user got them in as a session's id.
    for stored in (forged, victim.store._db.cipher.encrypt_comparable(forged)):
        victim.run("UPDATE segments SET messages = ? WHERE log = {a} AND start = 0", stored)
        with pytest.raises(turnlog.CorruptLog):
            victim.store.read("a").derive_messages()
        salvaged = victim.store.read(salvage(victim.store, "a", new_id=stored.hex()).id)
        texts = [message.text for message in salvaged.derive_messages()]
        assert [text for text in texts if text.startswith(("prompt", "forged"))] == ["prompt 1", "prompt 2"]


@pytest.mark.parametrize("columns", [["name"], ["name", "header"]])
def test_an_id_cannot_be_pointed_at_another_sessions_log(victim, columns):
    values = {column: victim.get(f"SELECT {column} FROM logs WHERE log = {{a}}") for column in columns}
    victim.run("UPDATE logs SET name = NULL WHERE log = {a}")
    for column, value in values.items():
        victim.run(f"UPDATE logs SET {column} = ? WHERE log = {{b}}", value)
    victim.assert_unreadable()
    store = victim.store
    for write in (store.resume, lambda id: store.send(id, "hi"), lambda id: store.submit(id, "hi")):
        with pytest.raises(turnlog.CorruptLog):
            write("a")


NOT_HEADERS = ["substr(header, 2)", "(SELECT name FROM logs WHERE log = {fork})", "'text'", "7"]


@pytest.mark.parametrize("header", NOT_HEADERS)
def test_nothing_is_sent_to_a_log_whose_header_was_replaced(victim, header):
    name = victim.get("SELECT name FROM logs WHERE log = {a}")
    victim.run("UPDATE logs SET name = NULL WHERE log = {a}")
    victim.run(f"UPDATE logs SET name = ?, header = {header} WHERE log = {{b}}", name)
    for write in (victim.store.send, victim.store.submit):
        with pytest.raises(turnlog.CorruptLog):
            write("a", "for a only")


@pytest.mark.parametrize("header", NOT_HEADERS)
def test_an_ancestor_whose_header_was_replaced_leads_to_no_other_sessions_events(victim, header):
    store = victim.store
    with store.create("parent") as session:
        for n in range(20):
            session.user(f"note {n}")
    store.fork("parent", id="mine").close()
    change = f"base = {{a}}, base_count = count, header = {header}"
    victim.run(f"UPDATE logs SET {change} WHERE log = ?", log_of(store, "parent"))
    victim.assert_unreadable("mine")
    assert store.read(salvage(store, "mine").id).derive_messages() == []


@pytest.mark.parametrize("change", ["base = {b}", "base_count = 1", "base = NULL, base_count = 0"])
def test_a_fork_cannot_be_pointed_elsewhere(victim, change):
    victim.run(f"UPDATE logs SET {change} WHERE log = {{fork}}")
    victim.assert_unreadable("fork")


def test_the_index_of_labels_cannot_give_a_session_to_another_user(victim):
    victim.store.create("theirs", labels={"user": "7"}).close()
    victim.run("UPDATE tags SET log = {a} WHERE log = ?", log_of(victim.store, "theirs"))
    assert victim.findings() == {"list"}
    for attempt in (victim.store.read, victim.store.resume):
        with pytest.raises(turnlog.SessionExists):
            attempt("a", labels={"user": "7"})
    with turnlog.open(victim.url, encryption_key=KEY) as other:
        other.resume("a", labels={"user": "42"}).close()


def test_a_blob_cannot_be_exchanged(victim):
    for id, body in (("a", PICTURE), ("b", PICTURE + b"other")):
        with victim.store.resume(id) as session:
            session.user([picture(body)])
    of = "FROM blobs WHERE hash = (SELECT hash FROM blob_refs WHERE log = {%s})"
    victim.run(f"UPDATE blobs SET body = (SELECT body {of % 'b'}) WHERE hash = (SELECT hash {of % 'a'})")
    view = victim.store.read("a")
    with pytest.raises(turnlog.CorruptLog):
        view.blob(view.derive_messages()[-1].content[0].blob)
    assert victim.findings() == {"blob"}


def test_an_inbox_entry_from_another_session_is_not_delivered(victim):
    for id in "ab":
        victim.store.send(id, f"for {id}")
    victim.move("inbox", "body")
    assert victim.findings() == {"inbox"}
    with victim.store.resume("a") as session:
        assert "for b" not in [message.text for message in session.derive_messages()]


def test_a_prompt_from_another_session_is_not_run(victim):
    submissions = [victim.store.submit(id, f"for {id}") for id in "ab"]
    victim.move("submissions", "body")
    assert victim.findings() == {"inbox"}
    turnlog.Worker(victim.store, lambda turn: None, attempts=1).run_one("a")
    assert victim.store.outcome(submissions[0]).status == "failed"
    assert "for b" not in [message.text for message in victim.store.read("a").derive_messages()]


def test_tags_and_derived_state_from_another_session_are_not_used(victim):
    victim.store.set_title("b", "the title of b")
    victim.move("tag_names", "body")
    victim.move("checkpoints", "body", "shelf = ''")
    victim.move("logs", "head")
    assert victim.findings() == {"list", "checkpoint", "head"}
    (row,) = [row for row in victim.store.list() if row.id == "a"]
    assert (row.tags, row.values.get("title")) == ((), None)
    assert victim.store.projections.snapshot("a").values["title"] == "prompt 0"


def test_a_forks_parent_cannot_be_pointed_at_another_session(url):
    victim = Victim(url)
    with victim.store as store:
        store.fork("b", id="mine").close()
        store.search("anything")
        for change in ("base = {a}, base_count = count", f"base = NULL, base_count = {victim.ranges[1][0]}"):
            victim.run(f"UPDATE logs SET {change} WHERE log = {{b}}")
            for read in (lambda: list(store.read("mine").events), lambda: store.page("mine")):
                with pytest.raises(turnlog.CorruptLog):
                    read()


@pytest.mark.parametrize("through", ["mine", "parent"])
def test_a_search_does_not_follow_a_changed_fork_pointer(victim, through):
    with victim.store.create("parent") as session:
        for n in range(20):
            session.user(f"note {n}")
    victim.store.fork("parent", id="mine", labels={"user": "7"}).close()
    assert len(victim.store.search("note", labels={"user": "7"}, limit=50)) == 20
    victim.run("UPDATE logs SET base = {a}, base_count = 20 WHERE log = ?", log_of(victim.store, through))
    assert victim.store.search("prompt", labels={"user": "7"}) == []


def test_a_new_session_cannot_be_given_the_number_and_the_events_of_another(url):
    victim = Victim(url)
    with victim.store as store:
        count = victim.get("SELECT count FROM logs WHERE log = {a}")
        victim.run("UPDATE segments SET log = 0 WHERE log = {a}")
        for table in ("logs", "segments", "tags", "checkpoints", "tag_names"):
            victim.run(f"DELETE FROM {table} WHERE log > 0")
        victim.run("SELECT setval('logs_log_seq', 1, false)" if "://" in url else "DELETE FROM sqlite_sequence")
        store.create("mine").close()
        victim.run("UPDATE segments SET log = ?", log_of(store, "mine"))
        victim.run("UPDATE logs SET count = ?", count)
        victim.assert_unreadable("mine")


def test_a_number_that_the_database_chose_by_itself_is_refused(victim):
    class Renumbering:
        def __init__(self, tx):
            self.tx = tx

        def execute(self, sql, values=()):
            return self.tx.execute(sql.replace("RETURNING log", "RETURNING log + 1"), values)

    with pytest.raises(turnlog.CorruptLog, match="number"), victim.store._db.writing() as tx:  # noqa: PT012
        row = logs.LogRow._make(tx.execute(f"SELECT {logs.COLUMNS} FROM logs").fetchone())
        header, tx.backend = logs.unpack_header(row.header), Renumbering(tx.backend)
        logs.insert(tx, row._replace(name=b"new", header=logs.pack_header(header), head=None), header)


@pytest.mark.parametrize("header", ["header", "substr(header, 2)"], ids=["sound", "damaged"])
def test_a_changed_index_shows_nothing_of_another_users_session(url, header):
    victim = Victim(url)
    with victim.store as store:
        with store.resume("b") as session, session.turn("go") as turn, turn.step() as step:
            step.tool_call_delta("call", "bash", "{}")
            step.defer(step.reply().tool_calls[0])
        store.submit("b", "more")
        store.create("mine", labels={"user": "7"}).close()
        store.tag("mine", add=["starred"])
        store.search("anything")
        victim.run("DELETE FROM tags WHERE log = {b}")
        victim.run("INSERT INTO tags SELECT {b}, tag, touched FROM tags WHERE log = ?", log_of(store, "mine"))
        victim.run(f"UPDATE logs SET header = {header} WHERE log = {{b}}")
        for wanted in ({"labels": {"user": "7"}}, {"tags": ["starred"]}):
            assert [row.id for row in store.list(**wanted)] == ["mine"]
            assert store.search("prompt", **wanted) == []
            with nullcontext() if header == "header" else pytest.raises(turnlog.CorruptLog):
                assert [view.id for (view,) in Chosen(store, SessionFilter(**wanted)).families(None)] == ["mine"]
        assert list(store.approvals(labels={"user": "7"})) == []
        assert list_work(store._db, "queued", logs.tags_of(None, None, {"user": "7"}), 10) == []


def test_a_session_cannot_be_made_another_sessions_sub_agent(victim):
    for parent in "ab":
        victim.store.create(f"child of {parent}", parent=parent, labels={"user": "42"}).close()
    theirs, ours = (log_of(victim.store, f"child of {parent}") for parent in "ba")
    victim.run("INSERT INTO tags SELECT ?, tag, touched FROM tags WHERE log = ? ON CONFLICT DO NOTHING", theirs, ours)
    assert [view.id for view in family_of(victim.store, victim.store.read("a"))] == ["a", "child of a"]


def test_exchanged_ids_show_nothing_under_the_wrong_one(victim):
    def fail(turn):
        raise RuntimeError("for b only")

    store = victim.store
    with store.resume("b") as session:
        session.append("session/title", {"title": "the title of b"})
    store.submit("b", "unusual", key="k")
    turnlog.Worker(store, fail, attempts=1).run_one("b")
    store.search("anything")
    names = {id: victim.get(f"SELECT name FROM logs WHERE log = {{{id}}}") for id in "ab"}
    victim.run("UPDATE logs SET name = NULL WHERE log IN ({a}, {b})")
    victim.run("UPDATE logs SET name = ? WHERE log = {a}", names["b"])
    victim.run("UPDATE logs SET name = ? WHERE log = {b}", names["a"])
    for _ in ("sound", "damaged"):
        assert {row.values.get("title") for row in store.list() if row.id == "a"} - {None} == {"prompt 0"}
        assert "a" not in [hit.session_id for hit in store.search("unusual")]
        with pytest.raises(turnlog.CorruptLog):
            store.outcome(turnlog.Submission("a", "k"))
        victim.run("UPDATE logs SET header = substr(header, 2) WHERE log = {b}")


def test_a_session_with_a_damaged_header_can_be_deleted(victim):
    victim.run("UPDATE logs SET header = substr(header, 2) WHERE log = {b}")
    victim.store.delete("b")
    assert verify(victim.store).ok


@pytest.mark.parametrize("header", ["header", "substr(header, 2)"], ids=["sound", "damaged"])
def test_salvage_does_not_give_one_sessions_events_the_id_of_another(victim, header):
    name = victim.get("SELECT name FROM logs WHERE log = {a}")
    victim.run("UPDATE logs SET name = NULL WHERE log = {a}")
    victim.run(f"UPDATE logs SET name = ?, header = {header} WHERE log = {{b}}", name)
    for labels in (None, {"user": "42"}):
        with pytest.raises(turnlog.CorruptLog, match="nothing else proves whose"):
            salvage(victim.store, "a", labels=labels)
    assert len(victim.store.list()) == 2


@pytest.fixture
def users(url):
    """A store in which the sessions `a` and `b` are those of two users, who have spent 1 token and 100."""
    victim = Victim(url)
    with victim.store as store:
        store.prune(labels={"user": "42"})
        for id, other, tokens in (("a", "b", 1), ("b", "a", 100)):
            with store.create(id, labels={"user": id, "reviewer": other}) as session:
                session.record_usage(turnlog.Usage(tokens, 0), model="m")
            victim.logs[id] = log_of(store, id)
        yield victim


def exchange_index_rows(victim):
    victim.run("UPDATE tags SET log = -log")
    victim.run("UPDATE tags SET log = log + {a} + {b}")


def test_a_changed_index_does_not_prune_another_users_session(users):
    exchange_index_rows(users)
    for options in ({"dry_run": True}, {"chunks": True}, {}):
        pruned = users.store.prune(labels={"user": "a"}, **options)
        assert (pruned.sessions, list(pruned.skipped)) == ((), ["b"])
    assert len(users.store.list()) == 2


def test_a_changed_index_neither_erases_another_users_session_nor_hides_ones_own(users):
    exchange_index_rows(users)
    plan = users.store.erase({"user": "a"}, dry_run=True)
    with pytest.raises(turnlog.ErasureIncomplete, match="'b' is in the index") as raised:
        users.store.erase({"user": "a"})
    for report in (plan, raised.value.report):
        assert ([session.id for session in report.sessions], list(report.skipped)) == (["a"], ["b"])
    assert [row.id for row in users.store.list()] == ["b"]


def test_an_erasure_reports_a_session_that_cannot_be_shown_to_be_the_users(users):
    users.run("UPDATE logs SET header = substr(header, 2) WHERE log = {a}")
    with pytest.raises(turnlog.ErasureIncomplete, match="Delete it by its id"):
        users.store.erase({"user": "a"})
    users.store.delete("a")
    assert users.store.erase({"user": "a"}).sessions == ()


def give_scopes_of_b_to_a(victim):
    cipher = victim.store._db.cipher
    tags = [cipher.encrypt_comparable(logs.tag_of("label", "user", user)) for user in "ab"]
    victim.run("UPDATE usage_scopes SET tag = ? WHERE tag = ?", *tags)


def exchange_names_of_labels(victim):
    names = [name_number(victim.store._db, name) for name in ("user", "reviewer")]
    victim.run("UPDATE usage_scopes SET name = 1 WHERE name = ?", names[0])
    victim.run("UPDATE usage_scopes SET name = ? WHERE name = ?", *names)
    victim.run("UPDATE usage_scopes SET name = ? WHERE name = 1", names[1])


def spent(store, by="label:user", **labels):
    return {key: tokens.total for key, tokens in store.usage(by=by, labels=labels).groups.items()}


@pytest.mark.parametrize("change", [exchange_index_rows, give_scopes_of_b_to_a, exchange_names_of_labels])
def test_a_changed_index_does_not_count_tokens_for_another_user(users, change, caplog):
    store = users.store
    assert (spent(store), caplog.text) == ({"(none)": 1980, "a": 1, "b": 100}, "")
    change(users)
    assert spent(store) == {"(none)": 1980, "a": 1, "b": 100}
    assert "the index of labels does not match" in caplog.text
    assert spent(store, ["label:reviewer", "label:user"]) == {("(none)",) * 2: 1980, ("b", "a"): 1, ("a", "b"): 100}
    assert spent(store, "model", user="a", reviewer="a") == {}


def test_a_changed_index_does_not_move_later_spending_or_a_deletion_to_another_user(users):
    store = users.store
    store.usage()
    give_scopes_of_b_to_a(users)
    with store.resume("b") as session:
        session.record_usage(turnlog.Usage(5, 0), model="m")
    assert (spent(store, "model", user="a"), spent(store, "model", user="b")) == ({"m": 1}, {"m": 105})
    store.delete("b")
    assert spent(store, "model", user="a") == {"m": 1}


def test_a_damaged_id_does_not_stop_the_queue(victim):
    store, queue = victim.store, queue_tag("default")
    for id in "ab":
        store.submit(id, "hi")
    victim.run("UPDATE logs SET name = ? WHERE log = {a}", b"\x03" + b"\xff" * 17)
    candidates = work_queue.runnable(store._db, queue, 10)
    assert len(candidates) == 2
    assert [each.session.id for each in claim(store._live_sessions, candidates, 1, queue)] == ["b"]


def test_an_emptied_prompt_is_not_run(victim):
    submission, ran = victim.store.submit("a", "hi"), []
    victim.run("UPDATE submissions SET body = NULL")
    assert victim.findings() == {"inbox"}
    turnlog.Worker(victim.store, ran.append, attempts=1).run_one("a")
    assert (victim.store.outcome(submission).status, ran) == ("failed", [])


@pytest.mark.parametrize("key", [KEY, False], ids=["with the key", "without"])
def test_a_store_that_has_lost_its_data_key_is_not_taken_for_a_plain_one(url, key):
    victim = Victim(url)
    with victim.store:
        victim.run("DELETE FROM settings WHERE name = 'encryption'")
    with pytest.raises(turnlog.CorruptLog, match=r"data key .* is missing"):
        turnlog.open(url, encryption_key=key)
