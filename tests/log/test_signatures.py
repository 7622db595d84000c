import pytest

from tests.support.pure_logs import event
from turnlog.log.signatures import unsigned


def reasoning(provider_data):
    return {"type": "reasoning", "text": "hm", "providerData": provider_data}


def text(provider_data):
    return {"type": "text", "text": "hi", "providerData": provider_data}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (reasoning({"signature": "s"}), reasoning({})),
        (reasoning({"anthropic": {"signature": "s", "data": "d"}}), reasoning({"anthropic": {}})),
        (reasoning({"openai": {"id": "r", "encrypted_content": "e"}}), reasoning({"openai": {"id": "r"}})),
        (text({"gemini": {"thought_signature": "s", "data": "d"}, "n": 1}), text({"gemini": {"data": "d"}, "n": 1})),
        ({"type": "text", "text": "signature"}, {"type": "text", "text": "signature"}),
    ],
)
def test_replies_and_replacements_lose_their_signatures_and_nothing_else(before, after):
    def events(block):
        edit = {"start": 0, "end": 0, "messages": [{"role": "assistant", "content": [block]}]}
        return [event("assistant/message", {"content": [block], "model": "m"}), event("history/replace", edit)]

    assert list(map(unsigned, events(before))) == events(after)
