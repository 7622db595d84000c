"""The SDK's compacting and encrypting wrappers work over turnlog as they do over the stock session."""

import asyncio
import random
import threading
from contextlib import closing, nullcontext

import pytest
from agents import Agent, Runner, SessionABC, SQLiteSession, function_tool
from agents.extensions.memory import EncryptedSession
from agents.testing import ScriptedModel, assistant_message, function_call
from cryptography.fernet import InvalidToken

import turnlog
from tests.support.agents_sdk import SUMMARY, compacting, make_agent, run
from tests.support.children import tell
from tests.support.killed_runs import die, kill_at_die
from turnlog.integrations.openai_agents import TurnlogSession, compaction
from turnlog.integrations.openai_agents import session as adapter
from turnlog.operations import verify

OLD = [{"role": ("user", "assistant")[n % 2], "content": f"old {n}"} for n in range(8)]


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("limit", [None, 7])
def test_compaction_leaves_what_it_leaves_in_the_stock_session(url, limit, recorded):
    async def converse(session, recorded):
        rng, agent, found = random.Random(3), make_agent(), []
        await session.add_items(OLD)
        for n in range(8):
            async with session.recording() if recorded else nullcontext() as hooks:
                prompt, given = rng.choice(["hi", "slow weather"]), compacting(session) if n % 3 else session
                await Runner.run(agent, f"{prompt} {n}", session=given, hooks=hooks)
            found.append(await session.get_items(1000))
        return found

    with closing(SQLiteSession("chat", session_settings={"limit": limit})) as stock:
        expected = asyncio.run(converse(stock, False))
    assert SUMMARY in expected[-1]
    with turnlog.open(url) as store:
        assert (
            asyncio.run(converse(TurnlogSession("chat", store, session_settings={"limit": limit}), recorded))
            == expected
        )
    with turnlog.open(url) as cold:
        assert asyncio.run(TurnlogSession("chat", cold).get_items()) == expected[-1]
        assert verify(cold).ok


async def die_before_the_summary(url, manual):
    def stall(session, items):
        threading.Event().wait(0.25)  # Long enough for the rewind to be written, if anything would write it alone.
        tell("now")
        threading.Event().wait()

    session = TurnlogSession("chat", turnlog.open(url))
    await session.add_items(OLD)
    if manual:
        adapter.append_items = stall
        await compacting(session).run_compaction()
    compaction.append_items = stall
    await run(compacting(session), make_agent(), "hi", recorded=False)


@pytest.mark.parametrize("manual", [False, True])
def test_a_kill_during_compaction_keeps_the_history(url, manual):
    kill_at_die(die_before_the_summary, url, manual)
    with turnlog.open(url) as store:
        items = asyncio.run(TurnlogSession("chat", store).get_items())
    assert (items[:8], len(items)) == (OLD, 8 if manual else 11)


class Shouting(TurnlogSession):
    """This subclass changes items, adds them one by one, skips repeats, and counts its clearings."""

    clearings = 0

    async def add_items(self, items):
        for item in items:
            if (item := item | {"shouted": True}) not in await self.get_items():
                await super().add_items([item])

    async def clear_session(self):
        self.clearings += 1
        await super().clear_session()


WRAPPED = {
    "subclass": lambda store: Shouting("chat", store),
    "encrypted": lambda store: EncryptedSession("chat", TurnlogSession("chat", store), "key"),
    "both": lambda store: EncryptedSession("chat", Shouting("chat", store), "key"),
}


@pytest.mark.parametrize("kind", WRAPPED)
def test_a_kill_while_a_subclass_or_an_encrypted_session_is_compacted_keeps_the_history(path, kind):
    def stall(session, items):
        threading.Event().wait(0.1)
        tell("now")
        threading.Event().wait()

    async def compact(is_killed):
        with turnlog.open(path) as store:
            session = WRAPPED[kind](store)
            before = await session.get_items()
            if is_killed:
                await session.add_items(OLD)
                adapter.append_items = stall
            await compacting(session).run_compaction()
            return before, await session.get_items(), session

    kill_at_die(compact, True)
    before, after, session = asyncio.run(compact(False))
    assert [item["content"] for item in before] == [item["content"] for item in OLD]
    assert after == [SUMMARY | {"shouted": True} if kind == "subclass" else SUMMARY]
    assert kind == "encrypted" or session.clearings == 1


class OneByOne(SessionABC):
    """This wrapper adds items one at a time, and awaits `between` after each."""

    def __init__(self, inner, between):
        self.session_id, self.inner, self.between = inner.session_id, inner, between

    async def add_items(self, items):
        for item in items:
            await asyncio.create_task(self.inner.add_items([item]))
            await self.between()

    async def get_items(self, limit=None):
        return await self.inner.get_items(limit)

    async def pop_item(self):
        return await self.inner.pop_item()

    async def clear_session(self):
        await self.inner.clear_session()


