"""Time the calls that work across many sessions, through each interface and on both backends.

Each is run on a store of 200 sessions and then on one of 2,000, so work that is linear in the store grows tenfold and
work that is not does not grow. Figures are of single runs, to find what is slow.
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

import openai
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from starlette.testclient import TestClient

import turnlog
from tests.support.postgres import Cluster
from turnlog.plugins import OpenTelemetryPlugin
from turnlog.providers import openai_chat
from turnlog.server import Access, create_app
from turnlog.testing import Replay

from .drivers.run_turnlog import elapsed
from .harness import Figures, in_fresh_process, number, print_table, run_module
from .shapes import prose

USERS = 20
USER = {"user": "7"}


def answer(turn):
    """Answer a prompt, after asking for approval if it mentions a refund."""
    for call in turn.session.approved_calls:
        with turn.tool(call) as run:
            run.result("Refunded.")
    with turn.step() as step:
        if turn.session.derive_messages()[-1].text.startswith("refund"):
            step.defer(step.reply(content=[turnlog.ToolCall("c", "refund", "{}")]).tool_calls[0])
        else:
            step.reply(turnlog.Usage(1000, 60), content="It is done.", model="gpt-5")


def fill(store, count):
    """Store `count` sessions, of which a tenth wait for approval, and one that has a tenth as many turns."""
    rng = random.Random(1)
    for n in range(count):
        prompt = "refund" if n % 10 == 0 else "".join(prose(rng, 40))
        with store.create(f"s{n}", labels={"user": str(n % USERS)}) as session, session.turn(prompt) as turn:
            answer(turn)
    with store.create("long", labels=USER) as session:
        play(session, count // 10)


def play(session, count):
    for n in range(count):
        with session.turn(f"Question {n}, aardvark.") as turn:
            answer(turn)


def library_calls(timed, store):
    with timed("Submit, and run it"):
        submission = store.submit("long", "Again.")
        turnlog.Worker(store, answer).run_one("long")
        assert store.outcome(submission).text == "It is done."
    with timed("List approvals, and decide one"):
        row = store.approvals()[0]
        assert store.decide(row.session_id, row.key, approve=True)
    with timed("Tag, and list by tag"):
        store.tag("long", add=["good"])
        assert len(store.list(tags=["good"])) == 1
    with store.resume("long") as session, timed("Rewind, list branches and switch"):
        seq = session.derive_messages()[2].seq
        session.rewind(before=seq)
        session.switch(session.branches(session.user("Edited.").seq)[0])
    for name in ("First search by prefix", "Search by prefix"):
        with timed(name):
            assert store.search("aardv", prefix=True)
    for name in ("First usage, priced", "Usage, priced"):
        with timed(name):
            assert len(store.usage(by="label:user", prices=True).groups) >= USERS // 2

    async def submit_and_run():
        with timed("Async: submit, and run it"):
            submission = await store.asubmit("long", "Once more.")
            await turnlog.Worker(store, answer).arun_one("long")
            assert await store.aoutcome(submission)

    asyncio.run(submit_and_run())


def replayed(timed, store):
    with Replay(store.read("s1")) as replay, store.create("replayed") as session:
        client = openai.OpenAI(base_url=replay.url + "/v1", api_key="none")
        completions = client.chat.completions
        with timed("Replay a step"), session.turn(replay.prompts[0]) as turn, turn.step() as step:
            openai_chat.record(step, completions.create(**openai_chat.request(session, model="m")))


def traced(timed, store):
    with store.create("untraced") as session, timed("100 turns"):
        play(session, 100)
    providers = {"tracer_provider": TracerProvider(), "meter_provider": MeterProvider([InMemoryMetricReader()])}
    with store.create("traced") as session, timed("100 turns, with telemetry"), OpenTelemetryPlugin(store, **providers):
        play(session, 100)


def http_calls(timed, store):
    routes = ["/api/approvals", "/api/work?group=queued", "/api/usage", "/api/sessions/long/page"]
    for caller, access, paths in (("", Access(), routes), (" as an end user", Access(labels=USER), routes[3:])):
        app = create_app(store, authorize=lambda request, access=access: access)
        with TestClient(app, base_url="http://localhost") as client:
            client.get("/api/sessions").raise_for_status()
            for path in paths:
                with timed(f"HTTP{caller}: {path}"):
                    client.get(path).raise_for_status()


def commands(timed, url, folder):
    lines = {
        "approvals": ["approvals"],
        "export a user": ["export", "--label", "user=7", "-o", folder / "user.jsonl"],
        "export all as sft": ["export", "--all", "--format", "sft", "-o", folder / "sft.jsonl"],
        "export all as atif": ["export", "--all", "--format", "atif", "-o", folder / "atif.jsonl"],
        "erase a user": ["erase", "--label", "user=7", "--yes"],
    }
    for name, line in lines.items():
        with timed(f"CLI: {name}"):
            subprocess.run(
                [sys.executable, "-m", "turnlog.cli", "--store", url, *line], check=True, capture_output=True
            )


def run(url, count) -> Figures:
    figures = {}

    @contextmanager
    def timed(name):
        start = time.perf_counter()
        yield
        figures[name] = elapsed(start)

    gc.freeze()
    with tempfile.TemporaryDirectory() as folder:
        url = str(Path(folder, "store.db")) if url == "sqlite" else url
        with turnlog.open(url) as store:
            fill(store, int(count))
        with turnlog.open(url) as store:
            for calls in (library_calls, replayed, traced, http_calls):
                calls(timed, store)
            commands(timed, url, Path(folder))
            assert not store.list(labels=USER)
    return figures


def main(quick: bool = False) -> None:
    columns = []
    with Cluster(durable=True) as cluster:
        for new_url in (lambda: "sqlite", cluster.new_url):
            sizes = (20, 40) if quick else (200, 2000)
            tenth, full = (in_fresh_process(__spec__.name, "run", new_url(), size) for size in sizes)
            columns.append({name: f"{number(ms)} ({ms / tenth[name]:.0f}x)" for name, ms in full.items()})
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    print_table("Features: ms, and growth from a tenth of the size", ["Call", "SQLite", "PostgreSQL"], rows)


if __name__ == "__main__":
    run_module(main, [run])
