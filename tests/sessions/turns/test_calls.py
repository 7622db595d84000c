"""A call's key, the arguments that ran, unknown outcomes, and what forks, rewinds and aborts do."""

import asyncio
from contextlib import suppress
from unittest import mock

import pytest

import turnlog
from tests.support.calls import REFUND, cut_off, defer, key_in, run_all, told, waiting
from turnlog import ToolCall
from turnlog.importers import import_paths
from turnlog.operations import copy, export, verify


@pytest.fixture
def store(url):
    with turnlog.open(url) as opened:
        yield opened
        assert verify(opened).ok


def test_keys_differ_between_calls_that_agree_in_everything_else(store):
    with mock.patch("time.time_ns", return_value=1_700_000_000 * 10**9):
        sessions = [store.create("a"), store.create("b")]
        keys = [key for session in sessions * 2 for key in cut_off(session, REFUND, REFUND)]
        forks = [store.fork("a"), store.fork("a")]
        keys += [key for session in (*forks, sessions[0]) for key in cut_off(session)]
    assert len(set(keys)) == len(keys) == 11


def test_a_key_is_the_same_after_forks_a_deletion_a_redaction_a_copy_and_an_import(store, tmp_path):
    with store.create("s") as session:
        keys = cut_off(session, ToolCall("id-sk-live-123456", "pay", '"sk-live-123456"'))
    store.fork("s", id="child").close()
    store.fork("child", id="grandchild").close()
    store.redact("sk-live-123456")
    with turnlog.open(tmp_path / "copy.db") as copied, turnlog.open(tmp_path / "import.db") as imported:
        copy(store, copied)
        for id in ("grandchild", "child", "s"):  # In this order, an import finds no ancestor.
            (tmp_path / "export.jsonl").write_bytes(b"".join(export(store, id, "jsonl")))
            import_paths(imported, tmp_path / "export.jsonl")
            for place in (copied, imported):
                with place.resume(id) as session:
                    assert run_all(session, session.unknown_calls) == keys
    store.delete("s")
    with store.resume("grandchild") as session:
        assert run_all(session, session.unknown_calls) == keys


def test_a_call_that_the_old_release_left_unknown_has_a_key_and_can_be_settled(store, url, old_release):
    old_release.run(
        f"store = turnlog.open({url!r})\n"
        "with store.create('s') as session:\n"
        "    with session.turn('go') as turn, turn.step() as step:\n"
        "        with step.tool(step.reply(content=[turnlog.ToolCall('c', 'pay', '{}')]).tool_calls[0]): pass\n"
        "    for _ in range(6): session.append('app/padding', 'x' * 300_000); session.flush()"
    )
    with store.fork("s") as fork, store.resume("s") as session:
        assert run_all(session, session.unknown_calls, "Paid.") == run_all(fork, fork.unknown_calls) != []
    shown = "[block.content[0].text for m in store.read('s').derive_messages() for block in m.tool_results]"
    assert old_release.run(f"result = {shown}") == ["Paid."]


@pytest.mark.parametrize("ending", ["result", "raise", "nothing", "crash"])
def test_the_log_holds_the_arguments_that_ran_and_the_model_is_told(store, ending):
    waiting(store)
    with store.resume("s") as session, suppress(ValueError), session.turn() as turn:  # noqa: SIM117
        with turn.tool(ToolCall("c1", "refund", '{"amount": 50}')) as run:
            if ending == "result":
                run.result("Done.")
            elif ending == "raise":
                raise ValueError
            elif ending == "crash":
                assert '{"amount": 50}' in told(store.read("s"))[0]
    assert [event.data["arguments"] for event in session.events.select("tool/call")] == ['{"amount": 50}']
    assert told(store.read("s"))[0].endswith('It ran with: {"amount": 50}')


def test_arguments_that_are_only_spelt_differently_need_no_note(store):
    waiting(store)
    with store.resume("s") as session:
        run_all(session, (ToolCall("c1", "refund", '{ "amount":500 }'),))
        assert told(session) == ["Done."]


