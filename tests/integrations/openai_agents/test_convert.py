"""Items of plain text skip the parser's checks, and must become the same events as they would with them."""

import random

from turnlog.integrations.openai_agents import convert
from turnlog.log.admission import admit
from turnlog.log.errors import InvalidInput

PART = {"type": "output_text", "text": "It is in the depot.", "annotations": [], "logprobs": []}
ITEMS = [
    {"role": "user", "content": "Where is my parcel?"},
    {"role": "developer", "type": "message", "content": "Be brief."},
    {"role": "assistant", "content": "It is in the depot."},
    {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed", "content": [PART, PART]},
    {"id": "fc_1", "type": "function_call", "call_id": "call_1", "name": "find", "arguments": '{"id": 7}'},
    {"type": "function_call_output", "call_id": "call_1", "output": "depot"},
]
KEYS = ["id", "type", "role", "content", "call_id", "name", "arguments", "output", "text", "parsed", "namespace", 7]
VALUES = ["", " ", "user", "tool", "message", "\ud800", "\0", "x" * 5000, [], [{}], None, 7, float("nan"), b"x"]


def altered(rng, value):
    value = dict(value)
    for key in rng.sample(KEYS, rng.randrange(3)):
        if rng.random() < 0.3:
            value.pop(key, None)
        else:
            value[key] = rng.choice(VALUES)
    if value.get("content") == [PART, PART]:
        value["content"] = [PART, altered(rng, PART)]
    return value


def stored(item):
    try:
        (group,) = convert.groups_of([item])
        return group.type, admit(group.type, group.data).data
    except InvalidInput:
        return "refused"


def test_the_quick_conversion_agrees_with_the_parser(monkeypatch):
    rng = random.Random(1)
    items = [altered(rng, item) for item in ITEMS for _ in range(200)]
    assert all(map(convert._is_only_text, ITEMS))
    quick = list(map(stored, items))
    monkeypatch.setattr(convert, "_is_only_text", lambda item: False)
    for item, event in zip(items, quick, strict=True):
        assert event == stored(item), item
