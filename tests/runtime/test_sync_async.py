"""No kind of async work can take the threads that another kind needs."""

import asyncio
import subprocess
import sys
import threading

import anyio
import pytest

import turnlog
from tests.support.sessions import play_turn
from turnlog.operations import averify
from turnlog.runtime.sync_async import _anyio_in_use


async def flush_with_a_slow_listener(store, block):
    with turnlog.open(":memory:") as other, other.on("session/flush", block):
        await other.create().aflush()


CROWDS = {
    "flush listeners": flush_with_a_slow_listener,
    "twins": lambda store, block: turnlog.twin(block)(),
    "searches": lambda store, block: store.asearch("word", progress=block),
    "prunes": lambda store, block: store.aprune(ids=["old"], dry_run=True, progress=block),
    "verifications": lambda store, block: averify(store, progress=block),
}


async def serve_a_request(store):
    async with store.open_session("s") as session, session.turn("go"):
        await store.asend("s", "careful")
        assert (await store.aread("s")).seq == 2


@pytest.mark.parametrize("crowd", CROWDS)
def test_a_crowd_of_slow_calls_does_not_hold_up_a_request(url, crowd):
    release, blocked = threading.Event(), threading.Event()

    def block(*progress):
        blocked.set()
        release.wait()

    async def main(store):
        slow = [asyncio.create_task(CROWDS[crowd](store, block)) for _ in range(40)]
        try:
            assert await asyncio.to_thread(blocked.wait, 20)
            done, _ = await asyncio.wait([request := asyncio.create_task(serve_a_request(store))], timeout=20)
        finally:
            release.set()
        await asyncio.gather(request, *slow)
        assert done == {request}

    with turnlog.open(url) as store:
        with store.create("old") as old:
            play_turn(old)
        asyncio.run(main(store))


def test_a_twin_does_not_load_the_backend_of_an_anyio_that_is_only_imported():
    program = (
        "import anyio, asyncio, sys, turnlog\n"
        "asyncio.run(turnlog.open(':memory:').alist())\n"
        "assert not [name for name in sys.modules if name.startswith('anyio._backends')]\n"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_anyio_has_its_backend_under_the_name_that_is_looked_for():
    async def main():
        with anyio.CancelScope():
            return _anyio_in_use()

    assert asyncio.run(main()) is anyio
