"""What `request` takes, logs and hands out."""

import copy
import json

import pytest

import turnlog
from tests.support.model_wire import Answer
from tests.support.requests import TOOLS, checked, messages_of, play, png
from tests.support.sessions import play_turn
from turnlog.providers import PROVIDERS, anthropic, gemini, openai_chat, openai_responses, rebuild

each_provider = pytest.mark.parametrize("name", PROVIDERS)


@pytest.fixture
def session(store):
    return store.create("s")


def headers(session):
    return [turnlog.thaw(event.data) for event in session.events.select("request/header")]


def contents(request):
    return [message["content"] or "call" for message in request["messages"]]


def test_a_header_is_logged_only_when_it_changes(store, session):
    for temperature in (0, 0, 1):
        openai_chat.request(session, model="m", tools=TOOLS["openai-chat"], temperature=temperature)
    session.close()
    with store.resume("s") as session:
        openai_chat.request(session, model="m", tools=TOOLS["openai-chat"], temperature=1)
        openai_chat.request(store.read("s"), model="other")
        same = {"provider": "openai-chat", "model": "m", "tools": TOOLS["openai-chat"]}
        assert headers(session) == [same | {"settings": {"temperature": n}} for n in (0, 1)]


SECRET = {"Authorization": "SECRET"}
AZURE_LOGIN = {"authentication": {"key": "SECRET"}}
SCHEMA = {"properties": {"headers": {"type": "string"}, "api_key": {"type": "string"}}}


@pytest.mark.parametrize(
    ("provider", "arguments"),
    [
        (openai_chat, {"extra_headers": SECRET, "extra_query": SECRET}),
        (openai_responses, {"tools": [{"type": "mcp", "authorization": "SECRET", "headers": SECRET}]}),
        (openai_responses, {"tools": [{"container": {"network_policy": {"domain_secrets": [{"value": "SECRET"}]}}}]}),
        (anthropic, {"mcp_servers": [{"name": "n", "authorization_token": "SECRET"}]}),
        (gemini, {"config": {"httpOptions": {"headers": SECRET}}}),
        (gemini, {"tools": [{"mcp_servers": [{"streamable_http_transport": {"headers": SECRET}}]}]}),
        (gemini, {"tools": [{"parallelAiSearch": {"apiKey": "SECRET"}}]}),
        (openai_chat, {"extra_body": {"data_sources": [{"parameters": {"authentication": {"key": "SECRET"}}}]}}),
        (openai_chat, {"extra_body": {"user_config": {"model_list": [{"litellm_params": {"api_key": "SECRET"}}]}}}),
        (openai_chat, {"api_key": "SECRET", "aws_secret_access_key": "SECRET", "azure_ad_token": "SECRET"}),
        (openai_chat, {"extra_body": {"data_sources": [{"parameters": {"embedding_dependency": AZURE_LOGIN}}]}}),
        (openai_chat, {"extra_body": {"parameters": {"connectionString": "SECRET", "api-key": "SECRET"}}}),
        (openai_chat, {"extra_body": {"metadata": {"langfuse_secret_key": "SECRET", "private_key": "SECRET"}}}),
        (openai_chat, {"extra_body": {"token": "SECRET", "api_token": "SECRET", "refresh_token": "SECRET"}}),
        (openai_chat, {"extra_body": {"connection_properties": {"password": "SECRET"}}}),
        (openai_responses, {"extra_body": {"tools": [{"type": "mcp", "headers": SECRET}]}}),
        (anthropic, {"extra_body": {"mcp_servers": [{"authorization_token": "SECRET"}], "vertex_credentials": SECRET}}),
    ],
)
def test_credentials_are_sent_but_not_logged(session, provider, arguments):
    assert json.dumps(provider.request(session, model="m", **arguments)).count("SECRET") == str(arguments).count(
        "SECRET"
    )
    assert "SECRET" not in json.dumps(headers(session))


def test_a_tools_parameter_is_logged_whatever_its_name(session):
    tools = [{"function": {"parameters": SCHEMA}}, {"input_schema": SCHEMA}, {"functionDeclarations": [SCHEMA]}]
    openai_chat.request(session, model="m", tools=tools)
    assert headers(session)[0]["tools"] == tools


def test_settings_that_are_no_credentials_are_logged(session):
    extra = {"guided_json": SCHEMA, "data_sources": [{"parameters": {"index_name": "faq"}}], "eos_token": "</s>"}
    settings = {"max_tokens": 5, "prompt_cache_key": "k", "response_format": {"schema": SCHEMA}, "extra_body": extra}
    openai_chat.request(session, model="m", **settings)
    assert headers(session)[0]["settings"] == settings


