import asyncio
import random
import signal

import pytest

import turnlog
from tests.support.children import Child, tell
from tests.support.cli import cli, cli_json
from tests.support.random_sessions import random_activity
from tests.support.sessions import play_turn, texts
from tests.support.stores import contents, damage, facts, picture, populate, query, register, three_segments
from turnlog.operations import acopy, copy, verify

SECRET = "sk-made-up-0123456789"


@pytest.fixture
def source(url):
    with turnlog.open(url) as opened:
        yield opened


@pytest.fixture(params=["sqlite", "postgresql"], ids=lambda name: f"to {name}")
def dest(request, tmp_path):
    on_disk = request.param == "sqlite"
    with turnlog.open(tmp_path / "dest.db" if on_disk else request.getfixturevalue("cluster").new_url()) as opened:
        yield opened


@pytest.fixture
def backup(tmp_path):
    with turnlog.open(tmp_path / "backup.db") as opened:
        yield opened


def held(store):
    """How many logs, events and blobs are stored, which sharing keeps down."""
    counts = ("count(*) FROM logs", "sum(stop - start) FROM segments", "count(*) FROM blobs")
    return [query(store, f"SELECT {count}")[0][0] for count in counts]


def assert_same(source, dest):
    assert contents(dest) == contents(source)
    assert held(dest) == held(source)
    assert verify(dest).ok


def say(store, id, *prompts):
    with store.open_session(id) as session:
        for prompt in prompts:
            session.user(prompt)


def said(store, id):
    return texts(store.read(id).derive_messages())


def test_everything_moves_between_backends_and_forks_stay_shared(source, dest):
    populate(source)
    register(dest)
    assert copy(source, dest).copied == 8
    assert list(contents(dest)) == list(contents(source))
    assert [row.id for row in dest.list(status="interrupted")] == ["interrupted"]
    source.resume("interrupted").close()
    assert copy(source, dest).copied == 1
    assert_same(source, dest)
    again = copy(source, dest)
    assert (again.copied, again.unchanged) == (0, 8)
    assert [row.id for row in dest.list(labels={"user": "42"}, parent="long")] == ["long/mid-turn"]
    assert not dest.send("suspended", "again", key="first")
    assert "waiting" in dest.resume("suspended").derive_messages()[-1].text


def test_a_second_run_follows_growth_merges_redaction_and_deletion(source, dest):
    with source.create("parent") as session:
        play_turn(session, f"use {SECRET}")
        session.user([picture()])
        source.fork(session, id="child").close()
        session.user([picture(b"only the parent's")])
    say(source, "reused", "old")
    with source.create("growing") as session:
        play_turn(session)
        copy(source, dest)
        for _ in range(8):
            play_turn(session, result="x" * 50_000)
    copy(source, dest)
    assert_same(source, dest)
    source.redact(SECRET)
    copy(source, dest)
    assert_same(source, dest)
    source.delete("parent")
    source.delete("reused")
    say(source, "reused", "new")
    assert set(copy(source, dest, mirror=True).deleted) == {"parent", "reused"}
    assert_same(source, dest)


@pytest.mark.parametrize("seed", range(6))
def test_a_mirror_equals_its_source_whatever_happened_between_runs(seed):
    rng = random.Random(seed)
    with turnlog.open(":memory:") as source, turnlog.open(":memory:") as dest:
        for _ in range(40):
            ids, id, roll = sorted(row.id for row in source.list()), rng.choice("abcdef"), rng.random()
            if id not in ids and ids and roll < 0.8:
                parent = rng.choice(ids)
                source.fork(parent, at=rng.randrange(-1, source.read(parent).seq), id=id).close()
            elif id in ids and roll < 0.3:
                source.delete(id)
            elif roll < 0.4:
                source.redact(SECRET)
            else:
                with source.open_session(id) as session:
                    random_activity(session, rng)
                    session.user([SECRET, picture(rng.randbytes(1))])
            if rng.random() < 0.3:
                mirror = rng.random() < 0.6
                copied = copy(source, dest, mirror=mirror)
                assert set(copied.failed) <= set(copied.kept)
                if mirror:
                    assert_same(source, dest)
                for row in source.list():
                    assert row.id in copied.failed or facts(dest, row.id) == facts(source, row.id)


