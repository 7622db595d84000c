"""Time a LangGraph agent on `TurnlogSaver`, beside `SqliteSaver` with and without a delta channel.

A turn of `chat` is the shared workload's prompt and answer, saved at every step as LangGraph does by default.
One of `tools` also has its tool call and 2 KB result, and is saved only at its end (`durability="exit"`): at
every step, `SqliteSaver` would need several times the disk. The model takes no time.

LangGraph saves in background threads, so the time in the saver is given twice: as the CPU time of its calls,
and as the wall time during which at least one was in progress.
"""

import json
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, TypedDict

from .harness import Figures, in_fresh_process, print_table, run_module
from .workload import turns

CONTENDERS = {
    "stock": "SqliteSaver",
    "stock-delta": "SqliteSaver, delta channel",
    "turnlog": "TurnlogSaver",
    "turnlog-delta": "TurnlogSaver, delta channel",
}
WORKLOADS = {"chat": ("prompt", "answer"), "tools": ("prompt", "plan", "result", "answer")}
DURABILITY = {"chat": "async", "tools": "exit"}
THREAD = {"configurable": {"thread_id": "bench"}}


class Stopwatch:
    def __init__(self) -> None:
        self.cpu = self.wall = 0.0
        self._lock, self._running = threading.Lock(), 0

    def timed(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            self._mark(1)
            try:
                return method(*args, **kwargs)
            finally:
                self._mark(-1)

        return call

    def _mark(self, change: int) -> None:
        with self._lock:
            self.cpu -= change * time.thread_time()
            if 0 in (self._running, self._running + change):
                self.wall -= change * time.perf_counter()
            self._running += change


def open_saver(contender: str, path: str) -> tuple[Any, Callable[[], None]]:
    if contender.startswith("stock"):
        from langgraph.checkpoint.sqlite import SqliteSaver

        connection = sqlite3.connect(path, check_same_thread=False)
        return SqliteSaver(connection), connection.close
    import turnlog
    from turnlog.integrations.langgraph import TurnlogSaver

    store = turnlog.open(path)
    return TurnlogSaver(store), store.close


def build(contender: str, saver: Any, script: list[Any], workload: str) -> Any:
    from langchain_core.messages import AIMessage, ToolMessage
    from langgraph.channels.delta import DeltaChannel
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.graph.message import _messages_delta_reducer
    from langgraph.prebuilt import tools_condition

    class DeltaState(TypedDict):
        messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]

    def model(state):
        turn = script[len(state["messages"]) // len(WORKLOADS[workload])]
        usage = {"input_tokens": len(state["messages"]) * 200, "output_tokens": 90, "total_tokens": 0}
        if workload == "chat" or isinstance(state["messages"][-1], ToolMessage):
            return {"messages": [AIMessage("".join(turn["answer"]), usage_metadata=usage)]}
        call = {"name": "bash", "args": json.loads("".join(turn["arguments"])), "id": turn["callId"]}
        return {"messages": [AIMessage("".join(turn["plan"]), tool_calls=[call], usage_metadata=usage)]}

    def tools(state):
        turn = script[len(state["messages"]) // len(WORKLOADS[workload])]
        return {"messages": [ToolMessage(turn["result"], tool_call_id=turn["callId"])]}

    builder = StateGraph(DeltaState if contender.endswith("delta") else MessagesState).add_node(model).add_node(tools)
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return builder.compile(checkpointer=saver)


def converse(contender: str, path: str, count: str, workload: str) -> Figures:
    script: list[Any] = turns(int(count), seed=1)
    saver, close = open_saver(contender, path)
    watch = Stopwatch()
    for name in ("get_tuple", "get_delta_channel_history", "put", "put_writes"):
        setattr(saver, name, watch.timed(getattr(saver, name)))
    graph = build(contender, saver, script, workload)
    start = time.perf_counter()
    for turn in script:
        graph.invoke(
            {"messages": [{"role": "user", "content": turn["prompt"]}]}, THREAD, durability=DURABILITY[workload]
        )
    whole = time.perf_counter() - start
    close()
    disk = sum(file.stat().st_size for file in Path(path).parent.iterdir())
    per_turn = 1e3 / len(script)
    return {"disk": disk / 1e6, "cpu": watch.cpu * per_turn, "wall": watch.wall * per_turn, "whole": whole}


def reopen(contender: str, path: str, count: str, workload: str) -> Figures:
    saver, _ = open_saver(contender, path)
    graph = build(contender, saver, [], workload)
    start = time.perf_counter()
    messages = graph.get_state(THREAD).values["messages"]
    cold = time.perf_counter() - start
    script: list[Any] = turns(int(count), seed=1)
    said = ["".join(turn[part]) for turn in script for part in WORKLOADS[workload]]
    assert [message.content for message in messages] == said, f"{contender} gave back another conversation"
    return {"cold": cold * 1e3}


def measure(contender: str, count: int, workload: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        run = partial(in_fresh_process, __spec__.name)
        path = Path(folder) / "store.db"
        return run("converse", contender, path, count, workload) | run("reopen", contender, path, count, workload)


def compare(workload: str, count: int) -> None:
    figures = {name: measure(name, count, workload) for name in CONTENDERS}
    print_table(
        f"LangGraph, {count:,} turns of {workload}, durability={DURABILITY[workload]!r}",
        ["Saver", "Disk (MB)", "Saver CPU (ms/turn)", "Saver wall (ms/turn)", "Whole run (s)", "Cold read (ms)"],
        [[title, *figures[name].values()] for name, title in CONTENDERS.items()],
    )


def main(quick: bool = False) -> None:
    for workload in WORKLOADS:
        compare(workload, 25 if quick else 400)


if __name__ == "__main__":
    run_module(main, [converse, reopen])
