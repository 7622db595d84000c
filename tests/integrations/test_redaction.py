"""Whatever is redacted, every framework and every provider goes on."""

import asyncio
import base64
import dataclasses
import enum
import json
import random
import re
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from pydantic import SecretStr
from pydantic_ai.conversation import Conversation
from pydantic_ai.messages import ModelResponse, ThinkingPart

import turnlog
from tests.fixtures import frameworks
from tests.support import agents_sdk, langgraph_agent
from tests.support.model_wire import Answer
from tests.support.remains import remains
from tests.support.requests import checked, play
from turnlog.integrations.langgraph import TurnlogSaver
from turnlog.integrations.openai_agents import TurnlogSession
from turnlog.integrations.pydantic_ai import TurnlogConversationStore
from turnlog.operations import export
from turnlog.providers import openai_responses

FROZEN = Path(frameworks.__file__).with_name("format-1.db")
PROVIDERS = ("openai-chat", "openai-responses", "anthropic", "gemini")
SECRET = "tok-Zq81xVb7Lm42Pw90Rt"
THREAD = langgraph_agent.THREAD


def redact(store, secret):
    try:
        return store.redact(secret)
    except turnlog.RedactionIncomplete as error:
        return error.report


def stored(store, id):
    return turnlog.to_json([event for event in store.read(id).events if event.type != "session/redacted"]).decode()


def copy_of_the_frozen_sessions(store, tmp_path):
    """What 0.1.0's adapters stored."""
    with turnlog.open(shutil.copy(FROZEN, tmp_path / "frozen.db")) as frozen:
        for id in (*(f"langgraph-{name}" for name in frameworks.GRAPHS), "openai-agents", "pydantic-ai"):
            view = frozen.read(id)
            lines = b"".join(export(frozen, id)).splitlines()[1:]
            store.create(id, seed=map(json.loads, lines), labels=view.header.labels).close()


def talk_to_everything(store):
    asyncio.run(agents_sdk.run(TurnlogSession("openai-agents", store), agents_sdk.make_agent(), "shell"))
    for name in PROVIDERS:
        with store.create(name) as session:
            play(
                name,
                session,
                "What is the weather?",
                Answer("", [("weather", {"city": "Reykjavik"})], "Let me look."),
                Answer("It rains."),
            )