class Model:
    def model_dump(self): ...


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("openai-chat", {"model": ""}, "model must be"),
        ("openai-chat", {"tools": {"name": "read"}}, "tools must be a list"),
        ("openai-chat", {"tools": print}, "tools must be a list"),
        ("openai-chat", {"messages": []}, "comes from the session"),
        ("openai-chat", {"prompt": "hi"}, "for a view or a cut"),
        ("openai-chat", {"keep_tokens": 0}, "keep_tokens must be"),
        ("openai-responses", {"previous_response_id": "r"}, "comes from the session"),
        ("anthropic", {"system": 5}, "system must be"),
        ("anthropic", {"system": {"type": "text", "text": "one block"}}, "system must be"),
        ("gemini", {"config": "hot"}, "config must be"),
        ("gemini", {"response_schema": Model}, "settings.response_schema is of type"),
    ],
)
def test_a_bad_argument_is_named_and_logs_nothing(session, name, arguments, cause):
    with pytest.raises(turnlog.InvalidInput, match=cause):
        PROVIDERS[name].request(session, **{"model": "m"} | arguments)
    assert session.seq == 0


@each_provider
@pytest.mark.parametrize(("limit", "paired"), [(1, False), (2, False), (3, False), (4, True)])
def test_a_budget_keeps_both_halves_of_a_pair_or_neither(session, name, limit, paired):
    session.system("Be brief.")
    play_turn(session, result="the output")
    history = session.derive_messages()
    sent = json.dumps(checked(name, session, keep_messages=limit))
    assert ("a.txt" in sent, "the output" in sent) == (paired, paired)
    assert ("Be brief." in sent, "answer" in sent) == (True, True)
    assert session.derive_messages() == history


def test_a_token_budget_keeps_whole_turns_and_every_system_message(session):
    for n in range(3):
        session.system(f"rule {n}")
        play_turn(session, f"prompt {n}")
    history = session.derive_messages()
    two_turns = turnlog.estimate_tokens([history[0], *history[5:]])
    turn = ["call", "result", "answer"]
    assert contents(checked("openai-chat", session, keep_tokens=two_turns)) == [
        *["rule 0", "rule 1", "prompt 1", *turn, "rule 2", "prompt 2", *turn]
    ]
    assert contents(checked("openai-chat", session, keep_tokens=two_turns - 1)) == [
        *["rule 0", "rule 1", "rule 2", "prompt 2", *turn]
    ]


def test_a_turn_that_outgrows_the_budget_keeps_its_prompt_and_its_latest_steps(session):
    play("openai-chat", session, "the task", *[Answer(f"step {n}", [("read", {})]) for n in range(4)])
    assert contents(checked("openai-chat", session, keep_messages=4)) == ["the task", "step 3", "result of read"]
    assert contents(checked("openai-chat", session, keep_tokens=1)) == ["step 3", "result of read"]


@each_provider
def test_a_cut_and_a_view_take_a_prompt_and_log_nothing(store, session, name):
    session.system("Be brief.")
    play_turn(session, ["old", png()])
    play_turn(session, "recent")
    seq, cut = session.seq, session.plan_compaction(keep_tokens=turnlog.estimate_tokens(session.derive_messages()[-4:]))
    for source, has_recent in ((cut, False), (store.read("s"), True)):
        request = checked(name, source, prompt="Summarise.")
        assert "Summarise." in json.dumps(messages_of(request)[-1])
        assert [word in json.dumps(request) for word in ("Be brief.", "old", "recent")] == [True, True, has_recent]
    assert session.seq == seq


@each_provider
def test_a_past_request_is_rebuilt_after_the_session_has_been_edited(store, session, name):
    options = {"tools": TOOLS[name], "system": "Be brief.", "temperature": 0.5}
    play(name, session, ["first", png()], Answer("text", [("read", {})], "Hm."), **options)
    sent = checked(name, session, **options)
    (reply,) = play(name, session, None, Answer("done"), **options)
    session.compact(session.plan_compaction(keep_tokens=0), "summary")
    play(name, session, "second", Answer("done"), model="other")
    assert rebuild(store.read("s", at=reply.message.seq - 1)) == sent
    with pytest.raises(turnlog.InvalidInput, match="had built no request"):
        rebuild(store.read("s", at=0))


def vandalise(value):
    for item in list(value.values() if isinstance(value, dict) else value):
        if isinstance(item, dict | list):
            vandalise(item)
    assert type(value) in (dict, list)
    value.clear()


@each_provider
@pytest.mark.parametrize("later_turns", [0, 600])
def test_changing_a_request_or_its_arguments_affects_nothing_else(session, name, later_turns):
    for _ in range(2):
        play(name, session, ["go", png()], Answer("text", [("read", {"path": ["a"]})], "Hm."), tools=TOOLS[name])
    for _ in range(later_turns):
        session.user("And then?")
        session.assistant("More.")
    expected, log = json.dumps(checked(name, session, tools=TOOLS[name])), turnlog.to_json(session.events)
    tools = copy.deepcopy(TOOLS[name])
    kept = checked(name, session, tools=tools)
    vandalise(checked(name, session, tools=tools))
    vandalise(copy.deepcopy(kept))
    vandalise(tools)
    assert json.dumps(kept) == json.dumps(checked(name, session, tools=TOOLS[name])) == expected
    assert turnlog.to_json(session.events) == log
