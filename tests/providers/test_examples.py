"""The examples, run as a user runs them."""

import io
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import turnlog
from tests.support.model_server import Answer, ModelServer

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """In this process, where the SDKs are loaded already, unless it must be `apart`."""

    def run_example(example, url, *args, typed="", model="m", apart=False):
        for name, base_url in (("OPENAI", f"{url}/v1"), ("ANTHROPIC", url)):
            monkeypatch.setenv(f"{name}_API_KEY", "none")
            monkeypatch.setenv(f"{name}_BASE_URL", base_url)
        command = [str(EXAMPLES / example), "--model", model, *args]
        if apart:
            return subprocess.check_output([sys.executable, *command], input=typed, text=True)
        monkeypatch.setattr(sys, "argv", command)
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        runpy.run_path(command[0], run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run_example


def test_the_coding_agent_asks_before_it_changes_anything(tmp_path, run):
    calls = [
        ("write_file", {"path": "a.txt", "text": "hello"}),
        ("shell", {"command": "echo no > b.txt"}),
        ("read_file", {"path": "a.txt"}),
        ("read_file", {"path": "../elsewhere"}),
        ("invented", {}),
    ]
    with ModelServer(Answer(calls=calls), Answer("All \x1b[2Jdone.")) as server:
        printed = run("coding_agent.py", server.url, "Write it.", typed="y\nn\n")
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


def test_the_async_agent_waits_for_approval_in_another_process_and_compacts(tmp_path, run):
    (tmp_path / "draft").write_text("old " * 500)
    calls = [("read_file", {"path": "draft"}), ("delete_file", {"path": "draft"}), ("list_folder", {"path": "."})]
    answers = Answer(calls=calls, thinking="Look, then delete."), Answer("I deleted the draft."), Answer("Tidy.")
    with ModelServer(*answers) as server:
        assert "Waiting for --approve" in run("async_anthropic_agent.py", server.url, "Tidy up.")
        assert (tmp_path / "draft").exists()
        printed = run("async_anthropic_agent.py", server.url, "--approve", "--compact-at", "200", apart=True)
    assert (printed, (tmp_path / "draft").exists()) == ("Tidy.\n", False)
    summarised, compacted = (json.dumps(body["messages"]) for _, body in server.requests[1:])
    assert "Deleted." in summarised
    assert "I deleted the draft." in compacted
    assert "old old" not in compacted


@pytest.mark.skipif("TURNLOG_MODEL_SERVER" not in os.environ, reason="TURNLOG_MODEL_SERVER names no real model server")
def test_the_coding_agent_streams_from_a_real_model_server(tmp_path, run):
    url, model = os.environ["TURNLOG_MODEL_SERVER"], os.environ.get("TURNLOG_MODEL", "m")
    prompts = ["What is the capital of France?", "And of Italy?"]
    printed = [run("coding_agent.py", url, prompt, model=model, apart=True) for prompt in prompts]
    with turnlog.open(tmp_path / "turnlog.db") as store:
        view = store.read("coding")
        *_, last = view.events.select("assistant/message")
        assert view.derive_messages()[-1].text.strip() in printed[1]
        assert last.payload.usage.output_tokens > 0
        assert len(list(view.events.select("assistant/chunk"))) > 2