def test_the_model_sees_only_the_true_result_of_an_unknown_call(store):
    calls = [ToolCall("same", "pay", str(n)) for n in range(3)]
    with store.create("s") as session:
        keys = cut_off(session, *calls)
        assert "outcome is unknown" in told(session)[0]
        session.user("Well?")
    with store.resume("s") as session:
        assert session.unknown_calls == tuple(calls)
        for n in (1, 2, 0):
            assert run_all(session, (calls[n],), f"paid {n}") == [keys[n]]
        assert session.unknown_calls == ()
        assert told(session) == told(store.read("s")) == ["paid 0", "paid 1", "paid 2"]


def test_a_result_in_a_prompt_settles_an_unknown_call(store):
    with store.create("s") as session:
        cut_off(session)
        session.user([turnlog.ToolResult("c1", (turnlog.Text("Refunded."),), False)])
        assert (told(session), session.unknown_calls) == (["Refunded."], ())


def test_a_second_run_that_fails_leaves_the_outcome_unknown_under_the_same_approval(store):
    key = waiting(store)
    store.decide("s", key, approve=True, arguments="5")
    with store.resume("s") as session:
        with session.turn() as turn, turn.tool("c1"):
            pass
        with pytest.raises(ConnectionError), session.turn() as turn, turn.tool("c1"):
            raise ConnectionError
        assert "outcome is unknown" in told(session)[0]
        assert session.unknown_calls == (ToolCall("c1", "refund", "5"),)
        assert store.fork(session).unknown_calls == ()
        assert run_all(session, session.unknown_calls) == [key]


@pytest.mark.parametrize("event", ["step", "exclusion"])
def test_an_unknown_call_cannot_be_run_again_once_the_history_has_moved_on(store, event):
    with store.create("s") as session:
        cut_off(session)
        if event == "step":
            with session.turn() as turn, turn.step():
                pass
        else:
            session.exclude(session.derive_messages()[-1].seq)
        assert session.unknown_calls == ()
        with pytest.raises(turnlog.InvalidState):
            run_all(session, (REFUND,))


def test_a_waiting_call_stays_with_the_parent_even_if_the_fork_rewinds(store):
    store.decide("s", waiting(store), approve=True)
    store.resume("s").close()
    with store.fork("s") as fork:
        assert fork.pending_calls == fork.unknown_calls == ()
        assert "stays with the original conversation" in told(fork)[0]
        fork.rewind(before=fork.header.inherited_event_count)
        assert fork.pending_calls == ()
    assert [row.id for row in store.list(status="suspended")] == ["s"]


def test_with_keep_pending_a_call_waits_in_the_fork_undecided(store):
    key = waiting(store, note="big")
    store.decide("s", key, approve=True, arguments="1")
    store.resume("s").close()
    with store.fork("s", id="fork", keep_pending=True) as fork:
        assert [(row.session_id, row.key, row.call, row.note) for row in store.approvals()] == [
            ("fork", key, REFUND, "big")
        ]
        fork.user("Never mind.")
        assert "no effect" not in told(fork)[0]
        fork.rewind(before=fork.header.inherited_event_count)
        assert (fork.pending_calls, fork.approved_calls) == ((REFUND,), ())


def test_a_fork_says_that_a_call_had_no_effect_only_if_the_parent_never_ran_it(store):
    calls = [ToolCall(name, name, "{}") for name in ("ran", "skipped", "deferred")]
    with store.create("s") as session, session.turn("go") as turn, turn.step() as step:
        reply = step.reply(content=calls)
        assert not any("no effect" in text for text in told(store.fork(session)))
        with step.tool("ran") as run:
            run.result("Done.")
        step.defer("deferred")
    with store.fork("s", at=reply.message.seq) as fork:
        assert ["no effect" in text for text in told(fork)] == [False, True, False]
        assert (fork.recovery.outcome_unknown, fork.recovery.not_started) == ((calls[0],), (calls[1],))
        assert fork.unknown_calls == fork.pending_calls == ()
    assert ["no effect" in text for text in told(store.read("s", at=reply.message.seq))] == [False, True, False]


