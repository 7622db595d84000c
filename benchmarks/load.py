"""Measure many sessions at once, a slow disk, memory over long runs, and start-up."""

import asyncio
import contextlib
import gc
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import turnlog

from .drivers.run_turnlog import USAGE, elapsed, play
from .harness import in_fresh_process, interleaved, print_table, run_module
from .workload import turns

fresh = partial(in_fresh_process, "benchmarks.load")


async def aplay(session, turn, pace):
    """Log a streamed turn as `play` does, awaiting `pace()` before each delta."""
    async with session.turn(turn["prompt"]) as current:
        async with current.step() as step:
            for delta in turn["plan"]:
                await pace()
                step.reasoning_delta(delta)
            for delta in turn["arguments"]:
                await pace()
                step.tool_call_delta(turn["callId"], "bash", delta)
            async with step.tool(step.reply(USAGE, model="deepseek-v4-flash").tool_calls[0]) as run:
                run.result(turn["result"])
        async with current.step() as step:
            for delta in turn["thought"]:
                await pace()
                step.reasoning_delta(delta)
            for delta in turn["answer"]:
                await pace()
                step.text_delta(delta)
            step.reply(USAGE, model="deepseek-v4-flash")


def streaming(folder, sessions, each):
    """Each session gets a delta every 20 ms. A stall is how late a task that sleeps for 1 ms wakes."""
    folder, sessions, each, stalls = Path(tempfile.mkdtemp(dir=folder)), int(sessions), int(each), []
    played = json.loads((folder.parent / "workload.json").read_text())

    async def watch():
        while True:
            start = time.perf_counter()
            await asyncio.sleep(0.001)
            stalls.append(elapsed(start) - 1)

    async def one(store, n):
        await asyncio.sleep(n / sessions)
        due = time.monotonic()

        def pace():
            nonlocal due
            due += 0.02
            return asyncio.sleep(due - time.monotonic())

        async with store.open_session(f"s{n}") as session:
            for turn in played[n * each : (n + 1) * each]:
                await aplay(session, turn, pace)

    async def paced():
        async with await turnlog.aopen(folder / "paced.db") as store:
            watcher, start = asyncio.create_task(watch()), time.perf_counter()
            await asyncio.gather(*(one(store, n) for n in range(sessions)))
            watcher.cancel()
            return time.perf_counter() - start - 1

    gc.freeze()  # The workload is the benchmark's, and collecting over it would be a stall of its own.
    seconds = asyncio.run(paced())
    with turnlog.open(folder / "fast.db") as fast, turnlog.open(folder / "paced.db") as slow:
        for n in range(sessions):
            with fast.create(f"s{n}") as session:
                for turn in played[n * each : (n + 1) * each]:
                    play(session, turn)
            assert slow.read(f"s{n}").derive_messages() == session.derive_messages()
    cuts = statistics.quantiles(stalls, n=100)
    size = (folder / "paced.db").stat().st_size / (folder / "fast.db").stat().st_size
    return {"p50": cuts[49], "p99": cuts[98], "max": max(stalls), "rate": 188 * each / seconds, "size": size}


def slow_disk(folder, kind, writers):
    """Every commit takes 5 ms longer while it holds the write lock, as it would with a slow fsync."""
    writers, flushes, commits = int(writers), 20, []
    with turnlog.open(Path(tempfile.mkdtemp(dir=folder), "a.db")) as store:
        sessions, writing = [store.create() for _ in range(writers)], store._db.writing

        @contextlib.contextmanager
        def slow_writing(**options):
            with writing(**options) as tx:
                yield tx
                time.sleep(0.005)
            commits.append(1)

        def work(session):
            for _ in range(flushes):
                session.user("hello")
                session.flush()

        async def awork(session):
            for _ in range(flushes):
                session.user("hello")
                await session.aflush()

        async def tasks():
            await asyncio.gather(*map(awork, sessions))

        store._db.writing, start = slow_writing, time.perf_counter()
        if kind == "tasks":
            asyncio.run(tasks())
        else:
            with ThreadPoolExecutor(writers) as pool:
                list(pool.map(work, sessions))
        figures = {"rate": 1000 / elapsed(start, writers * flushes), "shared": writers * flushes / len(commits)}
        store._db.writing = writing
        assert {row.seq for row in store.list(limit=writers)} == {flushes}
    return figures


def resident_mb():
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) / 1024


def memory(folder, kind, count):
    """Measure resident memory after a tenth, half and all of the run."""
    count, figures = int(count), {}
    played = json.loads(Path(folder, "workload.json").read_text())[:500]
    with turnlog.open(Path(tempfile.mkdtemp(dir=folder), "a.db")) as store, store.create() as session:
        for done, turn in enumerate(islice(cycle(played), count), 1):
            if kind == "sessions":
                with store.create() as each:
                    each.user(turn["prompt"])
            else:
                play(session, turn)
                if done % 100 == 0:
                    session.compact(session.plan_compaction(keep_tokens=20_000), "A summary.")
            if done in (count // 10, count // 2, count):
                figures[str(done)] = resident_mb()
    return figures


def start_up(*command):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return {"ms": elapsed(start)}


def main(quick: bool = False) -> None:
    rounds, sessions, scale = (1, 50, 100) if quick else (1, 500, 5)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "workload.json").write_text(json.dumps(turns(2000, seed=3)))
        (found,) = interleaved({"": partial(fresh, "streaming", folder, sessions, 1 if quick else 4)}, rounds).values()
        headings = ["Stall p50, ms", "p99", "Longest", "Deltas a second, each", "File size against full speed"]
        print_table(f"{sessions} async sessions at 50 deltas a second", headings, [found.values()])

        writers = [("threads", 1), ("threads", 32), ("tasks", sessions)]
        found = interleaved(
            {f"{kind}: {n}": partial(fresh, "slow_disk", folder, kind, n) for kind, n in writers}, rounds
        )
        rows = [[name.capitalize(), *figures.values()] for name, figures in found.items()]
        print_table("A disk that takes 5 ms to commit", ["Writers", "Flushes a second", "Flushes in a commit"], rows)

        runs = {"turns": "turns, compacted every 100", "sessions": "sessions opened and closed"}
        counts = {"turns": 50_000 // scale, "sessions": 100_000 // scale}
        rows = [[f"{counts[k]:,} {name}", *fresh("memory", folder, k, counts[k]).values()] for k, name in runs.items()]
        print_table("Resident memory, MB", ["Run", "After a tenth", "After half", "At the end"], rows)

        store, bare = Path(folder, "listed.db"), [sys.executable, "-c"]
        with turnlog.open(store) as opened:
            for turn in turns(100, seed=4):
                play(opened.create(), turn)
        commands = {
            "Python alone": [*bare, "pass"],
            "Python and `import turnlog`": [*bare, "import turnlog"],
            "`turnlog ls`": [Path(sys.executable).with_name("turnlog"), "--store", store, "ls"],
        }
        found = interleaved({name: partial(start_up, *command) for name, command in commands.items()}, 7 * rounds)
        print_table("Start-up", ["Command", "ms"], [[name, figures["ms"]] for name, figures in found.items()])


if __name__ == "__main__":
    run_module(main, [streaming, slow_disk, memory])
