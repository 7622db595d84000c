"""Measure what projections cost a stream that they ignore, and what a store's size costs its first page."""

import json
import tempfile
import time
from functools import partial
from pathlib import Path

import turnlog

from .drivers.run_turnlog import elapsed, play
from .harness import in_fresh_process, interleaved, print_table, run_module
from .workload import turns

fresh = partial(in_fresh_process, "benchmarks.projections")


def stream(workload, extra_projections):
    with tempfile.TemporaryDirectory() as folder, turnlog.open(Path(folder, "a.db")) as store:
        handles = []
        for n in range(int(extra_projections)):
            projection = turnlog.Projection(
                f"projection{n}", state=int, version=1, initial=0, view=turnlog.View(int, int)
            )
            projection.on(f"app/event{n}")(lambda total, event: total + event.data)
            handles.append(store.projections.register(projection))
        session, played = store.create(), json.loads(Path(workload).read_text())
        start = time.perf_counter()
        for turn in played:
            play(session, turn)
        turn_ms = elapsed(start, len(played))
        with session.turn("One long answer") as turn, turn.step() as step:
            deltas = [delta for turn in played for delta in turn["answer"]] * 4
            start = time.perf_counter()
            for delta in deltas:
                step.text_delta(delta)
            delta_us = 1000 * elapsed(start, len(deltas))
            assert step.reply().text == "".join(deltas)
        session.append("app/event0", 7)
        assert [handle.state_of(session) for handle in handles[:2]] == [7, 0][: len(handles)]
    return {"turn": turn_ms, "delta": delta_us}


def fill(path, count):
    def sessions():
        for n in range(count):
            labels = turnlog.FrozenDict(user=str(n % (count // 100)))
            header = turnlog.SessionHeader(version=1, id=f"s{n}", created_at=n, labels=labels, inherited_event_count=0)
            yield turnlog.NewSession(header, [turnlog.Event("user/message", 0, n, {"content": f"Question {n}"})])

    with turnlog.open(path) as store:
        store.import_sessions(sessions())


def first_page(path, user=None):
    start = time.perf_counter()
    with turnlog.open(path) as store:
        titles = [row.values["title"] for row in store.list(labels=user and {"user": user})]
        ms = elapsed(start)
    assert len(set(titles)) == 50
    return {"ms": ms}


def main(quick: bool = False) -> None:
    rounds, sizes = (1, [1000, 2000]) if quick else (3, [1000, 20_000])
    with tempfile.TemporaryDirectory() as folder:
        workload = Path(folder, "workload.json")
        workload.write_text(json.dumps(turns(50 if quick else 1000, seed=2)))
        none, fifty = interleaved({n: partial(fresh, "stream", workload, n) for n in ("0", "50")}, rounds).values()
        names = {"delta": "A delta, µs", "turn": "A whole streamed turn with its commits, ms"}
        rows = [[name, none[key], fifty[key], f"{fifty[key] / none[key] - 1:+.1%}"] for key, name in names.items()]
        print_table("Projections that ignore chunks", ["Case", "Built-in projections", "50 more", "Change"], rows)
        for size in sizes:
            fill(Path(folder, f"{size}.db"), size)
        rows = []
        for name, user in (("All sessions", []), ("With a label filter", ["3"])):
            pages = {size: partial(fresh, "first_page", Path(folder, f"{size}.db"), *user) for size in sizes}
            rows.append([name, *(figures["ms"] for figures in interleaved(pages, rounds).values())])
        print_table("The first page of `list`, cold, in ms", ["Case", *(f"{size:,} sessions" for size in sizes)], rows)


if __name__ == "__main__":
    run_module(main, [stream, first_page])
