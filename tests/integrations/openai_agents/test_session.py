import asyncio
import random
import time
from contextlib import closing, suppress

import pytest
from agents import Agent, Session, SQLiteSession, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call

import turnlog
from tests.support.agents_sdk import PICTURE, SEAL, make_agent, run
from tests.support.children import Child, tell
from tests.support.sessions import play_turn
from tests.support.validators import VALIDATORS
from turnlog.integrations import RedactedMeanwhile
from turnlog.integrations.fold_cache import Conversations
from turnlog.integrations.openai_agents import TurnlogSession
from turnlog.integrations.openai_agents.history import History
from turnlog.providers import PROVIDERS

PROMPTS = ["hi", "slow weather", "photo", "shell weather", "weather transfer_to_other", "weather approved"]


def user(text):
    return {"role": "user", "content": text}


def call(id):
    return {"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"}


def output(id):
    return {"type": "function_call_output", "call_id": id, "output": f"result {id}"}


def stored(store, *batches):
    session = TurnlogSession("chat", store)
    for batch in batches:
        asyncio.run(session.add_items(batch))
    return session


def reloaded(path):
    with turnlog.open(path) as cold:
        return asyncio.run(TurnlogSession("chat", cold).get_items())


@pytest.mark.parametrize(("url", "seed"), [("sqlite", 0), ("postgresql", 1)], indirect=["url"])
def test_real_runs_agree_with_the_stock_session(url, seed):
    rng, stock, agents = random.Random(seed), SQLiteSession("chat"), [make_agent(), make_agent()]

    async def converse(session, agent, prompt, verdict, **how):
        result = await run(session, agent, prompt, **how)
        if result.interruptions and verdict:
            state = result.to_state()
            getattr(state, verdict)(result.interruptions[0])
            await run(session, agent, state, **how)

    async def main(stores):
        for step in range(24):
            ours, action = TurnlogSession("chat", store := rng.choice(stores)), rng.random()
            if action < 0.75:
                given = f"{rng.choice(PROMPTS)} {step}", rng.choice(["approve", "reject", None])
                streamed = rng.random() < 0.5 and "shell" not in given[0]  # The scripted model cannot stream that.
                await converse(stock, agents[0], *given, streamed=streamed, recorded=False)
                await converse(ours, agents[1], *given, streamed=streamed, recorded=rng.random() < 0.7)
            elif action < 0.92:
                for _ in range(rng.randint(1, 6)):
                    assert await ours.pop_item() == await stock.pop_item()
            else:
                await asyncio.gather(ours.clear_session(), stock.clear_session())
            assert await ours.get_items() == await stock.get_items()
            assert store.live() == []
        assert agents[1].model.seen == agents[0].model.seen
        return await stock.get_items()

    with turnlog.open(url) as one, turnlog.open(url) as two:
        items = asyncio.run(main([one, two]))
    stock.close()
    assert reloaded(url) == items


ODD = [
    user("half \ud83d an emoji, and \x00"),
    {"type": "hologram", "depth": float("inf"), "raw": b"\xff", "$": (1, 2), 3: None},
    {"role": "user", "content": [{"type": "input_image", "image_url": PICTURE, "detail": "low"}]},
    {"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,not base64!"}]},
    {"role": "user", "content": []},
    {"role": "developer", "content": "Be brief."},
    {"role": "assistant", "content": []},
    {"role": "assistant", "content": [{"type": "output_text", "text": 7}]},
    {"role": "narrator", "content": "Once upon a time"},
    {"type": "function_call_output", "call_id": 5, "output": None},
    {"type": "item_reference", "id": "msg_1"},
    output("never asked"),
    call("twice"),
    call("twice"),
    user(""),
    {},
    "just a string",
]


