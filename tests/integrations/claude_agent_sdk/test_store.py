"""The SDK gets back what it stored, and the rest of turnlog sees an ordinary session."""

import asyncio
import base64
import random
import re
import time
from contextlib import suppress
from datetime import timedelta
from itertools import islice, pairwise

import anyio
import claude_agent_sdk as sdk
import pytest
from claude_agent_sdk.testing import run_session_store_conformance

import turnlog
from tests.support.claude_entries import SESSION, Chat
from tests.support.validators import VALIDATORS
from turnlog.integrations.claude_agent_sdk import TurnlogSessionStore
from turnlog.operations import verify
from turnlog.providers import anthropic

KEY = {"project_key": sdk.project_key_for_directory("/shop"), "session_id": SESSION}
SUB = KEY | {"subpath": "subagents/agent-a1"}
OTHER = KEY | {"session_id": "other"}
SAID = r"(?:Ask|Trying|Ran|Unknown|Done) \w\b"
ID = TurnlogSessionStore.id_of(KEY)
IMAGE = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(bytes(range(256))).decode()}


def append(store, *batches, key=KEY, **options):
    for batch in batches:
        asyncio.run(TurnlogSessionStore(store, **options).append(key, batch))


def load(store, key=KEY, **options):
    return asyncio.run(TurnlogSessionStore(store, **options).load(key))


def texts(store, id=ID):
    return [message.text for message in store.read(id).derive_messages()]


def spent(store):
    return store.usage().total


def busy_chat(secret="the parcel"):
    chat = Chat()
    return [
        {"type": "queue-operation", "operation": "enqueue", "content": f"Find {secret}"},
        chat.user([{"type": "text", "text": f"Find {secret}"}, {"type": "image", "source": IMAGE}]),
        chat.entry("attachment", attachment={"type": "file", "text": secret}, rendered=[{"content": secret}]),
        chat.reply("I will look.", "msg_a", output=1),
        {"type": "tools-used", "tools": ["Bash"]},
        chat.call("toolu_1", {"command": f"grep {secret}"}, "msg_a", output=5),
        chat.call("toolu_2", {"command": "ls", "$": 1.0}, "msg_a", output=30),
        chat.result("toolu_1", f"Found {secret}", toolUseResult={"stdout": secret, "status": secret}),
        chat.user("Text of a skill", isMeta=True),
        chat.result("toolu_2", [{"type": "image", "source": IMAGE}]),
        chat.reply("It is in the depot.", "msg_b"),
        {"type": "last-prompt", "lastPrompt": f"Find {secret}", "leafUuid": chat.last},
    ]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_the_sdks_conformance_suite_passes_whole(url, backend):
    with turnlog.open(url) as store:

        def emptied():
            for row in store.list(roots=True):
                store.delete(row.id)
            assert not store.list()
            return TurnlogSessionStore(store)

        anyio.run(run_session_store_conformance, emptied, backend=backend)


@pytest.mark.parametrize("seed", range(6))
def test_entries_and_tokens_are_the_same_however_they_are_batched(url, seed):
    entries, chance = busy_chat(), random.Random(seed)
    cuts = [0, *sorted(chance.sample(range(1, len(entries)), min(seed * 3, len(entries) - 1))), len(entries)]
    with turnlog.open(url) as store:
        append(store, *[entries[start:stop] for start, stop in pairwise(cuts)])
        assert load(store) == entries
    with turnlog.open(url) as store:
        assert load(store) == entries
        assert spent(store) == turnlog.Tokens(input_tokens=200, output_tokens=50)
        view = store.read(ID)
        assert [event.data["isError"] for event in view.events.select("tool/result")] == [False, False]
        assert view.status == "idle"
        assert [event.data["reason"] for event in view.events.select("turn/end")] == [{"kind": "completed"}]
        assert [len(step.reply.content) for step in view.steps()] == [3, 1]
        assert [hit.session_id for hit in store.search("depot")] == [ID]


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        (lambda chat: chat.reply("I will"), None),
        (lambda chat: chat.user("Never mind"), "interrupted"),
        (lambda chat: chat.user("[Request interrupted by user]"), "aborted"),
        (lambda chat: chat.reply("Overloaded") | {"isApiErrorMessage": True}, "error"),
    ],
)
def test_a_turn_ends_only_when_an_entry_shows_how(store, last, reason):
    chat = Chat()
    append(store, [chat.user("Hello")])
    assert store.read(ID).status == "interrupted"
    append(store, [last(chat)])
    ends = store.read(ID).events.select("turn/end")
    assert [event.data["reason"]["kind"] for event in ends] == ([reason] if reason else [])
    assert store.read(ID).status == ("idle" if reason in ("aborted", "error") else "interrupted")


