"""A request stays within its server's rules and limits, and says what that cost."""

import base64
import json
import random
import re
from itertools import pairwise

import pytest

import turnlog
from tests.support.requests import TOOLS, checked, messages_of, pdf, png, png_bytes
from tests.support.server_rules import inline_images, objects_in
from turnlog import File, Image, ToolCall
from turnlog.providers import PROVIDERS, anthropic, openai_chat, openai_responses, rebuild

each_provider = pytest.mark.parametrize("name", PROVIDERS)


@pytest.fixture
def store():
    with turnlog.open(":memory:") as store:
        yield store


@pytest.fixture
def session(store):
    session = store.create()
    session.user("The task.")
    return session


def step(session, *results, arguments="{}", is_error=False):
    calls = [ToolCall(f"c{session.seq}_{n}", "read", arguments) for n in range(len(results))]
    session.assistant(calls)
    for call, result in zip(calls, results, strict=True):
        session.append("tool/result", {"callId": call.id, "content": result, "isError": is_error})


def widths(request):
    return [int.from_bytes(base64.b64decode(data[:32])[16:20]) for data in inline_images(messages_of(request))]


def roles(request):
    return " ".join(message["role"] for message in request["messages"])


@each_provider
def test_the_oldest_images_make_way_in_steps_that_keep_the_start_of_the_request(store, session, name):
    options, sent = {"rules": {"max_images": 20}}, []
    for n in range(1, 41):
        step(session, [png(n)])
        request = checked(name, session, **options)
        assert widths(request) == list(range(n + 1 - len(widths(request)), n + 1))
        assert min(n, 15) <= len(widths(request)) <= 20
        sent.append(json.dumps(messages_of(request))[:-1])
    assert sum(not later.startswith(earlier) for earlier, later in pairwise(sent)) == 4
    assert sent[-1].count("[image omitted]") == 24
    assert checked(name, store.read(session.id), **options) == rebuild(store.read(session.id)) == request


@pytest.mark.parametrize(
    ("name", "options", "most"),
    [
        ("anthropic", {}, 100),
        ("openai-chat", {}, 500),
        ("openai-chat", {"model": "anthropic/claude-sonnet-4.5"}, 100),
        ("openai-chat", {"model": "mistral-large-latest"}, 8),
        ("openai-responses", {"backend": "azure"}, 50),
    ],
)
def test_the_limit_on_images_follows_the_api_and_the_model(session, name, options, most):
    session.user([png(n + 1) for n in range(most + 2)])
    assert widths(checked(name, session, **options)) == list(range(3, most + 3))


def test_claude_still_sees_the_latest_of_many_large_screenshots(session):
    for n in range(30):
        step(session, [png(2850 + n)])
    assert widths(checked("anthropic", session))[-15:] == list(range(2865, 2880))


def test_heavy_images_are_kept_within_the_size_of_a_request(session):
    for n in range(1, 14):
        step(session, [png(n, padding=bytes(2_000_000))])
    assert widths(checked("anthropic", session)) == list(range(5, 14))
    assert widths(checked("gemini", session)) == list(range(1, 14))


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    ("name", "model", "most"),
    [
        ("anthropic", "claude-haiku-4-5", 100),
        ("anthropic", "claude-sonnet-4-20250514", 100),
        ("anthropic", "claude-opus-4-6", 600),
        ("openai-chat", "anthropic/claude-sonnet-4.5", 100),
        ("gemini", "gemini-2.5-pro", 1000),
    ],
)
def test_pdfs_are_kept_within_the_limit_on_pages(session, name, model, most, compressed):
    def omitted_after(file, pages):
        step(session, [pdf(pages, compressed=compressed, name=file)])
        return re.findall(r"file omitted: (\w+)", json.dumps(checked(name, session, model=model)))

    assert omitted_after("first", most - 1) == omitted_after("second", 1) == []
    assert omitted_after("book", most + 1) == ["book"]
    assert omitted_after("third", 1) == ["first", "book"]


@each_provider
@pytest.mark.parametrize("huge", ["é" * 500_000, File.from_bytes(b"x" * 500_000, "text/plain")], ids=["text", "file"])
def test_a_budget_bounds_a_huge_prompt_and_keeps_it_through_its_turn(session, name, huge):
    session.user(["Read this.", huge, "What is wrong?"])
    for _ in range(2):
        sent = json.dumps(checked(name, session, keep_tokens=20_000), ensure_ascii=False)
        assert 40_000 < len(sent.encode()) < 82_000
        assert all(part in sent for part in ("Read this.", "characters omitted", "What is wrong?"))
        step(session, "A result.")


