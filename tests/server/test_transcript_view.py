"""Reading a transcript in a browser. The tests share one store and one server, and each has a session of its own."""

import json
from contextlib import suppress
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

import turnlog
from tests.server.test_display import PATCH
from tests.server.test_transcript import answer
from tests.support.requests import png
from tests.support.server import hosting
from tests.support.sessions import call, play_turn
from turnlog.providers import anthropic
from turnlog.server import Access, create_app

FAMILY = "👨‍👩‍👧‍👦"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with turnlog.open(tmp_path_factory.mktemp("transcripts") / "store.db") as store:
        yield store


@pytest.fixture(scope="module")
def served(store):
    def authorize(request):
        return Access(labels={"user": request.cookies["user"]} if "user" in request.cookies else {})

    with hosting(create_app(store, authorize=authorize)) as url:
        yield url


@pytest.fixture
def visit(served, page):
    return lambda **route: page.goto(f"{served}/#{urlencode(route)}")


def fork_from(page, store, message):
    """Fork from a message of the page, and return the fork."""
    before = page.url
    message.get_by_label("Fork from this message").click()
    page.get_by_role("dialog").get_by_role("button", name="Fork").click()
    expect(page).not_to_have_url(before)
    return store.read(page.url.partition("id=")[2])


def test_a_fork_has_the_results_on_its_card_and_ends_a_finished_turn_as_finished(store, page, visit):
    play_turn(store.create("forked"))
    visit(id="forked")
    fork = fork_from(page, store, page.locator(".message:has(.tool)"))
    assert fork.derive_messages()[-1].tool_results[0].content[0].text == "result"
    expect(page.locator(".notice")).to_contain_text("Forked mid-turn")
    visit(id="forked")
    fork = fork_from(page, store, page.locator(".message", has_text="answer"))
    assert fork.events[-1].data["reason"] == {"kind": "completed"}


def test_calls_are_shown_as_commands_and_diffs_and_a_hit_is_unfolded(store, page, visit):
    calls = [
        turnlog.ToolCall("a", "shell", json.dumps({"command": ["apply_patch", PATCH]})),
        turnlog.ToolCall("b", "bash", json.dumps({"command": "make test"})),
        turnlog.ToolCall("c", "long_" * 40, json.dumps({"say": "x" * 195 + FAMILY})),
    ]
    session = store.create("tools")
    session.assistant(calls)
    output = "\x1b[31mFAILED\x1b[0m\n" + "line\n" * 6000 + "the Néedles"
    hit = session.append("tool/result", {"callId": "b", "content": output}).seq
    session.append("tool/result", {"callId": "c", "content": "No.", "isError": True})
    session.append("app/big", {"id": 2**53 + 1})
    page.set_viewport_size({"width": 420, "height": 800})
    visit(id="tools", seq=hit, q="needle")

    expect(page.locator(".rows mark")).to_have_text("Néedles")
    expect(page.locator(".rows mark")).to_be_in_viewport()
    patch, command, long = page.locator(".tool").all()
    expect(command.locator(".command-section")).to_have_text("make test")
    expect(command.locator(".is-red")).to_have_text("FAILED")
    expect(patch.locator("summary")).to_have_text("shella.go+1−1")
    patch.locator("summary").click()
    expect(patch.locator(".is-added")).to_have_text("+\treturn 2")
    patch.get_by_role("button", name="Raw").click()
    expect(patch.locator("pre")).to_have_text(calls[0].arguments)
    expect(long.locator(".peek")).to_have_text("x" * 195)
    card, badge = long.bounding_box(), long.locator(".badge").bounding_box()
    assert badge["x"] + badge["width"] < card["x"] + card["width"]
    page.get_by_role("link", name="Events").click()
    expect(page.locator(".event").last).to_contain_text('{"id":9007199254740993}')


def test_failures_and_edits_say_what_happened(store, page, visit):
    step, failure = {"turn": 1, "step": 1}, {"kind": "error", "error": {"message": "Out of credit."}}
    compaction = {"type": "native", "providerData": {"openai-responses": {"type": "compaction"}}}
    events = [
        (0, "turn/start", {"turn": 1}),
        (0, "step/start", step),
        (5000, "step/end", step | {"error": "Overloaded"}),
        (5000, "step/start", step),
        (5500, "assistant/message", {"content": [compaction]}),
        (5500, "step/end", step),
        (5500, "turn/end", {"turn": 1, "reason": failure}),
    ]
    seed = [{"seq": n, "time": time, "type": type, "data": data} for n, (time, type, data) in enumerate(events)]
    session = store.create("edits", seed=seed)
    session.exclude(session.user(["Look:", png()]).seq, block=1)
    kept = session.user("kept").seq
    session.replace(4, 8, [{"role": "user", "content": "first"}], data={"reason": "compaction"})
    session.compact(session.plan_compaction(keep_tokens=0), "second")
    visit(id="edits")

    expect(page.locator(".notice .line")).to_contain_text(
        [
            "The call to the model failed after 5.0 s. Overloaded",
            "The provider summarised the conversation",
            "Out of credit.",
            "no longer sees an image in #7",
            "no longer sees #4, or what follows it up to the message edited at #8",
            f"no longer sees the summary from #10, or what follows it up to #{kept}",
        ]
    )
    expect(page.locator(".totals")).to_contain_text("5.5 sModel time")
    expect(page.locator(".turn-bar .failed")).to_have_count(1)


