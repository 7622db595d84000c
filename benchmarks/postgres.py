"""turnlog beside the OpenAI Agents SDK's SQLAlchemySession (over asyncpg), on one PostgreSQL server.

The server is a throwaway one on loopback with its default durability. Imports are outside the timing.
"""

import asyncio
import importlib
import json
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import turnlog
from tests.support.postgres import Cluster
from turnlog.providers import openai_responses

from .drivers.run_turnlog import elapsed, finished, size_of, write
from .harness import Figures, in_fresh_process, interleaved, number, print_table, run_module
from .workload import turns

# The figure, its name, and the ratio to reach.
CASES = [
    ("write", "Write a turn's messages, one commit", None),
    ("cold", "Connect, resume and read every message", 2),
    ("warm", "Resume and read every message, connected", 2),
    ("held", "Read, then write a turn; the session stays open", 2),
    ("reopened", "Read, then write a turn; the session is resumed each time", 2),
]
LOOP = 10


def load(workload: str, count: str) -> list[dict[str, str]]:
    return json.loads(Path(workload).read_text())[: int(count)]


def characters(played: list[dict[str, str]]) -> int:
    return sum(len(text) for turn in played for key, text in turn.items() if key != "callId")


def turnlog_write(url: str, id: str, workload: str, count: str) -> Figures:
    played = load(workload, count)
    with turnlog.open(url) as store, store.create(id) as session:
        start = time.perf_counter()
        for turn in played:
            write(session, turn)
        return {"write": elapsed(start, len(played))}


def turnlog_read(url: str, id: str, workload: str, count: str) -> Figures:
    importlib.import_module("turnlog.storage.postgres")
    played, figures = load(workload, count), {}
    start = time.perf_counter()
    with turnlog.open(url) as store:
        for case in ("cold", "warm"):
            with store.resume(id) as session:
                size, figures[case] = sum(map(size_of, session.derive_messages())), elapsed(start)
            assert size == characters(played)
            del session
            start = time.perf_counter()
        for case, visits in (("held", [played[:LOOP]]), ("reopened", [[turn] for turn in played[:LOOP]])):
            start = time.perf_counter()
            for visit in visits:
                with store.resume(id) as session:
                    for turn in visit:
                        request = openai_responses.request(session, model="m")
                        write(session, turn)
            figures[case] = elapsed(start, LOOP)
    assert len(request["input"]) == 5 * (len(played) + 2 * LOOP - 1)
    return figures


def agents_session(url: str, id: str, **options: bool):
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

    played = list(map(items, load(workload, count)))
    return asyncio.run(run())


def agents_read(url: str, id: str, workload: str, count: str) -> Figures:
    """It has no notion of an open session, so its two loops are the same."""
    from .drivers.run_agents import items

    async def run() -> Figures:
        figures, start = {}, time.perf_counter()
        session = connect()
        for case in ("cold", "warm"):
            history, figures[case] = await session.get_items(), elapsed(start)
            assert history == [item for turn in played for item in turn]
            del history
            start = time.perf_counter()
        for case in ("held", "reopened"):
            start = time.perf_counter()
            for turn in played[:LOOP]:
                history = await session.get_items()
                await session.add_items(turn)
            figures[case] = elapsed(start, LOOP)
        assert len(history) == 5 * (len(played) + 2 * LOOP - 1)
        await session.engine.dispose()
        return figures

    connect, played = agents_session(url, id), list(map(items, load(workload, count)))
    return asyncio.run(run())


def one_round(cluster: Cluster, store: str, workload: Path, count: int) -> Figures:
    arguments = (cluster.server_url(), os.urandom(8).hex(), workload, count)
    figures = in_fresh_process("benchmarks.postgres", f"{store}_write", *arguments)
    with cluster.connect() as admin:  # So that autovacuum's timing favours neither.
        admin.execute("VACUUM ANALYZE")
    return figures | in_fresh_process("benchmarks.postgres", f"{store}_read", *arguments)


def main(quick: bool = False) -> None:
    sizes = [50] if quick else [50, 500, 5000]
    with tempfile.TemporaryDirectory() as scratch, Cluster(durable=True) as cluster:
        workload = Path(scratch) / "workload.json"
        workload.write_text(json.dumps([finished(turn) for turn in turns(max(sizes), seed=1)]))
        for count in sizes:
            stores = {store: partial(one_round, cluster, store, workload, count) for store in ("turnlog", "agents")}
            results, rows = interleaved(stores, 1 if quick else 3), []
            for key, name, target in CASES:
                ours, theirs = results["turnlog"][key], results["agents"][key]
                goal = "" if target is None else f" (target {target}{'' if theirs >= target * ours else ', missed'})"
                rows.append([f"{name}, ms", ours, theirs, f"{number(theirs / ours)}x{goal}"])
            print_table(f"PostgreSQL, {count:,} turns", ["Case", "turnlog", "SQLAlchemySession", "Ratio"], rows)


if __name__ == "__main__":
    run_module(main, [turnlog_write, turnlog_read, agents_write, agents_read])
