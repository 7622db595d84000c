"""These helpers run the real command in a process of its own."""

import json
import subprocess
import sys
from typing import Any

from tests.support.fork_server import ForkServer

python = ForkServer("turnlog.cli.app", "importlib.metadata", "psycopg", "rich.cells")
"""It starts processes in which turnlog is imported already."""


def cli(store: object, *args: object, status: int = 0, **options: Any) -> subprocess.CompletedProcess[str]:
    command = ["-m", "turnlog.cli", "--store", str(store), *map(str, args)]
    if "env" in options:  # Python reads variables such as PYTHONPATH only when it starts.
        command = [sys.executable, *command]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=False, **options)
    else:
        done = python.run(*command, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


def cli_json(store: object, *args: object, **options: Any) -> Any:
    return json.loads(cli(store, *args, "--json", **options).stdout)
