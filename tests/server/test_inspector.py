import re
from contextlib import suppress
from urllib.parse import urlencode, urlsplit

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect

import turnlog
from tests.support.markup import MARKUP, assert_markup_stayed_text, fill_with_markup
from tests.support.server import TOKEN, hosting, serving, writer
from tests.support.sessions import call, play_turn
from turnlog.server import Access, create_app


@pytest.fixture
def visit(store, page):
    """Opens a route of the inspector, which is mounted under a prefix."""
    service = FastAPI()
    service.mount("/tools/log", create_app(store, authorize=lambda request: Access()))
    with hosting(service) as url:
        yield lambda **route: page.goto(f"{url}/tools/log/#{urlencode(route)}")
        page.close()


def test_sign_in_list_stream_from_another_process_reconnect_and_fork(store, path, page):
    prompts = page.locator(".user .said")
    with writer(path, "live") as run:
        with serving(path) as server:
            page.goto(server["url"])
            page.get_by_label("Token").fill(TOKEN)
            page.keyboard.press("Enter")
            expect(page.get_by_text("No messages yet.")).to_be_visible()
            assert TOKEN not in page.url

            run("turn = session.turn('Say hello').__enter__(); step = turn.step().__enter__(); step.text_delta('Hel')")
            expect(page.locator(".streaming .markdown")).to_have_text("Hel")
            run("step.text_delta('lo, **wor')")
            expect(page.locator(".streaming .markdown")).to_have_text("Hello, **wor")
            expect(page.locator(".row")).to_contain_text(re.compile("Say hello.*running"))

        expect(page.locator(".connection")).to_have_text("Reconnecting")
        run("step.text_delta('ld**')")
        with serving(path, port=urlsplit(server["url"]).port):
            expect(page.locator(".streaming .markdown")).to_have_text("Hello, world")
            run(
                "step.reply(turnlog.Usage(1000, 200)); step.__exit__(None, None, None); turn.__exit__(None, None, None)"
            )
            run("session.user('And again')")
            expect(prompts).to_have_text(["Say hello", "And again"])
            expect(page.locator(".markdown")).to_have_text(["Hello, world"])
            expect(page.locator(".row")).to_contain_text("1.2K tokens")

            page.locator(".message.assistant").get_by_label("Fork from this message").click()
            page.get_by_role("dialog").get_by_role("button", name="Fork").click()
            expect(prompts).to_have_text(["Say hello"])
            expect(page.locator(".row")).to_have_count(2)
            page.locator(".lineage a").click()
            expect(prompts).to_have_text(["Say hello", "And again"])
    assert [row.header.parent_session for row in store.list()] == ["live", None]


def test_markup_stays_text_in_every_view_and_nothing_is_loaded_from_elsewhere(store, page, visit):
    fill_with_markup(store)
    asked = set()
    page.on("request", lambda request: asked.add(request.url.partition("/tools/log/")[0]))
    visit(id=MARKUP)

    expect(page.locator(".picture")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".user .said")).to_have_text(MARKUP)
    expect(page.get_by_role("link", name="fine")).to_have_attribute("href", "https://example.com/a")
    page.get_by_label("Filter or search").fill("onerror")
    page.keyboard.press("Enter")
    expect(page.locator(".hit mark").first).to_have_text("onerror")
    assert_markup_stayed_text(page)
    for name, row in (("Model's history", ".entry"), ("Events", ".event")):
        page.get_by_role("link", name=name).click()
        expect(page.locator(row).first).to_be_attached()
        assert_markup_stayed_text(page)
    assert len(asked) == 1


def test_interruptions_repairs_approvals_and_edits_are_marked_and_each_view_shows_its_own(store, path, page, visit):
    prompts = turnlog.Projection("prompts", state=int, version=1, initial=0, view=turnlog.View(int, lambda n: n))
    prompts.on("user/message")(lambda count, event: count + 1)
    store.projections.register(prompts)
    with writer(path, "s") as run:
        run("step = session.turn('first').__enter__().step().__enter__()")
        run("step.reply(content=[turnlog.ToolCall(id, id, '{}') for id in 'ab']); step.tool('a').__enter__()")
    session = store.resume("s")
    with pytest.raises(KeyboardInterrupt), session.turn("second") as turn, turn.step() as step:  # noqa: PT012
        step.text_delta("half an ans")
        raise KeyboardInterrupt
    session.rewind(before=session.user("never mind").seq)
    session.compact(session.plan_compaction(keep_tokens=0), "the summary")
    with session.turn("third") as turn, turn.step() as step:
        step.defer(step.reply(content=[turnlog.Reasoning("careful"), call("c", "deploy")]).tool_calls[0])
    visit(id="s")

    badges = ["Outcome unknown", "Never started", "Interrupted", "Waiting for approval"]
    expect(page.locator(".transcript .badge")).to_have_text(badges)
    notices = ["Interrupted and repaired", "Stopped", "Rewound", "Compacted", "Suspended"]
    expect(page.locator(".notice .line b")).to_have_text(notices)
    expect(page.locator(".reasoning")).to_have_js_property("open", False)
    expect(page.locator(".projection").first).to_have_text("prompts4")
    expect(page.locator(".turn-bar")).to_have_count(3)
    expect(page.locator(".plot .edit")).to_have_count(2)
    with session.turn() as turn, turn.tool("c") as tool:
        tool.result("deployed")
    expect(page.locator(".tool").last).to_contain_text("deployed")

    page.get_by_label("Show rewound").check()
    expect(page.locator(".rewound .said")).to_have_text("never mind")
    page.keyboard.press("2")
    expect(page.locator(".entry.user > .plain")).to_have_text(["the summary", "third"])
    page.keyboard.press("3")
    expect(page.locator(".event")).to_have_count(session.seq - 1)
    page.get_by_label("Show chunks").check()
    session.append("app/last", {})
    expect(page.locator(".event")).to_have_count(session.seq)

    page.keyboard.press("1")
    page.get_by_label("As of event").fill("1")
    expect(page.locator(".message")).to_have_count(1)
    expect(page.locator(".projection").first).to_have_text("prompts1")
    page.get_by_role("button", name="Back to now").click()
    expect(page.locator(".projection").first).to_have_text("prompts4")