def test_an_ordinary_prompt_is_sent_whole_even_over_the_budget(session):
    session.user("x" * 20_000)
    assert checked("openai-chat", session, keep_tokens=1)["messages"] == [{"role": "user", "content": "x" * 20_000}]


def test_responses_gets_office_documents(session):
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
    session.user([File.from_bytes(b"PK", kind)])
    (part,) = checked("openai-responses", session)["input"][-1]["content"]
    assert part == {"type": "input_file", "filename": "file.xlsx", "file_data": f"data:{kind};base64,UEs="}


def test_bedrock_has_a_lower_limit_for_one_image(session):
    session.user([png(padding=bytes(4_000_000))])
    counts = [
        len(widths(checked("anthropic", session, model=model))) for model in ("claude-x", "us.anthropic.claude-x")
    ]
    assert counts == [1, 0]


@each_provider
@pytest.mark.parametrize("seed", range(3))
def test_any_history_fits_a_small_limit_on_size_and_keeps_its_prompt_and_its_last_result(store, session, name, seed):
    rng, options = random.Random(seed), {"rules": {"max_request_bytes": 60_000}, "tools": TOOLS[name]}
    session.system("The rule.")
    for n in range(40):
        text = rng.choice(["a", "é", "\0", "🙂", '"']) * rng.choice([10, 1500, 1500, 1500, 9000, 90_000])
        result = [f"<{n}>{text}", *[png(padding=bytes(rng.choice([0, 20_000])))] * rng.randrange(3)]
        step(session, *[result] * rng.choice([1, 1, 2]), arguments=rng.choice(["{}", json.dumps({"a": text}), text]))
        request = checked(name, session, **options)
        sent = json.dumps(request)
        assert len(sent) <= 60_000
        assert all(part in sent for part in ("The task.", "The rule.", f"<{n}>"))
    assert "earlier messages omitted" in sent
    assert checked(name, store.read(session.id), **options) == request


def test_one_huge_field_keeps_both_its_ends(session):
    arguments = json.dumps({"path": "a.txt", "text": "x" * 1_100_000})
    step(session, ["start" + "x" * 6_000_000, "x" * 6_000_000 + "end"], arguments=arguments)
    step(session, "ok", arguments='"' * 600_000)
    _, call, result, *_ = checked("openai-responses", session)["input"]
    assert re.fullmatch(r"startx+\nx+\n\[[\d,]+ characters omitted\]\nx+end", result["output"])
    assert json.loads(call["arguments"])["path"] == "a.txt"
    checked("openai-chat", session)


@each_provider
@pytest.mark.parametrize("huge", ["é" * 500_000, [File.from_bytes(b"x" * 500_000, "text/plain")]], ids=["text", "file"])
def test_a_budget_bounds_one_huge_result_and_keeps_the_prompt(session, name, huge):
    step(session, huge, "A small result.")
    session.append("steering/message", {"content": "Hurry."})
    sent = json.dumps(checked(name, session, keep_tokens=2000), ensure_ascii=False)
    assert 6000 < len(sent.encode()) < 9000
    assert all(part in sent for part in ("The task.", "A small result.", "Hurry.", "characters omitted"))


@each_provider
def test_the_request_for_a_summary_is_bounded_and_sees_every_message(session, name):
    for n in range(5):
        step(session, f"result {n} " + "x" * 1_000_000)
    cut = session.plan_compaction(keep_tokens=0)
    for options, most in (({}, 510_000), ({"keep_tokens": 5000}, 22_000)):
        sent = json.dumps(checked(name, cut, prompt="Summarise.", **options))
        assert len(sent) < most
        assert all(part in sent for part in ("The task.", "Summarise.", *[f"result {n}" for n in range(5)]))


JPEG = b"\xff\xd8\xff\xc0\0\x0b\x08\0\x01\0\x01\x01\x01\x11\0\xff\xda\0\x08\x01\x01\0\0\x3f\0\x7f\xff\xd9"
GIF = b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0"
WEBP = b"RIFF\x1a\0\0\0WEBPVP8L\r\0\0\0/\0\0\0\x10\x07\x10\x11\x11\x88\x88\xfe\x07\0"
FILES = {
    "image/png": png_bytes()[:-4],  # Nothing reads the last checksum.
    "image/jpeg": JPEG,
    "image/gif": GIF,
    "image/webp": WEBP,
    "application/pdf": b"%PDF-1.4\n%%EOF",
}


