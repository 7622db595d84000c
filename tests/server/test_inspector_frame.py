"""What surrounds the inspector's transcript, in a browser: the list, the composer, work, usage and the connection."""

import json
import re
import time
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

import turnlog
from tests.support import clients
from tests.support.model_server import Answer, ModelServer
from tests.support.server import TOKEN, hosting, serving
from tests.support.sessions import play_turn
from turnlog.providers import openai_chat
from turnlog.server import Access, create_app, finding
from turnlog.sessions.work import submitted_turn


@pytest.fixture(scope="module")
def server():
    """One server for all these tests. It serves the `app` that the running test gives it."""
    site = SimpleNamespace()

    async def app(scope, receive, send):
        if scope["type"] == "http":
            await site.app(scope, receive, send)

    with hosting(app) as site.url:
        yield site


@pytest.fixture
def site(server, store):
    server.access, server.app = Access(), create_app(store, authorize=lambda request: server.access)
    return server


@pytest.fixture
def visit(site, page):
    yield lambda **route: page.goto(f"{site.url}/#{urlencode(route)}")
    page.close()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def test_steering_and_stopping_during_a_providers_stream_on_postgresql(postgres_url, site, page, visit):
    box, pending, status = page.get_by_label("Steering"), page.locator(".pending"), page.locator(".top .status")
    model = ModelServer(Answer("word " * 50))
    with turnlog.open(postgres_url) as store, store.create("s") as session, model:
        site.app = create_app(store, authorize=lambda request: Access())
        with suppress(turnlog.TurnCancelled), session.turn("Write at length.") as turn, turn.step() as step:
            request = openai_chat.request(session, model="m")
            deltas = iter(openai_chat.stream(step, clients.send(model.url, "openai-chat", request, stream=True)))
            next(deltas)
            visit(id="s")
            expect(page.locator(".streaming")).to_contain_text("word")

            box.fill("  ")
            box.press("Enter")
            box.fill("shorter")
            button(page, "Send").dblclick()
            expect(pending).to_have_text([re.compile("Waiting.*shorter")])
            box.fill("never mind")
            box.press("Enter")
            button(pending.filter(has_text="never mind"), "Withdraw").click()
            expect(pending).to_have_count(1)

            box.fill("a draft")
            button(page, "Stop").click()
            expect(status).to_have_text("stopping")
            box.focus()
            for _ in deltas:
                session.flush()
        expect(status).to_have_text("idle")
        expect(pending).to_have_text([re.compile("Not delivered.*shorter")])

        expect(page.locator(".composer .note")).to_contain_text("The turn has ended")
        page.keyboard.type(", for r\n")
        expect(box).to_have_value("a draft, for r")
        expect(page.get_by_role("dialog")).to_have_count(0)

        play_turn(session, "Something else.")
        assert [message for message in session.derive_messages() if message.kind == "steering"] == []
        assert [(row.text, row.status) for row in store.inbox("s")] == [("shorter", "undelivered")]
        button(pending, "Edit").click()
        expect(box).to_have_value("a draft, for r\nshorter")
        button(page, "Submit as a prompt").click()
        expect(pending).to_have_text([re.compile("Queued.*a draft")])
        page.close()


def test_the_box_outlives_the_turn_for_a_caller_who_can_only_steer(store, site, page, visit):
    site.access = Access(labels={"user": "ann"})
    box = page.get_by_label("Steering")
    with store.create("s", labels={"user": "ann"}) as session, session.turn("go"):
        session.flush()
        visit(id="s")
        box.fill("left")
        box.press("Enter")
        expect(page.locator(".pending")).to_contain_text("even in a later turn")
        expect(page.locator(".pending button")).to_have_count(0)
    expect(box).to_have_attribute("placeholder", "The turn has ended.")
    page.keyboard.type("rf\n")
    expect(box).to_have_value("rf")
    for hidden in ("Usage", "Model's history"):
        expect(page.get_by_role("link", name=hidden)).to_have_count(0)


