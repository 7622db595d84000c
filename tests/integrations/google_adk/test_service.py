import asyncio
import json
import random
import time
from contextlib import suppress
from datetime import date, timedelta

import pytest
from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event, EventActions
from google.adk.events.event_actions import EventCompaction
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools.tool_confirmation import ToolConfirmation
from google.adk.utils.content_utils import SKIP_THOUGHT_SIGNATURE_VALIDATOR
from google.genai import types

import turnlog
from tests.support.adk import CHAT, call, prompt, reply, results, said, synchronous
from tests.support.children import Child, tell
from turnlog.integrations.fold_cache import Conversations
from turnlog.integrations.google_adk import TurnlogSessionService, shared_state
from turnlog.integrations.google_adk import service as service_module
from turnlog.integrations.google_adk.convert import draft_of
from turnlog.integrations.google_adk.saving import append_drafts
from turnlog.integrations.google_adk.stored import Stored

ID = "adk:shop:ann:chat"
IMAGE = bytes(range(256)) * 3


def varied_events(secret="plain words"):
    usage = types.GenerateContentResponseUsageMetadata(
        prompt_token_count=100,
        cached_content_token_count=30,
        candidates_token_count=20,
        prompt_tokens_details=[types.ModalityTokenCount(modality="TEXT", token_count=100)],
    )
    picture = types.Content(role="user", parts=[types.Part.from_bytes(data=IMAGE, mime_type="image/png")])
    state = {"note": secret, "user:note": secret, "app:note": secret, "$": {"$": 0, "none": None, "big": 2**70}}
    actions = EventActions(
        transfer_to_agent="clerk",
        artifact_delta={"bill.pdf": 1},
        requested_tool_confirmations={"c1": ToolConfirmation(hint=secret, payload={"why": secret})},
    )
    return [
        prompt(f"Where is my refund? {secret}", state, invocation_id="one"),
        Event(author="user", content=picture),
        reply(
            types.Part(text=f"Thinking of {secret}", thought=True, thought_signature=b"\xfb\xff\xfe"),
            call("c1", "look", query=secret),
            call("c2", "look", deep={"$": [1, 1.0, True, None]}),
            usage_metadata=usage,
            cache_creation_token_count=10,
            model_version="gemini-test",
            finish_reason="STOP",
            custom_metadata={"trace": secret},
        ),
        results(c1={"result": f"Parcel {secret}"}, c2={"error": "down", "detail": [secret]}),
        Event(author="clerk", actions=actions, output={"answer": secret}, branch="a.b"),
        reply(types.Part.from_executable_code(code=f"print('{secret}')", language="PYTHON"), "", "nul\0"),
        reply(types.Part.from_uri(file_uri="gs://bucket/a.pdf", mime_type="application/pdf")),
        Event(author="clerk", content=types.Content(role="model", parts=[]), error_code="SAFETY", error_message=secret),
    ]


async def filled(store, events, **options):
    service = TurnlogSessionService(store, **options)
    session = await service.create_session(**CHAT)
    for event in events:
        await service.append_event(session, event)
    return service, session


async def read_afresh(url, **names):
    async with await turnlog.aopen(url) as store:
        return await TurnlogSessionService(store).get_session(**CHAT | names)


@synchronous
async def test_adk_gets_back_exactly_what_it_stored(store, url):
    service, session = await filled(store, varied_events())
    first = await service.get_session(**CHAT)
    assert first == session == await read_afresh(url)
    first.state["$"].clear()
    first.events[2].content.parts[1].function_call.args.clear()
    assert await service.get_session(**CHAT) == session


@synchronous
async def test_state_that_is_not_json_is_converted_as_the_stock_service_does(store, tmp_path):
    state = {"call": len, "day": date(2026, 1, 2), "pair": (1, 2), "raw": b"\xff", "temp:client": object()}
    seen = []
    for service in (TurnlogSessionService(store), SqliteSessionService(str(tmp_path / "stock.db"))):
        session = await service.create_session(**CHAT | {"session_id": " chat\n"}, state=state)
        await service.append_event(session, prompt("a", {"user:day": state["day"], "temp:n": state["temp:client"]}))
        assert session.state["temp:n"] is state["temp:client"]
        seen.append((await service.get_session(**CHAT)).state)
    assert seen[0] == seen[1]


