"""Time the Agents SDK and Pydantic AI adapters beside each framework's own store."""

import asyncio
import gc
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import turnlog

from . import workload
from .harness import Figures, in_fresh_process, interleaved, print_table, run_module

SAMPLES = 30
"""The turns that are timed, after the history has reached its length."""
RUNS = 3


def _items(turn: dict[str, Any], n: int) -> list[list[Any]]:
    """Return a turn's items, grouped into the three writes that the runner makes."""

    def said(text: list[str], id: str) -> dict[str, Any]:
        content = [{"type": "output_text", "text": "".join(text), "annotations": [], "logprobs": []}]
        return {"id": id, "type": "message", "role": "assistant", "status": "completed", "content": content}

    call = {"id": f"fc_{n}", "call_id": turn["callId"], "name": "bash", "arguments": "".join(turn["arguments"])}
    result = {"call_id": turn["callId"], "output": turn["result"], "type": "function_call_output"}
    return [
        [{"content": turn["prompt"], "role": "user"}],
        [said(turn["plan"], f"msg_{n}a"), call | {"type": "function_call"}, result],
        [said(turn["answer"], f"msg_{n}b")],
    ]


async def _mean_ms(calls: list[Callable[[], Awaitable[object]]]) -> float:
    """Return the mean time. A median would hide the merges and garbage collections that each store sometimes causes."""
    gc.collect()
    start = time.perf_counter()
    for call in calls:
        await call()
    return (time.perf_counter() - start) / len(calls) * 1000


async def _whole_runs(run: Callable[[Any, bool], Awaitable[None]], turns: list[Any], contender: str) -> Figures:
    await run(turns[0], False)  # A framework's first run imports much of it.
    figures = {"run": await _mean_ms([partial(run, turn, False) for turn in turns[1 : 1 + RUNS]])}
    if contender != "stock":
        figures["recorded"] = await _mean_ms([partial(run, turn, True) for turn in turns[-RUNS:]])
    return figures


def _megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


async def _agents(contender: str, count: int, folder: Path) -> Figures:
    from agents import Agent, Runner, SQLiteSession, function_tool, set_tracing_disabled
    from agents.testing import ScriptedModel, assistant_message, function_call

    from turnlog.integrations.openai_agents import TurnlogSession

    set_tracing_disabled(True)
    turns = workload.turns(count + 3 * SAMPLES, 1)
    batches = [_items(turn, n) for n, turn in enumerate(turns)]

    def connect() -> tuple[Any, Callable[[], None]]:
        if contender == "stock":
            return (stock := SQLiteSession("chat", folder / "chat.db")), stock.close
        store = turnlog.open(folder / "chat.db")
        return TurnlogSession("chat", store), store.close

    async def read_then_write(writes: list[list[Any]]) -> None:
        await session.get_items()
        for batch in writes:
            await session.add_items(batch)

    class Script(ScriptedModel):
        def _record_call(self, *args: Any, **options: Any) -> Any:
            """Record the call without its input, because deep-copying that takes longer than either store does."""
            return super()._record_call(*args, **options | {"input": []})

    async def whole_run(turn: dict[str, Any], recorded: bool) -> None:
        call = function_call("bash", "".join(turn["arguments"]), call_id=turn["callId"])
        model = Script([[call], [assistant_message("".join(turn["answer"]))]])
        agent = Agent("bench", model=model, tools=[function_tool(lambda command: turn["result"], name_override="bash")])
        if recorded:
            async with session.recording() as hooks:
                result = await Runner.run(agent, turn["prompt"], session=session, hooks=hooks)
        else:
            result = await Runner.run(agent, turn["prompt"], session=session)
        assert result.new_items[1].output == turn["result"]

    session, close = connect()
    for writes in batches[:count]:
        for batch in writes:
            await session.add_items(batch)
    close()
    figures = {"disk": _megabytes(folder)}
    session, close = connect()
    figures["cold"] = await _mean_ms([session.get_items])
    one, three, runs = (slice(count + n * SAMPLES, count + (n + 1) * SAMPLES) for n in range(3))
    joined = [[[item for batch in writes for item in batch]] for writes in batches[one]]
    figures["one"] = await _mean_ms([partial(read_then_write, writes) for writes in joined])
    figures["three"] = await _mean_ms([partial(read_then_write, writes) for writes in batches[three]])
    assert await session.get_items() == [item for writes in batches[: runs.start] for batch in writes for item in batch]
    figures |= await _whole_runs(whole_run, turns[runs], contender)
    close()
    return figures