def test_a_replys_entries_are_one_message_of_a_listed_turn(store):
    append(store, busy_chat())
    reply = store.read(ID).derive_messages()[1]
    assert (reply.text, [call.id for call in reply.tool_calls]) == ("I will look.", ["toolu_1", "toolu_2"])
    (row,) = store.list(cwd="/shop")
    assert row.values["title"] == "Find the parcel"
    assert [event.data["turn"] for event in store.read(ID).events.select("turn/start", "turn/end")] == [1, 1]


@pytest.mark.parametrize(
    "entry",
    [
        {},
        {"type": "user"},
        {"type": "user", "message": {"content": []}},
        {"type": "user", "message": {"content": "half \ud83d of a pair"}, "uuid": 7, "parentUuid": [1]},
        {"type": "user", "message": {"content": [{"type": "image", "source": IMAGE | {"data": "a"}}]}},
        {"type": "user", "message": {"content": [{"type": "text", "text": 5}]}, "cwd": "relative"},
        {"type": "user", "message": {"content": "Summary"}, "isCompactSummary": True},
        {"type": "assistant", "message": {"content": [{"type": "new-kind"}], "id": 5, "usage": "much"}},
        {"type": "assistant", "message": {"content": "Hi", "id": "m", "model": 5, "usage": {"output_tokens": -1}}},
        {"type": "system", "subtype": "compact_boundary", "compactMetadata": {"preservedMessages": {"uuids": 5}}},
        {"type": "custom-title", "customTitle": ["not text"]},
        {"type": ["x"], "$": {"$": 0}, "big": 10**40, "nul": "\0"},
    ],
)
def test_an_entry_of_any_shape_comes_back(path, entry):
    with turnlog.open(path) as store:
        append(store, [entry, entry], [entry])
    with turnlog.open(path) as store:
        assert load(store) == [entry] * 3


@pytest.mark.parametrize("bad", ["text", {"type": "x", "value": object()}])
def test_a_refused_entry_keeps_none_of_its_batch(store, bad):
    with pytest.raises(turnlog.InvalidInput):
        append(store, [Chat().user("Hello"), bad])
    assert load(store) is None
    assert asyncio.run(TurnlogSessionStore(store).list_sessions(KEY["project_key"])) == []


def test_changing_what_was_given_or_loaded_changes_nothing_stored(store):
    entry = Chat().user("Hello")
    append(store, [entry])
    entry["message"]["content"] = load(store)[0]["message"]["content"] = "Changed"
    assert load(store)[0]["message"]["content"] == "Hello"


def test_a_retried_entry_is_stored_once_and_a_revised_one_is_kept(store):
    chat = Chat()
    prompt, reply = chat.user("Hello"), chat.reply("Hi")
    append(store, [prompt], [prompt, reply, reply], [reply | {"slug": "new"}])
    assert load(store) == [prompt, reply, reply | {"slug": "new"}]
    assert (texts(store), spent(store).total) == (["Hello", "Hi"], 120)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_write_waits_for_another_owner(store, backend):
    async def main():
        session = await store.aopen_session(ID)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(TurnlogSessionStore(store).append, KEY, [{"type": "x"}])
            await anyio.sleep(0.05)
            await session.aclose()

    anyio.run(main, backend=backend)
    assert load(store) == [{"type": "x"}]


