"""A request is cancelled at its first await, then at its second, and so on until one gets to its end."""

import asyncio
import itertools
import types
from contextlib import suppress

import anyio
import pytest

import turnlog
from tests.support.torture import report


async def handle(store, id, ran):
    async with store.open_session(id) as session:
        await store.asend(id, "steer")
        async with session.turn("go") as turn:
            async with turn.step() as step:
                step.tool_call_delta("c", "pay", "{}")
                await anyio.sleep(0)
                async with step.tool(step.reply().tool_calls[0]) as run:
                    ran.append(id)
                    await anyio.sleep(0)
                    run.result("paid")
            async with turn.step() as step:
                step.text_delta("done")
                await session.aflush()
                step.reply()
        async with await store.afork(session, id=f"{id} fork"):
            await store.apage(id)
    async with await store.aresume(id):
        await anext(store.afollow(id))


@types.coroutine
def interrupting(coroutine, should_cancel, cancel):
    """Run `coroutine`, asking each time that it suspends whether to cancel."""
    step, value = coroutine.send, None
    for number in itertools.count():
        try:
            suspended = step(value)
        except StopIteration:
            return
        if should_cancel(number):
            cancel()
        try:
            step, value = coroutine.send, (yield suspended)
        except BaseException as error:
            step, value = coroutine.throw, error


async def by_task(coroutine, point, *, again=False):
    async def run():
        await interrupting(coroutine, lambda n: n == point or (again and point < n < point + 20), task.cancel)

    task = asyncio.create_task(run())
    with suppress(asyncio.CancelledError):
        await task
    assert task.cancelled() == bool(task.cancelling())
    return task.cancelled()


async def by_scope(coroutine, point):
    with anyio.CancelScope() as scope:
        await interrupting(coroutine, lambda n: n == point, scope.cancel)
    return scope.cancel_called


WAYS = {
    "asyncio": ("asyncio", by_task),
    "asyncio, repeatedly": ("asyncio", lambda *args: by_task(*args, again=True)),
    "anyio": ("asyncio", by_scope),
    "trio": ("trio", by_scope),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_cancelled_request_owns_nothing_and_leaves_nothing_to_repair(url, way):
    backend, cancelling = WAYS[way]
    ran = []
    with turnlog.open(url) as store, turnlog.open(url) as other:
        for point in itertools.count():
            id = f"s{point}"
            cancelled = anyio.run(cancelling, handle(store, id, ran), point, backend=backend)
            assert store.live() == []
            for name in (id, f"{id} fork"):
                with suppress(turnlog.SessionNotFound), other.resume(name) as session:
                    assert session.recovery is None
                    asked = [call for message in session.derive_messages() for call in message.tool_calls]
                    codes = [event.data.get("error", {}).get("code") for event in session.events.select("tool/result")]
                    assert len(codes) == len(asked)
                    assert all((code == "TOOL_NOT_STARTED") == (id not in ran) for code in codes)
            if not cancelled:
                break
    assert point > 15
    report(f"Cancellation ({way})", url, points=point)
