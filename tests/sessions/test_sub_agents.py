"""Sub-agents from `run.child()`, and the other sessions that have a parent."""

import asyncio
import signal
from contextlib import contextmanager
from datetime import date, timedelta
from functools import partial

import pytest

import turnlog
from tests.support.children import Child, tell
from tests.support.faults import crash
from turnlog import ToolCall, Usage
from turnlog.importers import import_paths
from turnlog.operations import export_file, salvage, verify
from turnlog.sessions.write.write_behind import Committer

ANN = {"tenant": "acme", "user": "ann"}


@contextmanager
def delegating(session):
    with session.turn("delegate") as turn, turn.step() as step:
        (call,) = step.reply(Usage(input_tokens=1), content=[ToolCall("c", "research", "{}")]).tool_calls
        with step.tool(call) as run:
            yield run
            run.result("done")


@contextmanager
def sub_agent(session, id):
    with delegating(session) as run, run.child(id) as child:
        yield child


def answer(session, tokens=10):
    with session.turn("look it up") as turn, turn.step() as step:
        step.reply(Usage(input_tokens=tokens), content="found")


def family(store):
    """Make a session with two generations of sub-agents, and with relatives of every other kind."""
    with (
        store.create("main", labels=ANN, cwd="/work") as main,
        sub_agent(main, "sub") as child,
        sub_agent(child, "subsub") as grandchild,
    ):
        answer(grandchild)
    store.create("by-hand", parent="main").close()
    store.fork("main", id="fork").close()
    store.fork("main", at=-1, id="empty-fork").close()
    store.fork("sub", id="fork-of-sub").close()


RELATIVES = {"by-hand", "fork", "empty-fork", "fork-of-sub"}


def ids(rows):
    return {row.id for row in rows}


def test_a_sub_agent_has_its_parents_labels_and_folder_and_is_on_its_bill(url):
    with turnlog.open(url) as store:
        family(store)
        header = store.read("subsub").header
        assert (header.labels, header.cwd, header.parent_session) == (ANN, "/work", "sub")
        assert store.usage(labels={"user": "ann"}).total.total == 12
        assert ids(store.list(roots=True)) == {"main", "fork", "empty-fork", "fork-of-sub"}


def test_a_sessions_usage_includes_its_sub_agents_and_no_other_relative(url):
    with turnlog.open(url) as store:
        family(store)
        for id in RELATIVES:
            with store.resume(id) as session:
                answer(session, 1000)
        assert [store.usage(session=id).total.total for id in ("main", "sub", "subsub", "fork")] == [12, 11, 10, 1000]
        assert store.usage(session="main", labels={"user": "bob"}).total.total == 0
        assert store.usage(session="main", until=date(2020, 1, 1)).total.total == 0
        questions = ["day", "label", "label:absent", ["model", "label:user"]]
        rolled_up = [store.usage(session="main", by=by) for by in questions]
    with turnlog.open(":memory:") as alone:
        family(alone)
        whole_store = [alone.usage(by=by) for by in questions]
    assert rolled_up[1:] == whole_store[1:]
    assert sum(tokens.total for tokens in rolled_up[0].groups.values()) == 12


def test_pages_of_roots_are_full_however_many_children_lie_between(store):
    for n in range(5):
        store.create(f"root-{n}").close()
        for _ in range(7):
            store.create(parent=f"root-{n}").close()
    first = store.list(roots=True, limit=3)
    rest = store.list(roots=True, limit=3, cursor=first.next_cursor)
    assert ([row.id for row in [*first, *rest]], rest.next_cursor) == ([f"root-{n}" for n in (4, 3, 2, 1, 0)], None)


def test_a_session_with_a_parent_inherits_the_labels_that_it_is_not_given(store):
    store.create("main", labels=ANN).close()
    assert store.create(parent="main", labels={"user": "bot", "role": "critic"}).header.labels == {
        "tenant": "acme",
        "user": "bot",
        "role": "critic",
    }
    assert store.open_session("opened", parent="main").header.labels == ANN
    assert store.create(parent="in another store").header.labels == {}
    store.create("old").close()
    assert store.open_session("old", parent="main").header.labels == {}