def test_steering_a_turn_of_the_first_release_does_not_lock_it_out_and_its_killed_session_is_renamed(
    old_release, path, page, visit
):
    with old_release:
        old_release.run(f"session = turnlog.open({str(path)!r}).create('s'); turn = session.turn('go').__enter__()")
        old_release.run("session.flush()")
        visit(id="s")
        page.get_by_label("Steering").fill("left")
        page.keyboard.press("Enter")
        expect(page.locator(".pending")).to_contain_text("even in a later turn")
        old_release.run("step = turn.step().__enter__(); session.flush()")
        expect(page.locator(".message.steering")).to_contain_text("left")
    expect(page.locator(".top .status")).to_have_text("interrupted")
    page.get_by_label("Rename (r)").click()
    page.keyboard.type("Killed\n")
    for title in ("h1", ".row > b"):
        expect(page.locator(title)).to_have_text("Killed")


def test_a_prompt_is_submitted_and_its_calls_are_approved_edited_and_refused(store, page, visit):
    arguments, ran = '{"to":"\u202eann","order":9007199254740993}', {}

    def agent(turn):
        for call in turn.session.approved_calls:
            with turn.tool(call) as run:
                ran[call.name] = call.arguments
                run.result("Done.")
        if not turn.suspended:
            with turn.step() as step:
                calls = [] if ran else [turnlog.ToolCall(name, name, arguments) for name in ("pay", "amend", "wipe")]
                for call in step.reply(content=calls or "All settled.").tool_calls:
                    step.defer(call, note="Check it.")

    visit()
    page.get_by_label("Start a session").click()
    page.get_by_label("Labels").fill("team = customer care")
    page.get_by_label("Prompt").fill("Refund me.")
    page.keyboard.press("Enter")
    expect(page.locator(".pending")).to_contain_text("Queued")
    (row,) = store.list(labels={"team": "customer care"})
    turnlog.Worker(store, agent).run_one(row.id)
    expect(page.locator(".tray .approval")).to_have_count(3)

    page.get_by_role("link", name="Work 3").click()
    cards, dialog = page.locator(".page .approval"), page.get_by_role("dialog")
    expect(cards.first.locator("a")).to_have_text("Refund me.")
    expect(cards.first.locator("pre")).to_have_text('{ "to": "\\u202eann", "order": 9007199254740993 }')
    button(cards.first, "Approve").dblclick()
    button(cards.nth(1), "Edit").click()
    edited = page.get_by_label("Arguments").input_value().replace("ann", "bob")
    page.get_by_label("Arguments").fill(edited[:-1])
    button(dialog, "Approve").click()
    expect(dialog).to_contain_text("must be JSON")
    page.get_by_label("Arguments").fill(edited)
    button(dialog, "Approve").click()
    button(cards.nth(2), "Refuse").click()
    page.get_by_label("Reason").fill("Too risky.")
    page.keyboard.press("Enter")
    expect(cards.locator("footer")).to_have_text(["Approved", "Approved with changes", "Refused"])

    turnlog.Worker(store, agent).run_one(row.id)
    assert ran["pay"] == arguments
    assert json.loads(ran["amend"]) == {"to": "\u202ebob", "order": 9007199254740993}
    assert "wipe" not in ran
    assert "Too risky." in repr(store.read(row.id).derive_messages())


def test_queued_retrying_and_failed_work_is_shown_and_can_be_tried_again(store, page, visit, monkeypatch):
    def fail(turn):
        raise ValueError("no such order")

    monkeypatch.setattr(submitted_turn, "backoff", lambda tries: 3600)
    for id, attempts in (("failed", 1), ("retrying", 2)):
        submitted = store.submit(id, f"The {id} one.", data={"order": 1})
        with turnlog.Worker(store, fail, attempts=attempts):
            while not store.read(id).seq or store.read(id).status == "running":
                store.outcome(submitted, wait=0.02)
    store.submit("queued", "The queued one.", queue="billing")
    visit(page="work")
    rows = ["Failed.*failed one.*no such order", "Retrying.*retrying one.*1 attempt.*due at", "Queued.*queued one"]
    expect(page.locator(".job")).to_have_text([re.compile(row) for row in rows])

    page.locator(".job").first.click()
    button(page, "Try again").click()
    page.get_by_label("Data, as JSON").fill('{"order": 9007199254740993}')
    button(page.get_by_role("dialog"), "Submit").click()
    expect(page.locator(".pending")).to_have_text([re.compile("Queued")])
    given = []
    turnlog.Worker(store, lambda turn: given.append(turn.data)).run_one("failed")
    assert given == [{"order": 9007199254740993}]

    visit(id="retrying")
    expect(page.locator(".pending")).to_have_text([re.compile("Retrying")])
    button(page, "Stop").click()
    expect(page.locator(".pending")).to_have_count(0)

    visit(id="queued")
    expect(page.get_by_label("Queue", exact=True)).to_be_visible()
    page.get_by_label("Prompt").fill("And another.")
    page.keyboard.press("Enter")
    expect(page.locator(".toast")).to_contain_text("Name the queue")
    assert len(store.inbox("queued")) == 1


