"""Time workers on SQLite and PostgreSQL: turns a second beside DBOS, the wait for a first step, and a takeover.

The model and the tool answer at once, so only the queue and the recording are timed. The PostgreSQL server is a
throwaway one on loopback, with its default durability. CPU time is the Python process's, and not the server's.
"""

import itertools
import json
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path

import turnlog
from tests.support.postgres import Cluster

from .harness import Figures, in_fresh_process, interleaved, print_table, run_module
from .workload import turns

TURNS_EACH = 4
USAGE = turnlog.Usage(input_tokens=1000, output_tokens=94)
SESSIONS = 200
CONCURRENCY = 100
"""Both sides run this many turns at once. DBOS is slower with 4, 16 or 32."""


def throughput(url: str, workload: str, sessions: str) -> Figures:
    """Submit every turn, one call at a time, to a worker in the same process, and wait for the outcomes."""
    played = json.loads(Path(workload).read_text())

    async def agent(turn: turnlog.Turn) -> None:
        script = played[turn.data]
        async with turn.step() as step:
            turn.session.derive_messages()
            for delta in script["plan"]:
                step.reasoning_delta(delta)
            for delta in script["arguments"]:
                step.tool_call_delta(script["callId"], "bash", delta)
            async with step.tool(step.reply(USAGE, model="m").tool_calls[0]) as run:
                run.result(script["result"])
        async with turn.step() as step:
            turn.session.derive_messages()
            for delta in script["thought"]:
                step.reasoning_delta(delta)
            for delta in script["answer"]:
                step.text_delta(delta)
            step.reply(USAGE, model="m")

    with turnlog.open(url) as store, turnlog.Worker(store, agent, concurrency=CONCURRENCY):
        store.outcome(store.submit("warm-up", "Hello.", data=0), wait=60)
        start, cpu = time.perf_counter(), time.process_time()
        submitted = [store.submit(f"s{n % int(sessions)}", each["prompt"], data=n) for n, each in enumerate(played)]
        outcomes = [store.outcome(submission, wait=60) for submission in reversed(submitted)]
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        assert outcomes == [turnlog.Outcome("completed", "".join(each["answer"])) for each in reversed(played)]
        assert len(list(store.read("s0").events.select("assistant/chunk"))) == 188 * TURNS_EACH
    return {"rate": len(played) / seconds, "cpu": cpu * 1e3 / len(played)}


def serve(url: str, pipe: Connection) -> None:
    """Run a worker that reports the time as each step begins. Asked anything, it answers with its CPU time."""

    def agent(turn: turnlog.Turn) -> None:
        with turn.step() as step:
            pipe.send(time.time())
            step.text_delta("Hello.")
            if turn.data == "hang" and turn.attempt == 1:
                time.sleep(60)
            step.reply()

    with turnlog.open(url) as store, turnlog.Worker(store, agent):
        while pipe.recv():
            pipe.send(time.process_time())


@contextmanager
def worker_process(url: str) -> Iterator[tuple[Connection, Callable[[], None]]]:
    """Start a worker, and yield the pipe to it and the function that kills it."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(url, theirs))
    process.start()
    try:
        cpu_time(ours)
        yield ours, process.kill
    finally:
        process.kill()
        process.join()


def cpu_time(pipe: Connection) -> float:
    pipe.send(True)
    return pipe.recv()


def first_step(url: str, count: int) -> list[float]:
    """Return the median and the 90th percentile of the wait in ms, and an idle worker's percentage of a core."""
    waits, pauses = [], random.Random(1)
    with turnlog.open(url) as store, worker_process(url) as (pipe, _):
        for n in range(count + 1):
            time.sleep(pauses.uniform(0.01, 0.06))  # So a submit can fall anywhere between two looks at the queue.
            start = time.time()
            submission = store.submit(f"s{n}", "Hello.")
            waits.append((pipe.recv() - start) * 1e3)
            store.outcome(submission, wait=60)
        time.sleep(1)
        before = cpu_time(pipe)
        time.sleep(2)
        idle = (cpu_time(pipe) - before) / 2 * 100
    return [statistics.median(waits[1:]), statistics.quantiles(waits[1:], n=10)[-1], idle]


def takeover(url: str) -> float:
    """Return the ms from killing a worker in the middle of a reply until another worker begins that step again."""
    with turnlog.open(url) as store, worker_process(url) as one, worker_process(url) as other:
        kills = dict([one, other])
        submission = store.submit("s", "Hello.", data="hang")
        (victim,) = wait(list(kills))
        time.sleep(random.uniform(0.1, 0.6))
        start = time.time()
        kills.pop(victim)()
        (survivor,) = kills
        milliseconds = (survivor.recv() - start) * 1e3
        assert store.outcome(submission, wait=60) == turnlog.Outcome("completed", "Hello.")
    return milliseconds


def compare(
    backend: str, new_url: Callable[[], str], new_dbos_url: Callable[[], str], folder: Path, quick: bool
) -> None:
    """Print the turns a second of turnlog, and of DBOS in each form. The slower a form, the fewer turns it gets."""

    def run(streaming: str | None, sessions: int) -> Figures:
        sessions = max(1, sessions // 40) if quick else sessions
        workload = folder / f"{sessions}.json"
        workload.write_text(json.dumps(script[: sessions * TURNS_EACH]))
        if streaming is None:
            return in_fresh_process(__spec__.name, "throughput", new_url(), workload, sessions)
        arguments = new_dbos_url(), workload, sessions, streaming, CONCURRENCY
        return in_fresh_process("benchmarks.drivers.run_dbos", *arguments)

    script = turns(SESSIONS * TURNS_EACH, seed=1)
    contenders = {
        "turnlog, every delta": partial(run, None, SESSIONS),
        "DBOS, a write for each step": partial(run, "steps", SESSIONS),
    }
    figures = interleaved(contenders, rounds=1 if quick else 3)
    figures["DBOS, a write for each delta"] = run("deltas", 2)
    ours = figures["turnlog, every delta"]["rate"]
    rows = [[name, each["rate"], each["cpu"], ours / each["rate"]] for name, each in figures.items()]
    print_table(f"Workers on {backend}", ["Streaming", "Turns a second", "CPU ms a turn", "turnlog's lead"], rows)


def main(quick: bool) -> None:
    numbers, rows = itertools.count(), []
    with tempfile.TemporaryDirectory() as scratch, Cluster(durable=True) as cluster:

        def new_file() -> str:
            return os.path.join(scratch, f"{next(numbers)}.db")

        def new_database() -> str:
            return f"{cluster.server_url().rpartition('/')[0]}/dbos_{next(numbers)}"  # DBOS creates it.

        for backend, new_url, new_dbos_url in (
            ("SQLite", new_file, new_file),
            ("PostgreSQL", cluster.new_url, new_database),
        ):
            compare(backend, new_url, new_dbos_url, Path(scratch), quick)
            slowest = max(takeover(new_url()) for _ in range(1 if quick else 3))
            rows.append([backend, *first_step(new_url(), 10 if quick else 50), slowest])
    headings = ["Database", "First step p50, ms", "p90", "Idle, % of a core", "Slowest takeover, ms"]
    print_table("A worker in another process", headings, rows)


if __name__ == "__main__":
    run_module(main, [throughput])
