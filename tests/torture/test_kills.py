"""SIGKILL at random moments.

A victim's life is a pure function of its seed and of the log that it finds. So what it was about to append is
known: the same life is played in memory, and the stored log must be a prefix of that.
"""

import itertools
import random
import time
from collections import Counter

import pytest

import turnlog
from tests.support.children import Child, tell
from tests.support.random_sessions import random_activity
from tests.support.torture import report, rounds
from turnlog.operations import verify
from turnlog.sessions.ownership import going_live
from turnlog.storage import commits

KILLS_PER_STORE = rounds(15, 25)
HEADER = turnlog.SessionHeader(version=1, id="s", created_at=0, inherited_event_count=0)


def live(store, seed):
    """Visit the session again and again, yielding its length now and then."""
    rng = random.Random(seed)
    while True:
        with store.open_session("s") as session:
            yield session.seq
            for _ in range(rng.randint(1, 8)):
                random_activity(session, rng)
                if rng.random() < 0.4:
                    slow_turn(session, rng)
                yield session.seq


def slow_turn(session, rng):
    """It is committed in mid-stream, which leaves text to repair, and is bulky, which brings on merges."""
    with session.turn("go on") as turn, turn.step() as step:
        for _ in range(3):
            step.text_delta(rng.randbytes(rng.choice([4, 8000])).hex())
            session.flush()
        step.reply()


def victim(url, seed):
    def announcing(phase, function, when=lambda *args: True):
        return lambda *args: (when(*args) and tell(phase), function(*args))[1]

    commits.merge = announcing("merge", commits.merge)
    going_live.append_repair = announcing(
        "repair", going_live.append_repair, lambda buffer, _: buffer.open_state.unfinished
    )
    tell("open")
    store = turnlog.open(url)
    store.on("session/created", lambda session: tell(session.seq))
    store.on("session/flush", lambda session: tell(session.seq))
    store.on("session/disposed", lambda session: tell(session.seq))
    for _ in live(WaitingStore(store), seed):
        pass


class WaitingStore:
    """A server takes a moment to notice that the last victim has gone."""

    def __init__(self, store):
        self.open_session = lambda id: store.open_session(id, wait=60)


def kill_one(url, seed, rng, *, needs_repair):
    """Returns the acknowledged length, and what the victim was doing. Half the kills are aimed at the rare phases."""
    aim = rng.choice(["repair" if needs_repair else "open", "merge", None, None])
    with Child(victim, url, seed) as child:
        said = [child.hear()]
        acknowledgements = rng.randrange(40)
        while said[-1] != aim if aim else len(said) <= acknowledgements:
            said.append(child.hear())
        time.sleep(rng.uniform(0, 0.02 if aim == "open" else 0.003) * rng.random())
        said += child.kill()
    lengths = [message for message in said if isinstance(message, int)]
    return max(lengths, default=0), said[-1] if isinstance(said[-1], str) else "other work"


def intended(before, seed, length):
    with turnlog.open(":memory:") as memory:
        memory.import_sessions([turnlog.NewSession(HEADER, before)])
        life = live(memory, seed)
        next(seq for seq in life if seq >= length)
        return memory.get_live("s").events[:length]


def comparable(events):
    """A call's key differs from run to run, so each is replaced by the seq at which it first appears.

    So does the time since which a restored call has waited. It must be the time of an earlier deferral.
    """
    first_seen, deferred_at, rows = {}, set(), []
    for event in events:
        data = event.data
        if event.type.startswith("tool/") and "callKey" in data:
            data = data | {"callKey": first_seen.setdefault(data["callKey"], event.seq)}
        if event.type == "tool/deferred":
            if "since" in data:
                assert data["since"] in deferred_at
                data = data | {"since": None}
            deferred_at.add(event.time)
        rows.append((event.seq, event.type, data))
    return rows


def check_derived(store, events):
    """Snapshots, list rows and history come from checkpoints and indexes. A fold from zero must agree.

    Returns whether the log needs repair.
    """
    view = store.read("s")

    def refold(count):
        return store.projections.restore({}, events[:count], 0, view.header).snapshot

    (row,) = store.list()
    assert row.as_of_seq < len(events)
    for as_of, keys in itertools.groupby(row.values, row.values.as_of):
        values = refold(as_of + 1).values
        assert all(row.values[key] == values[key] for key in keys)
    assert store.projections.snapshot(view) == refold(len(events))
    with turnlog.open(":memory:") as memory:
        assert memory.create(seed=events).derive_messages() == view.derive_messages()
    return bool(view.closers)


def settle(url, request):
    """A COMMIT that the victim had sent may still be running on the server."""
    if "://" in url:
        with request.getfixturevalue("cluster").connect(url) as admin, admin.transaction():
            admin.execute("LOCK TABLE logs")


@pytest.mark.parametrize("encrypted", [False, True], ids=["plain", "encrypted"])
def test_a_kill_loses_nothing_acknowledged_and_leaves_a_prefix(url, request, monkeypatch, encrypted):
    if encrypted:
        monkeypatch.setenv("TURNLOG_ENCRYPTION_KEY", turnlog.new_encryption_key())
    rng, phases, checked = random.Random(5), Counter(), 0
    kills = rounds(8, 250) if encrypted else rounds(30, 1000)
    for seed in range(kills):
        if seed % KILLS_PER_STORE == 0:
            location, before, needs_repair = f"{url}_{seed}", [], False
        acknowledged, phase = kill_one(location, seed, rng, needs_repair=needs_repair)
        phases[phase] += 1
        with turnlog.open(location) as store:
            settle(location, request)
            events = list(store.read("s").events) if store.list() else []
            needs_repair = bool(events) and check_derived(store, events)
            assert verify(store).ok
            assert store.encrypted or not encrypted
        assert len(events) >= acknowledged
        assert events[: len(before)] == before
        expected = intended(before, seed, len(events))
        assert comparable(events) == comparable(expected)
        before, checked = events, checked + len(events) - len(before)
    what = "SIGKILL, encrypted" if encrypted else "SIGKILL"
    report(what, url, kills=kills, events=checked, **{f"in {phase}": n for phase, n in phases.items()})