def test_old_sessions_are_found_and_the_list_and_the_hits_page_and_obey_the_filters(store, page, visit, monkeypatch):
    monkeypatch.setattr(finding, "MOST_WALKED", 20)
    monkeypatch.setattr(finding, "_BATCH", 20)
    with store.create("s1", labels={"team": "customer care"}) as session:
        session.user("Zürich customs parcel")
    for n in range(10, 70):
        with store.create(f"s{n}") as session:
            session.user(f"parcel number {n}")
    visit(id="s1")
    titles, box, hits = page.locator(".sessions .row > b"), page.get_by_label("Filter or search"), page.locator(".hit")
    expect(titles).to_have_count(50)
    titles.last.scroll_into_view_if_needed()
    expect(titles).to_have_count(61)

    for typed in ("zuri", 'label:team="customer care"'):
        box.fill("number 69")
        expect(titles).to_have_text(["parcel number 69"])
        box.fill(typed)
        expect(titles).to_have_text(["Zürich customs parcel"])
    box.fill("s1")
    expect(titles).to_have_count(11)
    expect(titles.first).to_have_text("Zürich customs parcel")

    box.fill("parc")
    box.press("Enter")
    for count in (30, 60):
        expect(hits).to_have_count(count)
        button(page, "More messages").click()
    expect(hits).to_have_count(61)
    page.get_by_label("Status").select_option("running")
    expect(page.locator(".hits")).to_contain_text("No message matches.")
    page.get_by_label("Status").select_option("")

    page.get_by_label("Add a tag").click()
    page.get_by_label("Tag", exact=True).fill('say "hi"')
    page.keyboard.press("Enter")
    button(page, 'say "hi"').click()
    expect(titles).to_have_text(["Zürich customs parcel"])
    box.focus()
    page.keyboard.press("End")
    page.keyboard.type(" parc\n")
    expect(hits).to_have_count(1)
    hits.click()
    expect(page.locator(".linked")).to_contain_text("customs parcel")
    page.get_by_label('Remove the tag say "hi"').click()
    expect(titles).to_have_count(0)


def test_ten_windows_all_follow_and_can_act(store, site, page, visit):
    windows = [page, *(page.context.new_page() for _ in range(9))]
    with ExitStack() as stack:
        steps = []
        for n, window in enumerate(windows):
            session = stack.enter_context(store.create(f"s{n}"))
            steps.append(stack.enter_context(stack.enter_context(session.turn("go")).step()))
            window.set_viewport_size({"width": 400, "height": 400})
            window.goto(f"{site.url}/#id=s{n}")
            expect(window.locator(".connection")).to_have_text("Live", timeout=30_000)
        assert {window.evaluate("document.visibilityState") for window in windows} == {"visible"}
        for n, step in enumerate(steps):
            step.text_delta(f"reply {n}")
        for n, window in enumerate(windows):
            expect(window.locator(".streaming")).to_contain_text(f"reply {n}", timeout=30_000)
        page.get_by_label("Steering").fill("left")
        page.keyboard.press("Enter")
        expect(page.locator(".pending")).to_contain_text("left")
        for window in windows[1:]:
            window.close()