def test_the_total_of_turns_has_those_with_no_finished_step(store, page, visit):
    session = store.create("s")
    with session.turn("Never mind."):
        pass
    with session.turn("Go on.") as turn, turn.step():
        visit(id="s")
        expect(page.locator(".totals")).to_contain_text("2Turns")


def test_versions_can_be_switched_and_a_reply_shows_its_sources_and_its_request(store, page, visit, served):
    cited = {"anthropic": {"citations": [{"url": "https://oslo.example/", "title": "Visit Oslo"}]}}
    with store.create("versions", labels={"user": "ann"}) as session:
        first = answer(session, "Where?", "Lisbon.")
        session.rewind(before=first)
        session.append("tool/result", {"callId": "nobody's", "content": "stray"})
        with session.turn() as turn, turn.step() as step:
            sent = anthropic.request(session, model="claude-test")
            step.reply(content=[turnlog.Text("Oslo.", cited)])
        session.rewind(before=first)
        answer(session, None, "Rome.")
    visit(id="versions")

    expect(page.locator(".versions")).to_have_text("2 of 2")
    page.get_by_label("Switch to the previous version").click()
    expect(page.locator(".markdown")).to_have_text(["Lisbon."])
    expect(page.locator(".versions")).to_have_text("1 of 2")
    assert store.read("versions").derive_messages()[-1].text == "Lisbon."

    page.get_by_label("Show rewound").check()
    oslo = page.locator(".rewound", has_text="Oslo.")
    oslo.get_by_text("1 source").click()
    expect(oslo.get_by_role("link", name="Visit Oslo")).to_have_attribute("href", "https://oslo.example/")
    oslo.get_by_role("button", name="Request").click()
    expect(page.locator(".request li")).to_contain_text(["A result was left out, as it answers no call."])
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert json.loads(download.value.path().read_text()) == sent

    page.context.add_cookies([{"name": "user", "value": "ann", "url": served}])
    page.reload()
    page.get_by_label("Show the next version").click()
    expect(page.locator(".linked.rewound .markdown")).to_have_text("Rome.")
    expect(page.get_by_role("button", name="Request")).to_have_count(0)
    assert store.read("versions").derive_messages()[-1].text == "Lisbon."


def test_a_call_that_ran_with_other_arguments_or_ran_again_says_so(store, page, visit):
    with store.create("again") as session, session.turn("go") as turn, turn.step() as step:
        step.defer(step.reply(content=[call("a", "refund")]).tool_calls[0])
    store.decide("again", store.approvals()[0].key, approve=True, arguments='{"amount": 5}')
    with store.resume("again") as session:
        with suppress(KeyboardInterrupt), session.turn() as turn, turn.tool("a"):
            raise KeyboardInterrupt
        with session.turn() as turn, turn.tool(session.unknown_calls[0]) as run:
            run.result("Refunded.")
    visit(id="again")
    first, second = page.locator(".tool").first, page.locator(".tool").nth(1)
    expect(first.locator(".badge")).to_have_text(["Ran with changes", "Outcome unknown"])
    second.locator("summary", has_text="refund").click()
    expect(second.locator("pre:visible")).to_contain_text(['{"amount": 5}', "Refunded."])


def test_a_sub_agent_opens_from_its_call_while_it_runs(store, page, visit):
    with store.create("parent").turn("go") as turn, turn.step() as step:
        (asked,) = step.reply(content=[call("a")]).tool_calls
        with step.tool(asked) as run:
            visit(id="parent")
            expect(page.locator(".tool")).to_contain_text("No result yet")
            with run.child() as child:
                child.user("Research it.")
                page.get_by_role("link", name="Open the sub-agent").click()
                expect(page.locator(".said")).to_have_text("Research it.")


def test_the_reader_keeps_their_place_and_can_jump_to_the_start(store, page, visit):
    session = store.create("long")
    for n in range(125):
        session.user(f"number{n}")
    session.rewind(before=80)
    for n in range(80):
        session.user(f"again{n}")
    visit(id="long", seq=78)
    here = page.locator("#seq-78")
    expect(here).to_be_in_viewport()
    expect(page.locator("#seq-81")).to_have_count(0)

    page.keyboard.press("s")
    expect(page.get_by_text("number0", exact=True).last).to_be_in_viewport()
    page.keyboard.press("e")
    expect(page.get_by_text("again79")).to_be_in_viewport()
    here = page.get_by_text("again50")
    here.evaluate("row => row.scrollIntoView({ block: 'center' })")
    expect(page.get_by_role("button", name="Latest")).to_be_visible()
    top = pytest.approx(here.bounding_box()["y"], abs=2)

    session.rewind(before=session.seq - 3)
    expect(page.get_by_text("again79")).to_have_count(0)
    assert here.bounding_box()["y"] == top
    page.get_by_label("Show rewound").check()
    expect(page.locator(".rewound")).to_have_count(3)
    assert here.bounding_box()["y"] == top
    with session.together():
        for n in range(220):
            session.user(f"burst{n}")
    expect(page.get_by_role("button", name="Load later")).to_be_visible()
    assert here.bounding_box()["y"] == top
    page.get_by_role("button", name="Latest").click()
    expect(page.get_by_text("burst219")).to_be_in_viewport()

    page.keyboard.press("3")
    expect(page.locator(".event").last).to_contain_text("burst219")
    page.keyboard.press("s")
    expect(page.locator(".event").first).to_contain_text("number0")
    page.keyboard.press("e")
    expect(page.locator(".event").last).to_contain_text("burst219")
