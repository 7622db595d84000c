"""Every call that the SDK reports is counted once, in any order of arrival and through kills.

`Cli` stands in for the SDK and its CLI, so that a test can choose the order. `test_runner.py` has the real ones.
"""

import asyncio
import random
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from uuid import uuid4

import pytest
from claude_agent_sdk import AssistantMessage, ResultMessage

import turnlog
from tests.support.claude_entries import SESSION, Chat
from turnlog.integrations.claude_agent_sdk import TurnlogSessionStore

KEY = {"project_key": "shop", "session_id": SESSION}


def now():
    """Return a timestamp that is later than all that has happened, and earlier than all that will."""
    time.sleep(0.0011)
    stamp = datetime.now(UTC).isoformat(timespec="milliseconds")
    time.sleep(0.0011)
    return stamp


class Cli:
    """One run. It makes calls, whose entries and messages wait until the test delivers them.

    Each call's input is a different power of two, so the store's total shows which calls it counted.
    """

    def __init__(self, store, monkeypatch, sizes, model="claude-sonnet-4-5", **options):
        self.sizes, self.model, self.key, self.chat = sizes, model, KEY, Chat()
        self.waiting, self.messages = {}, deque()
        self.restored = self.made = self.reported = 0
        with monkeypatch.context() as patch:
            patch.setattr("turnlog.integrations.claude_agent_sdk.store.query", self._query)
            self._reading = TurnlogSessionStore(store, **options).query(prompt="")

    def _query(self, options, **_):
        async def messages():
            while True:
                yield self.messages.popleft()

        self.sessions = options.session_store
        return messages()

    async def resume(self, key=KEY, *, fork=False):
        entries = await self.sessions.load(key) or []
        states = [entry["modelUsage"][self.model] for entry in entries if entry["type"] == "cost-state"]
        self.key, self.restored = key, states[-1]["inputTokens"] if states else 0
        chain = [entry for entry in entries if "uuid" in entry]
        self.chat.last = chain[-1]["uuid"] if chain else None
        if fork and chain:
            self.key = key | {"session_id": str(uuid4())}
            self._write(None, chain)
        return self

    def _write(self, agent, entries, size=0):
        self.waiting.setdefault(agent, deque()).extend((entry, size) for entry in entries)

    def _totals(self):
        return {self.model: {"inputTokens": self.restored + self.made}}

    def call(self):
        size = 2 ** next(self.sizes)
        self.made += size
        return size

    def prompt(self):
        self._write(None, [self.chat.user("Hello.") | {"timestamp": now()}])

    def reply(self, agent=None, blocks=1):
        size, id = self.call(), f"msg_{uuid4().hex}"
        for _ in range(blocks):
            entry = (Chat() if agent else self.chat).reply("Hello.", id) | {"timestamp": now()}
            entry["message"]["usage"] = {"input_tokens": size}
            self._write(agent, [entry], size)
        if agent is None:
            self.messages.append(AssistantMessage([], self.model, message_id=id))

    def summarise(self, agent=None):
        self.call()
        self._write(agent, [each | {"timestamp": now()} for each in (Chat() if agent else self.chat).compaction("So.")])

    def result(self):
        self.messages.append(ResultMessage("", 1, 1, False, 1, self.key["session_id"], model_usage=self._totals()))

    def exit(self):
        self._write(None, [{"type": "cost-state", "modelUsage": self._totals()}], self.made)

    async def deliver(self, agent=None, most=1000, times=1):
        queue = self.waiting.get(agent, deque())
        batch = [queue.popleft() for _ in range(min(most, len(queue)))]
        for _ in range(times):
            key = self.key | {"subpath": f"subagents/{agent}"} if agent else self.key
            await self.sessions.append(key, [entry for entry, _ in batch])
        for _, size in batch:
            self.reported |= size

    async def read(self, most=1000):
        for _ in range(min(most, len(self.messages))):
            if isinstance(message := await anext(self._reading), ResultMessage):
                self.reported |= message.model_usage[self.model]["inputTokens"] - self.restored

    async def turn(self):
        """Play a whole turn in the usual order, with one call that leaves no reply."""
        self.prompt()
        self.reply()
        self.call()
        self.result()
        await self.deliver()
        await self.read()


@pytest.fixture
def new_cli(store, monkeypatch):
    sizes = count()
    return lambda **options: Cli(store, monkeypatch, sizes, **options)


def counted(store):
    return bin(store.usage().total.input_tokens)


