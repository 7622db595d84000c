"""This runs a module as `python -m` does, in a fork of an interpreter that has already done the slow imports.

Each run is a process of its own that has opened nothing, and it ends through Python's usual shutdown.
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
from pathlib import Path

_STREAMS = ("stdin", "stdout", "stderr")
_TIMEOUT = 120


class ForkServer:
    """The server starts at the first run, and imports the modules named in `preloaded`."""

    def __init__(self, *preloaded: str) -> None:
        self._command = [sys.executable, "-P", __file__, *preloaded]
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        atexit.register(self._stop)

    def run(self, module: str, *args: str, input: str = "", cwd: object = ".") -> subprocess.CompletedProcess[str]:
        """Run the module with this process's environment variables, and capture what it prints."""
        with tempfile.TemporaryDirectory() as folder:
            stdin, stdout, stderr = (Path(folder, name) for name in _STREAMS)
            stdin.write_text(input, "utf-8")
            job = {"argv": [module, *args], "cwd": os.path.abspath(cwd), "env": dict(os.environ), "streams": folder}
            status = self._ask(job)
            return subprocess.CompletedProcess(args, status, stdout.read_text("utf-8"), stderr.read_text("utf-8"))

    def _ask(self, job: dict) -> int:
        with self._lock:
            if self._process is None:
                self._process = subprocess.Popen(
                    self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
                )
            try:
                print(json.dumps(job), file=self._process.stdin, flush=True)
                return int(self._process.stdout.readline())
            except BaseException:
                self._stop()  # Or the next run would read this one's status.
                raise

    def _stop(self) -> None:
        if self._process is not None:
            with self._process as process:
                self._process = None
                process.kill()


def _serve() -> dict:
    """Fork for each job and report its exit status. This returns only in a child, with that child's job."""
    while line := sys.stdin.readline():
        if not (child := os.fork()):
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


def _run(job: dict) -> None:
    signal.alarm(_TIMEOUT)
    for number, name in enumerate(_STREAMS):
        with open(Path(job["streams"], name), "wb" if number else "rb") as file:
            os.dup2(file.fileno(), number)
    os.chdir(job["cwd"])
    os.environ.clear()
    os.environ.update(job["env"])
    sys.path.insert(0, job["cwd"])
    sys.argv = job["argv"]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        importlib.import_module(name)
    gc.freeze()
    _run(_serve())
