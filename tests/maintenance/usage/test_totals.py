"""Every token is counted once, whatever happens to the session that spent it."""

import asyncio
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import turnlog
from tests.support.proxy import Proxy
from tests.support.remains import remains
from tests.support.sessions import play_turn
from tests.support.stores import damage, three_segments
from turnlog import operations
from turnlog.importers import import_paths
from turnlog.storage.upgrade import is_upgraded
from turnlog.store.store import live_sessions_of


@pytest.fixture
def store(url):
    with turnlog.open(url) as opened:
        yield opened


def spend(store, id, tokens, model="m", **labels):
    with store.open_session(id, labels=labels) as session, session.turn("a secret") as turn, turn.step() as step:
        step.text_delta("ok")
        step.reply(turnlog.Usage(tokens), model=model)


def inputs(store, by="label:tenant", **options):
    return {key: tokens.input_tokens for key, tokens in store.usage(by=by, **options).groups.items()}


@pytest.mark.parametrize("seed", range(3))
def test_reported_tokens_equal_spent_tokens(store, tmp_path, seed):
    rng, spent = random.Random(seed), Counter()
    tenants, exports = {}, {}
    store.set_billing_labels(["tenant"])
    backup = turnlog.open(":memory:")
    for n in range(70):
        id = rng.choice(sorted(tenants)) if tenants else None
        action = rng.choice(["new", "spend", "spend", "fork", "delete", "prune", "import", "redact", "copy", "ask"])
        if action == "new" or id is None:
            tenants[f"s{n}"] = rng.choice("ab")
            store.create(f"s{n}", labels={"tenant": tenants[f"s{n}"], "user": f"secret {n % 3}"}).close()
        elif action == "spend":
            tokens, model = rng.randrange(1, 300_000), rng.choice("xy")
            spend(store, id, tokens, model)
            spent[tenants[id], model] += tokens
        elif action == "fork":
            store.fork(id, id=f"s{n}").close()
            tenants[f"s{n}"] = tenants[id]
        elif action in ("delete", "prune"):
            (tmp_path / f"{id}.jsonl").write_bytes(b"".join(operations.export(store, id)))
            store.delete(id) if action == "delete" else store.prune(ids=[id])
            exports[id] = tenants.pop(id)
        elif action == "import" and exports:
            id = rng.choice(sorted(exports))
            import_paths(store, [tmp_path / f"{id}.jsonl"])
            tenants[id] = exports.pop(id)
        elif action == "redact":
            store.redact("secret")
        elif action == "copy":
            operations.copy(store, backup, mirror=rng.random() < 0.5)
        else:
            assert inputs(rng.choice([store, backup]), "model").keys() <= {"x", "y"}
            assert inputs(store, ["label:tenant", "model"]) == spent
    operations.copy(store, backup, mirror=True)
    with backup:
        for each in (store, backup):
            assert inputs(each, ["label:tenant", "model"]) == spent
            for by in ("day", "label:user", ["label:user", "label:tenant"]):
                assert sum(inputs(each, by).values()) == spent.total()
            assert each.usage(by="label").total.input_tokens == spent.total()


def test_a_deleted_session_keeps_only_its_billing_labels(store):
    asyncio.run(store.aset_billing_labels(["tenant", "team"]))
    spend(store, "session-one", 5, tenant="acme", team="tigers", user="annabel")
    store.usage()
    store.prune(ids=["session-one"])
    assert inputs(store, "label") == {"team=tigers": 5, "tenant=acme": 5}
    assert not [text for text in (b"annabel", b"session-one") if text in remains(store)]
    store.set_billing_labels(["tenant"])
    assert inputs(store, "label") == {"tenant=acme": 5}


def test_redaction_reaches_the_labels_and_models_of_deleted_sessions(store):
    store.set_billing_labels(["tenant"])
    spend(store, "gone", 5, model="ft:hunter2", tenant="hunter2 gone")
    spend(store, "here", 5, tenant="hunter2 here")
    store.usage()
    store.delete("gone")
    assert len(store.redact("hunter2", dry_run=True).sessions) == 2
    store.redact("hunter2")
    assert b"hunter2" not in remains(store)
    assert list(inputs(store, ["label:tenant", "model"]).values()) == [5, 5]


def test_a_deleted_parent_whose_id_is_redacted_counts_once_in_a_copy(store):
    spend(store, "hunter2 parent", 5)
    store.fork("hunter2 parent", id="fork").close()
    store.delete("hunter2 parent")
    store.redact("hunter2")
    assert b"hunter2" not in remains(store)
    with turnlog.open(":memory:") as backup:
        operations.copy(store, backup)
        assert backup.usage().total == store.usage().total == turnlog.Tokens(5)


