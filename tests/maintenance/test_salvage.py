import asyncio

import pytest
from msgspec.structs import replace
from starlette.testclient import TestClient

import turnlog
from tests.support.cli import cli, cli_json
from tests.support.sessions import play_turn, texts
from tests.support.stores import PICTURE, damage, digest, facts, flip, log_of, picture, populate, query, three_segments
from tests.support.validators import VALIDATORS
from turnlog.operations import asalvage, salvage, verify
from turnlog.providers import PROVIDERS
from turnlog.server import Access, create_app

ANN = {"tenant": "acme", "user": "ann"}


@pytest.fixture
def plain(url, monkeypatch):
    """A store that is not encrypted, since an encrypted session is never salvaged without its header."""
    monkeypatch.delenv("TURNLOG_ENCRYPTION_KEY", raising=False)
    with turnlog.open(url) as store:
        yield store


def lose_header(store, id):
    flip(store, "logs", "header", "log = ?", log_of(store, id))


def is_sound(store, id):
    return verify(store, [id]).ok


def test_a_sound_session_is_copied_whole(store):
    populate(store)
    for row in list(store.list()):
        salvaged, original = salvage(store, row.id), facts(store, row.id)
        assert (salvaged.id, salvaged.lost, salvaged.lost_blobs) == (f"{row.id}-salvaged", (), ())
        assert facts(store, salvaged.id) == original | {"header": original["header"] | {"id": salvaged.id}}


@pytest.mark.parametrize(("part", "messages"), [("chunks", 12), ("others", 12), ("messages", 8)])
def test_only_the_damaged_part_of_a_segment_is_lost_and_the_session_can_go_on(url, part, messages):
    with turnlog.open(url) as store:
        _, (first, last), _ = three_segments(store)
        before = list(store.read("s").events)
        damage(store, "s", first, part)
        salvaged = salvage(store, "s", new_id="new")
        lost = [seq for low, high in salvaged.lost for seq in range(low, high + 1)]
        assert first <= lost[0] < lost[-1] <= last
        # Under another id, an event with usage also gains the key that keeps it from being billed again.
        after = [replace(event, data=event.data.without("usageKey")) for event in store.read("new").events]
        assert [event for event in after if event.type != "turnlog/lost"] == [e for e in before if e.seq not in lost]
        assert is_sound(store, "new")
        with store.resume("new") as session:
            assert (len(session.derive_messages()), session.header.labels) == (messages, {"user": "42"})
            play_turn(session)
            for name, provider in PROVIDERS.items():
                VALIDATORS[name](provider.request(session, model="m"))


def test_a_fork_keeps_its_own_events_when_its_parent_has_gone(store):
    (_, _, (_, last)) = three_segments(store)
    with store.fork("s", id="fork") as fork:
        fork.exclude(fork.derive_messages()[0].seq)
        fork.user("mine")
    query(store, "DELETE FROM logs WHERE log = ?", log_of(store, "s"))
    salvaged = asyncio.run(asalvage(store, "fork"))
    assert salvaged.lost == ((0, last + 1),)
    assert texts(store.read(salvaged.id).derive_messages()) == ["mine"]


def test_a_damaged_header_or_image_costs_only_itself(plain):
    store = plain
    with store.create("s") as session:
        session.user(["see ", picture(), picture(b"sound")])
    lose_header(store, "s")
    flip(store, "blobs", "body", "hash = ?", digest(PICTURE))
    salvaged = salvage(store, "s")
    assert (salvaged.lost, salvaged.lost_blobs, salvaged.lost_header) == ((), (digest(PICTURE),), True)
    store.delete("s")
    assert texts(store.read(salvaged.id).derive_messages()) == ["see [This image was lost.]"]
    assert store.read(salvaged.id).blob(digest(b"sound")) == b"sound"
    assert verify(store).ok