@pytest.mark.parametrize("approved", [False, True])
def test_undoing_a_rewind_brings_back_a_waiting_call_until_it_has_run(store, approved):
    with store.create("s") as session:
        defer(session, note="big")
        (row,) = store.approvals()
        if approved:
            store.decide("s", row.key, approve=True)
        for _ in range(2):
            edit = session.rewind(before=0)
            assert not store.approvals()
            with session.turn("Something else.") as turn, turn.step() as step:
                step.reply(content="Fine.")
            session.rewind(before=edit.seq)
            assert session.pending_calls == (REFUND,)
            assert list(store.approvals()) == ([] if approved else [row])
        assert store.decide("s", row.key, approve=True) is not approved
        assert run_all(session, session.approved_calls) == [row.key]
        assert told(session) == ["Done."]
        session.rewind(before=edit.seq)
        assert session.pending_calls == ()
        assert "no effect" not in told(session)[0]


def test_a_rewind_brings_back_a_call_that_followed_one_which_was_approved_across_a_prompt(store):
    with store.create("s") as session:
        defer(session)
        store.decide("s", key_in(store, "s"), approve=True)
        with session.turn("And another.") as turn:
            with turn.tool(session.approved_calls[0]) as run:
                run.result("Done.")
            with turn.step() as step:
                step.defer(step.reply(content=[ToolCall("c2", "refund", "{}")]).tool_calls[0])
        waited = session.seq
        session.user("Never mind.")
        session.rewind(before=waited)
        assert [row.call.id for row in store.approvals()] == ["c2"]


def test_a_call_that_a_prompt_brought_a_result_for_has_run_and_does_not_come_back(store):
    with store.create("s") as session:
        defer(session)
        before = session.seq
        session.user([turnlog.ToolResult("c1", (turnlog.Text("Refunded."),), False)])
        session.rewind(before=before)
        assert session.pending_calls == ()


def test_a_branch_that_passed_over_a_call_stops_saying_so_once_another_has_run_it(store):
    with store.create("s") as session:
        defer(session)
        waited = session.seq
        session.user("Never mind.")
        assert "no effect" in told(session)[0]
        edit = session.rewind(before=waited)
        run_all(session, session.pending_calls)
        session.rewind(before=edit.seq)
        assert "outcome is unknown" in told(session)[0]


def test_a_rewind_does_not_undo_a_refusal(store):
    with store.create("s") as session:
        defer(session)
        before = session.seq
        store.decide("s", key_in(store, "s"), approve=False)
        told(session)
        session.rewind(before=before)
        assert not store.approvals()
        assert told(session) == ["This call was refused, so it was not run."]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (turnlog.TurnCancelled(), "user"),
        (KeyboardInterrupt(), "interrupt"),
        (SystemExit(), "shutdown"),
        (asyncio.CancelledError(), "task"),
        (GeneratorExit(), "abandoned"),
        (None, "closed"),
    ],
)
def test_an_aborted_turn_records_why(path, error, cause):
    with turnlog.open(path) as store, store.create("s") as session:
        with suppress(type(error) if error else turnlog.TurnCancelled), session.turn("go"):
            if error:
                raise error
            session.close()
        assert store.read("s").events[-1].data["reason"] == {"kind": "aborted", "cause": cause}


@pytest.mark.parametrize("also_fails", [False, True])
def test_a_cancel_inside_a_task_group_is_raised_as_itself_unless_something_else_failed(path, also_fails):
    async def main(store):
        async def tool():
            async with step.tool(REFUND):
                await store.acancel("s")
                await turn.acheck_cancelled()

        async def failing():
            try:
                await asyncio.Event().wait()
            finally:
                raise ValueError

        async with store.open_session("s") as session, session.turn("go") as turn, turn.step() as step:
            step.reply(content=[REFUND])
            async with asyncio.TaskGroup() as group:
                group.create_task(tool())
                if also_fails:
                    group.create_task(failing())

    with turnlog.open(path) as store, pytest.raises(ExceptionGroup if also_fails else turnlog.TurnCancelled):
        asyncio.run(main(store))