def shapes(value, key=""):
    """All that the frameworks and providers go by in their items."""
    if isinstance(value, dict):
        return {name: shapes(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [shapes(item, key) for item in value]
    return value if key in ("type", "role", "id", "call_id", "name", "status") else None


def without_reasoning(items):
    return [item for item in items if item.get("type") != "reasoning"]


def carry_on(store, items_before):
    for name in frameworks.GRAPHS:
        graph, thread = frameworks._graph(store, name)
        assert len(list(graph.get_state_history(thread))) >= 5
        resumed = graph.invoke(Command(resume="yes"), thread)["messages"]
        assert (len(resumed), resumed[-1].id, resumed[-2].tool_call_id) == (8, "re:b.0", "b.0")
        assert len(graph.invoke(langgraph_agent.prompt("hi", "c"), thread)["messages"]) == 10
    items = asyncio.run(TurnlogSession("openai-agents", store).get_items())
    for before, after in zip(without_reasoning(items_before), without_reasoning(items), strict=True):
        # A reply that has lost its reasoning has lost its items' ids too. No id ever changes.
        assert shapes(after) in (shapes(before), shapes({name: before[name] for name in before.keys() - {"id"}}))
    assert len(asyncio.run(frameworks._run_agents(store, "hi"))) == len(items) + 3
    assert len(asyncio.run(frameworks._run_pydantic(store, "hi"))) == 10
    for name in PROVIDERS:
        with store.resume(name) as session:
            session.user("And now?")
            checked(name, session)
            assert len(session.derive_messages()) == 5


@pytest.mark.parametrize("seed", range(2))
def test_after_redacting_any_string_every_session_goes_on(url, tmp_path, seed):
    rng = random.Random(seed)
    with turnlog.open(url) as store:
        if seed:
            frameworks.fill(store)
        else:
            copy_of_the_frozen_sessions(store, tmp_path)
        talk_to_everything(store)
        items = asyncio.run(TurnlogSession("openai-agents", store).get_items())
        everything = "".join(stored(store, row.id) for row in store.list())
        words = sorted(set(re.findall(r"[\w:./+-]{4,}", everything)))
        secrets = ["000000", "8001", "message", "type", "call"]
        for word in rng.sample(words, 12):
            start = rng.randrange(len(word) - 3)
            secrets.append(rng.choice([word, word[start : start + rng.randrange(4, 9)]]))
        secrets += [everything[at : at + 9] for at in rng.sample(range(len(everything) - 9), 3)]
        for secret in secrets:
            redact(store, secret)
        carry_on(store, items)


def test_a_code_that_is_in_ids_by_chance_changes_no_bystander_and_needs_no_framework(path):
    with turnlog.open(path) as store:
        graph = langgraph_agent.agent(TurnlogSaver(store))
        graph.invoke(langgraph_agent.prompt("lookup", "a"), THREAD)
        graph.invoke(langgraph_agent.prompt("my code is 000000", "a"), {"configurable": {"thread_id": "ann"}})
        before = stored(store, "t")
        code = "import sys; sys.modules['langgraph'] = None; from turnlog.cli.app import main; main()"
        command = [sys.executable, "-c", code, "--store", str(path), "redact"]
        assert subprocess.run(command, input=b"000000", capture_output=True, check=True).stdout.split() == [
            b"Redacted",
            b"ann",
        ]
        assert stored(store, "t") == before
        assert langgraph_agent.said(graph, {"configurable": {"thread_id": "ann"}})[0] == "my code is [REDACTED]"


class Colour(enum.Enum):
    RED = "crimson"


@dataclasses.dataclass
class Account:
    colour: Colour
    notes: str
    password: SecretStr


class Pickled:
    def __init__(self, text):
        self.text = text


def wide_graph(store):
    """So many channels that their versions are stored in events of their own."""
    state = TypedDict("State", {f"channel{n}": Any for n in range(40)})
    serde = JsonPlusSerializer(pickle_fallback=True, allowed_msgpack_modules=True)
    builder = StateGraph(state).add_node("node", lambda values: {"channel1": values["channel1"] + 1})
    return builder.add_edge(START, "node").compile(checkpointer=TurnlogSaver(store, serde=serde))


@pytest.mark.parametrize("padding", [0, 900, 960, 2000])
def test_a_secret_goes_from_every_form_of_state_and_objects_still_load(padding):
    def state(text, masked, number):
        values = [
            Account(Colour.RED, text + " ." * (padding // 2), SecretStr(text)),
            1,
            masked.encode(),
            [text],
            dict.fromkeys(range(20), text),
            text,
            Decimal(number),
        ]
        return {f"channel{n}": values[n] if n < len(values) else n for n in range(40)}

    with turnlog.open(":memory:") as store:
        given = state(SECRET, SECRET, "424242")
        wide_graph(store).invoke(given | {"channel39": Pickled(SECRET)}, THREAD)
        versions = wide_graph(store).checkpointer.get(THREAD)["channel_versions"]
        for secret in (SECRET, "000000", "0" * 16, "424242"):
            store.redact(secret)
        for word in ("Account", "crimson", "notes", "channel2", "test_redaction"):
            assert list(redact(store, word).unreached) == ["t"]
        for word in ("msgpackExt", "object", "entries", "join", "langgraph"):
            redact(store, word)
        assert wide_graph(store).checkpointer.get(THREAD)["channel_versions"] == versions
        values = wide_graph(store).invoke({"channel1": 0}, THREAD)
        assert values.pop("channel39").text == "*" * len(SECRET)
        expected = state("[REDACTED]", "*" * len(SECRET), "0")
        assert values | {"channel39": 39} == expected
        assert SECRET.encode() not in remains(store)
        assert base64.b64encode(SECRET.encode())[:20] not in remains(store)


def test_a_secret_in_an_id_that_a_person_chose_stays_and_is_reported_with_the_forks(url):
    with turnlog.open(url) as store:
        graph = langgraph_agent.agent(TurnlogSaver(store))
        graph.invoke({"messages": [{"role": "user", "content": "ann-1234", "id": "ann-1234"}]}, THREAD)
        store.fork("t", id="fork").close()
        with pytest.raises(turnlog.RedactionIncomplete, match="in an id, a name or a tag") as caught:
            store.redact("1234")
        assert list(caught.value.report.unreached) == ["t", "fork"]
        first = graph.get_state(THREAD).values["messages"][0]
        assert (first.id, first.text) == ("ann-1234", "ann-[REDACTED]")


def test_a_native_call_keeps_the_fields_that_the_api_needs():
    call = {"type": "shell_call", "call_id": "c", "action": {"commands": ["pin 4242"], "timeout_ms": 4242}}
    with turnlog.open(":memory:") as store:
        session = TurnlogSession("s", store)
        asyncio.run(session.add_items([call]))
        redact(store, "4242")
        redact(store, "commands")
        assert asyncio.run(session.get_items())[0]["action"] == {"commands": ["pin [REDACTED]"], "timeout_ms": 4242}


def test_a_frameworks_own_copy_of_signed_thinking_is_not_replayed_after_a_change():
    signed = {"type": "thinking", "thinking": f"The key is {SECRET}.", "signature": "c2lnbmVk"}
    thought = ThinkingPart(signed["thinking"], signature="c2lnbmVk", provider_name="anthropic")
    with turnlog.open(":memory:") as store:
        graph = langgraph_agent.agent(TurnlogSaver(store))
        graph.update_state(THREAD, {"messages": [AIMessage([signed, {"type": "text", "text": "ok"}])]}, "model")
        conversations = TurnlogConversationStore(store)
        asyncio.run(conversations.save(Conversation(messages=[ModelResponse([thought])], conversation_id="c")))
        assert store.redact(SECRET).sessions == ("t", "c")
        assert graph.get_state(THREAD).values["messages"][0].content == [{"type": "text", "text": "ok"}]
        (part,) = asyncio.run(conversations.load("c")).messages[0].parts
        assert (part.content, part.signature) == ("The key is [REDACTED].", None)


def test_content_goes_from_the_fields_that_a_user_adds_to_a_frameworks_message():
    def added(text, number):
        return {"note": text, "status": f"failed on {text}", "card_number": number, "nested": [{"deep": text}]}

    with turnlog.open(":memory:") as store:
        graph = langgraph_agent.agent(TurnlogSaver(store))
        graph.update_state(THREAD, {"messages": [AIMessage("ok", additional_kwargs=added(SECRET, 424242))]}, "model")
        session = TurnlogSession("s", store)
        asyncio.run(session.add_items([{"role": "user", "content": SECRET, **added(SECRET, 424242)}]))
        conversations, reply = TurnlogConversationStore(store), ModelResponse([], metadata=added(SECRET, 424242))
        asyncio.run(conversations.save(Conversation(messages=[reply], conversation_id="c")))
        for secret in (SECRET, "424242"):
            assert store.redact(secret).sessions == ("t", "s", "c")
        expected = added("[REDACTED]", 0)
        assert graph.get_state(THREAD).values["messages"][0].additional_kwargs == expected
        assert asyncio.run(session.get_items()) == [{"role": "user", "content": "[REDACTED]", **expected}]
        assert asyncio.run(conversations.load("c")).messages[0].metadata == expected


@pytest.mark.parametrize("word", ["1024", "high", "image", "AAAA", "completed"])
def test_what_a_providers_own_tool_made_is_sent_back_as_it_came(word):
    picture = base64.b64encode(bytes(60)).decode()
    made = {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": picture}
    made |= {"size": "1024x1024", "quality": "high"}
    with turnlog.open(":memory:") as store:
        events = openai_responses.parse([{"role": "user", "content": f"<{word}>"}, made]).events
        store.create("s", seed=events).close()
        redact(store, word)
        sent = openai_responses.request(store.read("s"), model="m")["input"]
        assert sent == [{"role": "user", "content": "<[REDACTED]>"}, made]