def test_a_redacted_secret_leaves_the_backups_files(store, backup, tmp_path):
    say(store, "s", SECRET)
    copy(store, backup)
    assert backup.search(SECRET)
    assert SECRET.encode() in (tmp_path / "backup.db-wal").read_bytes()
    store.redact(SECRET)
    copy(store, backup)
    assert not (tmp_path / "backup.db-wal").read_bytes().count(SECRET.encode())
    backup.close()
    assert not any(SECRET.encode() in file.read_bytes() for file in tmp_path.glob("backup.db*"))


def test_nothing_is_deleted_from_a_backup_unasked(store, backup):
    say(store, "gone", "precious")
    say(store, "reused", "old")
    say(backup, "foreign", "theirs")
    copy(store, backup)
    store.delete("gone")
    store.delete("reused")
    say(store, "reused", "new")
    say(store, "foreign", "ours")
    store.fork("foreign", id="fork").close()
    copied = copy(store, backup)
    assert (copied.kept, set(copied.failed)) == (("gone", "reused"), {"reused", "foreign"})
    assert [said(backup, id) for id in ("gone", "reused", "fork")] == [["precious"], ["old"], ["ours"]]
    assert set(copy(store, backup, mirror=True).failed) == {"foreign"}
    assert {row.id: said(backup, row.id) for row in backup.list()} == {
        "reused": ["new"],
        "foreign": ["theirs"],
        "fork": ["ours"],
    }


def test_a_mirror_deletes_nothing_that_came_from_another_source(store, backup, tmp_path):
    say(store, "a", "one")
    copy(store, backup)
    with turnlog.open(tmp_path / "other.db") as other:
        say(other, "b", "two")
        copy(other, backup, mirror=True)
    assert {row.id for row in backup.list()} == {"a", "b"}


def test_a_session_that_went_on_in_the_destination_is_overwritten_only_if_asked(store, backup):
    say(store, "s", "shared")
    copy(store, backup)
    say(backup, "s", "there")
    assert copy(store, backup).unchanged == 1
    say(store, "s", "here")
    assert "has changes in the destination" in copy(store, backup).failed["s"]
    with backup.resume("s"):
        assert "open for writing" in copy(store, backup, mirror=True).failed["s"]
    assert said(backup, "s") == ["shared", "there"]
    copy(store, backup, mirror=True)
    assert_same(store, backup)


@pytest.mark.parametrize("since", [["other"], ["other", "way"]])
def test_a_source_restored_from_an_older_file_is_not_spliced_onto_its_backup(path, backup, since):
    with turnlog.open(path) as store:
        say(store, "s", "shared")
    older = path.read_bytes()
    with turnlog.open(path) as store:
        say(store, "s", "newer")
        copy(store, backup)
    path.write_bytes(older)
    with turnlog.open(path) as store:
        say(store, "another", "hello")  # This ends the burst of commits, in which `s` would keep its time of update.
        say(store, "s", *since)
        assert list(copy(store, backup).failed) == ["s"]
    assert said(backup, "s") == ["shared", "newer"]


def test_damage_in_the_source_spoils_neither_the_backup_nor_another_session(source, dest):
    (_, last), _, (third, _) = three_segments(source)
    source.fork("s", at=last, id="early").close()
    source.fork("s", id="late").close()
    damage(source, "s", third)
    failed = copy(source, dest).failed
    assert set(failed) == {"s", "late"}
    assert f"seqs {third} to" in failed["s"]
    assert contents(dest).keys() == {"early"}
    assert facts(dest, "early") == facts(source, "early")
    assert verify(dest).ok