def test_a_call_that_is_run_again_after_a_crash_gets_the_same_sub_agent(store):
    main = store.create("main")
    turn = main.turn("delegate").__enter__()
    step = turn.step().__enter__()
    first, second = step.reply(content=[ToolCall("c", "research", "{}")] * 2).tool_calls
    with step.tool(first) as run, run.child() as other:
        run.result("done")
    run = step.tool(second).__enter__()
    with run.child() as child:
        answer(child)
    crash(store, main)
    with store.resume("main") as main, main.turn() as turn, turn.tool(main.unknown_calls[0]) as run:
        again = run.child()
        assert (again.id, again.derive_messages()[-1].text) == (child.id, "found")
    assert other.id != child.id


def test_an_id_that_is_not_this_calls_is_refused(store):
    family(store)
    with store.resume("main") as main, delegating(main) as run:
        for id in ("sub", "by-hand", "fork"):
            with pytest.raises(turnlog.SessionExists, match="not a sub-agent of this call"):
                run.child(id)
    with pytest.raises(turnlog.SessionClosed):
        run.child()


@pytest.mark.parametrize("how", ["delete", "prune"])
def test_only_sub_agents_go_with_their_parent(url, how):
    deleted = []
    with turnlog.open(url) as store:
        family(store)
        store.on("session/deleted", deleted.append)
        if how == "delete":
            store.delete("main")
        else:
            assert ids(store.prune(ids=["main"], dry_run=True).sessions) == {"main", "sub", "subsub"}
            store.prune(ids=["main"])
        assert (sorted(deleted), ids(store.list())) == (["main", "sub", "subsub"], RELATIVES)
        assert verify(store).ok


def test_a_sub_agent_in_use_keeps_its_whole_family(url):
    with turnlog.open(url) as store, turnlog.open(url) as other:
        family(store)
        with other.resume("subsub"):
            with pytest.raises(turnlog.SessionBusy, match="subsub"):
                store.delete("main")
            assert "subsub" in store.prune(ids=["main"]).skipped["main"]
        assert len(store.list()) == 7
        assert len(store.prune(labels={"user": "ann"}).sessions) == 7


def test_pruning_by_age_leaves_the_sub_agents_of_a_session_that_stays(store):
    family(store)
    store.send("main", "not read yet")
    assert ids(store.prune(older_than=timedelta(0)).sessions) == RELATIVES
    assert ids(store.prune(older_than=timedelta(0), unfinished=True).sessions) == {"main", "sub", "subsub"}


@pytest.mark.parametrize(("user", "left"), [("ann", set()), ("bob", {"sub"})])
def test_an_imported_sub_agent_belongs_to_no_other_users_session(store, tmp_path, user, left):
    family(store)
    export_file(store, "sub", tmp_path / "sub.jsonl")
    with turnlog.open(":memory:") as other:
        other.create("main", labels={"user": user}).close()
        import_paths(other, tmp_path / "sub.jsonl")
        other.delete("main")
        assert ids(other.list()) == left


def test_a_sub_agent_cannot_defer(store):
    with store.create("main") as main, delegating(main) as run, run.child() as child:
        with child.turn("refund") as turn, turn.step() as step:
            (call,) = step.reply(content=[ToolCall("c", "refund", "{}")]).tool_calls
            with pytest.raises(turnlog.InvalidState, match="sub-agent"):
                step.defer(call)
        assert child.pending_calls == ()


def endings(store, id):
    return [event.data["reason"]["kind"] for event in store.read(id).events.select("turn/end")]


def test_cancelling_a_session_stops_its_sub_agents_at_every_depth(url):
    def agent(main):
        with sub_agent(main, "sub") as child, sub_agent(child, "subsub") as grandchild, grandchild.turn("go") as turn:
            assert other.cancel("main")
            with turn.step():
                pass

    with turnlog.open(url) as store, turnlog.open(url) as other:
        with pytest.raises(turnlog.TurnCancelled, match="subsub"):
            agent(store.create("main"))
        assert [endings(store, id) for id in ("main", "sub", "subsub")] == [["aborted"]] * 3


def test_a_cancel_between_a_sub_agents_turns_stops_the_next_one(url):
    def agent(main):
        with sub_agent(main, "sub") as child:
            answer(child)
            other.cancel("main")
            answer(child)

    with turnlog.open(url) as store, turnlog.open(url) as other:
        with pytest.raises(turnlog.TurnCancelled):
            agent(store.create("main"))
        assert (endings(store, "main"), endings(store, "sub")) == (["aborted"], ["completed"])


