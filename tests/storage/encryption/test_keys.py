"""Giving, withholding and changing keys, and moving a store in and out of encryption."""

import os
import sys
import tempfile
import threading
import traceback
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner

import turnlog
from tests.support.sessions import play_turn
from tests.support.stores import contents, populate, register
from turnlog.cli.app import app
from turnlog.importers import import_paths
from turnlog.operations import copy, export, export_file, verify
from turnlog.plugins import JsonlPlugin
from turnlog.storage import encryption
from turnlog.storage.encryption import cipher, keys

KEY, OTHER_KEY = turnlog.new_encryption_key(), turnlog.new_encryption_key()
VARIABLE, NEW_VARIABLE = "TURNLOG_ENCRYPTION_KEY", "TURNLOG_NEW_ENCRYPTION_KEY"


@pytest.fixture(autouse=True)
def no_key_in_the_environment(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)


def make(url, key=KEY):
    with turnlog.open(url, encryption_key=key) as store, store.create("s") as session:
        session.user("hello")


def first_text(url, key=KEY):
    with turnlog.open(url, encryption_key=key, create=False) as store:
        return store.read("s").derive_messages()[0].text


def stored(store, sql):
    return store._db.backend.query(sql)


@pytest.mark.parametrize(
    ("made_with", "given", "message"),
    [(KEY, None, "no key was given"), (KEY, OTHER_KEY, "key is wrong"), (None, KEY, "not encrypted")],
    ids=["missing", "wrong", "needless"],
)
def test_a_key_that_does_not_fit_is_refused_and_changes_nothing(url, path, made_with, given, message):
    make(url, made_with)
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    with pytest.raises(turnlog.EncryptionKeyError, match=message) as raised:
        turnlog.open(url, encryption_key=given)
    assert "turnlog-key-" not in "".join(traceback.format_exception(raised.value))
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before
    assert first_text(url, made_with) == "hello"


def test_a_plain_store_is_never_encrypted_later_even_if_it_is_empty(url):
    with turnlog.open(url), pytest.raises(turnlog.EncryptionKeyError):
        turnlog.open(url, encryption_key=KEY)