def test_a_bad_page_of_the_source_costs_only_the_session_on_it(path, backup):
    with turnlog.open(path) as store:
        say(store, "sound", "hello")
        say(store, "s", random.Random(0).randbytes(50_000).hex())
    with path.open("r+b") as file:
        file.seek(-3 * 4096, 2)
        file.write(b"\xff" * 4096)
    with turnlog.open(path) as store:
        assert path.name in copy(store, backup).failed["s"]
    assert contents(backup).keys() == {"sound"}


def test_a_source_that_goes_away_is_the_one_named(cluster, postgres_url):
    def cut_off(done, total):
        sql = "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE application_name LIKE '% cut'"
        with cluster.connect() as admin:
            admin.execute(sql)

    with turnlog.open(f"{postgres_url}&application_name=cut") as source, turnlog.open(cluster.new_url()) as dest:
        say(source, "s", "hello")
        with pytest.raises(turnlog.StorageError, match=postgres_url.partition("?")[2] + " "):
            copy(source, dest, progress=cut_off)
        assert copy(source, dest).unchanged == 1


def test_the_copy_is_of_one_moment_while_writers_go_on(source, backup):
    for n in range(60):
        say(source, f"s{n}", SECRET)
    before, meddled = {f"s{n}": [SECRET] for n in range(60)}, []

    def meddle(done, total):
        if not meddled:
            meddled.append(done)
            say(source, "s59", "later")
            say(source, "new", "later")
            source.delete("s58")

    copy(source, backup, progress=meddle)
    assert meddled[0] < 58
    assert {row.id: said(backup, row.id) for row in backup.list(limit=100)} == before


def test_a_copy_that_was_killed_is_finished_by_the_next(path, tmp_path):
    with turnlog.open(path) as store:
        say(store, "root", "shared", "more")
        for n in range(60):
            store.fork("root", at=n // 55, id=f"s{n}").close()
        store.delete("root")

    def work():
        with turnlog.open(path) as store, turnlog.open(tmp_path / "dest.db") as dest:
            copy(store, dest, progress=lambda done, total: (tell(done), signal.pause()))

    with Child(work) as child:
        done = child.hear()
    with turnlog.open(path) as store, turnlog.open(tmp_path / "dest.db") as dest:
        assert verify(dest).ok
        copied = asyncio.run(acopy(store, dest))
        assert (copied.unchanged, copied.copied) == (done - 1, 61 - done)
        assert_same(store, dest)


def test_the_command_reports_failures_and_creates_nothing_for_a_missing_source(store, path, tmp_path):
    say(store, "s", "hello")
    dest = tmp_path / "dest.db"
    assert "no turnlog store" in cli(path, "copy", tmp_path / "absent.db", dest, status=1).stderr
    assert not dest.exists()
    assert "onto itself" in cli(path, "copy", path, path, status=2).stderr
    assert cli_json(path, "copy", path, dest) == {
        "copied": 1,
        "unchanged": 0,
        "kept": [],
        "deleted": [],
        "failed": {},
        "held": 0,
    }
    assert "another session 's'" in cli(path, "copy", dest, path, status=1).stderr


def test_a_copy_by_an_administrator_does_not_keep_the_application_from_copying(cluster, store):
    admin_url = f"{cluster.server_url()}?schema=copier"
    with cluster.connect(admin_url) as admin:
        admin.execute(f"CREATE ROLE copier LOGIN PASSWORD '{cluster.password}'")
        admin.execute("CREATE SCHEMA copier AUTHORIZATION copier")
    with turnlog.open(admin_url.replace("turnlog:", "copier:")) as app, turnlog.open(admin_url) as admin_store:
        for id, dest in (("first", admin_store), ("second", app)):
            store.create(id).close()
            assert copy(store, dest).copied == 1