def test_any_item_comes_back_exactly_and_can_be_popped(store, path):
    session = stored(store, ODD)
    assert ascii(reloaded(path)) == ascii(ODD)
    for count in reversed(range(len(ODD))):
        assert asyncio.run(session.pop_item()) == ODD[count]
        assert reloaded(path) == ODD[:count]
    assert asyncio.run(session.pop_item()) is None
    assert [message for message in store.read("chat").derive_messages() if not message.tool_results] == []


def test_a_batch_with_an_item_that_cannot_be_stored_adds_nothing(store):
    session = stored(store, [user("first")])
    with pytest.raises(turnlog.InvalidInput, match="object"):
        stored(store, [user("second"), call("a"), {"type": "odd", "value": object()}])
    assert asyncio.run(session.get_items()) == [user("first")]


def test_changing_what_went_in_or_came_out_changes_nothing(store):
    given = [user("flat"), user([{"type": "input_text", "text": "nested"}])]
    session = stored(store, given)
    for items in (given, asyncio.run(session.get_items())):
        items[0]["content"] = items[1]["content"][0]["text"] = "changed"
    assert asyncio.run(session.get_items()) == [user("flat"), user([{"type": "input_text", "text": "nested"}])]


@pytest.mark.parametrize("limit", [-1, 0, 1, 3, 4, 100])
def test_a_limit_gives_what_the_stock_session_gives(store, limit):
    items = [user("go"), call("a"), call("b"), output("a"), output("b"), user("next")]
    with closing(SQLiteSession("chat")) as stock:
        asyncio.run(stock.add_items(items))
        expected = asyncio.run(stock.get_items(limit))
    assert asyncio.run(stored(store, items).get_items(limit)) == expected
    assert asyncio.run(TurnlogSession("chat", store, session_settings={"limit": limit}).get_items()) == expected


def test_a_call_can_be_answered_by_a_later_write(store):
    stored(store, [user("go"), call("a")])
    assert store.list()[0].status == "suspended"
    assert asyncio.run(stored(store, [output("a")]).get_items()) == [user("go"), call("a"), output("a")]
    assert store.list()[0].status == "idle"


def test_a_call_that_the_conversation_left_behind_stops_waiting(store):
    session = stored(store, [user("go"), call("a")], [user("never mind")])
    assert asyncio.run(session.get_items()) == [user("go"), call("a"), user("never mind")]
    assert store.read("chat").pending_calls == ()


def test_popping_and_clearing_are_events(store):
    session = stored(store, [user("one"), user("two")])
    asyncio.run(session.pop_item())
    asyncio.run(session.clear_session())
    assert [event.type for event in store.read("chat").events] == ["user/message"] * 2 + ["history/rewind"] * 2


def test_looking_at_an_unknown_session_creates_nothing(store):
    session = TurnlogSession("chat", store)
    assert isinstance(session, Session)
    for look in (session.get_items(), session.pop_item(), session.clear_session(), session.add_items([])):
        assert not asyncio.run(look)
    assert list(store.list()) == []


@pytest.mark.parametrize("recorded", [False, True])
def test_items_are_ordinary_events_with_their_content_once(store, recorded):
    session = TurnlogSession("chat", store, labels={"user": "42"})
    asyncio.run(run(session, make_agent(), "slow weather photo please", recorded=recorded))
    view = store.read("chat")
    log = turnlog.to_json(view.events)
    once = [b"photo please", b"overcast", b"slow but sure", b"The answer is", b"sealed-1-xyz"]
    assert [log.count(text) for text in once] == [1] * len(once)
    assert b"iVBOR" not in log
    assert store.list(labels={"user": "42"})[0].values["title"] == "slow weather photo please"
    for name, provider in PROVIDERS.items():
        VALIDATORS[name](
            provider.request(view, model="m", prompt="more", **({"max_tokens": 9} if name == "anthropic" else {}))
        )