def splitting(kind, store, between):
    class Splitting(TurnlogSession):
        async def add_items(self, items):
            for item in items:
                await super().add_items([item])
                await between()

    if kind == "wrapper":
        return OneByOne(TurnlogSession("chat", store), between)
    subclass = Splitting("chat", store)
    return subclass if kind == "subclass" else EncryptedSession("chat", subclass, "key")


LONG_SUMMARY = [OLD[0], OLD[2], SUMMARY]


@pytest.mark.parametrize("kind", ["subclass", "encrypted subclass", "wrapper"])
def test_a_summary_that_is_added_in_parts_is_kept_whole_or_not_at_all(store, path, kind):
    def compact(store, between):
        return compacting(splitting(kind, store, between), summary=LONG_SUMMARY).run_compaction()

    session = splitting(kind, store, lambda: asyncio.sleep(0))
    asyncio.run(session.add_items(OLD))
    kill_at_die(lambda: compact(turnlog.open(path), die))
    assert asyncio.run(session.get_items()) == OLD
    asyncio.run(compact(store, lambda: asyncio.sleep(0)))
    assert asyncio.run(session.get_items()) == LONG_SUMMARY


class Trimming:
    """This mixin starts each history with a greeting, keeps no seals, and rewrites the history to keep two items."""

    async def clear_session(self):
        await super().clear_session()
        await super().add_items([{"role": "system", "content": "Hello."}])

    async def add_items(self, items):
        await super().add_items(items)
        if await self.get_items(1) == [SUMMARY]:
            await self.pop_item()
        kept = await self.get_items(2)
        await super().clear_session()
        await super().add_items(kept)


class Dropping:
    async def add_items(self, items):
        if SUMMARY not in items:
            await super().add_items(items)


@pytest.mark.parametrize("mixin", [Trimming, Dropping])
@pytest.mark.parametrize("summary", [LONG_SUMMARY, LONG_SUMMARY[1:]])
def test_a_subclass_may_do_anything_to_a_summary(store, mixin, summary):
    async def compact(session):
        await session.add_items(OLD)
        wrapped = compacting(session, summary=summary)
        await wrapped.run_compaction()
        assert wrapped.underlying_session is session
        return await session.get_items()

    with closing(type("Stock", (mixin, SQLiteSession), {})("chat")) as stock:
        expected = asyncio.run(compact(stock))
    assert asyncio.run(compact(type("Ours", (mixin, TurnlogSession), {})("chat", store))) == expected
    assert asyncio.run(TurnlogSession("chat", store).get_items()) == expected


def test_a_write_between_a_clearing_and_its_summary_is_kept(store):
    later = {"role": "user", "content": "later"}
    other = TurnlogSession("chat", store)
    asyncio.run(other.add_items(OLD))
    asyncio.run(compacting(splitting("subclass", store, lambda: other.add_items([later]))).run_compaction())
    assert asyncio.run(other.get_items()) == [SUMMARY, later]


def test_only_the_adapter_that_is_being_compacted_shows_a_part_of_the_summary(store):
    later = {"role": "user", "content": "later"}

    async def main():
        other, paused, resumed = TurnlogSession("chat", store), asyncio.Event(), asyncio.Event()
        await other.add_items(OLD)
        session = splitting("wrapper", store, lambda: paused.set() or resumed.wait())
        compaction = asyncio.create_task(compacting(session, summary=LONG_SUMMARY).run_compaction())
        await paused.wait()
        await session.inner.add_items([later])
        assert (await session.get_items(), await other.get_items()) == ([LONG_SUMMARY[0], later], [*OLD, later])
        resumed.set()
        await compaction
        assert await session.get_items() == await other.get_items() == [*LONG_SUMMARY, later]

    asyncio.run(main())


def test_two_compactions_of_one_adapter_leave_one_whole_summary(store):
    async def main():
        both = asyncio.Barrier(2)
        session = splitting("subclass", store, both.wait)
        await TurnlogSession("chat", store).add_items(OLD)
        await asyncio.gather(*[compacting(session, summary=LONG_SUMMARY).run_compaction() for _ in range(2)])
        return await session.get_items()

    assert asyncio.run(main()) == LONG_SUMMARY


class FailingToClear(TurnlogSession):
    async def clear_session(self):
        await super().clear_session()
        raise ConnectionError


class UndoingItsClearing(TurnlogSession):
    async def clear_session(self):
        await super().clear_session()
        await self.add_items(OLD)
        raise ConnectionError


class FailingToSummarise(TurnlogSession):
    has_failed = False

    async def add_items(self, items):
        await super().add_items(items)
        if SUMMARY in items:
            self.has_failed = True
            raise ConnectionError


class FailingToClearAfterwards(FailingToSummarise):
    async def clear_session(self):
        await super().clear_session()
        if self.has_failed:
            raise ConnectionError