async def play(cli, chance):
    """Play a run, and yield after each step. It ends wherever its caller stops."""

    async def deliver_some():
        for agent in chance.sample(list(cli.waiting), chance.randint(0, len(cli.waiting))):
            await cli.deliver(agent, chance.randint(1, 4), times=chance.choice([1, 1, 2]))

    cli.prompt()
    await cli.deliver()
    for _ in range(2):
        cli.reply(blocks=chance.randint(1, 2))
        await deliver_some()
        await cli.read(chance.randint(0, 3))
        yield
        await cli.read()
        for _ in range(chance.randint(0, 2)):
            chance.choice([cli.reply, cli.reply, cli.summarise])(chance.choice([None, "a", "b"]))
            await deliver_some()
            yield
        cli.result()
        await cli.read(chance.choice([0, 1000]))
        yield
        cli.prompt()
    cli.exit()
    while cli.messages or any(cli.waiting.values()):
        await deliver_some()
        await cli.read(chance.randint(0, 2))
        yield


@pytest.mark.parametrize("seed", range(25))
def test_each_reported_call_is_counted_once_in_any_order_and_through_kills(store, new_cli, seed):
    async def main():
        chance, clis, running = random.Random(seed), [], []
        while len(clis) < 5 or running:
            if len(clis) < 5 and (not running or chance.random() < 0.15):
                cli = new_cli()
                clis.append(await cli.resume(chance.choice(clis).key, fork=chance.random() < 0.3) if clis else cli)
                running.append(steps := play(cli, chance))
            else:
                steps = chance.choice(running)
            if await anext(steps, "ended") or chance.random() < 0.1:
                running.remove(steps)
                await steps.aclose()
            assert counted(store) == bin(sum(cli.reported for cli in clis))

    asyncio.run(main())


@pytest.mark.parametrize("model", ["claude-sonnet-4-5[1m]", "a-gateways-name"])
def test_totals_may_name_a_model_otherwise_than_its_replies(store, new_cli, model):
    async def main():
        cli = new_cli(model=model)
        await cli.turn()
        await cli.turn()

    asyncio.run(main())
    assert counted(store) == "0b1111"


def test_importing_what_a_killed_run_never_delivered_counts_only_what_no_result_had(store, new_cli):
    async def main():
        cli = new_cli()
        await cli.turn()
        cli.reply()
        cli.summarise()
        cli.reply("a")
        cli.result()
        await cli.read()
        cli.reply()
        for agent, key in (None, KEY), ("a", KEY | {"subpath": "subagents/a"}):
            await TurnlogSessionStore(store).append(key, [entry for entry, _ in cli.waiting[agent]])

    asyncio.run(main())
    assert (counted(store), store.usage().total.unreported_calls) == ("0b111111", 0)


def test_a_summary_that_no_result_included_stays_unreported(store, new_cli):
    async def main():
        killed = new_cli()
        await killed.turn()
        killed.summarise()
        await killed.deliver()
        await (await new_cli().resume()).turn()

    asyncio.run(main())
    assert (counted(store), store.usage().total.unreported_calls) == ("0b11011", 1)


def test_a_run_that_resumed_from_the_clis_own_file_is_counted_from_its_first_result(store, new_cli):
    async def main():
        cli = new_cli()
        cli.chat.last, cli.restored = str(uuid4()), 1000
        await cli.turn()
        await cli.turn()

    asyncio.run(main())
    assert counted(store) == "0b1101"


def test_a_result_for_another_users_session_counts_nothing(store, new_cli):
    async def main():
        await TurnlogSessionStore(store, labels={"user": "ann"}).append(KEY, [Chat().user("Hello.")])
        cli = new_cli(labels={"user": "bob"})
        with pytest.raises(turnlog.SessionExists):
            await cli.turn()
        await cli.read()

    asyncio.run(main())
    assert store.usage().total.total == 0


@pytest.mark.parametrize("secret", ["inputTokens", "claudeSpan", "the time"])
def test_a_redaction_leaves_what_was_counted_usable(store, new_cli, secret):
    async def main():
        cli = new_cli()
        cli.reply("a")
        await cli.turn()
        with suppress(turnlog.RedactionIncomplete):
            store.redact(str(time.time_ns())[:5] if secret == "the time" else secret)
        await cli.deliver("a")
        assert counted(store) == "0b111"
        await cli.turn()

    asyncio.run(main())
    assert counted(store) == "0b11111"
