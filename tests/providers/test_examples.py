"""The examples, run as a user runs them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import turnlog
from tests.support.model_server import Answer, ModelServer

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(example, folder, url, *args, typed="", model="m"):
    keys = {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none"}
    env = os.environ | keys | {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url}
    command = [sys.executable, EXAMPLES / example, "--model", model, *args]
    done = subprocess.run(command, cwd=folder, env=env, input=typed, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_coding_agent_asks_before_it_changes_anything(tmp_path):
    calls = [
        ("write_file", {"path": "a.txt", "text": "hello"}),
        ("shell", {"command": "echo no > b.txt"}),
        ("read_file", {"path": "a.txt"}),
        ("read_file", {"path": "../elsewhere"}),
        ("invented", {}),
    ]
    with ModelServer(Answer(calls=calls), Answer("All \x1b[2Jdone.")) as server:
        printed = run("coding_agent.py", tmp_path, server.url, "Write it.", typed="y\nn\n")
    results = [message["content"] for message in server.requests[1][1]["messages"][3:]]
    assert [result.partition(":")[0] for result in results] == [
        "Written.",
        "PermissionError",
        "hello",
        "PermissionError",
        "KeyError",
    ]
    assert "All [2Jdone." in printed
    assert not (tmp_path / "b.txt").exists()


def test_the_async_agent_waits_for_approval_in_another_process_and_compacts(tmp_path):
    (tmp_path / "draft").write_text("old " * 500)
    calls = [("read_file", {"path": "draft"}), ("delete_file", {"path": "draft"}), ("list_folder", {"path": "."})]
    answers = Answer(calls=calls, thinking="Look, then delete."), Answer("I deleted the draft."), Answer("Tidy.")
    with ModelServer(*answers) as server:
        assert "Waiting for --approve" in run("async_anthropic_agent.py", tmp_path, server.url, "Tidy up.")
        assert (tmp_path / "draft").exists()
        printed = run("async_anthropic_agent.py", tmp_path, server.url, "--approve", "--compact-at", "200")
    assert (printed, (tmp_path / "draft").exists()) == ("Tidy.\n", False)
    summarised, compacted = (json.dumps(body["messages"]) for _, body in server.requests[1:])
    assert "Deleted." in summarised
    assert "I deleted the draft." in compacted
    assert "old old" not in compacted


@pytest.mark.skipif("TURNLOG_MODEL_SERVER" not in os.environ, reason="TURNLOG_MODEL_SERVER names no real model server")
def test_the_coding_agent_streams_from_a_real_model_server(tmp_path):
    url, model = os.environ["TURNLOG_MODEL_SERVER"], os.environ.get("TURNLOG_MODEL", "m")
    prompts = ["What is the capital of France?", "And of Italy?"]
    printed = [run("coding_agent.py", tmp_path, url, prompt, model=model) for prompt in prompts]
    with turnlog.open(tmp_path / "turnlog.db") as store:
        view = store.read("coding")
        *_, last = view.events.select("assistant/message")
        assert view.derive_messages()[-1].text.strip() in printed[1]
        assert last.payload.usage.output_tokens > 0
        assert len(list(view.events.select("assistant/chunk"))) > 2