def test_a_session_that_turnlog_wrote_can_be_continued(store):
    with store.create("chat") as session:
        play_turn(session, "the prompt", "the result", "the answer")
    items = asyncio.run(TurnlogSession("chat", store).get_items())
    assert items == [
        user("the prompt"),
        {"type": "function_call", "call_id": "call-1", "name": "read", "arguments": '{"path":"a.txt"}'},
        {"type": "function_call_output", "call_id": "call-1", "output": "the result"},
        {"role": "assistant", "content": "the answer"},
    ]


def test_turnlogs_own_edits_and_forks_are_honoured(store):
    session = stored(store, [user("old " * 99), call("a"), call("b"), output("b"), output("a")], [user("new")])
    before, seq = asyncio.run(session.get_items()), store.read("chat").seq
    with store.resume("chat") as owned:
        owned.compact(
            owned.plan_compaction(keep_tokens=turnlog.estimate_tokens(owned.derive_messages()[-1:])), "a summary"
        )
    summary, *rest = asyncio.run(session.get_items())
    assert ("a summary" in str(summary), rest) == (True, [user("new")])
    store.fork("chat", at=seq - 1, id="fork").close()
    assert asyncio.run(TurnlogSession("fork", store).get_items()) == before
    assert [asyncio.run(session.pop_item()) for _ in range(3)] == [user("new"), summary, None]
    with store.resume("chat") as owned:
        owned.rewind(before=seq)
    assert asyncio.run(session.get_items()) == before


def test_redaction_takes_the_secret_and_the_sealed_reasoning_with_its_ids_and_nothing_else(store):
    session = TurnlogSession("chat", store)
    asyncio.run(run(session, make_agent(), "weather for hunter2-key"))
    expected = asyncio.run(session.get_items())
    expected[0]["content"] = "weather for [REDACTED]"
    assert all(SEAL in item["encrypted_content"] for item in expected if item.get("type") == "reasoning")
    expected = [item for item in expected if item.get("type") != "reasoning"]
    for item in expected:
        item.pop("id", None)  # OpenAI refuses an item's id without the reasoning that came before it.
    store.redact("hunter2-key")
    assert asyncio.run(session.get_items()) == expected


def test_a_kill_during_a_write_keeps_none_of_it(store, path):
    def write():
        def stall(session, event):
            if event.type == "tool/result":
                time.sleep(0.15)  # Past the write-behind window.
                tell("now")
                time.sleep(60)

        other = turnlog.open(path)
        other.on("session/event", stall)
        stored(other, [call("a"), output("a"), user("more")])

    session = stored(store, [user("first")])
    with Child(write) as child:
        child.hear()
    assert asyncio.run(session.get_items()) == [user("first")]


def test_what_was_cleared_is_not_held_in_memory_and_a_rewind_still_brings_it_back(url):
    def held(store):
        with Conversations(store, History).reading("chat") as (_, history):
            return history.size

    with turnlog.open(url) as warm, turnlog.open(url) as cold:
        session = stored(warm, [user("old " * 9999)])
        old = asyncio.run(session.get_items())
        asyncio.run(session.clear_session())
        for store in (warm, cold):
            assert asyncio.run(stored(store, [user("new")]).get_items())[0] == user("new")
            assert 0 < held(store) < 1000
        with warm.resume("chat") as owned:
            owned.rewind(before=1)
        assert [asyncio.run(TurnlogSession("chat", store).get_items()) for store in (warm, cold)] == [old, old]


