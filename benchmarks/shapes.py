"""Time every call, through every interface and on both backends, on sessions unlike the peers' workload.

Each shape is run at a tenth of its size and then in full, so linear work grows tenfold. Figures are of
single runs: they are here to find what is slow or quadratic, and not to compare small differences.
"""

import asyncio
import gc
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from starlette.testclient import TestClient

import turnlog
from tests.support.postgres import Cluster
from tests.support.requests import png
from turnlog import operations
from turnlog.importers import import_paths
from turnlog.integrations.openai_agents import TurnlogSession
from turnlog.providers import anthropic, openai_chat, openai_responses
from turnlog.server import Access, create_app

from .drivers.run_turnlog import elapsed
from .harness import Figures, in_fresh_process, number, print_table, run_module

SECRET = "sk-0123456789abcdef"
WHOLE = {"max_request_bytes": 1 << 40}
"""Requests hold the whole history, even one that is too large for the API."""
WORDS = "the build fails because a test reads config before it is written".split()  # noqa: SIM905
HAN = [chr(0x4E00 + n) for n in range(2000)] + list("，。ですますपूर्णمرحبا🙂")


class Turn(NamedTuple):
    prompt: object
    results: list[str]
    """One step for each, and then a last step with only text."""
    deltas: list[str]


def prose(rng, count, words=WORDS):
    return [f"{word} " for word in rng.choices(words, k=count)]


def small(rng, prompt=None, words=WORDS):
    return Turn(prompt or "".join(prose(rng, 20, words)), ["".join(prose(rng, 300, words))], prose(rng, 60, words))


def listing(rng):
    return "".join(f"src/m{rng.randrange(9999)}.py:{n}: {rng.choice(WORDS)} not found\n" for n in range(145_000))


def picture(rng):
    return ["What is this?", png(padding=rng.randbytes(300_000))]


# The heading, the full size, and the turns at a size.
SHAPES = {
    "results": (
        "10 results of 5 MB",
        10,
        lambda rng, n: [small(rng)._replace(results=[listing(rng)]) for _ in range(n)],
    ),
    "images": ("60 images of 300 KB", 60, lambda rng, n: [small(rng, picture(rng)) for _ in range(n)]),
    "scripts": ("1,000 turns, non-Latin", 1000, lambda rng, n: [small(rng, words=HAN) for _ in range(n)]),
    "turn": ("One turn of 2,000 steps", 2000, lambda rng, n: [small(rng)._replace(results=small(rng).results * n)]),
    "forks": ("A chain of 1,000 forks", 1000, lambda rng, n: [small(rng) for _ in range(n)]),
}


def stream(step, turn, call_id):
    for delta in turn.deltas:
        step.text_delta(delta)
    if call_id:
        step.tool_call_delta(call_id, "bash", "{}")
    step.reply(turnlog.Usage(1000, 60), model="m")


def record(store, name, turns, chained):
    session = store.create(f"{name}0")
    for count, turn in enumerate(turns, 1):
        with session.turn(turn.prompt) as current:
            for n, result in enumerate([*turn.results, None]):
                with current.step() as step:
                    stream(step, turn, result and f"c{count}_{n}")
                    if result:
                        with step.tool(f"c{count}_{n}") as run:
                            run.result(result)
        if chained:
            with session:
                session = store.fork(session, id=f"{name}{count}")
    session.close()
    return session.id


async def arecord(store, name, turns, chained):
    session = await store.acreate(f"{name}0")
    for count, turn in enumerate(turns, 1):
        async with session.turn(turn.prompt) as current:
            for n, result in enumerate([*turn.results, None]):
                async with current.step() as step:
                    stream(step, turn, result and f"c{count}_{n}")
                    if result:
                        async with step.tool(f"c{count}_{n}") as run:
                            run.result(result)
        if chained:
            async with session:
                session = await store.afork(session, id=f"{name}{count}")
    await session.aclose()
    return session.id


