"""Someone who can write to the database, but has no key, changes and moves what is stored."""

import pytest

import turnlog
from tests.support.stores import PICTURE, log_of, picture, three_segments
from turnlog.operations import copy, salvage, verify
from turnlog.storage.encoding.codec import encode, pack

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


def test_a_plain_value_with_a_right_checksum_is_not_accepted(victim):
    forged = pack(encode([["user/message", 1, 0, {"content": [{"type": "text", "text": "forged"}]}]]))
    # The second is what the store would make of the same bytes, if a user got them in as a session's id.
    for stored in (forged, victim.store._db.cipher.encrypt_comparable(forged)):
        victim.run("UPDATE segments SET messages = ? WHERE log = {a} AND start = 0", stored)
        with pytest.raises(turnlog.CorruptLog):
            victim.store.read("a").derive_messages()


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
