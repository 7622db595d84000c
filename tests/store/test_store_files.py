import os
import subprocess
import sys

import pytest

import turnlog
from tests.support.faults import sql


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
def test_every_file_is_private_whatever_the_umask(tmp_path):
    previous = os.umask(0)
    try:
        with turnlog.open(tmp_path / "a.db") as store, store.create() as session:
            session.flush()
            modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()}
    finally:
        os.umask(previous)
    assert {"a.db", "a.db-wal", "a.db-shm"} <= set(modes)
    assert set(modes.values()) == {0o600}


def newer_store(path):
    turnlog.open(path).close()
    sql(path, "PRAGMA user_version = 3")


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda path: path.write_text("my notes\n" * 100), turnlog.NotAStore),
        (lambda path: path.write_text("x"), turnlog.NotAStore),
        (lambda path: sql(path, "CREATE TABLE theirs (a)"), turnlog.NotAStore),
        (newer_store, turnlog.UnsupportedFormat),
    ],
)
def test_a_file_that_is_not_ours_or_is_newer_is_refused_untouched(path, make, error):
    make(path)
    before = contents(path.parent), path.stat().st_mode
    with pytest.raises(error, match=path.name):
        turnlog.open(path)
    assert (contents(path.parent), path.stat().st_mode) == before


def test_bad_locations_are_refused_and_create_nothing(tmp_path):
    for location, options, error in [
        (tmp_path / "a.db", {"create": False}, turnlog.StoreNotFound),
        (tmp_path / "no" / "a.db", {}, turnlog.StoreNotFound),
        (tmp_path, {}, turnlog.NotAStore),
        ("mysql://user:hunter2@127.0.0.1/db", {}, turnlog.InvalidInput),
        ("", {}, turnlog.InvalidInput),
        (tmp_path / "a.db", {"timeout": -1}, turnlog.InvalidInput),
    ]:
        with pytest.raises(error) as raised:
            turnlog.open(location, **options)
        assert "hunter2" not in str(raised.value)
    assert contents(tmp_path) == {}


def test_a_closed_store_says_so(path):
    store = turnlog.open(path)
    session = store.create("s")
    store.close()
    store.close()
    for attempt in (store.list, store.create, lambda: session.user("late")):
        with pytest.raises(turnlog.SessionClosed):
            attempt()


def test_a_normal_exit_stores_what_was_never_flushed(path):
    program = "import sys, turnlog; turnlog.open(sys.argv[1]).create('s').user('last words')"
    subprocess.run([sys.executable, "-c", program, path], check=True)
    with turnlog.open(path) as store:
        assert store.read("s").derive_messages()[0].text == "last words"


def test_importing_turnlog_loads_no_extra_and_no_cli_library():
    program = "import sys, turnlog; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "msgspec" in loaded
    assert not loaded & {"html", "tempfile"}, "only redaction and exports need these"
    assert not loaded & {"click", "rich", "psycopg", "starlette", "asyncio", "anyio", "openai", "pydantic", "pytest"}


def test_closing_gives_back_the_room_that_merging_freed(path):
    with turnlog.open(path) as store:
        sessions = [store.create() for _ in range(10)]
        for _ in range(15):
            for session in sessions:
                session.user("the same words " * 500)
                session.flush()
    assert path.stat().st_size < 10 * 15 * 7500 / 4