@pytest.mark.parametrize(("media_type", "body"), FILES.items(), ids=FILES)
def test_an_attachment_that_is_cut_short_or_of_another_type_becomes_a_note(session, media_type, body):
    kind = Image if media_type.startswith("image/") else File
    damaged = [*[body[:length] for length in range(len(body))], b"<html>Not found</html>"]
    session.user([kind.from_bytes(each, media_type) for each in [*damaged, body]])
    *notes, whole = checked("anthropic", session)["messages"][-1]["content"]
    assert [note.get("text") for note in notes] == [f"[{kind.type} omitted]"] * len(damaged)
    assert base64.b64decode(whole["source"]["data"]) == body


def test_a_png_with_a_changed_byte_becomes_a_note(session):
    session.user([Image.from_bytes(png_bytes().replace(b"IDATx", b"IDATy"), "image/png")])
    assert checked("openai-chat", session)["messages"][-1]["content"] == "[image omitted]"


def test_each_omission_is_warned_of_once_and_quotes_no_text(store, session, caplog):
    step(session, "Fine.")
    checked("anthropic", session)
    assert not caplog.records
    damaged = session.user([Image.from_bytes(b"secret", "image/png", name="secret.png")])
    stray = session.append("tool/result", {"callId": "none", "content": "secret"})
    hosted = session.assistant(["Found.", {"type": "native", "providerData": {"gemini": {"executable_code": {}}}}])
    session.close()
    with store.resume(session.id) as resumed:
        for source in (resumed, resumed, store.read(session.id)):
            checked("anthropic", source)
            checked("anthropic", source, keep_messages=50)
        (warning,) = caplog.records
        assert sorted(map(int, re.findall(r"at seq (\d+)", warning.message))) == [damaged.seq, stray.seq, hosted.seq]
        assert (warning.levelname, "secret" in warning.message) == ("WARNING", False)
        step(resumed, "x" * 9000)
        checked("anthropic", resumed, keep_tokens=1000)
    assert "shortened" in caplog.records[1].message


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"model": "gpt-5"}, "system system user assistant tool user system user"),
        ({"model": "qwen3.5-9b"}, "system user assistant tool user user user"),
        ({"model": "mistralai/Devstral-Small"}, "system user assistant tool assistant user"),
        ({"model": "gemma3:12b"}, "user assistant user"),
        ({"model": "google/gemma-4-31b-it"}, "system system user assistant tool user system user"),
        ({"model": "local", "rules": "mistral"}, "system user assistant tool assistant user"),
        ({"model": "mistral-small", "rules": "default"}, "system system user assistant tool user system user"),
        ({"model": "o1", "rules": {"system_messages": "none"}}, "user user user assistant tool user user user"),
    ],
)
def test_roles_follow_the_models_name_unless_rules_say_otherwise(store, options, expected):
    session = store.create()
    session.system("text 2")
    session.user("text 3")
    step(session, "text 5", arguments='{"a": "text 4"}')
    session.user("text 6")
    session.system("text 7")
    session.user("text 8")
    request = openai_chat.request(session, system="text 1", **options)
    assert roles(request) == expected
    assert re.findall(r"text (\d)", json.dumps(request)) == list("12345678")
    assert "rules" not in request


def test_call_ids_take_the_form_that_the_model_needs(session):
    session.assistant([ToolCall("abc123XYZ", "read", "{}"), ToolCall("toolu_01", "write", "{}")])

    def ids(model):
        return [call["id"] for call in checked("openai-chat", session, model=model)["messages"][1]["tool_calls"]]

    assert ids("mistral-large")[0] == "abc123XYZ"
    assert ids("kimi-k2") == ["functions.read:0", "functions.write:1"]
    assert ids("gpt-5") == ["abc123XYZ", "toolu_01"]


@pytest.mark.parametrize("rules", ["mistrall", 5, {"max_imgs": 1}, {"max_images": -1}, {"call_ids": "short"}])
def test_wrong_rules_are_refused_and_log_nothing(session, rules):
    with pytest.raises(turnlog.InvalidInput, match="rules"):
        openai_chat.request(session, model="m", rules=rules)
    assert session.seq == 1


def cited(title, index):
    place = {"document_index": index, "document_title": title, "start_char_index": 0, "end_char_index": 4}
    return {"type": "text", "text": "So.", "citations": [{"type": "char_location", "cited_text": title, **place}]}