@synchronous
async def test_a_session_is_ordinary_events(store):
    service, _ = await filled(store, varied_events(), labels={"team": "sales"})
    id = service.id_of(**CHAT)
    (row,) = [row for row in store.list(labels={"user": "ann", "team": "sales"}) if row.id == id]
    assert (row.status, row.values["title"]) == ("idle", "Where is my refund? plain words")
    kinds = [message.kind for message in store.read(id).derive_messages()]
    assert kinds == ["prompt", "prompt", "reply", "result", "result", "reply", "reply"]
    assert [hit.session_id for hit in store.search("parcel")] == [id]
    spent = store.usage(by="model").total
    assert spent == turnlog.Tokens(input_tokens=60, output_tokens=20, cache_read_tokens=30, cache_write_tokens=10)


@synchronous
async def test_a_running_tool_is_not_shown_as_waiting_for_approval(store):
    service, session = await filled(store, [prompt("Go"), reply(call("c1", "look"))])
    assert store.read(ID).status == "interrupted"
    await service.append_events(session, [results(c1={}), reply(call("c2", "look"), long_running_tool_ids={"c2"})])
    assert store.read(ID).status == "suspended"
    assert list(store.approvals()) == []
    await service.append_event(session, prompt("Never mind"))
    assert store.read(ID).status == "idle"
    assert await service.get_session(**CHAT) == session


@synchronous
async def test_rewinds_and_summaries_change_turnlogs_history_too(store):
    def summary(text, end):
        span = EventCompaction(start_timestamp=1, end_timestamp=end, compacted_content=said(text))
        return Event(author="user", actions=EventActions(compaction=span), timestamp=end + 0.5)

    def history():
        return [message.text for message in store.read(ID).derive_messages()]

    events = [prompt("a", timestamp=1), reply("b", timestamp=2), summary("ab", 2), prompt("c", timestamp=3)]
    service, session = await filled(store, events)
    assert history() == ["ab", "c"]
    await service.append_events(session, [summary("abc", 3), prompt("d", invocation_id="last")])
    assert history() == ["abc", "d"]
    await service.append_event(session, Event(author="user", actions=EventActions(rewind_before_invocation_id="last")))
    assert history() == ["abc"]
    assert await service.get_session(**CHAT) == session


@synchronous
async def test_a_fork_at_a_reply_is_a_session_that_ends_with_it(store):
    service, session = await filled(store, [prompt("a", {"n": 1}), reply("b"), prompt("c", {"n": 2})])
    names = CHAT | {"session_id": "retry"}
    (await store.afork(ID, at=store.read(ID).derive_messages()[1].seq, id=service.id_of(**names))).close()
    fork = await service.get_session(**names)
    assert (fork.events, fork.state) == (session.events[:2], {"n": 1})
    await service.append_event(fork, prompt("d"))
    assert await service.get_session(**names) == fork
    (await store.afork(ID, id=service.id_of(**CHAT | {"user_id": "bob"}))).close()
    assert [each.id for each in (await service.list_sessions(app_name="shop")).sessions] == ["chat", "retry"]
    with pytest.raises(turnlog.SessionExists):
        await service.get_session(**CHAT | {"user_id": "bob"})


@synchronous
async def test_random_use_matches_adks_in_memory_service(store, url):
    rng, services = random.Random(1), (TurnlogSessionService(store), InMemorySessionService())
    awkward = ["a", "a:a", "a%3Aa", ""]
    for n in range(400):
        names = {"app_name": rng.choice(awkward[:2]), "user_id": rng.choice(awkward), "session_id": rng.choice("ab")}
        keys = [rng.choice(["", "app:", "user:", "temp:"]) + rng.choice("xyz") for _ in range(rng.randrange(3))]
        state = {key: rng.choice([None, 1, True, {"n": n}, "long" * 2000]) for key in keys}
        event, is_deleted = prompt(f"{n}", state), rng.random() < 0.1
        seen = []
        for service in services:
            if (session := await service.get_session(**names)) is None:
                await service.create_session(**names, state=dict(state))
            elif is_deleted:
                await service.delete_session(**names)
            else:
                await service.append_event(session, event.model_copy(deep=True))
            after = await (read_afresh(url, **names) if n % 20 == len(seen) == 0 else service.get_session(**names))
            listed = await service.list_sessions(app_name=names["app_name"], user_id=names["user_id"])
            seen.append((after and (after.state, after.events), {each.id: each.state for each in listed.sessions}))
        assert seen[0] == seen[1]


