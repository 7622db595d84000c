"""The SDK's real CLI runs against a loopback model. Each run has a new home, so only the store carries a session."""

import asyncio
import json
import sys
import time

import pytest
from claude_agent_sdk import project_key_for_directory

import turnlog
from tests.support.claude_entries import SESSION
from tests.support.claude_runner import ClaudeServer, run, runner
from tests.support.model_server import Answer
from turnlog.integrations.claude_agent_sdk import TurnlogSessionStore
from turnlog.operations import verify
from turnlog.testing import Replay, ReplayMismatch

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the runner is killed as a process group")
TOKENS_PER_CALL = 120


def refund(order):
    return "mcp__shop__refund", {"order": order}


def key_of(folder):
    return {"project_key": project_key_for_directory(folder / "project"), "session_id": SESSION}


def endings(store, id):
    return [event.data["reason"]["kind"] for event in store.read(id).events.select("turn/end")]


def refunds(folder):
    file = folder / "project" / "refunds.txt"
    return file.read_text().split() if file.exists() else []


def test_a_runner_that_is_killed_in_a_tool_carries_on_elsewhere(url, tmp_path):
    id = TurnlogSessionStore.id_of(key_of(tmp_path))
    answers = Answer("Refunding.", calls=[refund("a"), refund("stuck")]), Answer("One refund is in doubt.")
    with ClaudeServer(*answers) as server, turnlog.open(url) as store:
        with runner(tmp_path, url, server, "Refund both", session_id=SESSION) as process:
            while "stuck" not in refunds(tmp_path) or not store.search("Refunded"):
                assert not process.has_ended()
                time.sleep(0.1)
        assert (store.read(id).status, endings(store, id)) == ("interrupted", [])
        (result,) = run(tmp_path, url, server, "Carry on", resume=SESSION, use_query=True)
        assert (endings(store, id), verify(store).ok) == (["interrupted", "completed"], True)

        assert (result["text"], server.rejections, refunds(tmp_path)) == ("One refund is in doubt.", [], ["a", "stuck"])
        sent = json.dumps(server.requests[-1][1]["messages"])
        assert [text for text in ("Refund both", "Refunded a.", "outcome is unknown") if text not in sent] == []
        view = store.read(id)
        assert [event.data["isError"] for event in view.events.select("tool/result")] == [False, True]
        assert (view.status, store.usage().total.total) == ("idle", 2 * TOKENS_PER_CALL)


def test_reported_tokens_equal_spent_tokens_with_a_sub_agent_and_a_summary(url, tmp_path):
    task = {"description": "Refund", "prompt": "Refund c", "subagent_type": "clerk", "run_in_background": False}
    answers = [
        Answer("Refunding.", calls=[refund("a"), refund("b")]),
        Answer("Delegating.", calls=[("Agent", task)]),
        Answer(calls=[refund("c")]),
        Answer("The clerk is done."),
        Answer("All done."),
        Answer("<summary>Three refunds.</summary>"),
        Answer("Goodbye."),
    ]
    id = TurnlogSessionStore.id_of(key_of(tmp_path))
    with ClaudeServer(*answers) as server:
        run(tmp_path, url, server, "Refund a, b and c", "/compact", "Thanks", session_id=SESSION)
    assert (len(server.requests), server.rejections) == (7, [])

    with turnlog.open(url) as store:
        assert {row.status for row in store.list()} == {"idle"}
        assert endings(store, id) == ["completed"] * 2
        total = store.usage(session=id, labels={"user": "ann"}).total
        assert (total.total, total.unreported_calls) == (7 * TOKENS_PER_CALL, 0)
        (clerk,) = store.list(parent=id)
        assert store.read(clerk.id).derive_messages()[-1].text == "The clerk is done."
        summary, preserved, *_, last = store.read(id).derive_messages()
        assert ("Three refunds." in summary.text, preserved.text, last.text) == (True, "All done.", "Goodbye.")

        (file,) = tmp_path.glob(f"home-*/config/projects/*/{SESSION}.jsonl")
        written = [json.loads(line) for line in file.read_text("utf-8").splitlines()]
        loaded = asyncio.run(TurnlogSessionStore(store).load(key_of(tmp_path)))
        assert [entry for entry in loaded if "uuid" in entry] == [entry for entry in written if "uuid" in entry]


def test_only_the_unchanged_agent_passes_under_replay(path, tmp_path):
    def replayed(**changes):
        with (
            Replay(view) as replay,
            runner(tmp_path, ":memory:", replay, *replay.prompts, **options | changes) as process,
        ):
            return [result["text"] for result in process.join()]

    options = {"system_prompt": "Be brief."}
    with ClaudeServer(Answer("Refunding.", calls=[refund("a")]), Answer("Done."), Answer("Bye.")) as server:
        run(tmp_path, path, server, "Refund a", "Thanks", **options)
    with turnlog.open(path) as store:
        view = store.read(store.list()[0].id)
        assert len(list(view.events.select("request/header"))) == 1
        assert replayed() == ["Done.", "Bye."]
        with pytest.raises(ReplayMismatch, match=r"(?s)step 1 of.*- system: Be brief.\n\+ system: Be kind."):
            replayed(system_prompt="Be kind.")
        with pytest.raises(ReplayMismatch, match=r"\+ tool mcp__shop__refund: Pay back."):
            replayed(description="Pay back.")


def test_a_session_with_thinking_carries_on_after_a_redaction(path, tmp_path):
    secret = "hunter2-0123456789"
    with ClaudeServer(Answer("Noted.", thinking=f"They said {secret}."), Answer("Still here.")) as server:
        run(tmp_path, path, server, f"My password is {secret}", session_id=SESSION)
        with turnlog.open(path) as store:
            store.redact(secret)
        (result,) = run(tmp_path, path, server, "Are you there?", resume=SESSION)
    assert (result["text"], server.rejections) == ("Still here.", [])
    sent = json.dumps(server.requests[-1][1])
    assert ("Noted." in sent, secret in sent) == (True, False)
