"""Time one more turn on a long session, request and write together, beside the Agents SDK's read and write.

Each side gets the history once and stores the same messages. turnlog also does the provider's
conversion, logs the turn's boundaries and makes four durable commits to the Agents SDK's one.
The Agents SDK reads once for a whole run, so "every step" shows turnlog building a request twice a turn.
"""

import asyncio
import json
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from .harness import Figures, in_fresh_process, interleaved, print_table, run_module
from .workload import turns

MORE = 20
PEER = "agents"
PROVIDERS = ("openai-chat", "openai-responses", "anthropic", "gemini")


def write_turn(session: Any, turn: dict[str, Any], ask: Any = bool, ask_again: Any = bool) -> None:
    from turnlog import ToolCall

    with session.turn(turn["prompt"]) as running:
        with running.step() as step:
            ask()
            call = ToolCall(turn["callId"], "bash", "".join(turn["arguments"]))
            step.reply(content=["".join(turn["plan"]), call])
            with step.tool(call) as run:
                run.result(turn["result"])
        with running.step() as step:
            ask_again()
            step.reply(content="".join(turn["thought"] + turn["answer"]))


def items(turn: dict[str, Any]) -> list[Any]:
    call = {"call_id": turn["callId"]}
    return [
        {"role": "user", "content": turn["prompt"]},
        {"role": "assistant", "content": "".join(turn["plan"])},
        {"type": "function_call", **call, "name": "bash", "arguments": "".join(turn["arguments"])},
        {"type": "function_call_output", **call, "output": turn["result"]},
        {"role": "assistant", "content": "".join(turn["thought"] + turn["answer"])},
    ]


def time_turnlog(name: str, path: Path, more: list[Any], stored: int) -> Figures:
    import turnlog
    from turnlog.providers import PROVIDERS

    request: dict[str, Any] = {}

    def ask() -> None:
        request.update(PROVIDERS[name].request(session, model="m"))

    start = time.perf_counter()
    with turnlog.open(path) as store, store.resume("s") as session:
        write_turn(session, more[0], ask)
        first = time.perf_counter()
        for turn in more[1 : MORE + 1]:
            write_turn(session, turn, ask)
        middle = time.perf_counter()
        for turn in more[MORE + 1 :]:
            write_turn(session, turn, ask, ask)
        end = time.perf_counter()
    sent = request.get("messages") or request.get("input") or request["contents"]
    assert len(sent) == (stored + len(more)) * (5 if name == "openai-responses" else 4) - 1
    assert json.dumps(more[-1]["result"]) in json.dumps(sent[-1])
    return {"first": (first - start) * 1e3, "turn": (middle - first) * 1e3 / MORE, "steps": (end - middle) * 1e3 / MORE}


async def time_peer(path: Path, more: list[Any], stored: int) -> Figures:
    from agents import SQLiteSession

    await asyncio.to_thread(int)  # The executor starts outside the timing.
    times = [time.perf_counter()]
    session = SQLiteSession("s", path)
    for done, turn in enumerate(more[: MORE + 1]):
        assert len(await session.get_items()) == 5 * (stored + done)
        await session.add_items(items(turn))
        times.append(time.perf_counter())
    session.close()
    return {"first": (times[1] - times[0]) * 1e3, "turn": (times[-1] - times[1]) * 1e3 / MORE}


def measure(name: str, folder: str, stored: str) -> Figures:
    more = json.loads(Path(folder, "more.json").read_text())
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = Path(shutil.copy(Path(folder, "agents.db" if name == PEER else "turnlog.db"), scratch))
        if name == PEER:
            return asyncio.run(time_peer(path, more, int(stored)))
        return time_turnlog(name, path, more, int(stored))


def grow(folder: Path, new: list[Any]) -> None:
    from agents import SQLiteSession

    import turnlog

    with turnlog.open(folder / "turnlog.db") as store, store.open_session("s") as session:
        for turn in new:
            write_turn(session, turn)
    peer = SQLiteSession("s", folder / "agents.db")
    asyncio.run(peer.add_items([item for turn in new for item in items(turn)]))
    peer.close()


def main(quick: bool = False) -> None:
    sizes = (100, 1000) if quick else (100, 5000)
    workload, rows = turns(sizes[-1] + 2 * MORE + 1, seed=1), []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "more.json").write_text(json.dumps(workload[sizes[-1] :]))
        for before, size in zip((0, *sizes), sizes, strict=False):
            grow(Path(folder), workload[before:size])
            run = partial(in_fresh_process, "benchmarks.requests", "measure")
            found = interleaved(
                {name: partial(run, name, folder, size) for name in (PEER, *PROVIDERS)}, 1 if quick else 3
            )
            peer = found.pop(PEER)
            rows.append([f"{size:,}", "Agents SDK", peer["turn"], "", "", peer["first"]])
            for name, ours in found.items():
                ratio = peer["turn"] / ours["turn"]
                rows.append([f"{size:,}", name, ours["turn"], f"{ratio:.1f}x", ours["steps"], ours["first"]])
    headings = [
        "Turns",
        "Request",
        "A turn, ms",
        "Speed-up",
        "With a request at every step, ms",
        "First turn, cold, ms",
    ]
    print_table("Build the request and write a turn", headings, rows)


if __name__ == "__main__":
    run_module(main, [measure])
