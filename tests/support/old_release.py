"""A process that runs turnlog 0.1.0, taken from the repository's history."""

import json
import subprocess
import tarfile
from contextlib import ExitStack
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import pytest

from tests.support.fork_server import ForkServer

_COMMIT = "57255b8"
_SERVE = """
import json, sys, turnlog
assert not hasattr(turnlog.Session, "replace"), "this is not 0.1.0"
names = {"turnlog": turnlog}
for line in sys.stdin:
    try:
        exec(json.loads(line), names)
        answer = {"result": names.pop("result", None)}
    except turnlog.TurnlogError as error:
        answer = {"error": f"{type(error).__name__}: {error}"}
    print(turnlog.to_json(answer).decode(), flush=True)
"""


def unpack_source(folder: Path) -> Path:
    """Put the source of 0.1.0 in `folder`, and return what goes on the import path."""
    root = Path(__file__).parents[2]
    archive = subprocess.run(["git", "-C", root, "archive", _COMMIT, "src"], capture_output=True, check=False)
    if archive.returncode:
        pytest.skip("this checkout lacks the history that holds 0.1.0")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder / "src"


@cache
def _python_of(source: Path) -> ForkServer:
    return ForkServer("turnlog", "psycopg", variables={"PYTHONPATH": str(source)})


class OldRelease:
    """The process keeps its variables between calls, and is killed when the `with` block ends."""

    def __init__(self, source: Path) -> None:
        self._exit = ExitStack()
        self._stdin, self._stdout = self._exit.enter_context(_python_of(source).running("-c", _SERVE))

    def run(self, code: str) -> Any:
        """Run code that must succeed, and return what it assigns to `result`."""
        answer = self._ask(code)
        assert "error" not in answer, answer["error"]
        return answer["result"]

    def error_of(self, code: str) -> str:
        """Run code that must raise a turnlog error, and return that error as text."""
        answer = self._ask(code)
        assert "error" in answer, f"0.1.0 ran this without an error: {code}"
        return answer["error"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: Any) -> None:
        self._exit.close()

    def _ask(self, code: str) -> dict[str, Any]:
        print(json.dumps(code), file=self._stdin, flush=True)
        return json.loads(self._stdout.readline())