@synchronous
async def test_services_with_other_labels_share_nothing(store):
    tenants = [{}, {"tenant": "a"}, {"tenant": "b"}, {"org": "a"}, {"tenant": "a", "org": "a"}]
    for n, labels in enumerate(tenants):
        service = TurnlogSessionService(store, labels=labels)
        assert await service.get_session(**CHAT) is None
        assert await service.get_user_state(app_name="shop", user_id="ann") == {}
        await service.delete_session(**CHAT)
        session = await service.create_session(**CHAT)
        assert session.state == {}
        await service.append_event(session, prompt("mine", {f"user:{n}": n, f"app:{n}": n}))
    for n, labels in enumerate(tenants):
        service = TurnlogSessionService(store, labels=dict(reversed(labels.items())))
        (listed,) = (await service.list_sessions(app_name="shop")).sessions
        assert listed.state == (await service.get_session(**CHAT)).state == {f"user:{n}": n, f"app:{n}": n}
    await store.aprune(older_than=timedelta(0), unfinished=True)
    assert len(store.list()) == 2 * len(tenants), "pruning by age must leave each tenant's shared state"
    with pytest.raises(turnlog.InvalidInput, match="sets the label 'user' itself"):
        TurnlogSessionService(store, labels={"user": "bob"})


@synchronous
async def test_a_refused_write_keeps_nothing(store):
    service, session = await filled(store, [prompt("a", timestamp=1)])
    stale = await service.get_session(**CHAT)
    await service.append_event(session, prompt("b", timestamp=1))
    change = {"n": 1, "user:n": 1, "app:n": 1}
    with pytest.raises(StaleSessionError):
        await service.append_event(stale, prompt("c", change))
    with pytest.raises(AlreadyExistsError):
        await service.create_session(**CHAT, state=change)
    with pytest.raises(turnlog.InvalidInput, match="nothing was stored"):
        await service.append_events(session, [prompt("c", change), Event(author="user", output=object())])
    assert await service.get_session(**CHAT) == session
    assert session.state == {}
    await service.delete_session(**CHAT)
    with pytest.raises(SessionNotFoundError):
        await service.append_event(session, prompt("d"))
    await service.create_session(**CHAT)
    with pytest.raises(StaleSessionError):
        await service.append_event(session, prompt("d"))


@synchronous
async def test_a_session_loaded_without_its_events_is_stale_only_after_another_write(store):
    service, _ = await filled(store, [prompt("a")])
    one, two = [await service.get_session(**CHAT, config=GetSessionConfig(num_recent_events=0)) for _ in range(2)]
    await service.append_event(one, prompt("b", timestamp=time.time() + 1))
    with pytest.raises(StaleSessionError):
        await service.append_event(two, prompt("c"))


@synchronous
async def test_concurrent_writers_lose_nothing(store):
    service = TurnlogSessionService(store)
    sessions = [await service.create_session(app_name="shop", user_id="ann") for _ in range(4)]
    writes = [
        (session, prompt("a", {f"app:{session.id}{n}": n, f"user:{session.id}": n}))
        for n in range(5)
        for session in sessions
    ]
    await asyncio.gather(*(service.append_event(*write) for write in writes))
    for session in sessions:
        stored = await service.get_session(**CHAT | {"session_id": session.id})
        assert (stored.events, len(stored.state), stored.state[f"user:{session.id}"]) == (session.events, 24, 4)