def test_concurrent_appends_keep_the_order_of_their_calls(store):
    sessions, entries = TurnlogSessionStore(store), [{"type": "x", "n": n} for n in range(30)]

    async def main():
        await asyncio.gather(*[sessions.append(KEY, [entry]) for entry in entries])

    asyncio.run(main())
    assert load(store) == entries


def test_the_history_follows_a_branch_and_the_sdk_keeps_both(store):
    chat = Chat()
    first = [chat.user("One"), chat.reply("1")]
    left = [chat.user("Two"), chat.reply("2")]
    append(store, first, left, [chat.user("Three", parentUuid=first[-1]["uuid"]), chat.reply("3")])
    assert texts(store) == ["One", "1", "Three", "3"]
    append(store, [chat.user("Four", parentUuid=left[-1]["uuid"])])
    assert texts(store) == ["One", "1", "Two", "2", "Four"]
    assert len(load(store)) == 7


def test_an_editors_context_goes_with_its_prompt(store):
    chat, opened = Chat(), "<ide_opened_file>a.py</ide_opened_file>"
    first = [chat.user("One"), chat.reply("1")]
    append(store, first, [chat.user([{"type": "text", "text": text} for text in (opened, "Two")]), chat.reply("2")])
    assert texts(store) == ["One", "1", opened, "Two", "2"]
    append(store, [chat.user("Three", parentUuid=first[-1]["uuid"])])
    assert texts(store) == ["One", "1", "Three"]


def said(store, key=KEY):
    """Return what the model would be told, in a request that the API takes."""
    request = anthropic.request(store.read(TurnlogSessionStore.id_of(key)), model="claude-sonnet-4-5")
    VALIDATORS["anthropic"](request)
    return re.findall(SAID, str(request))


@pytest.mark.parametrize("seed", range(12))
def test_the_history_is_that_of_the_run_which_wrote_last(store, seed):
    def turn(name, chat):
        yield chat.user(f"Ask {name}")
        yield chat.reply(f"Trying {name}", f"msg_{name}")
        yield chat.call(f"toolu_{name}", {}, f"msg_{name}")
        yield chat.result(f"toolu_{name}", f"Ran {name}")
        yield chat.reply(f"Done {name}")

    chance, runs, chain = random.Random(seed), [], []
    for name in "abc":
        # A run resumes what is stored so far, but not a reply that is under way.
        chat, start = Chat(), list(chain)
        while start and start[-1]["message"].get("id") in ("msg_a", "msg_b"):
            start.pop()
        chat.last = start[-1]["uuid"] if start else None
        runs.append((turn(name, chat), start))
        for _ in range(60 if name == "c" else chance.randint(1, 5)):
            steps, own = chance.choice(runs)
            if batch := list(islice(steps, chance.randint(1, 2))):
                append(store, batch)
                own += batch
                chain = own
                assert re.findall(SAID, str(store.read(ID).derive_messages())) == re.findall(SAID, str(chain))
    append(store, load(store), key=OTHER)
    assert said(store, OTHER) == said(store) == re.findall(SAID, str(chain))
    assert len(texts(store, TurnlogSessionStore.id_of(OTHER))) <= len(chain)
    assert (spent(store).total, verify(store).ok) == (6 * 120, True)


def test_a_result_takes_the_place_of_one_that_an_overlapping_run_made_up(store):
    first, second = Chat(), Chat()
    append(store, [first.user("Ask a"), first.call("toolu_a", {})])
    second.last = first.last
    append(store, [second.result("toolu_a", "Unknown a"), second.user("Ask b")])
    append(store, [first.result("toolu_a", "Ran a"), first.reply("Done a")])
    assert said(store) == ["Ask a", "Ran a", "Done a"]
    append(store, [second.reply("Done b")])
    assert said(store) == ["Ask a", "Unknown a", "Ask b", "Done b"]
    assert len(load(store)) == 7


