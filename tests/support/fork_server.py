"""This starts Python processes quickly, as forks of an interpreter that has already done the slow imports.

Each is a process of its own that has opened nothing, and it ends through Python's usual shutdown.
Windows cannot fork, so there each one is a new interpreter.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

_CAN_FORK = hasattr(os, "fork")
_PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
_TIMEOUT = 120


class ForkServer:
    """The server starts when it is first needed, with `variables` set, and imports the modules in `preloaded`.

    Its methods take Python's own arguments, which begin with `-m MODULE` or `-c CODE`.
    """

    def __init__(self, *preloaded: str, variables: Mapping[str, str] | None = None) -> None:
        self._command = [sys.executable, "-P", __file__, *preloaded]
        self._variables = dict(variables or {})
        self._server: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        atexit.register(self._stop)

    def run(self, *args: object, input: str = "", cwd: Any = ".") -> subprocess.CompletedProcess[str]:
        """Run a process to its end, and capture what it prints."""
        command, env = [sys.executable, *map(str, args)], os.environ | self._variables
        if not _CAN_FORK:
            options = {"capture_output": True, "encoding": "utf-8", "timeout": _TIMEOUT}
            return subprocess.run(command, input=input, cwd=cwd, env=env, check=False, **options)
        with tempfile.TemporaryDirectory() as folder:
            stdin, stdout, stderr = streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
            stdin.write_text(input, "utf-8")
            status = self._ask({"wait": self._fork(command, env, cwd, streams, _TIMEOUT)})
            return subprocess.CompletedProcess(command, status, stdout.read_text("utf-8"), stderr.read_text("utf-8"))

    @contextmanager
    def running(self, *args: object, **variables: str) -> Iterator[tuple[IO[str], IO[str]]]:
        """Start a process, give its standard input and output, and kill it at the end of the block."""
        command, env = [sys.executable, *map(str, args)], os.environ | self._variables | variables
        if not _CAN_FORK:
            with subprocess.Popen(command, env=env, **_PIPES) as child:
                try:
                    yield child.stdin, child.stdout
                finally:
                    child.kill()
            return
        with tempfile.TemporaryDirectory() as folder:
            streams = [Path(folder, "stdin"), Path(folder, "stdout")]
            for stream in streams:
                os.mkfifo(stream)
            pid = self._fork(command, env, ".", streams, timeout=0)
            with streams[0].open("w", encoding="utf-8") as stdin, streams[1].open(encoding="utf-8") as stdout:
                try:
                    yield stdin, stdout
                finally:
                    os.kill(pid, signal.SIGKILL)
                    self._ask({"wait": pid})

    def _fork(self, command: list[str], env: dict[str, str], cwd: Any, streams: list[Path], timeout: int) -> int:
        places = {"cwd": os.path.abspath(cwd), "streams": list(map(str, streams))}
        return self._ask({"args": command[1:], "env": env, "timeout": timeout, **places})

    def _ask(self, request: dict[str, Any]) -> int:
        with self._lock:
            if self._server is None:
                self._server = subprocess.Popen(self._command, env=os.environ | self._variables, **_PIPES)
            try:
                print(json.dumps(request), file=self._server.stdin, flush=True)
                return int(self._server.stdout.readline())
            except BaseException:
                self._stop()  # Or the next request would read this one's answer.
                raise

    def _stop(self) -> None:
        if self._server is not None:
            with self._server as server:
                self._server = None
                server.kill()


def _serve() -> dict[str, Any]:
    """Answer each request with a new child's pid, or with an exit status. This returns only in a child."""
    while line := sys.stdin.readline():
        request = json.loads(line)
        if "wait" in request:
            print(os.waitstatus_to_exitcode(os.waitpid(request["wait"], 0)[1]), flush=True)
        elif pid := os.fork():
            print(pid, flush=True)
        else:
            return request
    sys.exit()


def _become(args: list[str], env: dict[str, str], cwd: str, streams: list[str], timeout: int) -> None:
    signal.alarm(timeout)
    for number, stream in enumerate(streams):
        with open(stream, "wb" if number else "rb") as file:
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path.insert(0, cwd)
    option, program, *arguments = args
    sys.argv = [option, *arguments]
    if option == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})


if __name__ == "__main__":
    for name in sys.argv[1:]:
        importlib.import_module(name)
    gc.freeze()
    _become(**_serve())
