"""An exception from a signal handler, or a collection, strikes a request at a random moment."""

import gc
import random
import signal
import sys
import time
import traceback
from contextlib import suppress

import pytest

import turnlog
from tests.support.torture import eventually, report, rounds
from turnlog.operations import verify

pytestmark = pytest.mark.timeout(rounds(120, 0), method="thread")  # The other method uses the alarm.


def play(session):
    with session.turn("go") as turn:
        with turn.step() as step:
            step.tool_call_delta("c", "pay", "{}")
            with step.tool(step.reply().tool_calls[0]) as run:
                run.result("paid")
        with turn.step() as step:
            step.text_delta("done")
            step.reply()


def request(store, id):
    with store.open_session(id) as session:
        play(session)
        store.page(id)


class Alarm:
    """Interrupts calls with `kind`, and keeps each traceback as a REPL would, so that no frame is freed."""

    def __init__(self, kind):
        self.kind, self.raised, self._armed = kind, [], False
        self._rng = random.Random(1)

    def handle(self, *_):
        if self._armed:
            self._armed = False
            self.raised.append(self.kind())
            raise self.raised[-1]

    def strike(self, within, call, *args):
        before, caught = len(self.raised), []
        try:
            self._armed = True
            signal.setitimer(signal.ITIMER_REAL, self._rng.uniform(1e-6, within))
            call(*args)
            self._armed = False
        except self.kind as error:
            caught.append(error)
        assert caught == self.raised[before:], "".join(["Swallowed:\n", *traceback.format_exception(self.raised[-1])])


class TimeLimit(Exception):
    pass


@pytest.fixture(params=["Ctrl-C", "alarm"])
def alarm(request, url):
    if not hasattr(signal, "setitimer"):
        pytest.skip("needs an interval timer")
    # `TimeoutError` is the harder case, being an `OSError`. But psycopg drops any of those as it resolves a host.
    timeout = TimeLimit if "://" in url else TimeoutError
    alarm = Alarm(KeyboardInterrupt if request.param == "Ctrl-C" else timeout)
    previous = signal.signal(signal.SIGALRM, alarm.handle)
    gc.disable()  # Nothing may wait for a collection, and Python drops what is raised inside a finalizer.
    yield alarm
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)
    gc.enable()


def duration(call, *args):
    times = []
    for _ in range(5):
        start = time.monotonic()
        call(*args)
        times.append(time.monotonic() - start)
    return min(times)


@pytest.mark.parametrize("encrypted", [False, True], ids=["plain", "encrypted"])
def test_an_interrupted_request_leaves_nothing_owned_or_locked(url, alarm, monkeypatch, encrypted):
    if encrypted:
        monkeypatch.setenv("TURNLOG_ENCRYPTION_KEY", turnlog.new_encryption_key())
    one_connection = f"{url}&connections=1" if "://" in url else url
    with turnlog.open(one_connection, timeout=10) as store, turnlog.open(url, timeout=10) as other:
        within, number = duration(request, store, "warm"), 0
        while len(alarm.raised) < rounds(60, 1000):
            number += 1
            id = f"s{number // 2}"  # Each is created once and resumed once.
            alarm.strike(within, request, store, id)
            assert store.live() == []
            with suppress(turnlog.SessionNotFound), other.resume(id, wait=10) as session:
                assert session.recovery is None
        request(store, "last")
        assert verify(other).ok
    report(f"Interrupted requests ({alarm.kind.__name__})", url, interrupts=len(alarm.raised))


def test_a_session_goes_on_after_an_interrupted_turn(url, alarm):
    with turnlog.open(url, timeout=10) as store:
        while len(alarm.raised) < rounds(40, 1000):
            with store.create() as session:
                within = duration(play, session)
                for _ in range(30):
                    alarm.strike(within, play, session)
                counts = [len(list(session.events.select(kind))) for kind in ("turn/start", "turn/end")]
                assert counts[0] == counts[1]
                messages = session.derive_messages()
            assert messages == store.read(session.id).derive_messages()
            assert sum(len(m.tool_calls) for m in messages) == sum(len(m.tool_results) for m in messages)
        assert verify(store).ok
    report(f"Interrupted turns ({alarm.kind.__name__})", url, interrupts=len(alarm.raised))


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
def test_an_interrupt_at_any_moment_of_connecting_reaches_the_caller(url, alarm):
    with turnlog.open(url) as store:

        def connect():
            for connection in store._db._pool._idle:
                connection.close()
            store.list()

        # Most of the time goes on waiting for the server, and the driver's own handlers come before that.
        within = duration(connect) / 20
        while len(alarm.raised) < rounds(100, 3000):
            alarm.strike(within, connect)
            # A traceback holds the driver's half-made connection, and thousands would exceed the server's limit.
            for error in alarm.raised[-1:]:
                traceback.clear_frames(error.__traceback__)
        connect()


def stream(store, id):
    with store.open_session(id) as session, session.turn("go") as turn, turn.step() as step:
        step.text_delta("half")
        yield


def stream_with_its_own_store(url, id):
    with turnlog.open(url, timeout=10) as store:
        yield from stream(store, id)


@pytest.mark.parametrize("way", ["collected", "collected with its store", "closed"])
def test_a_generator_can_be_dropped_in_the_middle_of_any_call(url, way, caplog):
    rng, held, calls, moment = random.Random(1), [], 0, -1

    def drop_at_the_moment(frame, event, argument):
        nonlocal calls
        calls += 1
        if calls == moment:
            held.clear()
            gc.collect(0)

    def traced_request(id):
        sys.setprofile(drop_at_the_moment)
        try:
            request(store, id)
        finally:
            sys.setprofile(None)

    def is_released(id):
        with suppress(turnlog.SessionBusy), store.resume(id) as session:
            assert session.recovery is None
            assert session.events[-1].data["reason"] == {"kind": "aborted", "cause": "abandoned"}
            assert session.derive_messages()[-1].text == "half"
            return True

    with turnlog.open(url, timeout=10) as store:
        request(store, "warm")
        traced_request("count")
        length, drops = calls * 9 // 10, rounds(4 if "store" in way else 15, 100)
        gc.disable()
        try:
            for number in range(drops):
                id = f"dropped{number}"
                response = [stream_with_its_own_store(url, id) if "store" in way else stream(store, id)]
                next(response[0])
                if way != "closed":
                    response.append(response)
                held.append(response)
                del response
                while held:  # A request ends before its moment if the background thread has made its commits.
                    calls, moment = 0, rng.randrange(1, length)
                    traced_request(f"s{number}")
                eventually(lambda id=id: is_released(id))
        finally:
            gc.enable()
        assert verify(store).ok
    assert not caplog.records
    report(f"Dropped generators ({way})", url, drops=drops)