@synchronous
async def test_a_cancelled_append_leaves_the_session_object_usable(store):
    service, session = await filled(store, [])
    for delay in range(6):
        task = asyncio.ensure_future(service.append_event(session, prompt("a")))
        await asyncio.sleep(delay / 2000)
        task.cancel()
        await asyncio.wait([task])
        await service.append_event(session, prompt("b"))
    assert await service.get_session(**CHAT) == session


@pytest.mark.parametrize("is_committed", [False, True])
@pytest.mark.parametrize("is_listed", [False, True])
def test_a_kill_keeps_an_event_and_its_shared_state_together(url, is_committed, is_listed):
    def wait_for_the_kill(*args):
        tell("now")
        time.sleep(60)

    async def write():
        store = turnlog.open(url)
        service, session = await filled(store, [prompt("a", {"app:n": 1, "user:n": 1})])
        if is_committed:
            shared_state.unpack = wait_for_the_kill
        else:
            service_module.append_drafts = wait_for_the_kill
        await service.append_event(session, prompt("b", {"app:n": 2, "user:n": 2}))

    with Child(lambda: asyncio.run(write())) as child:
        assert child.hear() == "now"
        child.kill()
    if is_listed:
        with turnlog.open(url) as store:
            (listed,) = asyncio.run(TurnlogSessionService(store).list_sessions(app_name="shop")).sessions
        assert listed.state == dict.fromkeys(["app:n", "user:n"], 2 if is_committed else 1)
    session = asyncio.run(read_afresh(url))
    assert (len(session.events), session.state) == (
        (2, {"app:n": 2, "user:n": 2}) if is_committed else (1, {"app:n": 1, "user:n": 1})
    )


@synchronous
async def test_pruning_by_age_keeps_shared_state_and_erasing_a_user_does_not(store):
    service, _ = await filled(store, [prompt("a", {"app:n": 1, "user:n": 2})])
    await asyncio.sleep(0.01)
    await store.aprune(older_than=timedelta(milliseconds=1), unfinished=True)
    assert await service.get_session(**CHAT) is None
    assert (await service.create_session(**CHAT)).state == {"app:n": 1, "user:n": 2}
    await store.aprune(labels={"user": "ann"})
    assert [row.id for row in store.list()] == ["adk:shop"]
    assert b"ann" not in turnlog.to_json(store.read("adk:shop").events)
    assert (await service.create_session(**CHAT)).state == {"app:n": 1}


@synchronous
async def test_redaction_takes_a_secret_from_every_place(store):
    secret = "sk-live-4f9a8b7c6d"
    service, session = await filled(store, varied_events(secret))
    await store.aredact(secret)
    after = await service.get_session(**CHAT)
    del session.events[2].content.parts[0]  # It is signed thinking.
    expected = session.model_dump_json().replace(secret, "[REDACTED]")
    assert after.last_update_time == store.read(ID).events[-1].data["at"] / 1000
    assert json.loads(after.model_dump_json()) == json.loads(expected) | {"last_update_time": after.last_update_time}
    assert [row.id for row in store.list() if secret.encode() in turnlog.to_json(store.read(row.id).events)] == []
    with pytest.raises(StaleSessionError):  # Its state still has the secret.
        await service.append_event(session, prompt("Go on", {"notes": [session.state["note"]]}))
    await service.append_event(after, prompt("Go on"))


@pytest.mark.parametrize("has_service", [False, True])
@synchronous
async def test_a_list_is_right_after_changes_by_another_process(store, url, has_service):
    async def listed():
        (session,) = (await service.list_sessions(app_name="shop")).sessions
        stored = await service.get_session(**CHAT)
        assert (session.state, session.last_update_time) == (stored.state, stored.last_update_time)
        return session.state

    secret = "sk-live-4f9a8b7c6d"
    service, _ = await filled(store, [prompt("a", {"key": secret, "user:key": secret}), reply("b")])
    assert await listed() == {"key": secret, "user:key": secret}
    async with await turnlog.aopen(url) as other:
        if has_service:
            TurnlogSessionService(other)
        await other.aredact(secret)
        assert await listed() == {"key": "[REDACTED]", "user:key": "[REDACTED]"}
        await other.projections.arebuild()
        assert await listed() == {"key": "[REDACTED]", "user:key": "[REDACTED]"}
        assert secret.encode() not in turnlog.to_json(store.list())
        await other.aset_title(ID, "Keys")
    await service.append_event(await service.get_session(**CHAT), prompt("c", {"key": None, "user:key": 1}))
    assert await listed() == {"key": None, "user:key": 1}