def test_a_long_session_loads_on_scroll_and_a_search_hit_or_a_link_leads_to_its_message(store, page, visit):
    session, said = store.create("s"), page.locator(".said")
    for n in range(300):
        session.user(f"number{n}")
    visit(id="s")

    expect(said).to_have_count(50)
    expect(said.last).to_be_in_viewport()
    page.locator(".scroller").evaluate("box => box.scrollTop = 0")
    expect(said).to_have_count(100)
    expect(page.get_by_text("number250")).to_be_in_viewport()

    page.keyboard.press("/")
    page.keyboard.type("number120\n")
    page.locator(".hit").click()
    expect(page.locator(".linked .said")).to_have_text("number120")
    page.reload()
    expect(page.locator(".linked")).to_be_in_viewport()
    page.keyboard.press("n")
    expect(page.locator("#seq-121")).to_be_focused()
    while said.last.text_content() != "number299":
        page.locator(".scroller").evaluate("box => box.scrollTop = box.scrollHeight")
    page.keyboard.press("e")

    for n in range(300, 340):
        session.user(f"number{n}")
    expect(said.last).to_have_text("number339")
    numbers = [int(text.removeprefix("number")) for text in said.all_text_contents()]
    assert numbers == list(range(numbers[0], 340))
    session.rewind(before=330)
    expect(said.last).to_have_text("number329")


def test_a_reply_in_flight_can_be_unfolded_and_shows_its_end_however_long(store, page, visit):
    with store.create("s").turn("go") as turn, turn.step() as step:
        step.reasoning_delta("first")
        visit(id="s")
        page.locator(".streaming summary").hover()
        page.mouse.down()
        step.reasoning_delta(" second")
        expect(page.locator(".streaming .peek")).to_have_text("first second")
        page.mouse.up()
        expect(page.locator(".streaming .fold-body")).to_have_text("first second")

        step.text_delta("start " + "word " * 10_000 + "finish")
        expect(page.locator(".streaming")).to_contain_text("word finish")
        page.get_by_role("button", name="earlier characters").click()
        expect(page.locator(".streaming")).to_contain_text("start word")


def test_a_transcript_that_is_watched_for_long_lets_go_of_its_oldest_rows(store, page, visit):
    session, said = store.create("s"), page.locator(".said")
    visit(id="s")
    expect(page.locator(".connection")).to_have_text("Live")
    for stop in range(160, 641, 160):
        for n in range(stop - 160, stop):
            session.user(f"{n}")
        expect(said.last).to_have_text(f"{stop - 1}")
    numbers = list(map(int, said.all_text_contents()))
    assert numbers == list(range(numbers[0], 640))
    assert 300 <= len(numbers) <= 340
    expect(said.last).to_be_in_viewport()


def test_from_the_empty_state_to_filtering_renaming_redacting_and_deleting_by_keyboard(store, page, visit):
    visit()
    expect(page.locator("h1")).to_have_text("No sessions yet")
    with store.create("..", labels={"team": "a"}) as session:
        play_turn(session, "apples", answer="the key is sk-0123456789")
    expect(page.locator("h1")).to_have_text("apples")
    with store.create("b") as session:
        play_turn(session, "pears")

    for typed, titles in (("PEAR", ["pears"]), ("label:team=a", ["apples"]), ("", ["pears", "apples"])):
        page.get_by_label("Filter or search").fill(typed)
        expect(page.locator(".row > b")).to_have_text(titles)
    page.keyboard.press("Escape")
    store.redact("sk-0123456789")
    expect(page.locator(".notice")).to_contain_text("Redacted")
    assert "sk-0123456789" not in page.content()

    page.keyboard.press("k")
    expect(page.locator("h1")).to_have_text("pears")
    page.keyboard.press("r")
    page.keyboard.type("plums\n")
    expect(page.locator("h1")).to_have_text("plums")
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.keyboard.press("t")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.get_by_label("Delete").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.locator(".row > b")).to_have_text(["apples"])
    assert [row.id for row in store.list()] == [".."]