@pytest.mark.parametrize("labels", [None, {"user": "ann"}], ids=["recovered", "given"])
def test_a_session_that_lost_its_header_stays_its_users(plain, labels):
    plain.create("other", labels={"tenant": "acme"} if labels else ANN, cwd="/work").close()
    with plain.create("s", labels=ANN, cwd="/work") as session:
        session.user("private")
    plain.tag("s", add=["starred"])
    lose_header(plain, "s")
    id = salvage(plain, "s", labels=labels).id
    assert (plain.read(id).header.labels, plain.read(id).header.cwd) == (ANN, "/work")
    for attempt in (plain.read, plain.resume, plain.open_session, plain.submit):
        with pytest.raises(turnlog.SessionExists):
            attempt(id, labels={"user": "bob"})
    app = create_app(plain, authorize=lambda request: Access(labels={"user": request.headers["user"]}))
    with TestClient(app, base_url="http://localhost") as client:
        answers = [client.get(f"/api/sessions/{id}/page", headers={"user": user}) for user in ("ann", "bob")]
    assert [answer.status_code for answer in answers] == [200, 404]
    plain.erase({"user": "ann"})
    assert [row.id for row in plain.list()] == (["other"] if labels else [])


@pytest.mark.parametrize(
    ("labels", "message"),
    [(None, "Give all of its labels"), ({}, "Give all of its labels"), ({"user": "bob"}, "'user' was not 'bob'")],
)
def test_a_session_whose_labels_are_not_known_is_not_salvaged(plain, labels, message):
    plain.create("s", labels=ANN, cwd="/work").close()
    lose_header(plain, "s")
    with pytest.raises(turnlog.InvalidInput, match=message):
        salvage(plain, "s", labels=labels)
    assert [row.id for row in plain.list()] == ["s"]


def test_a_label_that_was_left_out_is_not_taken_for_a_folder_or_a_parent_that_is_known(plain):
    plain.create("parent", labels={"tenant": "acme"}, cwd="/work").close()
    plain.create("s", parent="parent", labels={"user": "ann"}, cwd="/work").close()
    lose_header(plain, "s")
    with pytest.raises(turnlog.InvalidInput, match="Give all of its labels"):
        salvage(plain, "s", labels={"tenant": "acme"})


def test_labels_cannot_give_a_session_with_a_sound_header_to_another_user(store):
    store.create("s", labels=ANN).close()
    with pytest.raises(turnlog.InvalidInput, match="'user' was not 'bob'"):
        salvage(store, "s", labels={"user": "bob"})


def test_a_fork_and_a_child_that_lost_their_headers_keep_their_parent(plain):
    with plain.create("parent", labels=ANN) as session:
        play_turn(session)
    plain.fork("parent", id="fork").close()
    plain.create("child", parent="parent").close()
    spent = plain.usage().total
    for id in ("fork", "child"):
        lose_header(plain, id)
    headers = [plain.read(salvage(plain, id).id).header for id in ("fork", "child")]
    assert [(header.parent_session, header.is_root) for header in headers] == [("parent", True), ("parent", False)]
    assert plain.usage().total == spent


def test_the_command_takes_the_labels_of_a_session_that_lost_its_header(path, monkeypatch):
    monkeypatch.delenv("TURNLOG_ENCRYPTION_KEY", raising=False)
    with turnlog.open(path) as store:
        store.create("hers", labels={"user": "ann"}).close()
        store.create("nobodys", cwd="/work").close()
        for id, option, labels in (("hers", "--label=user=ann", {"user": "ann"}), ("nobodys", "--no-labels", {})):
            lose_header(store, id)
            assert "--label" in cli(path, "salvage", id, status=2).stderr
            assert store.read(cli(path, "salvage", id, option).stdout.strip()).header.labels == labels


def test_the_command_prints_the_new_id_and_overwrites_nothing(store, path):
    _, (first, last), _ = three_segments(store)
    query(store, "DELETE FROM segments WHERE start = ?", first)
    done = cli(path, "salvage", "s")
    assert done.stdout == "s-salvaged\n"
    assert f"seqs {first} to {last}" in done.stderr
    assert "already exists" in cli(path, "salvage", "s", status=1).stderr
    assert cli_json(path, "salvage", "s", "--id", "again")["lost"] == [[first, last]]
