import pytest
from playwright.sync_api import expect

from tests.support.markup import MARKUP, assert_markup_stayed_text, fill_with_markup
from tests.support.sessions import play_turn
from turnlog.server import export_html, standalone


@pytest.fixture
def show(store, page, tmp_path):
    def exported(id, **options):
        file = tmp_path / "export.html"
        file.write_text(export_html(store, id, **options), encoding="utf-8")
        page.goto(file.as_uri())

    return exported


def test_an_export_is_one_file_in_which_markup_stays_text(store, page, show):
    fill_with_markup(store)
    asked = []
    page.on("request", lambda request: asked.append(request.url.partition(":")[0]))
    show(MARKUP)

    assert_markup_stayed_text(page)
    expect(page.locator("img")).to_have_js_property("naturalWidth", 1)
    assert [scheme for scheme in asked if scheme != "data"] == ["file"]


def test_an_export_has_every_page_and_nothing_that_the_reader_is_not_shown(store, page, show, monkeypatch):
    monkeypatch.setattr(standalone, "MOST_ITEMS", 3)
    session = store.create("s", cwd="/private-folder", labels={"user": "private-label"})
    for n in range(4):
        play_turn(session, f"prompt {n}")
    session.rewind(before=session.user("private second thoughts").seq)
    session.assistant([{"type": "reasoning", "text": "hm", "providerData": {"signature": "private"}}])
    show("s")

    expect(page.locator(".said")).to_have_text([f"prompt {n}" for n in range(4)])
    expect(page.locator(".tool .preview")).to_have_text(["result"] * 4)
    page.locator(".tool summary").first.click()
    expect(page.locator(".tool .fields")).to_have_text("patha.txt")
    assert "private" not in page.locator("#session").text_content()
    show("s", at=1)
    expect(page.locator(".said")).to_have_text(["prompt 0"])


def test_markdown_is_rendered(store, page, show):
    cases = {
        "a **b `c`** *d* ~~e~~ _f_": "<p>a <strong>b <code>c</code></strong> <em>d</em> <del>e</del> <em>f</em></p>",
        r"snake_case_name, 2 * 3 * 4, \*not\*": "<p>snake_case_name, 2 * 3 * 4, *not*</p>",
        "# a\r\n> b\r\n\r\n---": "<h3>a</h3><blockquote><p>b</p></blockquote><hr>",
        "2. a\n   - b\n\n3. c": '<ol start="2"><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol>',
        "a\n````md\n```\n*b*": '<p>a</p><pre class="code"><small>md</small><code>```\n*b*</code></pre>',
        "***a*** __b__ <i>&lt;": "<p><em><strong>a</strong></em> <strong>b</strong> &lt;i&gt;&lt;</p>",
        "```py\nif a: 1\n```": (
            '<pre class="code"><small>py</small><code><span class="is-keyword">if</span> a: '
            '<span class="is-number">1</span></code></pre>'
        ),
        "a|b\n-|-:\n`1\\|2`|\\*": (
            '<div class="wide"><table><thead><tr><th>a</th><th style="text-align: right;">b</th></tr></thead>'
            '<tbody><tr><td><code>1|2</code></td><td style="text-align: right;">*</td></tr></tbody></table></div>'
        ),
    }
    session = store.create("s")
    for text in cases:
        session.assistant(text)
    show("s")
    assert page.locator(".markdown").evaluate_all("all => all.map((each) => each.innerHTML)") == [*cases.values()]


def test_text_that_is_deeply_nested_or_never_closed_is_still_shown(store, page, show):
    session = store.create("s")
    pieces = [">", "- ", "[", "[a](", "*", "**a ", "`", "_a ", "|", "|-\n", "http://", " "]
    for piece in pieces:
        session.assistant(piece * (3000 // len(piece)) + "end")
    session.assistant("x " * 150_000 + "end")
    show("s")

    page.get_by_role("button", name="more characters").click()
    assert [text.rstrip()[-3:] for text in page.locator(".message.assistant").all_text_contents()] == ["end"] * 13


def test_an_export_counts_a_turn_that_has_no_step(store, page, show):
    with store.create("s") as session, session.turn("Never mind."):
        pass
    show("s")
    expect(page.locator(".cover")).to_contain_text("1 turn")