def test_usage_is_charted_by_day_model_and_label(store, page, visit, monkeypatch):
    yesterday = time.time_ns() - 24 * 3600 * 10**9
    for model, team, tokens in (("gpt-4o", "a b", 2_000_000), ("own", "c", 3_000_000)):
        with store.create(labels={"team": team}) as session:
            session.record_usage(turnlog.Usage(tokens, 0), model=model)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: yesterday)
        with store.create(labels={"team": "c"}) as session:
            session.record_usage(turnlog.Usage(1_000_000, 0), model="own")
    visit(page="usage", range=7)
    bars, names = page.locator(".bar[tabindex]"), page.locator("tbody th")
    expect(names).to_have_text(["own", "gpt-4o"])
    expect(page.locator(".bar")).to_have_count(7)
    assert [bar.get_attribute("aria-label").split(": ")[1] for bar in bars.all()] == ["1M", "5M"]
    expect(page.locator(".notes")).to_contain_text("no list price: own")

    page.get_by_label("Measure").select_option("dollars")
    expect(names).to_have_text(["gpt-4o", "own"])
    page.get_by_label("Grouping").select_option("label:team")
    expect(names).to_have_text(["a b", "c"])
    bars.hover()
    expect(page.locator(".tip")).to_contain_text("a b$5.00")

    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: 10**15)
        with store.create() as session:
            session.record_usage(turnlog.Usage(400_000, 0), model="gpt-4o")
    page.get_by_label("Period").select_option("all")
    expect(page.locator(".bar")).to_have_count(3)
    expect(bars.first).to_have_attribute("aria-label", "Earlier: $1.00")


def test_the_page_says_when_it_is_read_only_cut_off_or_signed_out(store, site, page, visit):
    with store.create("s") as session:
        play_turn(session)
        visit(id="s")
        page.get_by_label("Delete").click()
        button(page.get_by_role("dialog"), "Delete").click()
        expect(page.get_by_role("dialog").get_by_role("alert")).to_have_text(
            re.compile(r"^The session is in use\. Stop")
        )
        page.keyboard.press("Escape")

    site.access = Access(read_only=True)
    expect(page.get_by_text("Read-only")).to_be_visible()
    expect(page.locator(".actions button:visible, .composer:visible")).to_have_count(0)
    page.context.set_offline(True)
    expect(page.locator(".cut-off")).to_contain_text("cannot be reached")
    site.access = None
    page.context.set_offline(False)
    expect(page.locator("h1")).to_have_text("Sign in")
    assert "turnlog serve" not in page.content() + page.request.get(f"{site.url}/api/sessions").text()


def test_sign_in_takes_a_pasted_link_and_leaves_no_token_in_the_address_bar(store, path, page):
    store.create("s").close()
    with serving(path) as server:
        for pasted in (f" {server['url']}?token={TOKEN} ", f"{TOKEN} "):
            page.context.clear_cookies()
            page.goto(f"{server['url']}?token=stale#id=s")
            expect(page.get_by_text("That token is not this server's")).to_be_visible()
            assert page.url == f"{server['url']}#id=s"
            page.get_by_label("Token").fill(pasted)
            page.keyboard.press("Enter")
            expect(page.get_by_text("No messages yet.")).to_be_visible()
            assert page.url == f"{server['url']}#id=s"


def test_in_a_narrow_window_the_panels_get_out_of_the_way_and_the_slider_keeps_its_width(store, page, visit):
    with store.create("s") as session:
        play_turn(session)
        play_turn(session)
    page.set_viewport_size({"width": 400, "height": 700})
    visit(id="s")
    sidebar, details, slider = page.locator(".sidebar"), page.locator(".details"), page.get_by_label("As of event")
    button(page, "Sessions").click()
    sidebar.locator(".row").click()
    expect(sidebar).to_be_hidden()
    for opener, panel, beside in (("Sessions", sidebar, 390), ("Details (d)", details, 10)):
        button(page, opener).click()
        expect(panel).to_be_visible()
        page.mouse.click(beside, 400)
        expect(panel).to_be_hidden()

    width = slider.bounding_box()["width"]
    slider.fill("1")
    expect(button(page, "Back to now")).to_be_visible()
    assert slider.bounding_box()["width"] == width
    assert page.evaluate("document.querySelector('main').scrollWidth") == 400
