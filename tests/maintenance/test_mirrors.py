from pathlib import Path
from unittest import mock

import pytest

import turnlog


@pytest.fixture
def store(url):
    with turnlog.open(url) as opened:
        opened.create("s").close()
        yield opened


def test_a_mirror_is_current_until_its_session_is_deleted(store):
    store.mirrors.record({"backup": store.read("s")})
    assert (store.mirrors.state("backup"), store.mirrors.outdated()) == ("current", {})
    store.delete("s")
    assert store.mirrors.outdated() == {"backup": "deleted"}
    store.mirrors.forget("backup")
    assert store.mirrors.state("backup") is None


def test_a_deletion_that_has_landed_does_not_fail_because_its_mirrors_cannot_be_read(store, monkeypatch, caplog):
    monkeypatch.setattr("turnlog.storage.mirrors.places_of", mock.Mock(side_effect=turnlog.StorageError("cut off")))
    store.delete("s")
    assert not store.list()
    assert "its mirrors could not be checked: cut off" in caplog.text


def test_another_stores_session_is_not_recorded_under_the_log_with_its_number(store):
    with turnlog.open(":memory:") as other, pytest.raises(turnlog.InvalidInput, match="another store"):
        store.mirrors.record({"backup": other.create("theirs")})
    assert store.mirrors.state("backup") is None


@pytest.mark.parametrize("place", [Path("backup"), 3, "a\0b", "a\udc80"], ids=["path", "number", "nul", "surrogate"])
def test_a_place_that_cannot_be_stored_as_text_is_refused(store, place):
    view = store.read("s")
    store.mirrors.record({"backup": view})
    for call in (lambda place: store.mirrors.record({place: view}), store.mirrors.state, store.mirrors.forget):
        with pytest.raises(turnlog.InvalidInput, match="place"):
            call(place)


def test_record_says_that_it_takes_a_dict(store):
    with pytest.raises(turnlog.InvalidInput, match="takes a dict"):
        store.mirrors.record([store.read("s")])
