"""`turnlog export --format PROVIDER` prints what `request` gives."""

import pytest

from tests.support.cli import cli_json
from tests.support.model_wire import WIRES, Answer
from tests.support.requests import TOOLS, png
from turnlog.providers import PROVIDERS

OPTIONS = {
    "openai-chat": {"reasoning_content": True},
    "openai-responses": {"backend": "azure"},
    "anthropic": {"max_tokens": 100},
    "gemini": {"temperature": 0},
}


@pytest.mark.parametrize("name", PROVIDERS)
def test_the_command_prints_the_next_request(store, path, name):
    provider, options = PROVIDERS[name], {"model": "m", "tools": TOOLS[name], "system": "Be brief.", **OPTIONS[name]}
    with store.create("s") as session:
        with session.turn(["Why?", png()]) as turn, turn.step() as step:
            answer = Answer("Looking.", [("read", {})], "Hm.")
            provider.record(step, WIRES[name](provider.request(session, **options), answer)[1])
        expected = provider.request(session, **options)
    assert "Hm." in str(expected)
    assert cli_json(path, "export", "s", "--format", name) == expected