def test_totals_catch_up_on_an_older_release_and_never_lock_it_out(url, store, old_release):
    old_release.run(f"store = turnlog.open({url!r})")
    turn = (
        "with store.open_session({!r}, labels=dict(tenant='acme')) as s, s.turn('hi') as t, t.step() as step:\n"
        "    step.reply(turnlog.Usage(7), content='ok', model='m')"
    )
    for id in ("a", "b", "c"):
        old_release.run(turn.format(id))
    assert store.list()[0].values["usage"].own.total == 7
    assert inputs(store) == {"acme": 21}
    old_release.run(turn.format("a"))
    old_release.run("store.delete('b')")
    store.delete("c")
    assert inputs(store) == {"acme": 14, "(none)": 14}
    old_release.run("store.redact('acme')")
    assert sorted(inputs(store).values()) == [14, 14]
    assert "acme" not in inputs(store)
    assert not is_upgraded(live_sessions_of(store).db)


def test_a_store_that_cannot_be_written_to_gives_the_same_answer(store):
    store.set_billing_labels(["tenant"])
    for id in "abc":
        spend(store, id, 5, tenant="acme", user=id)
    store.delete("a")
    refusal = turnlog.StorageError("the store is read-only")
    with mock.patch.object(live_sessions_of(store).db, "writing", side_effect=refusal):
        answer = inputs(store, "label")
    assert answer == inputs(store, "label") == {"tenant=acme": 15, "user=b": 5, "user=c": 5}


def test_a_store_that_cannot_be_written_to_is_read_a_batch_at_a_time(store, monkeypatch):
    monkeypatch.setattr("turnlog.maintenance.usage.counting._BATCH_EVENTS", 1)
    for id in "abc":
        spend(store, id, 5)
    steps = []
    with mock.patch.object(live_sessions_of(store).db, "writing", side_effect=turnlog.StorageError("read-only")):
        total = store.usage(progress=lambda done, total: steps.append(done)).total
    assert (total.input_tokens, steps) == (15, [1, 2, 3])


@pytest.mark.parametrize(("replies", "steps"), [(1, [2, 8]), (4, [2, 5, 8])])
def test_a_batch_has_fewer_sessions_when_each_has_more_calls(store, monkeypatch, replies, steps):
    monkeypatch.setattr("turnlog.maintenance.usage.counting._FIRST_BATCH_LOGS", 2)
    monkeypatch.setattr("turnlog.maintenance.usage.counting._BATCH_CALLS", 10)
    for id in "abcdefgh":
        for _ in range(replies):
            spend(store, id, 1)
    reported = []
    total = store.usage(progress=lambda done, total: reported.append(done)).total
    assert (total.input_tokens, reported) == (8 * replies, steps)


@pytest.mark.parametrize("new_id", [None, "rescued"])
def test_a_salvaged_session_is_not_billed_again(store, new_id):
    start, _ = three_segments(store)[1]
    before = store.usage().total
    damage(store, "s", start)
    operations.salvage(store, "s", new_id=new_id)
    store.delete("s")
    assert store.usage().total == before != turnlog.Tokens()


def test_a_call_that_several_sessions_hold_counts_once(store):
    reply = {"content": "ok", "model": "m", "usage": {"inputTokens": 5}}
    for id in "ab":
        with store.create(id) as session:
            session.append("assistant/message", reply | {"usageKey": "msg_1"})
            session.append("assistant/message", reply | {"usageCounted": True})
    assert store.usage().total == turnlog.Tokens(5)


@pytest.mark.parametrize("per_query", [2, 3, 4])
def test_every_segment_is_counted_once_wherever_a_query_ends(store, monkeypatch, per_query):
    monkeypatch.setattr("turnlog.storage.usage_progress._SEGMENTS_PER_QUERY", per_query)
    replies = {"a": 1, "b": 5, "c": 1, "d": 2, "e": 1, "f": 1, "g": 3}
    for id, count in replies.items():
        session = store.create(id, labels={"tenant": id})  # It stays open, so each flush is a segment.
        for _ in range(count):
            session.append("assistant/message", {"content": "ok", "model": "m", "usage": {"inputTokens": 1}})
            session.flush()
    assert (inputs(store), store.usage().damaged) == (replies, ())


def test_counting_beside_turns_and_deletions_loses_nothing(url, store):
    def work(name):
        with turnlog.open(url) as own:
            for n in range(12):
                spend(own, f"{name}{n // 3}", 1, tenant="acme")
                if n % 6 == 5:
                    own.delete(f"{name}{n // 3}")
                own.usage()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, "abc"))
    assert inputs(store) == {"acme": 18, "(none)": 18}


def test_a_question_reads_no_log_and_takes_the_same_round_trips_at_any_size(cluster, postgres_url):
    with Proxy(cluster.port) as proxy, turnlog.open(cluster.via(proxy.port, f"{postgres_url}&lease=9999")) as store:
        counts, trips = [], []
        store.usage()
        proxy.decide = trips.append
        for sessions in (2, 40):
            for _ in range(sessions):
                with store.create(labels={"app": "chat"}) as session:
                    play_turn(session)
            for _ in ("catching up", "caught up"):
                trips.clear()
                store.usage(by=["day", "label:app"], labels={"app": "chat"})
                counts.append(len(trips))
        assert counts[1] == counts[3] <= 8
        assert counts[2] <= counts[0] + 2
        with mock.patch("turnlog.maintenance.usage.counting.OpenSegment", side_effect=AssertionError):
            assert store.usage().total.input_tokens == 42 * 300
