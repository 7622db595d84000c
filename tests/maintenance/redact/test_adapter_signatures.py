import pytest

from tests.support.pure_logs import event
from turnlog.maintenance.redact.signatures import without_signatures


def test_langchain_loses_whole_blocks_of_signed_thinking():
    signed = [
        {"type": "thinking", "thinking": "hm", "signature": "s"},
        {"type": "redacted_thinking", "data": "d"},
        {"type": "reasoning", "reasoning": "hm", "extras": {"signature": "s"}},
        {"type": "reasoning_content", "reasoning_content": {"text": "hm", "signature": "s"}},
        {"type": "reasoning_content", "reasoning_content": {"redacted_content": "d"}},
        {"type": "non_standard", "value": {"type": "redacted_thinking", "data": "d"}},
        {"type": "function_call_signature", "signature": "s"},
    ]
    kept = ["hi", {"type": "text", "text": "hi"}, {"type": "reasoning", "reasoning": "hm"}]

    def message(content):
        return event("langgraph/message", {"langgraph": {"value": {"content": content}}})

    assert without_signatures(message(signed + kept)) == message(kept)
    assert without_signatures(message("plain text")) == message("plain text")


def test_pydantic_ai_keeps_its_thinking_without_the_signature():
    def entry(signature):
        thinking = {"part_kind": "thinking", "provider_name": "anthropic", "content": "hm", "signature": signature}
        return event("pydantic-ai/entry", {"message": {"parts": [thinking, {"part_kind": "text", "content": "hi"}]}})

    assert without_signatures(entry("s")) == entry(None)


def test_a_reply_that_used_a_tool_of_openais_keeps_its_ids():
    def langchain(**sealed):
        content = [{"type": "reasoning", "id": "rs_1", **sealed}, {"type": "web_search_call", "id": "ws_1"}]
        return event("langgraph/message", {"langgraph": {"value": {"content": content}}})

    def pydantic_ai(signature):
        parts = [{"part_kind": "thinking", "id": "rs_1", "signature": signature}, {"part_kind": "builtin-tool-call"}]
        return event("pydantic-ai/entry", {"message": {"parts": parts}})

    assert without_signatures(langchain(encrypted_content="e")) == langchain()
    assert without_signatures(pydantic_ai("e")) == pydantic_ai(None)


def test_pydantic_ai_loses_a_gateways_details_with_the_signature_that_they_need():
    def entry(signature, details):
        part = {"part_kind": "thinking", "signature": signature, "provider_details": details}
        return event("pydantic-ai/entry", {"message": {"parts": [part]}})

    assert without_signatures(entry("e", {"type": "reasoning.encrypted", "format": "unknown"})) == entry(None, None)


@pytest.mark.parametrize("event_type", ["app/note", "user/message", "langgraph/message", "pydantic-ai/entry"])
def test_other_data_is_left_alone(event_type):
    original = event(
        event_type, {"content": [{"type": "text", "text": "", "providerData": {"thought_signature": "s"}}]}
    )
    assert without_signatures(original) is original


def test_pydantic_ai_loses_geminis_signature_from_a_chat_completions_call():
    def entry(**details):
        part = {"part_kind": "tool-call", "provider_details": details}
        return event("pydantic-ai/entry", {"message": {"parts": [part]}})

    assert without_signatures(entry(extra_content={"google": {"thought_signature": "s"}})) == entry()
