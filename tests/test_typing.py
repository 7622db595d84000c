"""What users write passes `mypy --strict` with no cast, and their mistakes do not."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
from typing import assert_type

import turnlog


class Cost(turnlog.Payload, type="app/cost"):
    cents: int


spend = turnlog.Projection("spend", state=int, version=1, initial=0, view=turnlog.View(int, lambda total: total))


@spend.on(Cost)
def add(total: int, event: turnlog.Event[Cost]) -> int:
    return total + event.payload.cents


async def main(store: turnlog.SessionStore) -> None:
    async with store.open_session("s") as session:
        assert_type(store.projections.register(spend).state_of(session), int)
        assert_type(session.append(Cost(cents=1)).payload.cents, int)
        await store.asend("s", turnlog.SteeringMessage(content="stop"))
        session.append(Cost(cents=1)).payload.cent  # wrong
        Cost(cent=1)  # wrong
        await store.alist(limt=1)  # wrong
"""


def test_mypy_accepts_a_users_program_and_finds_exactly_its_misspellings(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    cache = Path(__file__).parents[1] / ".mypy_cache" / "users-program"  # Later runs check only what has changed.
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache, "program.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    found = [int(line.split(":")[1]) for line in done.stdout.splitlines() if ": error:" in line]
    assert found == [n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")], done.stdout


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_requests_fit_the_official_sdks_types_in_the_documented_loop_and_the_examples():
    files = ["tests/providers/typed_loop.py", "examples/coding_agent.py", "examples/async_anthropic_agent.py"]
    command = [sys.executable, "-m", "mypy", "--strict", *files]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