def test_sub_agents_run_side_by_side_in_an_event_loop(url):
    async def research(opening):
        async with opening as child, child.turn("go") as turn, turn.step() as step:
            step.reply(content=child.id)

    async def main():
        async with await turnlog.aopen(url) as store, store.open_session("main") as session:
            async with session.turn("hi") as turn, turn.step() as step:
                (call,) = step.reply(content=[ToolCall("c", "research", "{}")]).tool_calls
                async with step.tool(call) as run:
                    await asyncio.gather(research(run.child("a")), research(await run.achild("b")))
            assert {row.id: row.status for row in await store.alist(parent="main")} == {"a": "idle", "b": "idle"}

    asyncio.run(main())


def delegate_once(turn, work):
    """Be a worker's handler, which delegates to a sub-agent that does `work`."""
    calls = turn.session.unknown_calls
    if not calls:
        with turn.step() as step:
            calls = step.reply(content=[ToolCall("c", "research", "{}")]).tool_calls
    with turn.tool(calls[0]) as run, run.child() as child:
        run.result(work(child))
    with turn.step() as step:
        step.reply(content=turn.session.derive_messages()[-1].tool_results[0].content[0].text)


def test_another_worker_carries_a_killed_workers_sub_agent_on(path):
    def hang(child):
        with child.turn("look it up"):
            child.flush()
            tell("in the sub-agent")
            signal.pause()

    def first_worker():
        with turnlog.open(path) as store:
            turnlog.Worker(store, partial(delegate_once, work=hang)).run_one("main")

    with turnlog.open(path) as store:
        submission = store.submit("main", "delegate", labels=ANN)
    with Child(first_worker) as process:
        process.hear()
        process.kill()
    handler = partial(delegate_once, work=lambda child: child.derive_messages()[0].text)
    with turnlog.open(path) as store, turnlog.Worker(store, handler):
        assert store.outcome(submission, wait=60).text == "look it up"
        assert len(store.list(parent="main")) == 1


def test_cancelling_a_submitted_prompt_stops_its_sub_agent(url):
    def cancel_meanwhile(child):
        with child.turn("look it up") as turn:
            store.cancel("main")
            turn.check_cancelled()

    with turnlog.open(url) as store, turnlog.Worker(store, partial(delegate_once, work=cancel_meanwhile)):
        assert store.outcome(store.submit("main", "delegate"), wait=60).status == "cancelled"
        assert [endings(store, row.id) for row in store.list(parent="main")] == [["aborted"]]


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_cancel_that_a_streaming_sub_agent_hears_first_is_no_failed_try(store, caplog, monkeypatch, wrapped):
    # Otherwise the parent may hear of the cancel by itself, from a commit in the background or from its worker.
    monkeypatch.setattr(Committer, "schedule", lambda self, buffer: None)

    def stream(child):
        try:
            with child.turn("look it up") as turn, turn.step() as step:
                step.text_delta("So far")
                store.cancel("main")
                child.flush()
                step.text_delta(", so good")
        except turnlog.TurnCancelled as error:
            raise RuntimeError("the research was cut short") if wrapped else error from None

    submission = store.submit("main", "delegate")
    turnlog.Worker(store, partial(delegate_once, work=stream)).run_one("main")
    assert store.outcome(submission).status == "cancelled"
    assert (len(endings(store, "main")), caplog.messages) == (1, [])


def test_nothing_can_be_submitted_to_a_sub_agent(store):
    family(store)
    with pytest.raises(turnlog.InvalidInput, match="sub-agent"):
        store.submit("sub", "hello")
    assert store.inbox("sub") == []
    assert all(store.submit(id, "hello").new for id in RELATIVES)


def test_opening_a_child_by_id_never_resumes_another_users(store):
    for user in ("ann", "bob"):
        store.create(user, labels={"user": user}).close()
    for _ in range(2):
        with store.open_session("research", parent="ann") as session:
            session.user("Ann's address")
    with pytest.raises(turnlog.SessionExists, match="label 'user'"):
        store.open_session("research", parent="bob")


def test_a_salvaged_session_keeps_its_sub_agents_when_the_original_is_deleted(url):
    with turnlog.open(url) as store:
        family(store)
        total = store.usage().total.total
        salvaged = salvage(store, "main")
        store.delete("main")
        child, grandchild = (store.read(each.id) for each in salvaged.sub_agents)
        assert (child.header.parent_session, grandchild.header.parent_session) == (salvaged.id, child.id)
        assert (grandchild.derive_messages()[-1].text, grandchild.header.labels) == ("found", ANN)
        assert store.usage().total.total == total
        store.delete(salvaged.id)
        assert ids(store.list()) == RELATIVES
