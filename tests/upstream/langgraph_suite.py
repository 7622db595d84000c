"""Runs LangGraph's own tests with `TurnlogSaver` in place of its SQLite and in-memory savers.

`make upstream-langgraph` runs this file, and passes its arguments on to pytest. The tests come from the source
distribution of the installed LangGraph. pytest then loads this same file as a plugin, which swaps the savers.
"""

import inspect
import re
import sys
import tempfile
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
from suites import Suite

import turnlog
from turnlog.integrations.langgraph import TurnlogSaver
from turnlog.operations import verify

TEST_PACKAGES = ["pytest-mock", "pytest-repeat", "syrupy", "redis", "pycryptodome", "psycopg-pool"]
LEFT_OUT = ["*remote_graph*", "*postgres.py", "*tracing_interops.py", "*benchmark.py", "*_transcript.py"]
"""These files need a server, time the stock savers, or use `TranscriptChannel`, which `SqliteSaver` lacks too."""
STOCK_FAILURES = (
    "test_pregel_async.py::test_imp_exception",
    "::test_weather_subgraph",
    "::test_counter_reset_after_supersteps_snapshot",
)
"""`SqliteSaver` fails these too. The second expects the `langchain` package to be absent, and the third an
earlier checkpoint's snapshot in the latest, which `InMemorySaver` gives because it stores values by version."""
SAVER_INTERNALS = re.compile(r"[( ]\w*Saver\):|Saver\.|\.(storage|blobs|writes)\b")


@contextmanager
def checked_saver(**options):
    """Yield a saver on a new store, which must be sound afterwards."""
    with tempfile.TemporaryDirectory() as folder, turnlog.open(Path(folder, "threads.db")) as store:
        yield TurnlogSaver(store, **options)
        assert verify(store).ok


@asynccontextmanager
async def checked_async_saver():
    with checked_saver() as saver:
        yield saver


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests():
    """Replace what LangGraph's `conftest.py` is about to import."""
    savers = import_module("tests.conftest_checkpointer")
    vars(savers).update(_checkpointer_sqlite=checked_saver, _checkpointer_sqlite_aio=checked_async_saver)


source_of = cache(inspect.getsource)


def with_helpers(function):
    """Return a test's function, and the functions of its module that it calls, however indirectly."""
    module, found = function.__globals__, [function]
    for caller in found:
        for name in re.findall(r"\w+", source_of(caller)):
            helper = module.get(name)
            if inspect.isfunction(helper) and helper.__globals__ is module and helper not in found:
                found.append(helper)
    return found


@cache
def makes_a_plain_memory_saver(function):
    """Return whether a test makes an `InMemorySaver`, and does not subclass it, patch it or look inside it."""
    source = "".join(map(source_of, with_helpers(inspect.unwrap(getattr(function, "__func__", function)))))
    return "MemorySaver()" in source and not SAVER_INTERNALS.search(source)


def uses_our_saver(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    saver = parameters.get("sync_checkpointer") or parameters.get("async_checkpointer")
    return saver in ("sqlite", "sqlite_aio") if saver else makes_a_plain_memory_saver(item.function)


def pytest_collection_modifyitems(items):
    passable = [item for item in items if not item.nodeid.partition("[")[0].endswith(STOCK_FAILURES)]
    items[:] = filter(uses_our_saver, passable)


@pytest.fixture(autouse=True)
def replace_memory_saver(request, monkeypatch):
    def make(**options):
        block = checked_saver(**options)
        request.addfinalizer(lambda: block.__exit__(None, None, None))
        return block.__enter__()

    if makes_a_plain_memory_saver(request.function):
        for name in ("InMemorySaver", "MemorySaver"):
            monkeypatch.setattr(request.module, name, make, raising=False)


def main(arguments):
    options = ["-p", Path(__file__).stem, "-p", "no:asyncio", "--snapshot-warn-unused"]
    options += [f"--ignore-glob={pattern}" for pattern in LEFT_OUT]
    settings = {"NO_DOCKER": "true", "LANGSMITH_TRACING": "false"}
    suite = Suite("langgraph", [*TEST_PACKAGES, "langgraph-checkpoint-postgres"])
    return suite.run([*options, *arguments], settings)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
