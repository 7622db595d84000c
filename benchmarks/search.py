"""Time searches of an indexed store, beside scans of its export for the same text."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import turnlog
from turnlog import operations

from . import workload
from .harness import Figures, in_fresh_process, interleaved, print_table

TURNS = 3
PLANTED = {
    "a phrase": ('"violet heron migration"', "violet heron migration"),
    "an identifier": ("retry_budget.py", "retry_budget.py"),
    "Chinese": ("数据库连接", "数据库连接"),
}
"""What is typed and the text that it finds, which three sessions hold. The other text is Python's own library."""


def _events(turn: dict, number: int, extra: str) -> Iterator[tuple[str, dict]]:
    call = {"name": "bash", "arguments": "".join(turn["arguments"])}
    plan = [{"type": "text", "text": "".join(turn["plan"])}, {"type": "tool-call", "id": turn["callId"], **call}]
    answer = [{"type": "reasoning", "text": "".join(turn["thought"])}, "".join(turn["answer"])]
    yield "turn/start", {"turn": number}
    yield "user/message", {"content": f"{turn['prompt']} {extra}"}
    yield "assistant/message", {"content": plan}
    yield "tool/call", {"callId": turn["callId"], **call}
    yield "tool/result", {"callId": turn["callId"], "content": turn["result"]}
    yield "assistant/message", {"content": answer}
    yield "turn/end", {"turn": number, "reason": {"kind": "completed"}}


def _holders(count: int) -> list[str]:
    return [f"s{n}" for n in (0, count // 2, count - 1)]


def _sessions(count: int) -> Iterator[turnlog.NewSession]:
    """Make sessions with no chunks. Search skips chunks, but they would make the export several times longer."""
    turns, planted = workload.turns(count * TURNS, seed=1), " ".join(text for _, text in PLANTED.values())
    for n in range(count):
        extras = [planted if f"s{n}" in _holders(count) else ""] + [""] * (TURNS - 1)
        events = (event for k, extra in enumerate(extras) for event in _events(turns[n * TURNS + k], k + 1, extra))
        labels = turnlog.FrozenDict(user=str(n % 100))
        header = turnlog.SessionHeader(version=1, id=f"s{n}", created_at=n, labels=labels, inherited_event_count=0)
        yield turnlog.NewSession(
            header, [{"type": t, "seq": seq, "time": n, "data": d} for seq, (t, d) in enumerate(events)]
        )


def _search(url: str, query: str, user: str) -> dict:
    with turnlog.open(url) as store:
        start = time.perf_counter()
        hits = store.search(query, labels={"user": user} if user else None)
        return {"ms": 1000 * (time.perf_counter() - start), "found": sorted(hit.session_id for hit in hits)}


def _scan(export: str, text: str, how: str) -> dict:
    """Scan the export twice: `parse` finds text whatever its case or escapes, and `bytes` is the cheapest scan."""
    start, found, id, needle = time.perf_counter(), [], "", text.encode()
    with open(export, "rb") as lines:
        for line in lines:
            if how == "bytes":
                if needle in line:
                    found.append("")
            elif "id" in (record := json.loads(line)):
                id = record["id"]
            elif any(text in block.get("text", "").lower() for block in record["data"].get("content", ())):
                found.append(id)
    return {"ms": 1000 * (time.perf_counter() - start), "found": sorted(found)}


def _timed(expected: list[str] | int, *args: object):
    def run() -> Figures:
        result = in_fresh_process(__spec__.name, *args)
        found = result.pop("found")
        assert (len(found) if isinstance(expected, int) else found) == expected, (args, found)
        return result

    return run


def _scans(url: str, export: Path, count: int, rounds: int) -> dict[str, tuple[float, float]]:
    """Return each query's milliseconds for the parsing scan and the byte scan. Both backends give the same export."""
    with turnlog.open(url) as store, export.open("wb") as out:
        for n in range(count):
            out.writelines(operations.export(store, f"s{n}"))
    holders, times = sorted(_holders(count)), {}
    for name, (_, text) in PLANTED.items():
        contenders = {
            "parse": _timed(holders, "scan", export, text, "parse"),
            "bytes": _timed(len(holders), "scan", export, text, "bytes"),
        }
        times[name] = tuple(figures["ms"] for figures in interleaved(contenders, rounds).values())
    return times


def _fill(url: str, count: int) -> list[float]:
    """Fill a store. Return its megabytes, those of its index, and the seconds that indexing took."""
    with turnlog.open(url) as store:
        store.import_sessions(_sessions(count))
        before, start = store.disk_usage().total, time.perf_counter()
        store.search("anything")
        indexing = time.perf_counter() - start
        return [before / 1e6, (store.disk_usage().total - before) / 1e6, indexing]


def _report(backend: str, url: str, count: int, scans: dict[str, tuple[float, float]], rounds: int) -> None:
    holders = sorted(_holders(count))
    queries = {name: _timed(holders, "search", url, query, "") for name, (query, _) in PLANTED.items()}
    queries["a common word, 20 hits"] = _timed(20, "search", url, "self", "")
    queries["a common word, one user of 100"] = _timed(20, "search", url, "self", "7")
    rows = []
    for name, figures in interleaved(queries, rounds).items():
        row = [name, ms := figures["ms"]]
        if name in scans:
            parse, raw = scans[name]
            row += [parse, parse / ms, raw, raw / ms]
        rows.append(row + [""] * (6 - len(row)))
    headings = ["Query", "Search, ms", "Parsing scan, ms", "Times faster", "Byte scan, ms", "Times faster"]
    print_table(f"Search of {count:,} sessions on {backend}: the first query of a process", headings, rows)


def main(quick: bool = False) -> None:
    from tests.support.postgres import Cluster, NotInstalled

    count, rounds = (1000, 1) if quick else (10_000, 1)
    with tempfile.TemporaryDirectory() as folder:
        url, export = str(Path(folder, "search.db")), Path(folder, "export.jsonl")
        sizes = {"SQLite": _fill(url, count)}
        scans = _scans(url, export, count, rounds)
        _report("SQLite", url, count, scans, rounds)
        try:
            with Cluster() as cluster:
                sizes["PostgreSQL"] = _fill(url := cluster.new_url(), count)
                _report("PostgreSQL", url, count, scans, rounds)
        except NotInstalled as error:
            print(f"\nPostgreSQL was not measured: {error}")
        rows = [[backend, export.stat().st_size / 1e6, *figures] for backend, figures in sizes.items()]
        print_table("The search index", ["Backend", "Export, MB", "Store, MB", "Index, MB", "Building it, s"], rows)


if __name__ == "__main__":
    if job := {"search": _search, "scan": _scan}.get("".join(sys.argv[1:2])):
        print(json.dumps(job(*sys.argv[2:])))
    else:
        main(quick="--quick" in sys.argv)
