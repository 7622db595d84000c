"""Release 0.1.0 deletes a session without its sub-agents. Either it is shut out, or erasure still finds them."""

import asyncio

import pytest
from msgspec.structs import replace

import turnlog
from tests.support.claude_entries import SESSION, Chat
from turnlog.integrations.claude_agent_sdk import TurnlogSessionStore
from turnlog.integrations.langgraph import TurnlogSaver

ANN = {"user": "ann"}
ERASURES = [
    lambda store: store.delete("thread", labels=ANN),
    lambda store: store.prune(ids=["thread"]),
    lambda store: store.prune(labels=ANN),
    lambda store: TurnlogSaver(store, labels=ANN).delete_thread("thread"),
]


def test_a_sub_agent_of_the_claude_agent_sdk_shuts_out_the_old_release(url, old_release):
    key = {"project_key": "shop", "session_id": SESSION}
    old_release.run(f"store = turnlog.open({url!r})")
    with turnlog.open(url) as store:
        sessions = TurnlogSessionStore(store)
        asyncio.run(sessions.append(key, [Chat().user("Hello")]))
        old_release.run("store.create('other').close()")
        asyncio.run(sessions.append(key | {"subpath": "subagents/agent-1"}, [Chat().user("Help")]))
        assert "upgrade" in old_release.error_of(f"store.delete({sessions.id_of(key)!r})").lower()


def test_erasure_finds_the_sub_agents_that_the_old_release_left(url, old_release):
    old_release.run(f"store = turnlog.open({url!r})")
    with turnlog.open(url) as store:
        for erase in ERASURES:
            with store.create("thread", labels=ANN) as thread:
                # These are made as those of LangGraph's adapter are, which shares its store with 0.1.0.
                for id, parent in [("child", "thread"), ("grandchild", "child")]:
                    header = replace(thread.header, id=id, parent_session=parent, parent_call="key")
                    store.import_sessions([turnlog.NewSession(header, ())])
            old_release.run("store.delete('thread')")
            with pytest.raises(turnlog.SessionNotFound):
                store.delete("thread", labels={"user": "bob"})
            assert len(store.list()) == 2
            erase(store)
            assert not store.list()