def test_a_failure_while_creating_leaves_no_plain_store(url, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(keys, "_save", lambda *args: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            turnlog.open(url, encryption_key=KEY)
    with pytest.raises(turnlog.StoreNotFound):
        turnlog.open(url, create=False)
    make(url)


def test_of_clients_that_create_a_store_at_once_only_those_with_the_winners_key_get_it(url):
    start, winners = threading.Barrier(4), []

    def create(key):
        start.wait()
        try:
            turnlog.open(url, encryption_key=key).close()
            winners.append(key)
        except turnlog.EncryptionKeyError:
            pass

    threads = [threading.Thread(target=create, args=[key]) for key in (KEY, False, KEY, False)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert winners in ([KEY, KEY], [False, False])


def test_the_first_release_refuses_an_encrypted_store(url, old_release):
    make(url)
    assert "format version 2" in old_release.error_of(f"turnlog.open({url!r})")


def test_the_environment_gives_the_key_to_any_store_that_is_not_in_memory(path, tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, KEY)
    make(path, None)
    assert first_text(path, KEY) == "hello"
    for url, key, encrypted in [(":memory:", None, False), (":memory:", KEY, True), (tmp_path / "a", False, False)]:
        with turnlog.open(url, encryption_key=key) as store:
            assert store.encrypted is encrypted


@pytest.mark.parametrize("key", ["", " \n", pytest.param(KEY.encode(), id="bytes"), True, 0])
def test_an_empty_key_or_one_that_is_no_string_creates_nothing(path, key, monkeypatch):
    with pytest.raises(turnlog.InvalidInput, match="encryption_key") as raised:
        turnlog.open(path, encryption_key=key)
    assert KEY not in str(raised.value)
    monkeypatch.setenv(VARIABLE, "")
    with pytest.raises(turnlog.InvalidInput, match=f"{VARIABLE} is empty"):
        turnlog.open(path)
    assert not path.exists()


def test_a_passphrase_is_stretched_and_works_as_a_file_or_another_keyboard_gives_it(path):
    make(path, "caf\u00e9 au lait")
    assert first_text(path, "\ufeffcafe\u0301 au lait\r\n") == "hello"
    with turnlog.open(path, encryption_key="caf\u00e9 au lait") as store:
        assert b'"kdf":"scrypt"' in stored(store, "SELECT value FROM settings")[0][0]


def test_without_cryptography_the_error_names_the_extra(path, monkeypatch):
    monkeypatch.delattr(encryption, "cipher")
    monkeypatch.setitem(sys.modules, cipher.__name__, None)
    with pytest.raises(turnlog.StorageError, match=r"\[encryption\]"):
        turnlog.open(path, encryption_key=KEY)
    assert not path.exists()


def test_each_hour_has_its_own_key_and_older_values_still_read(path, monkeypatch):
    make(path)
    later = cipher.time.time() + 3600
    with turnlog.open(path, encryption_key=KEY) as store:
        with monkeypatch.context() as patch, store.resume("s") as session:
            patch.setattr(cipher.time, "time", lambda: later)
            session.user("later")
            session.flush()
        old, new = [part for (part,) in stored(store, "SELECT messages FROM segments ORDER BY start")]
        assert int.from_bytes(new[1:5]) > int.from_bytes(old[1:5])
        assert [message.text for message in store.read("s").derive_messages()] == ["hello", "later"]


def test_changing_the_key_rewrites_no_data_and_stops_no_writer(url, path):
    make(url)
    with turnlog.open(url, encryption_key=KEY) as store, turnlog.open(url, encryption_key=KEY) as running:
        data, ((wrapped,),) = stored(store, "SELECT * FROM segments"), stored(store, "SELECT value FROM settings")
        session = running.resume("s")
        store.change_encryption_key(OTHER_KEY)
        assert stored(store, "SELECT * FROM segments") == data
        assert not any(wrapped in file.read_bytes() for file in path.parent.glob("store.db*"))
        play_turn(session)
    with pytest.raises(turnlog.EncryptionKeyError):
        turnlog.open(url, encryption_key=KEY)
    with turnlog.open(url, encryption_key=OTHER_KEY) as store:
        assert len(store.read("s").derive_messages()) == 5


def test_a_plain_store_has_no_key_to_change(store):
    with pytest.raises(turnlog.InvalidState, match="not encrypted"):
        store.change_encryption_key(KEY)


def test_a_store_is_the_same_after_it_is_encrypted_copied_and_decrypted(url, tmp_path):
    def facts(store):
        assert verify(store).ok
        assert not store.send("suspended", "again", key="first")
        assert not store.submit("empty", "again", key="once").new
        inboxes = {id: store.inbox(id) for id in ("suspended", "empty")}
        filtered = [row.id for row in store.list(labels={"user": "42"}, tags=["kept"])]
        return contents(store), inboxes, filtered, store.usage(by=["model", "label"])

    with (
        turnlog.open(tmp_path / "source.db") as source,
        turnlog.open(url, encryption_key=KEY) as first,
        turnlog.open(tmp_path / "second.db", encryption_key=OTHER_KEY) as second,
        turnlog.open(url + "_plain") as last,
    ):
        with turnlog.open(tmp_path / "source.db") as writer:
            populate(writer)
        register(source)
        source.tag("long", add=["kept"])
        source.submit("empty", "a prompt", key="once")
        source.set_billing_labels(["user"])
        with source.create("billed", labels={"user": "9"}) as session:
            session.record_usage(turnlog.Usage(input_tokens=5, output_tokens=6), model="m")
        source.delete("billed")
        expected = facts(source)
        for origin, dest in [(source, first), (first, second), (second, last)]:
            register(dest)
            assert not copy(origin, dest).failed
            assert copy(origin, dest).copied == 0
            assert facts(dest) == expected
        with first.resume("long") as session:
            play_turn(session)
        assert copy(first, second).copied == 1
        assert contents(second) == contents(first)


def test_an_encrypted_store_is_not_overwritten_by_its_own_export_or_copy(path, tmp_path):
    make(path)
    (tmp_path / "folder").mkdir()
    with turnlog.open(path, encryption_key=KEY) as store:
        with pytest.raises(turnlog.InvalidInput, match="the store itself"):
            export_file(store, "s", path)
        same = turnlog.open(f"{tmp_path}/folder/../{path.name}", encryption_key=KEY)
        with same, pytest.raises(turnlog.InvalidInput, match="onto itself"):
            copy(store, same)


def test_the_jsonl_plugin_writes_an_encrypted_store_out_only_when_told(path, tmp_path):
    with turnlog.open(path, encryption_key=KEY) as store:
        with pytest.raises(turnlog.InvalidInput, match="plain_text=True"):
            JsonlPlugin(store, tmp_path / "files")
        assert not (tmp_path / "files").exists()
        with JsonlPlugin(store, tmp_path / "files", plain_text=True) as files:
            with store.create("s") as session:
                session.user("hello")
            assert "hello" in files.path("s").read_text()
            store.delete("s")
            assert not files.path("s").exists()


@pytest.mark.parametrize("key", [False, KEY], ids=["plain", "encrypted"])
def test_a_piped_import_into_an_encrypted_store_leaves_no_plain_text_on_disk(path, tmp_path, monkeypatch, key):
    with turnlog.open(":memory:") as source, source.create("s") as session:
        for n in range(3):
            play_turn(session, f"a private prompt {n}", "long " * 30_001)
        exported, expected = b"".join(export(source, "s")), list(session.events)
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[exported], daemon=True).start()
    kept = tempfile.mkdtemp(dir=tmp_path)
    monkeypatch.setattr(tempfile, "TemporaryFile", partial(tempfile.NamedTemporaryFile, dir=kept, delete=False))
    with turnlog.open(path, encryption_key=key) as store:
        assert not import_paths(store, tmp_path / "pipe").failures
        assert list(store.read("s").events) == expected
    assert (b"a private prompt" in b"".join(file.read_bytes() for file in Path(kept).iterdir())) == (not key)


def run(*arguments, **environment):
    result = CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_the_command_erases_the_plain_files_of_an_encrypted_store(path, tmp_path):
    with turnlog.open(path, encryption_key=KEY) as store, JsonlPlugin(store, tmp_path, plain_text=True) as files:
        store.create("s", labels={"user": "ann"}).close()
    arguments = ["erase", "--label=user=ann", "--yes", "--jsonl", str(tmp_path)]
    environment = {VARIABLE: KEY, "TURNLOG_STORE": str(path)}
    with pytest.raises(turnlog.InvalidInput, match="--plain-text"):
        CliRunner().invoke(app, arguments, env=environment, catch_exceptions=False)
    assert files.path("s").exists()
    assert CliRunner().invoke(app, [*arguments, "--plain-text"], env=environment).exit_code == 0
    assert not files.path("s").exists()


def test_the_command_encrypts_rekeys_copies_and_decrypts(tmp_path):
    plain, private, backup, other, again = (tmp_path / name for name in "abcde")
    make(plain, False)
    key = run("keygen").strip()
    run("copy", plain, private, "--encrypt", **{VARIABLE: key})
    run("--store", private, "rekey", **{VARIABLE: key, NEW_VARIABLE: KEY})
    assert "hello" in run("--store", private, "show", "s", **{VARIABLE: KEY})
    run("copy", private, backup, **{VARIABLE: KEY})
    run("copy", private, other, **{VARIABLE: KEY, NEW_VARIABLE: OTHER_KEY})
    run("copy", other, again, "--decrypt", **{VARIABLE: OTHER_KEY})
    assert [first_text(backup), first_text(other, OTHER_KEY), first_text(again, False)] == ["hello"] * 3


def test_a_command_that_lacks_its_key_creates_nothing(path, tmp_path):
    make(path)
    with pytest.raises(turnlog.EncryptionKeyError):
        run("copy", path, tmp_path / "copy.db")
    with pytest.raises(turnlog.InvalidInput, match=f"Set {VARIABLE}"):
        run("copy", path, tmp_path / "copy.db", "--decrypt")
    with pytest.raises(turnlog.InvalidInput, match=f"Set {NEW_VARIABLE}"):
        run("--store", path, "rekey", **{VARIABLE: KEY})
    assert not (tmp_path / "copy.db").exists()