def test_a_compaction_keeps_what_it_preserved(store):
    chat = Chat()
    entries = [chat.user("One"), chat.reply("1"), chat.user("Two"), chat.reply("2")]
    entries += [*chat.compaction("Summary", entries[2:]), chat.user("Three", parentUuid=entries[3]["uuid"])]
    append(store, entries)
    assert texts(store) == ["Summary", "Two", "2", "Three"]
    entries += [*chat.compaction("Shorter"), chat.user("Four")]
    append(store, entries[-3:])
    assert (texts(store), load(store)) == (["Shorter", "Four"], entries)
    assert store.read(ID).derive_messages()[0].kind == "summary"


def test_a_sub_agent_belongs_to_its_session_even_if_it_is_stored_first(url):
    chat, clerk = Chat(), Chat()
    with turnlog.open(url) as store:
        append(store, [clerk.user("Look it up"), clerk.reply("Found")], key=SUB, labels={"user": "ann"})
        assert load(store) is None
        result = chat.result("toolu_1", "Found", toolUseResult={"agentId": "a1"})
        append(store, [chat.call("toolu_1", {}), result])
        (child,) = store.list(parent=ID, labels={"user": "ann"})
        assert texts(store, child.id) == ["Look it up", "Found"]
        assert [event.data["subagent"] for event in store.read(ID).events.select("tool/result")] == [child.id]
        assert [row.id for row in store.list(roots=True)] == [ID]
        assert store.usage(session=ID).total.total == 240
        store.prune(ids=[ID])
        assert (list(store.list()), load(store, SUB), spent(store).total) == ([], None, 240)


def test_pruning_by_age_spares_a_session_whose_tool_has_not_answered(store):
    chat = Chat()
    append(store, [chat.user("Run it"), chat.call("toolu_1", {})])
    store.prune(older_than=timedelta(0))
    assert len(load(store)) == 2
    append(store, [chat.result("toolu_1", "Ran"), chat.reply("Done."), {"type": "last-prompt"}])
    time.sleep(0.002)
    store.prune(older_than=timedelta(0))
    assert load(store) is None


def test_a_running_tool_is_not_shown_as_waiting_for_approval(store):
    chat, statuses = Chat(), []
    calls = [chat.user("Run both"), chat.call("toolu_1", {}, "msg_a"), chat.call("toolu_2", {}, "msg_a")]
    for batch in (calls, [chat.result("toolu_1", "Ran")], [chat.result("toolu_2", "Ran")], [chat.call("toolu_3", {})]):
        append(store, batch)
        statuses.append(store.read(ID).status)
    assert statuses == ["interrupted"] * 4
    with suppress(turnlog.RedactionIncomplete):
        store.redact("running")
    assert [event.data["status"] for event in store.read(ID).events.select("claude-agent-sdk/status")][-1] == "running"
    append(store, [chat.user("Never mind"), chat.reply("Fine."), {"type": "last-prompt"}])
    assert store.read(ID).status == "idle"


def test_a_session_from_before_labels_were_used_resumes_with_its_sub_agents(store):
    append(store, [Chat().user("Old")])
    append(store, [Chat().user("Old")], key=SUB)
    new = KEY | {"subpath": "subagents/agent-a2"}
    append(store, [Chat().user("New")], key=new, labels={"user": "ann"})
    assert load(store, labels={"user": "ann"}) is not None
    subpaths = asyncio.run(TurnlogSessionStore(store, labels={"user": "ann"}).list_subkeys(KEY))
    assert subpaths == [SUB["subpath"], new["subpath"]]


