"""Time turnlog beside the OpenAI Agents SDK's SQLAlchemySession (over asyncpg), on one PostgreSQL server.

The server is a throwaway one on loopback, with its default durability. Imports are outside the timing.
Each store writes its session once. Then they take turns at reading it and adding to it, in fresh processes.
The SDK reads with `get_items`. turnlog resumes with `derive_messages`, and builds a whole request before a write.
"""

import asyncio
import importlib
import itertools
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import turnlog
from tests.support.postgres import Cluster
from turnlog.providers import openai_responses

from .drivers.run_turnlog import elapsed, finished, size_of, write
from .harness import Figures, in_fresh_process, interleaved, number, print_table, run_module
from .workload import turns

CASES = {
    "write": "Write a turn's messages, one commit",
    "cold": "Connect, resume and read every message",
    "warm": "Resume and read every message, connected",
    "held": "Read, then write a turn, in an open session",
    "reopened": "Resume, read, write a turn and close, on one worker",
}
LOOP = 10
ROUNDS = 3
Turns = list[dict[str, str]]


def load(workload: str, count: str) -> tuple[Turns, Turns, Turns]:
    """Return the workload's first `count` turns, and the new turns for each of the two loops."""
    everything, stop = json.loads(Path(workload).read_text()), int(count)
    return everything[:stop], everything[stop : stop + LOOP], everything[stop + LOOP : stop + 2 * LOOP]


def turnlog_write(url: str, id: str, workload: str, count: str) -> Figures:
    played, _, _ = load(workload, count)
    with turnlog.open(url) as store, store.create(id) as session:
        start = time.perf_counter()
        for turn in played:
            write(session, turn)
        return {"write": elapsed(start, len(played))}


def turnlog_read(url: str, id: str, workload: str, count: str) -> Figures:
    importlib.import_module("turnlog.storage.backends.postgres.database")
    (played, held, reopened), figures = load(workload, count), {}
    # Each case has a store of its own, because a store remembers the sessions that it has closed.
    for case in ("cold", "warm"):
        start = time.perf_counter()
        with turnlog.open(url) as store:
            if case == "warm":
                store.create().close()
                start = time.perf_counter()
            with store.resume(id) as session:
                size, figures[case] = size_of(session.derive_messages()), elapsed(start)
        assert size == sum(len(text) for turn in played for key, text in turn.items() if key != "callId")
        del session, store
    for case, visits in (("held", [held]), ("reopened", [[turn] for turn in reopened])):
        with turnlog.open(url) as store:
            store.create().close()
            start = time.perf_counter()
            for visit in visits:
                with store.resume(id) as session:
                    for turn in visit:
                        request = openai_responses.request(session, model="m")
                        write(session, turn)
            figures[case] = elapsed(start, LOOP)
    outputs = [item["output"] for item in request["input"] if item.get("type") == "function_call_output"]
    assert outputs == [turn["result"] for turn in played + held + reopened[:-1]]
    assert len(request["input"]) == 5 * len(outputs)
    return figures


def agents_session(url: str, id: str, **options: bool) -> Callable:
    from agents.extensions.memory import SQLAlchemySession

    importlib.import_module("sqlalchemy.dialects.postgresql.asyncpg")
    importlib.import_module("asyncpg")
    return partial(SQLAlchemySession.from_url, id, url=url.replace("postgresql", "postgresql+asyncpg"), **options)


def agents_write(url: str, id: str, workload: str, count: str) -> Figures:
    from .drivers.run_agents import items

    async def run() -> Figures:
        session = agents_session(url, id, create_tables=True)()
        await session.get_items()
        start = time.perf_counter()
        for turn in played:
            await session.add_items(turn)
        figures = {"write": elapsed(start, len(played))}
        await session.engine.dispose()
        return figures

    played = list(map(items, load(workload, count)[0]))
    return asyncio.run(run())


def agents_read(url: str, id: str, workload: str, count: str) -> Figures:
    """Time the SDK's reads. It has no notion of an open session, so its two loops are the same."""
    from .drivers.run_agents import items

    async def run() -> Figures:
        figures, start = {}, time.perf_counter()
        session = connect()
        for case in ("cold", "warm"):
            history, figures[case] = await session.get_items(), elapsed(start)
            assert history == [item for turn in played for item in turn]
            del history
            start = time.perf_counter()
        for case, added in (("held", held), ("reopened", reopened)):
            start = time.perf_counter()
            for turn in added:
                history = await session.get_items()
                await session.add_items(turn)
            figures[case] = elapsed(start, LOOP)
        assert history == [item for turn in played + held + reopened[:-1] for item in turn]
        await session.engine.dispose()
        return figures

    connect = agents_session(url, id)
    played, held, reopened = (list(map(items, part)) for part in load(workload, count))
    return asyncio.run(run())


def compare(cluster: Cluster, workload: Path, count: int, rounds: int) -> None:
    def run(case: str, stored: int) -> Figures:
        return in_fresh_process("benchmarks.postgres", case, cluster.server_url(), f"s{count}", workload, stored)

    def reader(store: str) -> Callable[[], Figures]:
        lengths = itertools.count(count, 2 * LOOP)
        return lambda: run(f"{store}_read", next(lengths))

    written = {store: run(f"{store}_write", count) for store in ("turnlog", "agents")}
    with cluster.connect() as admin:  # So that autovacuum's timing favours neither.
        admin.execute("VACUUM ANALYZE")
    read, rows = interleaved({store: reader(store) for store in written}, rounds), []
    for key, name in CASES.items():
        ours, theirs = ((written[store] | read[store])[key] for store in written)
        rows.append([f"{name}, ms", ours, theirs, f"{number(theirs / ours)}x"])
    print_table(f"PostgreSQL, {count:,} turns", ["Case", "turnlog", "SQLAlchemySession", "Ratio"], rows)


def main(quick: bool = False) -> None:
    sizes, rounds = ([100], 1) if quick else ([100, 5000], ROUNDS)
    with tempfile.TemporaryDirectory() as scratch, Cluster(durable=True) as cluster:
        workload = Path(scratch) / "workload.json"
        workload.write_text(json.dumps([finished(turn) for turn in turns(max(sizes) + 2 * LOOP * rounds, seed=1)]))
        for count in sizes:
            compare(cluster, workload, count, rounds)


if __name__ == "__main__":
    run_module(main, [turnlog_write, turnlog_read, agents_write, agents_read])