@pytest.mark.parametrize("kind", [FailingToClear, UndoingItsClearing, FailingToSummarise, FailingToClearAfterwards])
def test_a_compaction_that_fails_in_a_subclass_leaves_the_history_and_later_writes(store, kind):
    async def main(session):
        await session.add_items(OLD)
        with pytest.raises(ConnectionError):
            await (wrapped := compacting(session)).run_compaction()
        assert wrapped.underlying_session is session
        await session.add_items(OLD[:1])
        assert await session.get_items() == await TurnlogSession("chat", store).get_items() == [*OLD, OLD[0]]

    asyncio.run(main(kind("chat", store)))


def test_a_compaction_that_can_neither_be_stored_nor_undone_leaves_the_history(store):
    session = EncryptedSession("chat", TurnlogSession("chat", store, wait=0), "key")
    asyncio.run(session.add_items(OLD))
    with store.resume("chat"), pytest.raises(turnlog.SessionBusy):
        asyncio.run(compacting(session).run_compaction())
    later = {"role": "user", "content": "later"}
    asyncio.run(session.add_items([later]))
    assert asyncio.run(session.get_items()) == [*OLD, later]


def test_a_clearing_through_the_wrappers_is_not_put_off(store):
    session = compacting(WRAPPED["encrypted"](store))
    asyncio.run(session.add_items(OLD))
    asyncio.run(session.run_compaction())
    asyncio.run(session.clear_session())
    assert asyncio.run(TurnlogSession("chat", store).get_items()) == []


EDITS = {
    "clear": lambda session: session.clear_session(),
    "pop": lambda session: session.pop_item(),
    "compact": lambda session: compacting(session).run_compaction(),
}


async def run_a_tool_that_edits(session, edit, *, recorded=True, then=lambda: asyncio.sleep(0)):
    @function_tool
    async def look() -> str:
        return "found"

    @function_tool
    async def tidy() -> str:
        await EDITS[edit](session)
        await then()
        return "tidied"

    calls = [function_call(name, {}, call_id=name) for name in ("look", "tidy")]
    agent = Agent("guide", model=ScriptedModel([calls, [assistant_message("Done.")]]), tools=[look, tidy])
    await session.add_items(OLD)
    await run(session, agent, "Tidy up.", recorded=recorded)
    return await session.get_items()


@pytest.mark.parametrize("edit", EDITS)
def test_a_tool_may_edit_the_history_of_a_recorded_run(url, edit):
    with closing(SQLiteSession("chat")) as stock:
        expected = asyncio.run(run_a_tool_that_edits(stock, edit, recorded=False))
    with turnlog.open(url) as store:
        assert asyncio.run(run_a_tool_that_edits(TurnlogSession("chat", store), edit)) == expected
    with turnlog.open(url) as cold:
        assert asyncio.run(TurnlogSession("chat", cold).get_items()) == expected
        assert verify(cold).ok


def test_a_kill_after_a_tool_has_compacted_keeps_the_summary_and_the_call(store, path):
    kill_at_die(lambda: run_a_tool_that_edits(TurnlogSession("chat", turnlog.open(path)), "compact", then=die))
    items = asyncio.run(TurnlogSession("chat", store).get_items())
    assert (items[0], [item["call_id"] for item in items[1:]]) == (SUMMARY, ["look", "tidy"] * 2)
    assert "outcome is unknown" in items[-1]["output"]


def test_a_write_during_compaction_is_kept(store):
    async def main():
        session = TurnlogSession("chat", store)
        wrapped = compacting(session, meanwhile=lambda: session.add_items(OLD[:1]))
        await run(wrapped, make_agent(), "hi", recorded=False)
        return await session.get_items()

    items = asyncio.run(main())
    assert (items[0]["content"], items[-1], SUMMARY in items) == ("hi", OLD[0], False)


def test_a_reply_whose_reasoning_the_limit_cuts_off_is_sent_without_its_id(store):
    async def main():
        session = TurnlogSession("chat", store, session_settings={"limit": 1})
        await run(session, make_agent(), "hi", recorded=False)
        await Runner.run(agent, "next", session=compacting(session))

    agent = Agent("guide", model=ScriptedModel([[assistant_message("Yes.")]]))
    asyncio.run(main())
    sent = agent.model.last_call.input[0]
    assert (sent["role"], "id" in sent) == ("assistant", False)


def test_a_pop_with_the_wrong_key_takes_nothing(url):
    async def main(session):
        right = EncryptedSession("chat", session, "right")
        await right.add_items(OLD)
        with pytest.raises(InvalidToken):
            await EncryptedSession("chat", session, "wrong").pop_item()
        return await right.pop_item(), await right.get_items()

    with turnlog.open(url) as store:
        assert asyncio.run(main(TurnlogSession("chat", store))) == (OLD[-1], OLD[:-1])
