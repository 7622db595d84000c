"""These helpers run real servers on free ports and writers in other processes, and read server-sent events."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import httpx
import uvicorn

from tests.support.cli import python
from tests.support.fork_server import ForkServer

_servers = ForkServer("turnlog.cli.app", "turnlog.server", "psycopg", "uvicorn")

TOKEN = "a-token-for-tests"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


@contextmanager
def process(*args: object, **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Run Python with `args`, and kill it at the end of the block."""
    command = [sys.executable, *map(str, args)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def serving(store: object, *args: object, port: int = 0, token: str = TOKEN) -> Iterator[dict[str, str]]:
    """Run `turnlog serve`, and give what it printed."""
    command = ("-m", "turnlog.cli", "--store", store, "serve", "--json", "--port", port, *args)
    with _servers.running(*command, TURNLOG_TOKEN=token) as (_, printed):
        yield json.loads(printed.readline())


class _PromptServer(uvicorn.Server):
    """This server stops at once when it is idle. Uvicorn's own takes longer to stop than most tests take."""

    def __init__(self, app: Any) -> None:
        super().__init__(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=0))
        self._stopping = threading.Event()

    def stop(self) -> None:
        self.should_exit = True
        self._stopping.set()

    async def main_loop(self) -> None:
        while not await self.on_tick(0):
            await asyncio.to_thread(self._stopping.wait, 1)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self.server_state.tasks:
            await super().shutdown(sockets)
            return
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        await self.lifespan.shutdown()


@contextmanager
def hosting(app: Any) -> Iterator[str]:
    """Serve an ASGI app on a thread of this process, and give its URL."""
    server = _PromptServer(app)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.stop()
            thread.join()


def client_of(url: str, token: str = TOKEN) -> httpx.Client:
    # Without `verify=False`, each client spends longer loading certificates than most tests take.
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, timeout=30, trust_env=False, verify=False)


@contextmanager
def following(client: httpx.Client, path: str, **options: Any) -> Iterator[Iterator[dict[str, Any]]]:
    """Follow a feed, giving each frame's JSON with its SSE id under `id`."""

    def frames(response: httpx.Response) -> Iterator[dict[str, Any]]:
        pending = b""
        for piece in response.iter_bytes():
            *whole, pending = (pending + piece).split(b"\n\n")
            for frame in whole:
                fields = dict(line.split(b": ", 1) for line in frame.split(b"\n"))
                if b"data" in fields:
                    yield json.loads(fields[b"data"]) | ({"id": int(fields[b"id"])} if b"id" in fields else {})

    with client.stream("GET", path, **options) as response:
        assert response.status_code == 200, response.read()
        yield frames(response)


def events_through(frames: Iterator[dict[str, Any]], seq: int) -> list[dict[str, Any]]:
    """Collect events until the one with `seq` arrives or the stream ends."""
    events: list[dict[str, Any]] = []
    for frame in frames:
        if frame["type"] == "events":
            events += frame["events"]
            assert frame["id"] == events[-1]["seq"]
            if frame["id"] >= seq:
                break
    return events


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


_PUPPET = """
import sys, turnlog
session = turnlog.open(sys.argv[1]).open_session(sys.argv[2])
for line in sys.stdin:
    exec(line)
    session.flush()
    print(flush=True)
"""


@contextmanager
def writer(store: object, id: str) -> Iterator[Callable[[str], None]]:
    """Start a process that owns a session and runs each line of Python that it is given. It is killed at the end."""
    with python.running("-c", _PUPPET, store, id) as (stdin, stdout):

        def run(line: str) -> None:
            print(line, file=stdin, flush=True)
            assert stdout.readline() == "\n"

        run("pass")
        yield run