@synchronous
async def test_a_list_does_not_trust_a_row_that_lags_behind_its_log(store):
    service, session = await filled(store, [prompt("a", {"n": 1})])
    with store.resume(ID) as log:
        append_drafts(Conversations(store, Stored), log, [draft_of(prompt("b", {"n": 2}))])
        log.flush()
        (listed,) = (await service.list_sessions(app_name="shop")).sessions
    assert (session.state, listed.state) == ({"n": 1}, {"n": 2})


@synchronous
async def test_redaction_drops_the_signatures_that_it_makes_invalid(store):
    secret, signature = "sk-live-4f9a8b7c6d", b"signed" * 10
    thinking = types.Part(text="Let me see.", thought=True, thought_signature=signature)
    hidden = types.Part(thought=True, thought_signature=signature)
    signed = [part.model_copy(update={"thought_signature": signature}) for part in (*said("Yes").parts, types.Part())]
    signed_call = call("c1", "look").model_copy(update={"thought_signature": signature})
    summary = types.Content(role="model", parts=[thinking, types.Part(text="Short")])
    compaction = EventCompaction(start_timestamp=0, end_timestamp=1, compacted_content=summary)
    events = [
        reply(thinking, "Before"),
        prompt(secret),
        reply(thinking, hidden, types.Part(text="Unsigned", thought=True), *signed, signed_call),
        Event(author="user", actions=EventActions(compaction=compaction)),
    ]
    service, _ = await filled(store, events)
    await store.aredact(secret)
    before, _, after, summarised = (await service.get_session(**CHAT)).events
    assert before == events[0]
    assert [(part.text, part.thought_signature) for part in after.content.parts] == [
        ("Unsigned", None),
        ("Yes", None),
        (None, SKIP_THOUGHT_SIGNATURE_VALIDATOR),
    ]
    assert summarised.actions.compaction.compacted_content.parts == [types.Part(text="Short")]


@pytest.mark.parametrize("word", ["STOP", "TEXT", "model", "parts", "timestamp", "base", "values", "event", "shop"])
@synchronous
async def test_redacting_a_word_of_the_bookkeeping_leaves_the_session_loadable(path, word):
    with turnlog.open(path) as store:
        service, session = await filled(store, varied_events(word))
        with suppress(turnlog.RedactionIncomplete):
            await store.aredact(word)
        after = await service.get_session(**CHAT)
        assert [(e.id, e.timestamp, e.usage_metadata) for e in after.events] == [
            (e.id, e.timestamp, e.usage_metadata) for e in session.events
        ]
        assert word not in after.events[0].content.parts[0].text + after.state["user:note"]
        assert len((await service.list_sessions(app_name="shop", user_id="ann")).sessions) == 1


@synchronous
async def test_a_run_does_not_bring_back_a_user_who_was_erased(store):
    service = TurnlogSessionService(store)
    session = await service.create_session(**CHAT, state={"user:name": "Ann"})
    assert len((await store.aerase({"user": "ann"})).sessions) == 2
    with pytest.raises(SessionNotFoundError):
        await service.append_event(session, prompt("More", {"user:name": "Annie"}))
    assert not store.list()


@synchronous
async def test_a_batch_does_not_go_around_a_subclass_that_changes_events(store):
    class Censoring(TurnlogSessionService):
        async def append_event(self, session, event):
            return await super().append_event(session, prompt("(withheld)"))

    service = Censoring(store)
    await service.append_events(await service.create_session(**CHAT), [prompt("one"), prompt("two")])
    assert [event.content.parts[0].text for event in (await service.get_session(**CHAT)).events] == ["(withheld)"] * 2
