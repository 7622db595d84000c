"""Time turnlog beside DeepSeek Harness and the OpenAI Agents SDK's SQLiteSession, on one workload."""

import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from .harness import Figures, in_fresh_process, interleaved, number, print_table
from .workload import turns

# Each case has its name, and the peers that can do it.
CASES = {
    "record": ("Record a streamed turn", ["dsh"]),
    "write": ("Write a turn's messages, one commit", ["agents"]),
    "loop": ("Build the request, then write a turn", ["agents"]),
    "resume": ("Cold resume, every message read", ["dsh", "agents"]),
    "page": ("Last 50 messages, cold", ["dsh", "agents"]),
    "snapshot": ("Cold snapshot", ["dsh"]),
    "fork": ("Fork at the middle, durable", ["dsh"]),
}
LISTED = 2000
NAMES = {case: name for case, (name, _) in CASES.items()} | {"list": f"List {LISTED:,} sessions with titles"}
Results = dict[str, dict[str, Figures]]


def run(folder: Path, store: str, case: str, count: int) -> Figures:
    """Run one case on one store. The SDK reads what `write` stored; the others read what `record` did, with chunks."""
    stored = folder / f"{store}-{'write' if store == 'agents' or case in ('write', 'loop') else 'record'}"
    data = folder / f"{store}-many" if case in ("fill", "list") else stored
    if case in ("record", "write"):
        shutil.rmtree(data, ignore_errors=True)
    elif case == "loop":
        data = folder / "scratch"
        shutil.rmtree(data, ignore_errors=True)
        shutil.copytree(stored, data)
    return in_fresh_process(f"benchmarks.drivers.run_{store}", case, data, folder / "workload.json", count)


def measure(folder: Path, count: int, rounds: int) -> Results:
    results = {}
    for case, (_, peers) in CASES.items():
        if case == "fork":
            run(folder, "turnlog", "middle", count)
        if case == "snapshot":
            run(folder, "dsh", case, count)  # Its first run writes the checkpoint.
        # A long recording takes dsh minutes, and is already the mean of thousands of turns.
        times = {"record": 1 if count > 1000 else rounds, "write": rounds, "loop": rounds}.get(case, 2 * rounds - 1)
        contenders = {store: partial(run, folder, store, case, count) for store in ("turnlog", *peers)}
        results[case] = interleaved(contenders, times)
    return results


def row(name: str, figures: dict[str, Figures], key: str = "ms", scale: float = 1) -> list[object]:
    ours = figures["turnlog"][key]
    cells: list[object] = [name, ours / scale]
    for peer in ("dsh", "agents"):
        theirs = figures[peer][key] if peer in figures else None
        cells += ["", ""] if theirs is None else [theirs / scale, f"{number(theirs / ours)}x"]
    return cells


def report(results: Results, count: int) -> None:
    rows = [row(f"{NAMES[case]}, ms", figures) for case, figures in results.items()]
    rows.append(row("On disk, MB", results["write"] | results["record"], "bytes", 1e6))
    print_table(f"{count:,} turns", ["Case", "turnlog", "dsh", "Ratio", "Agents SDK", "Ratio"], rows)


def main(quick: bool = False) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, (headline, rounds) = Path(scratch), (100, 1) if quick else (5000, 3)
        (folder / "workload.json").write_text(json.dumps(turns(5000, seed=1)))
        results = measure(folder, headline, rounds)
        for store in ("turnlog", "dsh"):
            run(folder, store, "fill", LISTED)
        listing = {store: partial(run, folder, store, "list", LISTED) for store in ("turnlog", "dsh")}
        results["list"] = interleaved(listing, rounds)
        report(results, headline)
        if not quick:
            report(measure(folder, 100, rounds), 100)


if __name__ == "__main__":
    main("--quick" in sys.argv)