def test_a_citation_goes_back_only_while_its_document_is_in_its_place(store):
    history = []
    for title in ("Tide", "Moon"):
        source = {"type": "text", "media_type": "text/plain", "data": title}
        document = {"type": "document", "source": source, "title": title, "citations": {"enabled": True}}
        history += [{"role": "user", "content": [document]}, {"role": "assistant", "content": "Read."}]
    history += [
        {"role": "user", "content": "Well?"},
        {"role": "assistant", "content": [cited("Tide", 0), cited("Moon", 1)]},
    ]
    session = store.create(seed=anthropic.parse(history).events)

    def citations(**options):
        return [
            part["cited_text"] for part in objects_in(checked("anthropic", session, **options)) if "cited_text" in part
        ]

    assert (citations(), citations(keep_messages=4), citations(keep_messages=2)) == (["Tide", "Moon"], [], [])
    session.exclude(2)
    assert citations() == ["Tide"]
    session.exclude(0)
    assert citations() == []


def test_a_reference_to_a_tool_goes_back_only_while_the_request_has_that_tool(session):
    references = [{"type": "tool_reference", "tool_name": name} for name in ("read", "gone")]
    checked("anthropic", session, tools=TOOLS["anthropic"])
    step(session, ["Found.", *references])
    search = [
        {"type": "server_tool_use", "id": "srv_1", "name": "tool_search_tool_regex", "input": {}},
        {
            "type": "tool_search_tool_result",
            "tool_use_id": "srv_1",
            "content": {"type": "tool_search_tool_search_result", "tool_references": references},
        },
    ]
    session.assistant([{"type": "native", "providerData": {"anthropic": block}} for block in search])
    for source, tools, expected in [
        (session, TOOLS["anthropic"], ["read", "read"]),
        (session, None, []),
        (session.plan_compaction(keep_tokens=0), None, []),
    ]:
        request = checked("anthropic", source, tools=tools)
        assert [part["tool_name"] for part in objects_in(request) if "tool_name" in part] == expected
        assert "Found." in json.dumps(request)


def test_what_anthropic_refuses_inside_a_result_follows_the_results(session):
    step(session, ["No such button.", png()], is_error=True)
    found = {
        "type": "search_result",
        "source": "wiki",
        "title": "Tides",
        "content": [{"type": "text", "text": "Noon."}],
    }
    step(session, ["One hit.", found])
    request = checked("anthropic", session)
    assert (widths(request), "One hit." in json.dumps(request)) == ([10], True)
    assert request["messages"][-1]["content"][0]["content"] == [found]
    assert "Noon." in json.dumps(checked("gemini", session))


def test_a_request_that_ends_with_claudes_text_ends_without_whitespace(session):
    session.assistant("They are: ")
    assert checked("anthropic", session)["messages"][-1]["content"][0]["text"] == "They are:"
    session.user("Go on.")
    assert checked("anthropic", session)["messages"][1]["content"][0]["text"] == "They are: "


def test_responses_gets_no_item_that_it_would_refuse(store):
    history = [
        {"role": "user", "content": "Hi"},
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "e"},
        {"role": "assistant", "content": "Edited."},
    ]
    session = store.create(seed=openai_responses.parse(history).events)
    session.user([File(media_type="audio/mpeg", url="https://example.com/a.mp3")])
    session.assistant([ToolCall("a", "read", "{}"), "And then.", ToolCall("b", "read", "{}")])
    items = checked("openai-responses", session)["input"]
    assert [item.get("content") or item["type"] for item in items] == [
        *["Hi", "Edited.", "[file omitted]", "And then.", *["function_call"] * 2, *["function_call_output"] * 2]
    ]


def test_a_reply_with_a_huge_integer_among_its_details_can_be_sent_back(session):
    session.append("assistant/message", {"content": "Hi.", "providerData": {"openai-chat": {"seed": 2**70}}})
    assert roles(checked("openai-chat", session)) == "user assistant"


def test_text_that_grows_most_when_escaped_still_fits_the_limit_on_size(session):
    for _ in range(400):
        step(session, "ok", arguments="\x01" * 100)
    assert len(json.dumps(checked("openai-chat", session, rules={"max_request_bytes": 300_000}))) <= 300_000


@pytest.mark.parametrize("text", ["plain", 'a "quoted"\n\\ line', "é", "日本語\n", "😀"])
def test_text_in_any_script_fills_the_limit_on_size_and_does_not_pass_it(session, text):
    for _ in range(300):
        session.assistant(text * 100)
        session.user(text * 100)
    sent = json.dumps(checked("openai-chat", session, rules={"max_request_bytes": 250_000}))
    assert 125_000 < len(sent) <= 250_000
