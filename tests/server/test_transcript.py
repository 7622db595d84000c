"""Pages, branches, sub-agents and the request of a step, over HTTP."""

import random
from contextlib import suppress

import pytest
from starlette.testclient import TestClient

import turnlog
from tests.support.sessions import call, play_turn
from turnlog.providers import PROVIDERS
from turnlog.server import Access, create_app

SESSION = "/api/sessions/s"


def client_for(store, **access):
    return TestClient(create_app(store, authorize=lambda request: Access(**access)), base_url="http://localhost")


@pytest.fixture
def get(store):
    with client_for(store) as client:
        yield lambda route, **query: client.get(f"{SESSION}/{route}", params=query).raise_for_status().json()


def seqs(items):
    return [item["seq"] for item in items]


def answer(session, prompt, text):
    with session.turn(prompt) as turn, turn.step() as step:
        return step.reply(content=text).message.seq


def test_every_page_agrees_with_the_transcript_and_its_branches_whatever_was_rewound_later(store, get):
    session, rng, every = store.create("s"), random.Random(1), []
    for _ in range(45):
        if every and rng.random() < 0.25:
            session.switch(rng.choice(every)) if rng.random() < 0.5 else session.rewind(before=rng.choice(every[-4:]))
        every.append(session.user("x").seq)
    live = [message.seq for message in store.page("s", messages=100).messages]
    assert 5 < len(live) < 40
    for seq in every[::2]:
        page = get("page", around=seq, messages=4, styled=True)
        assert seqs(page["messages"]) == [each for each in live if (page["nextBefore"] or 0) <= each < page["stop"]]
        assert any(start <= seq < stop for start, stop in page["rewound"]) == (seq not in live)
        assert (seq in seqs(page["messages"])) == (seq in live)
        for shown, display in page["display"].items():
            assert display.get("versions", [int(shown)]) == [each.seq for each in session.branches(int(shown))]
        page = get("page", around=seq, messages=4, rewound=True)
        undone = [each for each in seqs(page["messages"]) if any(a <= each < b for a, b in page["rewound"])]
        assert undone == [each for each in seqs(page["messages"]) if each not in live]


def test_a_page_never_parts_a_call_from_its_result(store, get):
    session = store.create("s")
    for n in range(4):
        session.assistant([call(f"{n}.{each}") for each in range(5)])
        for each in range(5):
            session.append("tool/result", {"callId": f"{n}.{each}", "content": "done"})
            if each == 2:
                session.append("context/message", {"content": "meanwhile", "source": {"kind": "hook"}})
    for seq in range(session.seq):
        messages = get("page", around=seq, messages=2)["messages"]
        blocks = [block for message in messages for block in message["content"]]
        asked = {block["id"] for block in blocks if block["type"] == "tool-call"}
        assert asked <= {block.get("toolCallId") for block in blocks}
        assert seq in seqs(messages)
    assert [message["kind"] for message in get("page", messages=1, styled=True)["messages"]][:1] == ["context"]
    assert get("page", messages=4, styled=True)["messages"][0]["kind"] == "reply"


def test_a_branch_is_switched_only_by_a_grant_and_not_while_the_session_is_open(url):
    with turnlog.open(url) as store:
        session = store.create("s", labels={"user": "ann"})
        first = answer(session, "Where?", "Lisbon.")
        session.rewind(before=first)
        hidden = session.append("context/message", {"content": "secret", "source": {"kind": "hook"}}).seq
        session.rewind(before=first)
        second = answer(session, None, "Oslo.")
        ann, granted = (client_for(store, labels={"user": "ann"}, actions=each) for each in (None, ["switch"]))

        def switch(client, seq):
            return client.post(f"{SESSION}/switch", json={"seq": seq})

        assert (switch(ann, first).status_code, switch(granted, first).status_code) == (403, 409)
        session.close()
        assert [switch(granted, seq).status_code for seq in (hidden, 0, 999)] == [400] * 3
        assert [switch(granted, first).json()["switched"] for _ in range(2)] == [True, False]
        branches = ann.get(f"{SESSION}/branches", params={"seq": second}).json()["branches"]
        assert [(each["message"]["seq"], each["current"]) for each in branches] == [(first, True), (second, False)]
        assert ann.get(f"{SESSION}/page?styled=true").json()["display"][str(first)]["versions"] == [first, second]
        assert store.read("s").derive_messages()[-1].text == "Lisbon."


@pytest.mark.parametrize("name", PROVIDERS)
def test_the_request_of_each_step_is_the_one_that_was_built(store, get, name):
    session, built = store.create("s"), {}
    play_turn(session)
    assert get("request", seq=store.page("s").messages[-1].seq)["request"] is None
    faulty = session.assistant([turnlog.ToolCall("bad id!", "a tool?", "{}")]).seq
    session.append("tool/result", {"callId": "bad id!", "content": "done"})
    stray = session.append("tool/result", {"callId": "nobody's", "content": "stray"}).seq
    with session.turn("Go on.") as turn:
        with suppress(TimeoutError), turn.step():
            request = PROVIDERS[name].request(session, model="m", system="Be brief.")
            raise TimeoutError
        built[session.last_seq] = request
        with turn.step() as step:
            request = PROVIDERS[name].request(session, model="n", keep_messages=1)
            step.text_delta("Hm")
            session.append("context/message", {"content": "too late", "source": {"kind": "hook"}})
            built[step.reply().message.seq] = request

    failed, replied = (get("request", seq=seq) for seq in built)
    assert [failed["request"], replied["request"]] == list(built.values())
    corrected = {each["what"].partition(",")[0]: each["seqs"] for each in failed["corrections"]}
    assert corrected["a call was given another id"] == corrected["a tool's name was changed"] == [faulty]
    assert corrected["a result was left out"] == [stray]
    assert [each["what"] for each in replied["corrections"]] == ["a message was left out to fit the budget"]


def test_a_sub_agent_is_found_by_its_key_its_id_or_its_prompt(store, get):
    asks = [turnlog.ToolCall(id, "task", f'{{"prompt": "Do {id}."}}') for id in "abcd"]
    asks.append(turnlog.ToolCall("e", "workflow", '{"script": "agent(`Compare all the hotels in Lisbon.`); Do c."}'))
    with store.create("s").turn("go") as turn, turn.step() as step:
        seq = step.reply(content=["On it.", *asks]).message.seq
        with step.tool("b") as run:
            store.create("named-in-the-result", parent="s").close()
            run.result("started named-in-the-result")
        with store.create("by-prompt", parent="s") as child:
            child.user("Do c.")
        with store.create("by-script", parent="s") as child:
            child.user("Compare all the hotels in Lisbon.")
        store.fork("s").close()
        with step.tool("a") as run, run.child("by-key"):
            blocks = get("page", styled=True)["display"][str(seq)]["blocks"]
    found = [block.get("subAgents") for block in blocks[1:]]
    assert found == [["by-key"], ["named-in-the-result"], ["by-prompt"], None, ["by-script"]]
