import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import turnlog
from turnlog.integrations.lossless import pack, unpack

texts = st.text(st.sampled_from("a$é\x00\u2028\ud83d\ude00😀"), max_size=10)
leaves = st.none() | st.booleans() | st.integers() | st.floats() | texts | st.binary(max_size=4)
values = st.recursive(
    leaves,
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(leaves, inner, max_size=3),
    max_leaves=10,
)


def reloaded(store, value, content=(), **hooks):
    with store.create() as session:
        session.append("user/message", {"content": content, "own": pack(value, content, other=hooks.get("dump"))})
    view = store.read(session.id)
    data = view.events[0].data
    return unpack(data["own"], data["content"], view.blob, other=hooks.get("load")), turnlog.to_json(data)


def test_any_value_comes_back_exactly():
    with turnlog.open(":memory:") as store:

        @settings(max_examples=100, derandomize=True, deadline=None, database=None)
        @given(values, texts)
        def check(value, text):
            value = [value, text, {"$": 0}]
            assert ascii(reloaded(store, value, [{"type": "text", "text": text}])[0]) == ascii(value)

        check()


def test_sets_and_huge_integers_come_back(store):
    value = [{1, 2}, frozenset("a"), -(2**5000)]
    assert reloaded(store, value)[0] == value


def test_what_the_content_holds_is_stored_once(store):
    body = bytes(range(256))
    encoded = base64.b64encode(body).decode()
    content = [
        {"type": "text", "text": "the quick brown fox"},
        {"type": "image", "mediaType": "image/png", "data": encoded},
        {"type": "tool-call", "id": "c", "name": "f", "arguments": json.dumps({"city": "Reykjavik"})},
    ]
    value = ["the quick brown fox", body, encoded, f"data:image/png;base64,{encoded}", {"city": "Reykjavik"}]
    found, stored = reloaded(store, value, content)
    assert found == value
    assert (stored.count(b"quick"), stored.count(b"Reykjavik"), stored.count(encoded[:20].encode())) == (1, 1, 0)


@pytest.mark.parametrize("value", [{"n": 1.0, "m": 2}, {"n": True, "m": 2}, {"m": 2, "n": 1}])
def test_a_value_that_only_equals_the_contents_json_is_kept_apart(store, value):
    assert repr(reloaded(store, value, [{"type": "text", "text": '{"n": 1, "m": 2}'}])[0]) == repr(value)


def test_other_types_need_a_hook(store):
    assert reloaded(store, [3j], dump=repr, load=complex)[0] == [3j]
    with pytest.raises(turnlog.InvalidInput, match="complex"):
        pack([3j])


def test_a_cycle_is_refused():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(turnlog.InvalidInput, match="cycle"):
        pack(cycle)


def test_a_providers_strings_are_found_after_one_of_them_is_taken_out():
    data = {"signature": "s" * 40, "summary": ["t" * 40]}
    content = [{"type": "reasoning", "text": "", "providerData": {"p": data}}, {"type": "text", "text": "the answer"}]
    packed = pack(["s" * 40, "t" * 40, "the answer"], content)
    del data["signature"]
    assert unpack(packed, content) == [None, "t" * 40, "the answer"]