def test_a_running_turn_can_be_steered_and_stopped_and_a_killed_owner_shows(store, path, page, visit):
    with writer(path, "s") as run:
        run("turn = session.turn('go').__enter__()")
        visit(id="s")
        page.get_by_label("Steering").fill("turn left")
        page.keyboard.press("Enter")
        expect(page.locator(".pending")).to_contain_text("Waiting")
        run("step = turn.step().__enter__()")
        expect(page.locator(".message.steering .said")).to_have_text("turn left")
        page.get_by_role("button", name="Stop").click()
        expect(page.locator(".pending")).to_have_count(0)
        expect(page.locator(".top .status")).to_have_text("stopping")
    expect(page.locator(".top .status")).to_have_text("interrupted")


def test_submitted_work_is_shown_at_each_stage(store, visit, page):
    tries = []

    def agent(turn):
        for each in (*turn.session.unknown_calls, *turn.session.approved_calls):
            with turn.tool(each) as run:
                if not tries:
                    tries.append(run.key)
                    raise KeyboardInterrupt  # It leaves the outcome unknown, as a kill would.
                run.result("Refunded at the second try.")
        with turn.step() as step:
            if turn.session.derive_messages()[-1].tool_results:
                step.reply(content="All done.")
            else:
                step.defer(step.reply(content=[call("refund")]).tool_calls[0], note="Check it.")

    status = page.locator(".title .status")
    store.create("s").close()
    visit(id="s")
    expect(status).to_have_text("idle")
    store.submit("s", "Refund me.")
    expect(status).to_have_text("queued")
    expect(page.locator(".row .status")).to_have_text("queued")
    turnlog.Worker(store, agent).run_one("s")
    expect(status).to_have_text("suspended")
    store.decide("s", store.approvals()[0].key, approve=True, arguments='{"amount": 5}', by="sam")
    with suppress(KeyboardInterrupt):
        turnlog.Worker(store, agent).run_one("s")
    turnlog.Worker(store, agent).run_one("s")
    expect(page.get_by_text("All done.", exact=True)).to_be_visible()
    expect(status).to_have_text("idle")
    page.get_by_role("link", name="Model's history").click()
    expect(page.get_by_text("All done.", exact=True)).to_be_visible()
    page.get_by_role("link", name="Events").click()
    expect(page.get_by_text("tool/decided")).to_be_visible()


def test_a_session_that_another_process_owns_shows_its_new_title_at_once(path, visit, page):
    with writer(path, "s"):
        visit(id="s")
        page.get_by_label("Rename (r)").click()
        page.get_by_label("Title").fill("New name")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("New name")
        page.reload()
        expect(page.locator(".connection")).to_have_text("Live")
        assert page.locator("h1").inner_text() == "New name"


@pytest.mark.parametrize(
    ("actions", "offered"), [(["rename", "cancel"], ["Rename (r)", "Stop"]), (["fork", "send"], ["Fork", "Send"])]
)
def test_only_what_the_caller_may_do_is_offered(store, page, actions, offered):
    app = create_app(store, authorize=lambda request: Access(actions=actions))
    with store.create("s") as session, session.turn("go"), hosting(app) as url:
        page.goto(f"{url}/#id=s")
        expect(page.locator(".top .status")).to_have_text("running")
        for name in ("Fork", "Rename (r)", "Delete", "Send", "Stop"):
            expect(page.get_by_role("button", name=name, exact=True)).to_have_count(int(name in offered))
        expect(page.get_by_label("Fork from this message")).to_have_count(int("fork" in actions))
        page.keyboard.press("r" if "fork" in actions else "f")
        expect(page.get_by_role("dialog")).to_have_count(0)
        page.close()


def test_only_a_call_that_asked_for_approval_is_said_to_have(store, page, visit):
    with store.create("s") as session, session.turn("go") as turn, turn.step() as step:
        step.defer(step.reply(content=[call("refund")]).tool_calls[0])
    store.decide("s", store.approvals()[0].key, approve=False)
    with store.resume("s") as session:
        # LangGraph's adapter marks the reply as its own, and the others mark the deferral.
        for id, in_reply, in_deferral in [("ran", {"langgraph": {}}, {}), ("running", {}, {"adapter": True})]:
            session.append("assistant/message", {"content": [call(id)], **in_reply})
            session.append("tool/deferred", {"callId": id, "name": "read", "arguments": "{}", **in_deferral})
        session.append("tool/result", {"callId": "ran", "content": "Done.", "isError": False})
    visit(id="s")
    expect(page.locator(".tool")).to_have_count(3)
    expect(page.locator(".tool .badge")).to_have_text(["Refused", "No result yet"])
