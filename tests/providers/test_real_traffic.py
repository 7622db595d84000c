"""Recordings of the real APIs, which are not part of the repository. These tests run when the corpus is there."""

import json
import lzma
import marshal
from collections import Counter, defaultdict
from functools import cache

import pytest

import turnlog
from tests.support.validators import VALIDATORS
from turnlog.providers import PROVIDERS

CALL_TYPES = ("tool_use", "function_call", "custom_tool_call")
CALL_FIELDS = ("function", "function_call", "functionCall")
SIGNED = {"signature", "thoughtSignature", "encrypted_content"}
KEPT = {"url", "uri", "responseId", "explanation"} | SIGNED
ECHOED = {"tools", "logprobs", "instructions"}


@cache
def packed_exchanges(corpus):
    """Read the file once. The exchanges are kept as bytes, which take little memory and which no test can change."""
    by_api = defaultdict(list)
    with lzma.open(corpus / "api-traffic.jsonl.xz") as lines:
        for path, calls in map(json.loads, lines):
            for number, (api, _, request, status, response) in enumerate(calls):
                if status == 200 and response:
                    by_api[api].append(marshal.dumps((f"{path}#{number}", request, response)))
    return by_api


def exchanges(corpus, name):
    """Yield where each of an API's successful exchanges was recorded, with its request and its response."""
    return map(marshal.loads, packed_exchanges(corpus)[name])


def fields(value):
    """Yield the name and value of every field at any depth, except in what merely repeats the request."""
    for name, item in value.items() if isinstance(value, dict) else ():
        if name not in ECHOED:
            yield name, item
            yield from fields(item)
    for item in value if isinstance(value, list | tuple) else ():
        yield from fields(item)


def strings(value, names):
    return {item for name, item in fields(value) if name in names and isinstance(item, str) and item}


def has_failed(response):
    events = response if isinstance(response, list) else [response]
    return any(event.get("error") or event.get("status") in ("queued", "in_progress") for event in events)


def final_form(name, response):
    """Return the part of a response that holds its final values. Responses streams its items more than once."""
    if name == "openai-responses" and isinstance(response, list):
        return [event["item"] for event in response if event["type"] == "response.output_item.done"]
    return response


def called_names(response):
    names = []
    for field, item in fields([response]):
        for each in item if isinstance(item, list) else [item]:
            if isinstance(each, dict) and each.get("name"):
                names += [each["name"]] * (field in CALL_FIELDS or each.get("type") in CALL_TYPES)
    return Counter(names)


@pytest.mark.parametrize("name", PROVIDERS)
def test_each_real_reply_is_recorded_whole_and_gives_a_request_that_is_accepted(corpus, name):
    provider, recorded = PROVIDERS[name], 0
    with turnlog.open(":memory:") as store:
        for where, _, response in exchanges(corpus, name):
            with store.create() as session, session.turn("Go.") as turn, turn.step() as step:
                provider.request(session, model="m")
                try:
                    reply = provider.record(step, response)
                except turnlog.IncompleteStream:
                    assert has_failed(response) or "response.completed" not in strings(response, {"type"}), where
                    assert has_failed(response) or name == "openai-responses", where
                    continue
                for call in reply.tool_calls:
                    with step.tool(call) as run:
                        run.result("done")
                request, logged = provider.request(session, model="m"), session.events[reply.message.seq].data
            final, recorded = final_form(name, response), recorded + 1
            assert not has_failed(response), where
            stored = json.dumps(logged, ensure_ascii=False)
            assert all(json.dumps(text, ensure_ascii=False)[1:-1] in stored for text in strings([final], KEPT)), where
            offered = Counter(call.name for call in reply.tool_calls if call.name != "tool_search_call")
            assert offered == called_names({"all": final}) or reply.finish == "max-tokens", where
            if reply.tool_calls:
                assert strings([final], SIGNED) <= strings(request, SIGNED | {"thought_signature"}), where
            VALIDATORS[name](request)
    assert recorded > 200


@pytest.mark.parametrize("name", PROVIDERS)
def test_each_real_request_parses_and_keeps_its_calls(corpus, name):
    key = {"openai-responses": "input", "gemini": "contents"}.get(name, "messages")
    with turnlog.open(":memory:") as store:
        for where, sent, _ in exchanges(corpus, name):
            if not sent or not sent.get(key):
                continue
            with store.create(seed=PROVIDERS[name].parse(sent).events) as session:
                again = PROVIDERS[name].request(session, model="m")[key]
            assert called_names({"all": again}) == called_names({"all": sent[key]}), where
