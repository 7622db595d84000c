"""Race whole LangGraph turns and first reads on `TurnlogSaver` against the stock savers, on SQLite and PostgreSQL.

A turn is a prompt, a tool call, its 2 KB result and an answer, saved at every step. The model takes no time, and
the chats take turns, as on a server. Every commit is durable. A delta channel is the stock savers' best form.
A first read is `get_state` on a newly opened saver. CPU time is that of the client, without the server.
"""

import asyncio
import inspect
import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import Any

from tests.support.postgres import Cluster

from .databases import new_database
from .harness import Figures, in_fresh_process, interleaved, print_table, run_module
from .langgraph_saver import build
from .workload import turns

CONTENDERS = {"stock": "Stock", "stock-delta": "Stock, delta channel", "turnlog": "TurnlogSaver"}
SIZES = {"short": (30, 20), "long": (1, 200)}
QUICK_SIZES = {"short": (4, 20), "long": (1, 40)}
"""Each size is a number of chats, and the turns of each."""


@asynccontextmanager
async def open_saver(contender: str, url: str, mode: str) -> AsyncIterator[Any]:
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    import turnlog
    from turnlog.integrations.langgraph import TurnlogSaver

    is_postgres = url.startswith("postgresql")
    if contender == "turnlog":
        with turnlog.open(url) as store:
            yield TurnlogSaver(store)
    elif mode == "async":
        async with (AsyncPostgresSaver if is_postgres else AsyncSqliteSaver).from_conn_string(url) as saver:
            yield saver
    elif is_postgres:
        with PostgresSaver.from_conn_string(url) as saver:
            yield saver
    else:
        with closing(sqlite3.connect(url, check_same_thread=False)) as connection:
            yield SqliteSaver(connection)


async def result_of(call: Any) -> Any:
    return await call if inspect.isawaitable(call) else call


async def timed_chats(contender: str, url: str, mode: str, chats: int, length: int) -> Figures:
    script: list[Any] = turns(length, seed=1)
    configs = [{"configurable": {"thread_id": f"chat-{n}"}} for n in range(chats)]
    async with open_saver(contender, url, mode) as saver:
        await result_of(saver.setup())
        graph = build(contender, saver, script, "tools")
        invoke = graph.ainvoke if mode == "async" else graph.invoke
        wall, cpu = time.perf_counter(), time.process_time()
        for turn in script:
            for config in configs:
                await result_of(invoke({"messages": [("user", turn["prompt"])]}, config))
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    async with open_saver(contender, url, mode) as saver:
        graph = build(contender, saver, script, "tools")
        get_state = graph.aget_state if mode == "async" else graph.get_state
        read_wall, read_cpu = time.perf_counter(), time.process_time()
        for config in configs:
            assert len((await result_of(get_state(config))).values["messages"]) == 4 * length
        read_wall, read_cpu = time.perf_counter() - read_wall, time.process_time() - read_cpu
    per_turn, per_read = 1e3 / (chats * length), 1e3 / chats
    return {
        "wall": wall * per_turn,
        "cpu": cpu * per_turn,
        "read": read_wall * per_read,
        "read_cpu": read_cpu * per_read,
    }


def chat(contender: str, url: str, mode: str, chats: str, length: str) -> Figures:
    return asyncio.run(timed_chats(contender, url, mode, int(chats), int(length)))


def measure(contender: str, cluster: Cluster | None, mode: str, size: tuple[int, int]) -> Figures:
    with new_database(cluster) as url:
        return in_fresh_process(__spec__.name, "chat", contender, url, mode, *size)


def compare(cluster: Cluster | None, mode: str, size: tuple[int, int], rounds: int) -> None:
    figures = interleaved({name: partial(measure, name, cluster, mode, size) for name in CONTENDERS}, rounds)
    ours = figures["turnlog"]
    print_table(
        f"LangGraph on {'PostgreSQL' if cluster else 'SQLite'}, {mode}, {size[0]} x {size[1]} turns",
        ["Saver", "Turn (ms)", "Its CPU", "First read (ms)", "Its CPU", "Turn, over ours", "First read, over ours"],
        [
            [CONTENDERS[name], *each.values(), each["wall"] / ours["wall"], each["read"] / ours["read"]]
            for name, each in figures.items()
        ],
    )


def main(quick: bool = False) -> None:
    with Cluster(durable=True) as cluster:
        sizes = QUICK_SIZES if quick else SIZES
        for length, mode, rounds in (("short", "sync", 3), ("short", "async", 1), ("long", "sync", 1)):
            for backend in (None, cluster):
                compare(backend, mode, sizes[length], 1 if quick else rounds)


if __name__ == "__main__":
    run_module(main, [chat])
