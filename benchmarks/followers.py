"""Measure the live feed's latency with many followers, and how long a session takes to open over HTTP.

The server, the writer and the followers are three processes on loopback, all with default settings.
"""

import asyncio
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

import turnlog

from .drivers.run_turnlog import play
from .harness import ROOT, Figures, in_fresh_process, interleaved, print_table, run_module
from .workload import turns

MODULE = "benchmarks.followers"
TOKEN = "benchmark"
DELTAS_A_SECOND = 100
OPENING = ("page", "follow", "timeline", "lineage")
"""What the inspector asks for when a session is opened."""


@contextmanager
def serving(path: str) -> Iterator[int]:
    command = [sys.executable, "-m", "turnlog.cli", "--store", path, "serve", "--json", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, "TURNLOG_TOKEN": TOKEN}) as server:
        try:
            yield urlsplit(json.loads(server.stdout.readline())["url"]).port
        finally:
            server.kill()


def write(path: str, sessions: str, seconds: str) -> Figures:
    """Stream turns at a model's pace into all the sessions at once. Nothing is flushed by hand."""
    with turnlog.open(path) as store:
        owned = [store.resume(f"s{n}") for n in range(int(sessions))]
        for _ in range(int(seconds)):
            with ExitStack() as blocks:
                steps = [blocks.enter_context(blocks.enter_context(each.turn("go on")).step()) for each in owned]
                for _ in range(DELTAS_A_SECOND):
                    for step in steps:
                        step.text_delta("word ")
                    time.sleep(1 / DELTAS_A_SECOND)
                for step in steps:
                    step.reply()
        for session in owned:
            session.append("bench/done", {})
    return {}


class Stamp(msgspec.Struct, gc=False):
    type: str
    seq: int
    time: int


class Frame(msgspec.Struct):
    events: list[Stamp] = []


async def follower(port: int, id: str, connected: asyncio.Barrier) -> list[float]:
    """Measure the milliseconds from each event's `append` until it has been received and parsed."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    request = f"GET /api/sessions/{id}/follow HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
    writer.write(request.encode())
    assert b'"baseline"' in await reader.readuntil(b"\n\n")
    await connected.wait()
    delays, decode = [], msgspec.json.Decoder(Frame).decode
    while True:
        _, _, data = (await reader.readuntil(b"\n\n")).partition(b"data: ")
        events, now = decode(data).events if data else [], time.time() * 1000
        for event in events:
            assert event.seq == len(delays), "a gap or a duplicate"
            delays.append(now - event.time)
            if event.type == "bench/done":
                writer.close()
                return delays


def latency(followers: str, sessions: str, seconds: str) -> Figures:
    async def follow(path: str, port: int) -> list[float]:
        connected = asyncio.Barrier(int(followers) + 1)
        async with asyncio.TaskGroup() as group:
            ids = islice(cycle(range(int(sessions))), int(followers))
            tasks = [group.create_task(follower(port, f"s{n}", connected)) for n in ids]
            await connected.wait()
            command = (sys.executable, "-m", MODULE, "write", path, sessions, seconds)
            await asyncio.to_thread(subprocess.run, command, cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
        return [delay for task in tasks for delay in task.result()]

    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/store.db"
        with turnlog.open(path) as store:
            for n in range(int(sessions)):
                store.create(f"s{n}").close()
        with serving(path) as port:
            delays = asyncio.run(follow(path, port))
    percentiles = statistics.quantiles(delays, n=100, method="inclusive")
    return {"deliveries": float(len(delays)), "p50": percentiles[49], "p99": percentiles[98], "max": max(delays)}


def opening(path: str, id: str) -> Figures:
    """Time a new server's first request for this session, after warming the server up with a tiny one."""

    def timed(port: int, session: str, name: str) -> tuple[float, dict]:
        connection, start = http.client.HTTPConnection("127.0.0.1", port), time.perf_counter()
        connection.request("GET", f"/api/sessions/{session}/{name}", headers={"Authorization": f"Bearer {TOKEN}"})
        response = connection.getresponse()
        assert response.status == 200
        body = (
            next(line[6:] for line in response if line.startswith(b"data: ")) if name == "follow" else response.read()
        )
        elapsed = (time.perf_counter() - start) * 1000
        connection.close()
        return elapsed, json.loads(body)

    with serving(path) as port:
        for name in OPENING:
            timed(port, "1", name)
        found = {name: timed(port, id, name) for name in OPENING}
    page = found["page"][1]
    assert len(page["messages"]) == 50
    assert page["values"] == found["follow"][1]["values"]
    assert page["values"]["stats"]["turns"] == found["timeline"][1]["turns"][-1]["turn"] == int(id)
    return {name: ms for name, (ms, _) in found.items()} | {"all": sum(ms for ms, _ in found.values())}


def main(quick: bool = False) -> None:
    rounds, seconds = (1, 2) if quick else (1, 5)
    shapes = {"1 on one session": (1, 1), "200 on one session": (200, 1), "200 on 20 sessions": (200, 20)}
    cases = {name: partial(in_fresh_process, MODULE, "latency", *shape, seconds) for name, shape in shapes.items()}
    print_table(
        f"From append to client, at {DELTAS_A_SECOND} deltas a second in each session",
        ["Followers", "Deliveries", "p50 ms", "p99 ms", "Max ms"],
        [[name, *figures.values()] for name, figures in interleaved(cases, rounds).items()],
    )
    lengths, script = (100, 500 if quick else 5000), turns(500, 1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "store.db")
        with turnlog.open(path) as store:
            for count in (1, *lengths):
                with store.create(str(count)) as session:
                    for turn in islice(cycle(script), count):
                        play(session, turn)
        cases = {f"{count:,}": partial(in_fresh_process, MODULE, "opening", path, count) for count in lengths}
        print_table(
            "Opening a session over HTTP, in ms",
            ["Turns", "Tail page", "Feed's baseline", "Timeline", "Lineage", "All four"],
            [[name, *figures.values()] for name, figures in interleaved(cases, 3 * rounds).items()],
        )


if __name__ == "__main__":
    run_module(main, [write, latency, opening])
