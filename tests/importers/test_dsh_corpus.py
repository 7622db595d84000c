"""dsh's own logs, against what dsh derives from them."""

import json
from pathlib import Path

import pytest

import turnlog
from tests.support.transcripts import imported, valid_requests
from turnlog.importers import import_paths

FOLDERS = ["dsh-v0", "dsh-v0-cut", "dsh-v4", "dsh-v4-native"]


def outline(messages):
    """Roles, texts, calls and results. The wording of repair's results is each project's own."""
    found = []
    for message in messages:
        role, content = message["role"], message["content"]
        if role == "tool":
            role, content = "user", [{**message, "type": "tool-result"}]
        found.append((role, [block_outline(block) for block in content]))
    return found


def block_outline(block):
    if block["type"] == "tool-result":
        inner = [block_outline(each) for each in block["content"]]
        repaired = inner and inner[0][-1].startswith(("The tool call was interrupted", "This call was "))
        return block["toolCallId"], block.get("isError", False), "repaired" if repaired else inner
    fields = (block.get(name, "") for name in ("id", "attachment", "arguments", "text"))
    return block["type"], block["name"] if block["type"] == "tool-call" else "", *fields


def expected_for(log):
    return json.loads(log.with_name(log.name.partition(".jsonl")[0] + ".expected.json").read_text("utf-8"))


@pytest.mark.parametrize("folder", FOLDERS)
def test_each_log_has_dshs_history_and_stats(corpus, folder):
    logs = sorted((corpus / folder).glob("*.jsonl*"))
    assert logs
    for log in logs:
        with turnlog.open(":memory:") as store:
            report, expected = import_paths(store, log), expected_for(log)
            assert report.failures == (), log
            (session,) = report.sessions
            torn = log.suffix == ".jsonl" and not log.read_bytes().endswith(b"\n")
            assert [warning.endswith("is cut short") for warning in session.warnings] == [True] * torn, log
            view = store.read(session.id)
            assert (view.id, view.header.created_at) == (expected["header"]["id"], expected["header"]["createdAt"])
            assert outline(turnlog.thaw(view.derive_messages(repaired=True))) == outline(expected["messages"]), log
            with store.resume(session.id) as resumed:
                stats = turnlog.thaw(store.projections.snapshot(resumed).values["stats"])
                del stats["failedMs"], stats["startedTurns"]  # dsh has neither.
                assert stats == expected["stats"], log
            valid_requests(store, session.id)


def test_logs_that_share_ids_stay_apart_and_import_once(corpus, store):
    folders = [corpus / name for name in FOLDERS if name != "dsh-v0-cut"]
    first = import_paths(store, folders)
    assert first.failures == ()
    assert len(first.sessions) == sum(len(list(folder.glob("*.jsonl*"))) for folder in folders)
    for session in first.sessions:
        history = turnlog.thaw(store.read(session.id).derive_messages(repaired=True))
        assert outline(history) == outline(expected_for(Path(session.source))["messages"]), session
    again = import_paths(store, folders)
    assert [(s.id, s.events, s.added) for s in again.sessions] == [(s.id, s.events, 0) for s in first.sessions]


def test_the_snapshots_of_later_versions_import_cleanly(corpus):
    for log in (corpus / "dsh-snapshots").glob("*.jsonl"):
        with turnlog.open(":memory:") as store:
            (session,) = imported(store, log)
            assert session.warnings == ()
            valid_requests(store, session.id)
