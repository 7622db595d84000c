"""Race the Agents SDK's and the Claude Agent SDK's adapters against the stock stores, on many short chats.

A request reads a chat's history and then writes one turn, durably. The chats take turns, as on a server. A first read
is made by a new process. Opening the store is timed in both, and CPU time is the client's, without the server.
`SQLiteSession` is quickest when a program keeps one open for each chat, so it is raced in that form too.

The Claude Agent SDK ships no store on disk, and its CLI's own files are not synced. So its only rival is the PostgreSQL
store among its examples, which is fetched with its source distribution.
"""

import asyncio
import json
import runpy
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import turnlog
from tests.support.claude_entries import Chat
from tests.support.postgres import Cluster
from tests.upstream.suites import fetch

from .databases import new_database
from .drivers.run_turnlog import finished
from .harness import Figures, in_fresh_process, interleaved, print_table, run_module
from .workload import turns

fresh = partial(in_fresh_process, "benchmarks.adapter_chats")
TURNS = 20

Request = Callable[[str, Any], Awaitable[int]]
"""A request takes a chat's id, and the turn to write or None. It returns how many items it read."""


def agents_items(turn: dict[str, str]) -> list[Any]:
    return [
        {"role": "user", "content": turn["prompt"]},
        {"type": "function_call", "call_id": turn["callId"], "name": "bash", "arguments": turn["arguments"]},
        {"type": "function_call_output", "call_id": turn["callId"], "output": turn["result"]},
        {"role": "assistant", "content": turn["answer"]},
    ]


def claude_entries(turn: dict[str, str], earlier: list[Any]) -> list[Any]:
    chat = Chat()
    chat.last = earlier[-1]["uuid"] if earlier else None
    return [
        chat.user(turn["prompt"]),
        chat.call(turn["callId"], json.loads(turn["arguments"])),
        chat.result(turn["callId"], turn["result"]),
        chat.reply(turn["answer"]),
    ]


def agents_opener(contender: str, url: str) -> Callable[[], Any]:
    """Import what both contenders need, and return a context manager that opens one's store and yields a `Request`."""
    from agents import SQLiteSession
    from agents.extensions.memory import SQLAlchemySession
    from sqlalchemy.ext.asyncio import create_async_engine

    from turnlog.integrations.openai_agents import TurnlogSession

    async def request(session: Any, turn: Any) -> int:
        earlier = await session.get_items()
        if turn is not None:
            await session.add_items(agents_items(turn))
        if isinstance(session, SQLiteSession) and contender != "kept":
            session.close()
        return len(earlier)

    @asynccontextmanager
    async def opened() -> AsyncIterator[Request]:
        if contender == "turnlog":
            with turnlog.open(url) as store:
                yield lambda id, turn: request(TurnlogSession(id, store), turn)
        elif url.startswith("postgresql"):
            engine = create_async_engine(url.replace("postgresql", "postgresql+asyncpg", 1))
            await SQLAlchemySession("setup", engine=engine, create_tables=True).get_items()
            yield lambda id, turn: request(SQLAlchemySession(id, engine=engine), turn)
            await engine.dispose()
        else:
            session_of = partial(SQLiteSession, db_path=url)
            session_of = cache(session_of) if contender == "kept" else session_of
            yield lambda id, turn: request(session_of(id), turn)

    return opened


def claude_opener(contender: str, url: str) -> Callable[[], Any]:
    """Do as `agents_opener` does, for the Claude Agent SDK."""
    import asyncpg

    from turnlog.integrations.claude_agent_sdk import TurnlogSessionStore

    example = runpy.run_path(str(fetch("claude-agent-sdk", "examples") / "session_stores/postgres_session_store.py"))

    async def request(store: Any, id: str, turn: Any) -> int:
        key = {"project_key": "-shop", "session_id": id}
        earlier = await store.load(key) or []
        if turn is not None:
            await store.append(key, claude_entries(turn, earlier))
        return len(earlier)

    @asynccontextmanager
    async def opened() -> AsyncIterator[Request]:
        if contender == "turnlog":
            with turnlog.open(url) as store:
                yield partial(request, TurnlogSessionStore(store))
        else:
            async with asyncpg.create_pool(url, min_size=1) as pool:
                stock = example["PostgresSessionStore"](pool)
                await stock.create_schema()
                yield partial(request, stock)

    return opened


def serve(framework: str, contender: str, url: str, chats: str, workload: str = "") -> Figures:
    """Play the turns in the file `workload`, or without one, read each chat once."""
    if url.startswith("postgresql"):  # Importing a driver is no part of a request.
        import asyncpg  # noqa: F401
        import sqlalchemy.dialects.postgresql.asyncpg  # noqa: F401

        import turnlog.storage.backends.postgres.database  # noqa: F401
    opened = {"agents": agents_opener, "claude": claude_opener}[framework](contender, url)
    count = int(chats)
    played = json.loads(Path(workload).read_text()) if workload else [None] * count

    async def requests() -> Figures:
        await asyncio.to_thread(int)  # This starts the SDK's executor outside the timing.
        wall, cpu = time.perf_counter(), time.process_time()
        async with opened() as request:
            for n, turn in enumerate(played):
                assert await request(f"chat-{n % count}", turn) == 4 * (n // count if workload else TURNS)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        return {"ms": 1e3 * wall / len(played), "cpu": 1e3 * cpu / len(played)}

    return asyncio.run(requests())


def measure(framework: str, contender: str, cluster: Cluster | None, chats: int, workload: Path) -> Figures:
    with new_database(cluster) as url:
        request = fresh("serve", framework, contender, url, chats, workload)
        first = fresh("serve", framework, contender, url, chats)
    return request | {f"first {name}": figure for name, figure in first.items()}


def main(quick: bool = False) -> None:
    chats, rows = 2 if quick else 30, []
    with tempfile.TemporaryDirectory() as folder, Cluster(durable=True) as cluster:
        workload = Path(folder, "workload.json")
        workload.write_text(json.dumps(list(map(finished, turns(chats * TURNS, seed=1)))))
        for name, framework, backend, rival in [
            ("Agents SDK, a `SQLiteSession` for each request", "agents", None, "stock"),
            ("Agents SDK, a `SQLiteSession` kept for each chat", "agents", None, "kept"),
            ("Agents SDK, `SQLAlchemySession` on PostgreSQL", "agents", cluster, "stock"),
            ("Claude Agent SDK, its example for PostgreSQL", "claude", cluster, "stock"),
        ]:
            sides = {side: partial(measure, framework, side, backend, chats, workload) for side in ("turnlog", rival)}
            ours, stock = interleaved(sides, 1 if quick else 3).values()
            for case, prefix in ("read, then write", ""), ("first read", "first "):
                ms, cpu = f"{prefix}ms", f"{prefix}cpu"
                rows.append([name, case, ours[ms], stock[ms], stock[ms] / ours[ms], ours[cpu], stock[cpu]])
    headings = ["Stock store", "Case", "turnlog, ms", "Stock, ms", "Ratio", "turnlog's CPU, ms", "Stock CPU, ms"]
    print_table(f"The adapters on {chats} chats of {TURNS} turns", headings, rows)


if __name__ == "__main__":
    run_module(main, [serve])
