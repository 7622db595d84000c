"""Time a server's usual request, on many short chats, beside the OpenAI Agents SDK's SQLiteSession.

turnlog opens the session, builds the model's request, writes a turn and closes. The SDK reads and writes.
"""

import asyncio
import json
import tempfile
import time
from functools import partial
from pathlib import Path

import turnlog
from turnlog.providers import openai_responses

from .drivers.run_turnlog import finished
from .harness import in_fresh_process, interleaved, print_table, run_module
from .workload import turns

fresh = partial(in_fresh_process, "benchmarks.short_chats")
TURNS = 20


async def with_turnlog(store, id, turn):
    async with store.open_session(id) as session:
        session.user(turn["prompt"])
        earlier = len(openai_responses.request(session, model="m")["input"]) - 1
        session.assistant([turnlog.ToolCall(turn["callId"], "bash", turn["arguments"])])
        session.append("tool/result", {"callId": turn["callId"], "content": turn["result"], "isError": False})
        session.assistant(turn["answer"])
    return earlier


async def with_the_sdk(session, turn):
    earlier = len(await session.get_items())
    await session.add_items(
        [
            {"role": "user", "content": turn["prompt"]},
            {"type": "function_call", "call_id": turn["callId"], "name": "bash", "arguments": turn["arguments"]},
            {"type": "function_call_output", "call_id": turn["callId"], "output": turn["result"]},
            {"role": "assistant", "content": turn["answer"]},
        ]
    )
    session.close()
    return earlier


def serve(folder, contender, chats):
    """Give each chat a turn, twenty times over. Opening the store is timed too."""
    from agents import SQLiteSession  # Both sides import it, so that the collector has the same heap to walk.

    played, chats = list(map(finished, json.loads(Path(folder, "workload.json").read_text()))), int(chats)
    path = Path(tempfile.mkdtemp(dir=folder), "chats.db")

    async def requests():
        await asyncio.to_thread(int)  # This starts the SDK's executor outside the timing.
        wall, cpu = time.perf_counter(), time.process_time()
        store = turnlog.open(path) if contender == "turnlog" else None
        for n in range(chats * TURNS):
            id, turn = f"chat-{n % chats}", played[n % len(played)]
            earlier = await (with_turnlog(store, id, turn) if store else with_the_sdk(SQLiteSession(id, path), turn))
            assert earlier == 4 * (n // chats)
        return time.perf_counter() - wall, time.process_time() - cpu

    wall, cpu = asyncio.run(requests())
    return {"ms": 1e3 * wall / (chats * TURNS), "cpu": 1e3 * cpu / (chats * TURNS)}


def main(quick=False):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "workload.json").write_text(json.dumps(turns(600, seed=1)))
        # With 300 chats in rotation, none is still in the store's cache of histories when its turn comes.
        for chats, rounds in [(2, 1)] if quick else [(30, 3), (300, 1)]:
            contenders = {name: partial(fresh, "serve", folder, name, chats) for name in ("turnlog", "sdk")}
            ours, theirs = interleaved(contenders, rounds).values()
            rows.append([chats, ours["ms"], theirs["ms"], theirs["ms"] / ours["ms"], ours["cpu"], theirs["cpu"]])
    headings = ["Chats", "turnlog, ms", "Agents SDK, ms", "Ratio", "turnlog's CPU, ms", "The SDK's CPU, ms"]
    print_table(f"A request on a chat of up to {TURNS} turns", headings, rows)


if __name__ == "__main__":
    run_module(main, [serve])