async def _pydantic(contender: str, count: int, folder: Path) -> Figures:
    from pydantic_ai import Agent
    from pydantic_ai import messages as ai
    from pydantic_ai.conversation import Conversation
    from pydantic_ai.conversation_store import InMemoryConversationStore
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.usage import RequestUsage

    from turnlog.integrations.pydantic_ai import TurnlogConversationStore

    def messages_of(turn: dict[str, Any]) -> list[Any]:
        call, usage = ai.ToolCallPart("bash", "".join(turn["arguments"]), turn["callId"]), RequestUsage(input_tokens=9)
        return [
            ai.ModelRequest([ai.UserPromptPart(turn["prompt"])]),
            ai.ModelResponse([ai.TextPart("".join(turn["plan"])), call], usage=usage),
            ai.ModelRequest([ai.ToolReturnPart("bash", turn["result"], turn["callId"])]),
            ai.ModelResponse([ai.TextPart("".join(turn["answer"]))], usage=usage),
        ]

    async def load_then_save(messages: list[Any]) -> None:
        conversation = await conversations.load("chat")
        conversation.messages += messages
        await conversations.save(conversation)

    async def whole_run(turn: dict[str, Any], recorded: bool) -> None:
        replies = iter(messages_of(turn)[1::2])
        agent = Agent(FunctionModel(lambda messages, info: next(replies)))
        agent.tool_plain(name="bash")(lambda command: turn["result"])
        if recorded:
            async with conversations.recording("chat") as recording:
                result = await agent.run(turn["prompt"], conversation=recording.conversation, capabilities=[recording])
        else:
            result = await agent.run(turn["prompt"], conversation=await conversations.load("chat"))
            await conversations.save(result)
        assert result.output == "".join(turn["answer"])

    turns = workload.turns(count + 5 + 1 + 2 * RUNS, 1)
    batches = [messages_of(turn) for turn in turns[: count + 5]]
    with turnlog.open(folder / "chat.db") as store:
        conversations: Any = InMemoryConversationStore() if contender == "stock" else TurnlogConversationStore(store)
        history = [message for batch in batches[:count] for message in batch]
        await conversations.save(Conversation(conversation_id="chat", messages=history))
        figures = {"one": await _mean_ms([partial(load_then_save, batch) for batch in batches[count:]])}
        assert (await conversations.load("chat")).messages == [message for batch in batches for message in batch]
        figures |= await _whole_runs(whole_run, turns[count + 5 :], contender)
    return figures


def measure(framework: str, contender: str, turns: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run({"agents": _agents, "pydantic": _pydantic}[framework](contender, int(turns), Path(folder)))


def _compare(title: str, framework: str, stock: str, measures: dict[str, str], turns: int, rounds: int) -> None:
    contenders = {
        key: partial(in_fresh_process, "benchmarks.adapters", "measure", framework, key, turns)
        for key in ("stock", "turnlog")
    }
    theirs, ours = interleaved(contenders, rounds).values()
    theirs["recorded"] = theirs["run"]
    print_table(
        f"{title}, at {turns:,} turns",
        ["", stock, "turnlog", "Ratio"],
        [[name, theirs[key], ours[key], theirs[key] / ours[key]] for key, name in measures.items()],
    )


def main(quick: bool = False) -> None:
    turns, rounds = (50, 1) if quick else (1000, 3)
    runs = {"run": "Whole run (ms)", "recorded": "Whole run, recorded by turnlog (ms)"}
    agents = {
        "one": "Read, then one write (ms)",
        "three": "Read, then a run's three writes (ms)",
        "cold": "First read in a process (ms)",
        **runs,
        "disk": "Disk (MB)",
    }
    _compare("OpenAI Agents SDK", "agents", "SQLiteSession", agents, turns, rounds)
    pydantic = {"one": "Load, then save (ms)", **runs}
    _compare("Pydantic AI", "pydantic", "InMemoryConversationStore", pydantic, turns, 1)


if __name__ == "__main__":
    run_module(main, [measure])
