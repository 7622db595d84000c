"""Time a server's usual request, on many short chats, beside the OpenAI Agents SDK's SQLiteSession.

turnlog opens the session, builds the model's request, writes a turn and closes. The SDK reads and writes.
Each is also timed with a session kept open for every chat, which is its quickest form.
"""

import asyncio
import json
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import turnlog
from turnlog.providers import openai_responses

from .drivers.run_turnlog import finished
from .harness import in_fresh_process, interleaved, print_table, run_module
from .workload import turns

fresh = partial(in_fresh_process, "benchmarks.short_chats")
TURNS = 20


def with_turnlog(session, turn):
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
    return earlier


def serve(folder, contender, form, chats):
    """Give each chat a turn, twenty times over. Opening the store is timed too."""
    from agents import SQLiteSession  # Both sides import it, so that the collector has the same heap to walk.

    played, chats = list(map(finished, json.loads(Path(folder, "workload.json").read_text()))), int(chats)
    path = Path(tempfile.mkdtemp(dir=folder), "chats.db")

    kept = {}

    async def one_request(store, id, turn):
        if store is None and form == "kept":
            kept[id] = kept.get(id) or SQLiteSession(id, path)
            return await with_the_sdk(kept[id], turn)
        if store is None:
            with closing(SQLiteSession(id, path)) as session:
                return await with_the_sdk(session, turn)
        if form == "kept":
            kept[id] = kept[id] if id in kept else await store.aopen_session(id)
            earlier = with_turnlog(kept[id], turn)
            await kept[id].aflush()
            return earlier
        async with store.open_session(id) as session:
            return with_turnlog(session, turn)

    async def requests():
        await asyncio.to_thread(int)  # This starts the SDK's executor outside the timing.
        wall, cpu = time.perf_counter(), time.process_time()
        store = turnlog.open(path) if contender == "turnlog" else None
        for n in range(chats * TURNS):
            earlier = await one_request(store, f"chat-{n % chats}", played[n % len(played)])
            assert earlier == 4 * (n // chats)
        return time.perf_counter() - wall, time.process_time() - cpu

    wall, cpu = asyncio.run(requests())
    return {"ms": 1e3 * wall / (chats * TURNS), "cpu": 1e3 * cpu / (chats * TURNS)}


def main(quick=False):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "workload.json").write_text(json.dumps(turns(600, seed=1)))
        # With 300 chats in rotation, none is still in the store's cache of histories when its turn comes.
        cases = [(30, "reopened", 3), (30, "kept", 3), (300, "reopened", 1)]
        for chats, form, rounds in [(2, "reopened", 1), (2, "kept", 1)] if quick else cases:
            contenders = {name: partial(fresh, "serve", folder, name, form, chats) for name in ("turnlog", "sdk")}
            ours, theirs = interleaved(contenders, rounds).values()
            ratio = theirs["ms"] / ours["ms"]
            rows.append([chats, form, ours["ms"], theirs["ms"], ratio, ours["cpu"], theirs["cpu"]])
    headings = ["Chats", "Sessions", "turnlog, ms", "Agents SDK, ms", "Ratio", "turnlog's CPU, ms", "The SDK's CPU, ms"]
    print_table(f"A request on a chat of up to {TURNS} turns", headings, rows)


if __name__ == "__main__":
    run_module(main, [serve])
