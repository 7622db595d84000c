"""An adapter that wrote last does not open the session again, and still sees whatever happened to it meanwhile."""

import asyncio

import pytest

import turnlog
from tests.support.claude_entries import SESSION, Chat
from turnlog.integrations.claude_agent_sdk import TurnlogSessionStore
from turnlog.integrations.openai_agents import TurnlogSession

KEY = {"project_key": "-shop", "session_id": SESSION}
ID = TurnlogSessionStore.id_of(KEY)


def with_the_agents_sdk(store, text):
    asyncio.run(TurnlogSession(ID, store).add_items([{"role": "user", "content": text}]))


def with_the_claude_sdk(store, text):
    entry = Chat().user(text, parentUuid="unknown")
    asyncio.run(TurnlogSessionStore(store).append(KEY, [entry]))


def said(store):
    return [event.data["content"][0]["text"] for event in store.read(ID).events.select("user/message")]


@pytest.mark.parametrize("say", [with_the_agents_sdk, with_the_claude_sdk])
def test_only_another_workers_change_makes_a_write_open_the_session(url, say, monkeypatch):
    with turnlog.open(url) as store, turnlog.open(url) as other:
        say(store, "one")
        with monkeypatch.context() as patch:
            patch.delattr(turnlog.SessionStore, "open_session")
            patch.delattr(turnlog.SessionStore, "resume")
            say(store, "two")
        say(other, "three")
        say(store, "four")
        assert said(other) == ["one", "two", "three", "four"]
        other.delete(ID)
        say(store, "five")
        assert said(other) == ["five"]


def test_what_is_sent_during_a_run_is_there_when_the_next_one_reads(url):
    with turnlog.open(url) as store:
        with_the_agents_sdk(store, "one")
        store.send(ID, "use Celsius")
        with_the_agents_sdk(store, "two")
        assert "use Celsius" in str(asyncio.run(TurnlogSession(ID, store).get_items()))
