"""Time an import beside a bare `json.loads` loop over the same file, and measure a large transcript's memory.

The files are made up, with the mix of lines and the sizes of real ones: a Claude Code line is 2 KB on
average and a Codex line 3 KB, and a dsh log is mostly chunks. turnlog's own export is of the dsh log, with a
line for each chunk. Each file is one session.
"""

import json
import random
import resource
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import turnlog
from turnlog.importers import import_paths
from turnlog.operations import export_file

from .harness import Figures, in_fresh_process, interleaved, print_table, run_module

MB = 1_000_000
START = 1_767_225_600
STEPS = 4
"""In each turn. All but the last call a tool."""
COMPACT_EVERY = 60


class TranscriptWriter:
    """This class makes a transcript's lines, turn by turn. Its text is Python source, to compress as code does."""

    def __init__(self) -> None:
        self.random = random.Random(1)
        self.source = "".join(path.read_text("utf-8") for path in sorted(Path(random.__file__).parent.glob("*.py")))
        self.lines, self.seq, self.parent = 0, 0, None

    def text(self, size: int) -> str:
        start = self.random.randrange(len(self.source) - 10 * size)
        return self.source[start : start + int(size * min(self.random.expovariate(1), 8)) + 1]

    def id(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128)))

    def stamp(self) -> str:
        self.lines += 1
        return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(START + self.lines))

    def claude_code(self, turn: int) -> Iterator[Any]:
        def line(kind: str, **fields: Any) -> Any:
            parent, self.parent = self.parent, self.id()
            common = {"isSidechain": False, "userType": "external", "cwd": "/home/user/project", "version": "2.1.42"}
            ids = {"parentUuid": parent, "uuid": self.parent, "sessionId": "bench", "gitBranch": "main"}
            return {**ids, **common, "type": kind, "timestamp": self.stamp(), **fields}

        if turn % COMPACT_EVERY == 0:
            yield line("system", subtype="compact_boundary")
            yield line("user", isCompactSummary=True, message={"role": "user", "content": self.text(4000)})
        yield line("user", message={"role": "user", "content": self.text(300)})
        for step in range(1, STEPS + 1):
            id, call = f"msg_{self.id()}", f"toolu_{self.id()}"
            cache = {"cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 500}}
            usage = {"input_tokens": 3, "cache_creation_input_tokens": 500, "cache_read_input_tokens": 20000, **cache}
            message = {"id": id, "type": "message", "role": "assistant", "model": "claude", "stop_reason": None}
            message["usage"] = usage | {"output_tokens": 100, "service_tier": "standard"}
            blocks = [
                {"type": "thinking", "thinking": self.text(400), "signature": self.random.randbytes(300).hex()},
                {"type": "text", "text": self.text(300)},
                {"type": "tool_use", "id": call, "name": "Edit", "input": {"path": "a.py", "new": self.text(400)}},
            ]
            for block in blocks[: 3 if step < STEPS else 2]:
                yield line("assistant", message=message | {"content": [block]}, requestId=f"req_{id}")
            if step < STEPS:
                output = self.text(2500)
                yield line("progress", data={"type": "hook_progress", "hookEvent": "PostToolUse"}, toolUseID=call)
                content = [{"type": "tool_result", "tool_use_id": call, "content": output}]
                side_data = {"stdout": output, "stderr": "", "interrupted": False}
                yield line("user", message={"role": "user", "content": content}, toolUseResult=side_data)

    def codex(self, turn: int) -> Iterator[Any]:
        def line(wrapper: str, kind: str, **fields: Any) -> Any:
            return {"timestamp": self.stamp(), "type": wrapper, "payload": {"type": kind, **fields}}

        item, event, prompt = partial(line, "response_item"), partial(line, "event_msg"), self.text(300)
        if turn == 1:
            yield {"timestamp": self.stamp(), "type": "session_meta", "payload": {"id": "bench"}}
        yield event("task_started", turn_id=self.id())
        yield item("message", role="user", content=[{"type": "input_text", "text": prompt}])
        yield event("user_message", message=prompt, images=[])
        for step in range(1, STEPS + 1):
            call, said, output = f"call_{self.id()}", self.text(300), self.text(8000)
            yield item("reasoning", summary=[], content=None, encrypted_content=self.random.randbytes(700).hex())
            yield event("agent_message", message=said, phase="commentary")
            yield item("message", role="assistant", content=[{"type": "output_text", "text": said}])
            if step < STEPS:
                yield item("function_call", name="exec", arguments=json.dumps({"cmd": self.text(150)}), call_id=call)
            last = {"input_tokens": 20000, "cached_input_tokens": 19000, "output_tokens": 100}
            total = {name: tokens * (turn * STEPS + step) for name, tokens in last.items()}
            limits = {name: {"used_percent": 12.0, "window_minutes": 300} for name in ("primary", "secondary")}
            yield event("token_count", info={"total_token_usage": total, "last_token_usage": last}, rate_limits=limits)
            if step < STEPS:
                yield event("exec_command_end", call_id=call, aggregated_output=output, exit_code=0)
                yield item("function_call_output", call_id=call, output=output)
        yield event("task_complete")

    def dsh(self, turn: int) -> Iterator[Any]:
        def line(kind: str, data: Any, **envelope: Any) -> Any:
            self.seq += 1
            return {"type": kind, "seq": self.seq - 1, "time": START * 1000 + self.seq, "data": data, **envelope}

        if turn == 1:
            yield {"type": "session", "version": 0, "id": "bench", "createdAt": START * 1000, "delegationDepth": 0}
        yield line("turn/start", {"turn": turn})
        prompt = {"id": self.id(), "role": "user", "content": [{"type": "text", "text": self.text(300)}]}
        yield line("user/message", prompt | {"source": {"kind": "user"}}, surfaceOp="append")
        for step in range(1, STEPS + 1):
            at, said, first = {"turn": turn, "step": step}, self.text(400), self.seq
            yield line("step/start", at)
            yield line("assistant/chunk", at | {"chunk": {"type": "block-start", "index": 0, "blockType": "text"}})
            texts = [said[n : n + 4] for n in range(0, len(said), 4)]
            row = at | {"index": 0, "dt": [1] * (len(texts) - 1), "texts": texts}
            yield {"type": "text-chunks", "seq0": self.seq, "time0": START * 1000 + self.seq, "data": row}
            self.seq += len(texts)
            call = {"name": "read", "arguments": json.dumps({"path": self.text(50)})}
            id, content = self.id(), [{"type": "text", "text": said}]
            yield line("assistant/chunk", at | {"chunk": {"type": "block-end", "index": 0, "block": content[0]}})
            content += [{"type": "tool-call", "id": id, **call}] * (step < STEPS)
            message = {"id": self.id(), "role": "assistant", "content": content, "source": {"kind": "model"}}
            data = at | {"message": message, "usage": {"inputTokens": 100, "outputTokens": 100}}
            yield line("assistant/message", data, surfaceOp="append", sourceEventSeqs=list(range(first, self.seq)))
            if step < STEPS:
                yield line("tool/call", at | {"callId": id, **call})
                result = {
                    "type": "tool-result",
                    "toolCallId": id,
                    "content": [{"type": "text", "text": self.text(2500)}],
                }
                message = {"id": self.id(), "role": "user", "content": [result], "source": {"kind": "tool"}}
                yield line("tool/result", at | {"message": message}, surfaceOp="append")
            yield line("step/end", at)
        yield line("turn/end", {"turn": turn, "reason": {"kind": "completed"}})

    def messages(self, turn: int) -> Iterator[Any]:
        yield {"role": "user", "content": self.text(300)}
        for _ in range(STEPS - 1):
            function = {"name": "read", "arguments": json.dumps({"path": "a.py", "new": self.text(400)})}
            call = {"id": f"call_{self.id()}", "type": "function", "function": function}
            yield {"role": "assistant", "content": self.text(300), "tool_calls": [call]}
            yield {"role": "tool", "tool_call_id": call["id"], "content": self.text(2500)}
        yield {"role": "assistant", "content": self.text(300)}


FORMATS: dict[str, Callable[[TranscriptWriter, int], Iterator[Any]]] = {
    "Claude Code": TranscriptWriter.claude_code,
    "Codex": TranscriptWriter.codex,
    "dsh": TranscriptWriter.dsh,
    "OpenAI messages": TranscriptWriter.messages,
}
EXPORT = "turnlog's export"


def write(path: Path, format: str, size: int) -> int:
    """Write a transcript file, and return the number of turns in it."""
    if format == EXPORT:
        turns = write(path, "dsh", size // 4)
        with turnlog.open(":memory:") as store:
            import_paths(store, path)
            export_file(store, "bench", path)
        return turns
    writer = TranscriptWriter()
    with path.open("wb") as file:
        for turn in count(1):
            file.writelines(turnlog.to_json(line) + b"\n" for line in FORMATS[format](writer, turn))
            if file.tell() >= size:
                break
    return turn


def timed(work: Callable[[], object]) -> Figures:
    started, used = time.perf_counter(), time.process_time()
    work()
    return {"seconds": time.perf_counter() - started, "cpu": time.process_time() - used}


def parse_only(path: str) -> Figures:
    def parse() -> None:
        with open(path, "rb") as file:
            for line in file:
                json.loads(line)

    return timed(parse)


def peak_memory() -> int:
    """Return the most bytes that this process has had resident."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, `ru_maxrss` starts at the size of the parent process.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].removesuffix("kB")) * 1024


def import_file(path: str, turns: str) -> Figures:
    reports = []
    with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder, turnlog.open(Path(folder, "s.db")) as store:
        figures = timed(lambda: reports.append(import_paths(store, path)))
        peak = peak_memory()
        assert [session.warnings for session in reports[0].sessions] == [()], reports
        stats = store.projections.snapshot("bench").values["stats"]
        assert (stats.turns, stats.steps) == (int(turns), int(turns) * STEPS), stats
    return figures | {"peak": peak / MB}


def load_sessions(folder: str, sessions: str) -> Figures:
    def new(number: int) -> turnlog.NewSession:
        kinds = ["user/message", "assistant/message"] * 5
        events = [turnlog.Event(kind, seq, seq, {"content": f"text {number} " * 30}) for seq, kind in enumerate(kinds)]
        header = turnlog.SessionHeader(version=1, id=f"s{number}", created_at=0, inherited_event_count=0)
        return turnlog.NewSession(header, events)

    outcomes = []
    with tempfile.TemporaryDirectory(dir=folder) as own, turnlog.open(Path(own, "s.db")) as store:
        figures = timed(lambda: outcomes.extend(store.import_sessions(map(new, range(int(sessions))))))
    assert [outcome.status for outcome in outcomes] == ["created"] * int(sessions)
    return figures


def main(quick: bool = False) -> None:
    size, large, sessions = (10 * MB, 50 * MB, 1000) if quick else (30 * MB, 500 * MB, 5000)
    worker, rows = partial(in_fresh_process, "benchmarks.importing"), []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bench.jsonl")
        for format in [*FORMATS, EXPORT]:
            turns, megabytes = write(path, format, size), path.stat().st_size / MB
            runs = {"bare": partial(worker, "parse_only", path), "ours": partial(worker, "import_file", path, turns)}
            bare, ours = interleaved(runs, 1).values()
            ratios = [ours[key] / bare[key] for key in ("seconds", "cpu")]
            speeds = [megabytes / figures["seconds"] for figures in (bare, ours)]
            rows.append([format, megabytes, *speeds, *ratios])
        headings = ["Format", "MB", "`json.loads`, MB/s", "Import, MB/s", "Times as long", "By CPU time"]
        print_table("Importing into SQLite", headings, rows)
        figures = worker("import_file", path, write(path, "Claude Code", large))
        rows = [[large // MB, figures["seconds"], figures["peak"]]]
        print_table("One large Claude Code transcript", ["File, MB", "Seconds", "Peak memory, MB"], rows)
        rows = [[sessions, sessions / worker("load_sessions", folder, sessions)["seconds"]]]
        print_table("`store.import_sessions`, ten messages each", ["Sessions", "Sessions a second"], rows)


if __name__ == "__main__":
    run_module(main, [parse_only, import_file, load_sessions])