@pytest.mark.parametrize("seed", range(3))
def test_a_first_read_with_a_limit_gives_the_end_of_the_whole_history(store, seed):
    rng, session = random.Random(seed), stored(store, [user("first")])

    def edit(owned):
        seqs = [message.seq for message in owned.derive_messages() if message.kind == "prompt"]
        if seqs and rng.random() < 0.5:
            seq = rng.choice(seqs)
            owned.replace(seq, seq, [{"role": "user", "content": "edited"}] * rng.randint(0, 2))
        else:
            with suppress(turnlog.InvalidInput):  # Some seqs are between a call and its result.
                owned.rewind(before=rng.randrange(max(owned.seq - 12, 0), owned.seq))

    for step in range(60):
        action = rng.random()
        if action < 0.6:
            asyncio.run(session.add_items([user(f"prompt {step}"), call(f"c{step}"), output(f"c{step}")]))
        elif action < 0.75:
            asyncio.run(session.pop_item())
        elif action < 0.8:
            asyncio.run(session.clear_session())
        else:
            with store.resume("chat") as owned:
                edit(owned)
        view = store.read("chat")
        whole = History().load(view).items(None)
        for limit in (1, 2, 5, 9):
            assert History().load(view, limit).items(limit) == whole[-limit:]
        assert asyncio.run(session.get_items(2)) == whole[-2:]


def test_a_limit_and_a_pop_load_only_the_end_of_a_long_history(store):
    items = [item for n in range(300) for item in (user(f"prompt {n}"), call(f"c{n}"), output(f"c{n}"))]
    session = stored(store, items)
    assert asyncio.run(session.get_items(4)) == items[-4:]
    assert asyncio.run(session.pop_item()) == items[-1]
    with Conversations(store, History).reading("chat") as (_, history):
        assert 0 < history.size < 3000
    assert asyncio.run(session.get_items()) == items[:-1]


def test_a_call_that_is_popped_stops_waiting(store):
    session = stored(store, [user("go"), call("a"), call("b")])
    asyncio.run(session.pop_item())
    assert [each.id for each in store.read("chat").pending_calls] == ["a"]
    assert asyncio.run(session.get_items()) == [user("go"), call("a")]


def test_a_screenshot_is_stored_as_an_image(store, path):
    items = [
        {"type": "computer_call", "call_id": "c", "action": {"type": "screenshot"}},
        {
            "type": "computer_call_output",
            "call_id": "c",
            "output": {"type": "computer_screenshot", "image_url": PICTURE},
        },
    ]
    stored(store, items)
    assert b"iVBOR" not in turnlog.to_json(store.read("chat").events)
    assert reloaded(path) == items


def test_popping_opaque_items_does_not_store_them_again(store):
    items = [{"__enc__": 1, "payload": f"{n} opaque" * 9} for n in range(5)]
    session = stored(store, items)
    assert [asyncio.run(session.pop_item()) for _ in items] == items[::-1]
    assert turnlog.to_json(store.read("chat").events).count(items[0]["payload"].encode()) == 1


@pytest.mark.parametrize("is_first_run", [True, False])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_run_does_not_store_a_secret_again_after_a_redaction(url, is_first_run, streamed):
    secret = "example-key-123"

    @function_tool
    async def forget() -> str:
        with turnlog.open(url) as other:
            assert (await other.aredact(secret)).sessions
        await session.get_items()
        return "Forgotten."

    async def chat():
        if not is_first_run:
            await run(session, make_agent(), secret, recorded=False)
        replies = [function_call("forget", {}, call_id="1")], [assistant_message(f"You said {secret}.")]
        agent = Agent("clerk", model=ScriptedModel(replies), tools=[forget])
        with pytest.raises(RedactedMeanwhile):
            await run(session, agent, secret if is_first_run else "Forget it", streamed=streamed, recorded=False)
        assert secret.encode() not in turnlog.to_json(store.read("chat").events)
        await run(session, make_agent(), "Again", recorded=False)
        assert (await session.get_items())[0] == user("[REDACTED]")

    with turnlog.open(url) as store:
        session = TurnlogSession("chat", store)
        asyncio.run(chat())


def test_a_redaction_stops_neither_a_pop_nor_a_writer_that_has_read_nothing(store):
    writer, reader = stored(store, [user("example-key-123")]), TurnlogSession("chat", store)
    asyncio.run(reader.get_items())
    store.redact("example-key-123")
    asyncio.run(writer.add_items([user("more")]))
    assert asyncio.run(reader.pop_item()) == user("more")