def library_calls(timed, store, id, messages):
    """Time the library's calls. `store` has not had the session open, so none of it is cached."""
    with timed("Resume and derive"), store.resume(id) as session:
        assert len(session.derive_messages()) == messages
    with store.resume(id) as session:
        with timed("First request, OpenAI chat"):
            assert len(openai_chat.request(session, model="m", rules=WHOLE)["messages"]) == messages
        with timed("First request, Anthropic"):
            assert len(anthropic.request(session, model="m", rules=WHOLE, max_tokens=99)["messages"]) == messages
        events = session.seq
    with timed("Page"):
        assert len(store.page(id).messages) == min(50, messages)
    with timed("Snapshot"):
        assert store.projections.snapshot(id).as_of_seq == events - 1
    with timed("Read every event"):
        assert sum(1 for _ in store.read(id).events) == events
    with timed("Fork at the middle"):
        fork = store.fork(id, at=events // 2)
    with timed("Compact and rewind"), fork:
        fork.rewind(before=fork.compact(fork.plan_compaction(keep_tokens=0), "A summary.").seq)
    with timed("Delete the fork"):
        store.delete(fork.id)


def edge_calls(timed, store, url, id):
    with TestClient(create_app(store, authorize=lambda request: Access()), base_url="http://localhost") as client:
        client.get("/api/sessions").raise_for_status()
        with timed("HTTP: page"):
            client.get(f"/api/sessions/{id}/page").raise_for_status()
    with timed("CLI: show"):
        command = [sys.executable, "-m", "turnlog.cli", "--store", url, "show", id]
        subprocess.run(command, check=True, capture_output=True)

    async def through_the_adapter():
        items = openai_responses.request(store.read(id), model="m", rules=WHOLE)["input"]
        with timed("Agents SDK adapter: write all"):
            await TurnlogSession("adapted", store).add_items(items)
        with turnlog.open(url) as other, timed("Agents SDK adapter: read, cold"):
            found = await TurnlogSession("adapted", other).get_items()
        assert found == items

    asyncio.run(through_the_adapter())
    store.delete("adapted")


def upkeep_calls(timed, store, folder, id, messages):
    with store.resume(id) as session:
        session.user(f"My key is {SECRET}, aardvark.")
    with timed("Export as JSONL"):
        operations.export_file(store, id, folder / "export.jsonl")
    with turnlog.open(folder / "imported.db") as other:
        with timed("Import that into SQLite"):
            import_paths(other, folder / "export.jsonl")
        assert len(other.read(id).derive_messages()) == messages + 1
    with timed("Verify"):
        assert not operations.verify(store).findings
    with turnlog.open(folder / "copy.db") as other:
        with timed("Copy to SQLite"):
            operations.copy(store, other)
        assert other.read(id).seq == store.read(id).seq
    with timed("First search"):
        assert [hit.session_id for hit in store.search("aardvark")] == [id]
    with timed("Redact"):
        store.redact(SECRET)
    assert SECRET not in store.page(id).messages[-1].text
    with timed("Remove everything"):
        store.prune(ids=[row.id for row in store.list(limit=5000)])
    assert not store.list()


def run(url, shape, size) -> Figures:
    figures = {}

    @contextmanager
    def timed(name):
        start = time.perf_counter()
        yield
        figures[name] = elapsed(start)

    gc.freeze()  # Collecting over the imported SDKs takes 200 ms, which would land on one call or another.
    turns = SHAPES[shape][2](random.Random(1), int(size))
    messages = sum(2 + 2 * len(turn.results) for turn in turns)
    with tempfile.TemporaryDirectory() as folder:
        url = str(Path(folder, "store.db")) if url == "sqlite" else url
        with turnlog.open(url) as store:
            with timed("Record, async"):
                asyncio.run(arecord(store, "async", turns, shape == "forks"))
            store.prune(ids=[row.id for row in store.list(limit=5000)])
            with timed("Record, sync"):
                id = record(store, "sync", turns, shape == "forks")
        with turnlog.open(url) as store:
            library_calls(timed, store, id, messages)
            edge_calls(timed, store, url, id)
            upkeep_calls(timed, store, Path(folder), id, messages)
    return figures


def main(quick: bool = False) -> None:
    with Cluster(durable=True) as cluster:
        for backend, new_url in (("SQLite", lambda: "sqlite"), ("PostgreSQL", cluster.new_url)):
            columns = []
            for shape, (_, size, _) in SHAPES.items():
                sizes = (1, 2) if quick else (size // 10, size)
                tenth, full = (in_fresh_process("benchmarks.shapes", "run", new_url(), shape, n) for n in sizes)
                columns.append({name: f"{number(ms)} ({ms / tenth[name]:.0f}x)" for name, ms in full.items()})
            rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
            headings = ["Call", *(heading for heading, _, _ in SHAPES.values())]
            print_table(f"{backend}: ms, and growth from a tenth of the size", headings, rows)


if __name__ == "__main__":
    run_module(main, [run])
