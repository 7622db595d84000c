"""Compare the CPU time of the same work on a plain store and on an encrypted one.

The two stores take turns in one process, call by call. Whatever reads opens its store afresh, so that it finds
nothing cached but the store's keys, which a process derives once.
"""

import itertools
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import turnlog
from turnlog.providers import anthropic

from . import workload
from .harness import print_table

USERS = 10


def _play(session: turnlog.Session, script: dict) -> None:
    with session.turn(script["prompt"]) as turn:
        with turn.step() as step:
            for delta in script["plan"]:
                step.text_delta(delta)
            for delta in script["arguments"]:
                step.tool_call_delta(script["callId"], "bash", delta)
            with step.tool(step.reply().tool_calls[0]) as run:
                run.result(script["result"])
        with turn.step() as step:
            for delta in script["answer"]:
                step.text_delta(delta)
            step.reply(usage=turnlog.Usage(input_tokens=1000, output_tokens=64))


def _answer(turn: turnlog.Turn) -> None:
    with turn.step() as step:
        step.text_delta("Done.")
        step.reply()


class _Contender:
    """One store, and the milliseconds of CPU that each kind of work has taken on it."""

    def __init__(self, url: str, key: str | bool) -> None:
        self.open = partial(turnlog.open, url, encryption_key=key)
        self.times: dict[str, list[float]] = defaultdict(list)

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = time.process_time()
        yield
        self.times[name].append(1000 * (time.process_time() - start))

    def fill(self, scripts: list[dict]) -> None:
        with self.open() as store, store.create("long") as session:
            for script in scripts:
                _play(session, script)
            store.search("anything")

    def steps(self, number: int, scripts: list[dict]) -> Iterator[None]:
        """Do one round of all the work, and yield whenever it is the other store's turn."""
        yield from self._writes(number, scripts)
        yield from self._reads(number)

    def _writes(self, number: int, scripts: list[dict]) -> Iterator[None]:
        with self.open() as store:
            for user, script in enumerate(scripts):
                id = f"s{number}-{user}"
                with self.timed("Create a session"):
                    session = store.create(id, labels={"user": str(user)})
                yield
                with self.timed("Record a streamed turn"):
                    _play(session, script)
                session.close()
                yield
                with (
                    self.timed("Resume, request, record a turn and close"),
                    store.resume(id) as session,
                    session.turn("And then?") as turn,
                ):
                    anthropic.request(session, model="claude-sonnet-4-5", max_tokens=1000)
                    _answer(turn)
                yield
                with self.timed("Submit a prompt and run it"):
                    store.submit(id, "Go on.")
                    turnlog.Worker(store, _answer).run_one(id)
                yield
            with self.timed("Fork the long session"):
                store.fork("long", id=f"fork{number}").close()
            yield
            image = turnlog.Image.from_bytes(random.Random(number).randbytes(1_000_000), "image/png")
            with self.timed("Store an image of 1 MB"), store.create(f"image{number}") as session:
                session.user([image])
            yield

    def _reads(self, number: int) -> Iterator[None]:
        with self.timed("Open and close the store"):
            self.open().close()
        yield
        reads = {
            "Read the long session's history": lambda store: store.read("long").derive_messages(),
            "Read all of its events": lambda store: sum(1 for _ in store.read("long").events),
            "Read its last page": lambda store: store.page("long", messages=20),
            "List 50 sessions with their titles": lambda store: [row.values["title"] for row in store.list()],
            "Index a round's sessions": lambda store: store.search("anything"),
            "Search for a common word": lambda store: store.search("self"),
            "Count a round's usage by user": lambda store: store.usage(by="label:user"),
        }
        for name, read in reads.items():
            with self.open() as store, self.timed(name):
                read(store)
            yield


def _compare(backend: str, urls: list[str], turns: int, rounds: int) -> None:
    scripts = workload.turns(turns + USERS * rounds, seed=1)
    plain, encrypted = _Contender(urls[0], False), _Contender(urls[1], turnlog.new_encryption_key())
    sizes = []
    for contender in (plain, encrypted):
        contender.fill(scripts[:turns])
    for number in range(rounds):
        own = scripts[turns + USERS * number :][:USERS]
        order = (plain, encrypted) if number % 2 else (encrypted, plain)
        for _ in itertools.zip_longest(*(contender.steps(number, own) for contender in order)):
            pass
    for contender in (plain, encrypted):
        with contender.open() as store:
            usage = store.disk_usage()
            sizes.append(usage.total / 1e6)
    rows = [[name, *(statistics.median(each.times[name]) for each in (plain, encrypted))] for name in plain.times]
    rows = [[*row, f"{row[2] / row[1] - 1:+.0%}"] for row in [*rows, ["The store's size, in MB", *sizes]]]
    title = f"Encryption on {backend}, with a long session of {turns:,} turns"
    print_table(title, ["Work", "Plain, ms of CPU", "Encrypted", "Cost"], rows)


def _passphrase(folder: str) -> None:
    start = time.process_time()
    turnlog.open(Path(folder, "passphrase.db"), encryption_key="correct horse").close()
    print(f"\nA process's first open with a passphrase takes {1000 * (time.process_time() - start):.0f} ms of CPU.")


def main(quick: bool = False) -> None:
    from tests.support.postgres import Cluster, NotInstalled

    turns, rounds = (100, 8) if quick else (1000, 24)
    with tempfile.TemporaryDirectory() as folder:
        _compare("SQLite", [str(Path(folder, name)) for name in ("plain.db", "encrypted.db")], turns, rounds)
        try:
            with Cluster() as cluster:
                _compare("PostgreSQL", [cluster.new_url(), cluster.new_url()], turns, rounds)
        except NotInstalled as error:
            print(f"\nPostgreSQL was not measured: {error}")
        _passphrase(folder)


if __name__ == "__main__":
    main(quick="--quick" in sys.argv)