def test_one_users_adapter_cannot_reach_anothers_sessions(store):
    append(store, [Chat().user("Private")], labels={"user": "ann"})
    append(store, [Chat().user("Private")], key=SUB, labels={"user": "ann"})
    bob = TurnlogSessionStore(store, labels={"user": "bob"})
    for key in (KEY, SUB):
        for call in (bob.load(key), bob.append(key, [{"type": "x"}]), bob.delete(key)):
            with pytest.raises(turnlog.SessionExists):
                asyncio.run(call)
    with pytest.raises(turnlog.SessionExists):
        asyncio.run(bob.append(KEY | {"subpath": "subagents/agent-new"}, [{"type": "x"}]))
    project = KEY["project_key"]
    for listing in (bob.list_sessions(project), bob.list_session_summaries(project), bob.list_subkeys(KEY)):
        assert asyncio.run(listing) == []
    with pytest.raises(turnlog.InvalidInput, match="framework"):
        TurnlogSessionStore(store, labels={"framework": "mine"})


def test_the_sdks_helpers_rename_list_and_fork(store):
    sessions = TurnlogSessionStore(store)
    append(store, busy_chat())
    store.fork(ID).close()

    async def titles():
        return [info.summary for info in await sdk.list_sessions_from_store(sessions, directory="/shop")]

    assert asyncio.run(titles()) == ["Find the parcel"]
    asyncio.run(sdk.rename_session_via_store(sessions, SESSION, "Parcel", directory="/shop"))
    append(store, [{"type": "ai-title", "aiTitle": "A guess"}])
    assert asyncio.run(titles()) == ["Parcel"] == [store.projections.snapshot(ID).values["title"]]
    fork = asyncio.run(sdk.fork_session_via_store(sessions, SESSION, directory="/shop"))
    assert texts(store, sessions.id_of(KEY | {"session_id": fork.session_id})) == texts(store)
    assert spent(store).total == 250


def test_redaction_takes_a_secret_out_of_every_entry(url):
    secret, entries = "hunter2-0123456789", busy_chat("hunter2-0123456789")
    with turnlog.open(url) as store:
        sessions = TurnlogSessionStore(store)
        append(store, entries)
        append(store, entries, key=SUB)
        assert secret in str(asyncio.run(sessions.list_session_summaries(KEY["project_key"])))
        store.redact(secret)
        assert secret not in str([load(store), load(store, SUB)])
        assert secret not in str(asyncio.run(sessions.list_session_summaries(KEY["project_key"])))
        assert [entry.get("uuid") for entry in load(store)] == [entry.get("uuid") for entry in entries]


@pytest.mark.parametrize("word", ["uuid", "assistant", "2026", "4333", "claude", "shop", "message", "msg_a", "agent"])
def test_redacting_a_word_leaves_the_bookkeeping_that_has_it(store, word):
    def bookkeeping(entries):
        names = ("type", "uuid", "parentUuid", "sessionId", "timestamp", "leafUuid")
        return [[*map(entry.get, names), entry.get("message", {}).get("id"), sorted(entry)] for entry in entries]

    entries = busy_chat(word)
    append(store, entries)
    append(store, entries, key=SUB)
    with suppress(turnlog.RedactionIncomplete):
        store.redact(word)
    assert bookkeeping(load(store)) == bookkeeping(entries)
    assert word not in load(store)[0]["content"]
    assert asyncio.run(TurnlogSessionStore(store).list_subkeys(KEY)) == [SUB["subpath"]]
    assert len(asyncio.run(TurnlogSessionStore(store).list_sessions(KEY["project_key"]))) == 1
    assert spent(store).total == 250


@pytest.mark.parametrize("key", [KEY, SUB])
def test_an_id_that_was_erased_can_begin_again_but_not_carry_on(store, key):
    sessions, old = TurnlogSessionStore(store), Chat()
    asyncio.run(sessions.append(key, [old.user("Private")]))
    for fresh in [{"type": "x"}], [Chat().user("Afresh")]:
        store.delete(ID)
        for batch in [{"type": "last-prompt", "leafUuid": old.last}], [old.reply("Private")]:
            with pytest.raises(turnlog.SessionNotFound, match="was deleted"):
                asyncio.run(sessions.append(key, batch))
        asyncio.run(sessions.append(key, fresh))
        assert asyncio.run(sessions.load(key)) == fresh
