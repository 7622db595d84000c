"""Time the ADK session service beside ADK's own, on SQLite and PostgreSQL. `make bench-adk` runs this."""

import asyncio
import sqlite3
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import turnlog
from tests.support.postgres import Cluster

from . import workload
from .databases import new_database
from .harness import Figures, in_fresh_process, interleaved, print_table, run_module

LONG_LIST = 500
MEASURES = {
    "create": "Create a session (ms)",
    "get": "Get a session (ms)",
    "append": "Append an event (ms)",
    "shared": "Append an event that changes user state (ms)",
    "turn": "Get, then a turn's four appends (ms)",
    "cold": "First get of a session in a process (ms)",
    "list": "List the sessions (ms)",
    "long list": f"List a user's {LONG_LIST} sessions (ms)",
    "run": "Whole run (ms)",
    "disk": "Disk (MB)",
}


def _events(turn: dict[str, Any]) -> list[Any]:
    from google.adk.events import Event
    from google.genai.types import Content, FunctionCall, FunctionResponse, GenerateContentResponseUsageMetadata, Part

    def reply(*parts: Part) -> Event:
        usage = GenerateContentResponseUsageMetadata(prompt_token_count=900, candidates_token_count=90)
        return Event(author="bench", content=Content(role="model", parts=list(parts)), usage_metadata=usage)

    call = FunctionCall(id=turn["callId"], name="bash", args={"command": "".join(turn["arguments"])})
    result = FunctionResponse(id=turn["callId"], name="bash", response={"result": turn["result"]})
    return [
        Event(author="user", content=Content(role="user", parts=[Part(text=turn["prompt"])])),
        reply(Part(text="".join(turn["plan"])), Part(function_call=call)),
        Event(author="bench", content=Content(role="user", parts=[Part(function_response=result)])),
        reply(Part(text="".join(turn["answer"]))),
    ]


async def _whole_run(service: Any, session_id: str, turn: dict[str, Any]) -> None:
    from google.adk.agents import LlmAgent
    from google.adk.models import BaseLlm, LlmResponse
    from google.adk.runners import Runner

    prompt, asking, _, answer = _events(turn)
    replies = [asking, answer]

    class Script(BaseLlm):
        async def generate_content_async(self, llm_request: Any, stream: bool = False) -> AsyncIterator[LlmResponse]:
            reply = replies.pop(0)
            yield LlmResponse(content=reply.content, usage_metadata=reply.usage_metadata)

    def bash(command: str) -> str:
        return turn["result"]

    agent = LlmAgent(name="bench", model=Script(model="script"), tools=[bash])
    runner = Runner(app_name="bench", agent=agent, session_service=service)
    events = [
        event async for event in runner.run_async(user_id="ann", session_id=session_id, new_message=prompt.content)
    ]
    assert events[-1].content == answer.content


async def _measure(contender: str, chats: int, length: int, url: str) -> Figures:
    from google.adk.events import Event
    from google.adk.sessions import DatabaseSessionService
    from google.adk.sessions.sqlite_session_service import SqliteSessionService

    from turnlog.integrations.google_adk import TurnlogSessionService

    times: dict[str, list[float]] = defaultdict(list)

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        times[name].append((time.perf_counter() - start) * 1000)

    is_postgres = url.startswith("postgresql")

    @asynccontextmanager
    async def connected() -> AsyncIterator[Any]:
        if contender == "turnlog":
            with turnlog.open(url) as store:
                yield TurnlogSessionService(store)
        elif is_postgres:
            async with DatabaseSessionService(url.replace("postgresql", "postgresql+asyncpg", 1)) as service:
                yield service
        else:
            with closing(sqlite3.connect(url)) as connection:  # ADK's default, a rollback journal, is slower.
                connection.execute("PRAGMA journal_mode = WAL")
            yield SqliteSessionService(url)

    who, turns = {"app_name": "bench", "user_id": "ann"}, workload.turns(chats * (length + 1), 1)
    written = {}
    async with connected() as service:
        await service.create_session(**who, session_id="warm-up")
        await _whole_run(service, "warm-up", turns[0])  # A framework's first run imports much of it.
        for n in range(chats):
            with timed("create"):
                await service.create_session(**who, session_id=f"{n}")
            for turn in turns[n * length : (n + 1) * length]:
                events = _events(turn)
                with timed("turn"):
                    with timed("get"):
                        session = await service.get_session(**who, session_id=f"{n}")
                    for event in events:
                        with timed("append"):
                            await service.append_event(session, event)
            event = Event(author="user", state={"user:chats": n})
            with timed("shared"):
                await service.append_event(session, event)
            written[session.id] = session.events
    files = [] if is_postgres else [file for file in Path(url).parent.iterdir() if file.is_file()]
    disk = {"disk": sum(file.stat().st_size for file in files) / 1e6} if files else {}
    async with connected() as service:
        await service.get_session(**who, session_id="warm-up")  # The stock services connect at their first use.
        for (id, events), turn in zip(written.items(), turns[-chats:], strict=True):
            with timed("cold"):
                session = await service.get_session(**who, session_id=id)
            assert session.events == events
            with timed("run"):
                await _whole_run(service, id, turn)
            with timed("list"):
                await service.list_sessions(**who)
        for n in range(LONG_LIST):
            await service.create_session(app_name="bench", user_id="bob", state={"n": n})
        for _ in range(chats):
            with timed("long list"):
                listed = await service.list_sessions(app_name="bench", user_id="bob")
            assert len(listed.sessions) == LONG_LIST
    return {name: sum(each) / len(each) for name, each in times.items()} | disk


def measure(contender: str, chats: str, length: str, url: str) -> Figures:
    return asyncio.run(_measure(contender, int(chats), int(length), url))


def sample(contender: str, cluster: Cluster | None, chats: int, length: int) -> Figures:
    with new_database(cluster) as url:
        return in_fresh_process("benchmarks.google_adk", "measure", contender, chats, length, url)


def main(quick: bool = False) -> None:
    chats, length, rounds = (5, 5, 1) if quick else (20, 5, 3)
    with Cluster(durable=True) as cluster:
        for backend, stock in (None, "SqliteSessionService"), (cluster, "DatabaseSessionService"):
            contenders = {key: partial(sample, key, backend, chats, length) for key in ("stock", "turnlog")}
            theirs, ours = interleaved(contenders, rounds).values()
            print_table(
                f"Google ADK on {'PostgreSQL' if backend else 'SQLite'}, with {chats} chats of {length} turns",
                ["", stock, "turnlog", "Ratio"],
                [[MEASURES[key], theirs[key], ours[key], theirs[key] / ours[key]] for key in MEASURES if key in ours],
            )


if __name__ == "__main__":
    run_module(main, [measure])
