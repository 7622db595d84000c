"""`turnlog work` runs a handler, stops gracefully, and releases what a copy left held."""

import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

import turnlog
from tests.support.cli import cli, cli_json
from tests.support.systems import WINDOWS
from tests.support.work import echo, outcome_of, status_of, wait_until

APP = """
import asyncio, pathlib

async def agent(turn):
    async with turn.step() as step:
        pathlib.Path(turn.session.id + ".started").touch()
        while not pathlib.Path(turn.session.id + ".go").exists():
            await asyncio.sleep(0.01)
        step.reply(content="done")

def broken(turn):
    return 1 / 0

async def broken_in_a_task(turn):
    async def tool():
        try:
            broken(turn)
        except ZeroDivisionError as error:
            raise TimeoutError from error

    async with asyncio.TaskGroup() as group:
        group.create_task(tool())

def timed_out(turn):
    raise TimeoutError

number = 5

import turnlog
worker = turnlog.Worker(turnlog.open("own.db"), broken, queue="own", attempts=1)
"""
needs_signals = pytest.mark.skipif(WINDOWS, reason="Windows cannot send SIGTERM to a process")


@pytest.fixture(autouse=True)
def app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").write_text(APP)


@contextmanager
def working(path, *args):
    store = [] if path is None else ["--store", str(path)]
    command = [sys.executable, "-m", "turnlog.cli", *store, "work", *args]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@needs_signals
def test_sigterm_lets_turns_finish_and_a_second_one_hands_the_rest_on(store, path, tmp_path):
    quick, slow, next_in_line = store.submit("quick", "hi"), store.submit("slow", "hi"), store.submit("quick", "more")
    with working(path, "app:agent", "--grace", "600") as process:
        wait_until(lambda: len(list(tmp_path.glob("*.started"))) == 2)
        process.send_signal(signal.SIGTERM)
        assert store.outcome(quick, wait=0.2) is None
        (tmp_path / "quick.go").touch()
        assert outcome_of(store, quick).text == "done"
        process.send_signal(signal.SIGTERM)
        assert (process.wait(60), process.stderr.read()) == (0, "")
    assert (store.outcome(slow), store.outcome(next_in_line), status_of(store, "slow")) == (None, None, "queued")
    turnlog.Worker(store, echo, attempts=1).run_one("slow")
    assert store.outcome(slow).text == "re: hi"


@pytest.mark.parametrize(
    ("handler", "error", "printed"),
    [
        ("broken", "ZeroDivisionError: division by zero", ["in broken\n", "ZeroDivisionError"]),
        ("broken_in_a_task", "TimeoutError", ["in broken\n", "ZeroDivisionError", "in tool\n", "TimeoutError"]),
        ("timed_out", "TimeoutError", ["failed: TimeoutError\n"]),
    ],
)
def test_a_handlers_error_is_printed_with_its_type_its_place_and_its_causes(store, path, handler, error, printed):
    submission = store.submit("s", "hi")
    with working(path, f"app:{handler}", "--attempts", "1") as process:
        assert outcome_of(store, submission).error == error
        process.kill()
        stderr = process.stderr.read()
    assert [text for text in printed if text not in stderr] == []


def test_a_named_worker_keeps_its_own_store_and_options(tmp_path):
    with turnlog.open("own.db") as own, working(None, "app:worker") as process:
        assert outcome_of(own, own.submit("s", "Hello", queue="own")).status == "failed"
        assert "'own' of" in process.stdout.readline()
    assert not (tmp_path / "turnlog.db").exists()


def test_release_frees_what_a_copy_left_held(store, path, tmp_path):
    submission = store.submit("s", "hi")
    assert "--release" in cli(path, "copy", path, tmp_path / "new.db").stderr
    assert cli(tmp_path / "new.db", "work", "--release").stdout == "Held prompts released: 1.\n"
    assert cli_json(tmp_path / "new.db", "work", "--release")["released"] == 0
    with turnlog.open(tmp_path / "new.db") as new:
        turnlog.Worker(new, echo).run_one("s")
        assert new.outcome(submission).text == "re: hi"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "MODULE:NAME"),
        (["app:missing"], "cannot load"),
        (["app:number"], "not a function"),
        (["app:agent", "--concurrency", "0"], "concurrency"),
        (["app:worker", "--queue", "other"], "--queue would have no effect"),
        (["app:worker"], "--store would have no effect"),
    ],
)
def test_a_bad_command_line_is_refused(path, args, cause):
    assert cause in cli(path, "work", *args, status=2).stderr
