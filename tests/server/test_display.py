"""The trees that the server makes of stored text, without a browser."""

import json
import random

import pytest

from turnlog import Message, Text, ToolCall, ToolResult
from turnlog.log.blocks import as_blocks
from turnlog.server.display.colouring import Colourer
from turnlog.server.display.markdown import MOST_PARSED, markdown
from turnlog.server.display.messages import displays, output, sections
from turnlog.server.display.sources import sources_of
from turnlog.server.display.terminal import terminal

PATCH = "*** Begin Patch\n*** Update File: a.go\n@@\n \tkeep()\n-\treturn 1\n+\treturn 2\n*** End Patch"


def text_in(nodes):
    return "".join(node if isinstance(node, str) else text_in(node[1]) for node in nodes)


def marked(nodes, detail):
    """Return the text of each node, at any depth, that has this class."""
    inner = [node for node in nodes if not isinstance(node, str)]
    return [
        text for node in inner for text in ([text_in(node[1])] if node[2:] == [detail] else marked(node[1], detail))
    ]


def parts(name, arguments):
    call = ToolCall("c", name, arguments if isinstance(arguments, str) else json.dumps(arguments))
    return sections(call, Colourer(10_000))


def shown(text, arguments="{}"):
    return output(ToolCall("c", "tool", arguments), ToolResult("c", (Text(text),), False), Colourer(10_000))[0]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("shell", {"command": ["apply_patch", PATCH]}),
        ("apply_patch", PATCH),
        ("apply_patch", {"input": PATCH}),
        ("shell", {"command": ["bash", "-lc", f"apply_patch <<'EOF'\n{PATCH}\nEOF"]}),
        ("Edit", {"file_path": "a.go", "old_string": "\tkeep()\n\treturn 1", "new_string": "\tkeep()\n\treturn 2"}),
        ("edit", {"path": "a.go", "edits": [{"oldText": "\treturn 1", "newText": "\treturn 2"}]}),
        ("apply", {"path": "a.go", "diff": "@@ -1 +1 @@\n-\treturn 1\n+\treturn 2"}),
    ],
)
def test_each_form_of_an_edit_is_a_coloured_diff(name, arguments):
    (diff,) = [part for part in parts(name, arguments) if part.kind == "diff"]
    assert diff.name == "a.go"
    assert (marked(diff.nodes, "removed"), marked(diff.nodes, "added")) == (["-\treturn 1\n"], ["+\treturn 2\n"])
    assert marked(diff.nodes, "keyword") == ["return", "return"]


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("shell", {"command": ["zsh", "-lc", "ls | wc"], "cwd": "/"}, [("command", "ls | wc"), ("field", "/")]),
        ("shell", {"command": ["rm", "my file"]}, [("command", "rm 'my file'")]),
        ("str_replace_editor", {"command": "view", "path": "a"}, [("field", "view"), ("field", "a")]),
        ("Write", {"file_path": "a.py", "content": "x = 1\n"}, [("code", "x = 1\n")]),
        ("pay", '{"cents": 9007199254740993, "rate": 1.10}', [("field", "9007199254740993"), ("field", "1.10")]),
        ("pay", '{"rate": 1e999}', [("code", '{"rate": 1e999}')]),
        ("broken", '{"cut": "of', [("code", '{"cut": "of')]),
    ],
)
def test_arguments_are_shown_as_what_they_are_and_none_is_changed(name, arguments, expected):
    assert [(part.kind, text_in(part.nodes)) for part in parts(name, arguments)] == expected


def test_output_is_shown_as_a_terminal_would_show_it():
    nodes = terminal("\x1b]0;title\x07\x1b[1;32mok\x1b[0m a\r\n10%\r\x1b[K\x1b[38;5;196m100%\nstill\x1b[m b\x1b[?25h")
    assert text_in(nodes) == "ok a\n100%\nstill b"
    assert (marked(nodes, "green bold"), "".join(marked(nodes, "red"))) == (["ok"], "100%\nstill")


def test_output_that_is_a_diff_json_or_a_file_is_coloured():
    diff = shown("diff --git a/q.sql b/q.sql\n--- a/q.sql\n+++ b/q.sql\n@@ -1 +1 @@\n--- old note\n+select 1")
    assert (marked(diff, "removed"), marked(diff, "keyword")) == (["--- old note\n"], ["select"])
    assert text_in(shown('{"id":9007199254740993}')) == '{\n  "id": 9007199254740993\n}'
    file = shown("     1→def f():\n     2→    pass\nif you like", '{"file_path": "a.py"}')
    assert marked(file, "keyword") == ["def", "pass"]
    assert shown("plain words") is None


def test_a_commands_preview_is_its_own_output_with_its_exit_code():
    text = "Chunk ID: 1\nWall time: 0.1 seconds\nProcess exited with code 2\nOutput:\n\x1b[31mno such file\x1b[0m\n"
    result = Message("user", (ToolResult("c", (Text(text),), False),), 0)
    (block,) = displays([result], [], Colourer(0))[0].blocks
    assert (block.preview, block.exit_code) == ("no such file", 2)


def test_colouring_never_changes_a_text():
    rng = random.Random(5)
    pieces = ['"', "'", "\n", "\r\n", "\t", "/*", "#", "<a ", "def f(", "${", "1: ", "é😀", "\\", "<<A\n", "\ufeff"]
    for language in ("python", "bash", "html", "json", "go", "unknown") * 15:
        text = "".join(rng.choices(pieces, k=30))
        assert text_in(Colourer(rng.choice([0, 20, 1000])).code(text, language)) == text
        assert list(map(text_in, Colourer(1000).lines(text.split("\n"), language))) == text.split("\n")


def test_what_is_past_a_limit_is_kept_as_plain_text():
    colourer = Colourer(12)
    assert [marked(colourer.code("import os\n", "py"), "keyword") for _ in range(3)] == [["import"], [], []]
    long = markdown("**a**" + " word\n" * (MOST_PARSED // 6) + "\n**end**", colourer)
    assert (long[0][1][0], text_in(long)[-7:]) == (["strong", ["a"]], "**end**")
    for depth in range(8, 40):
        for opening in (">", "- "):
            assert text_in(markdown(opening * depth + "end", colourer)).endswith("end")


@pytest.mark.parametrize(
    "block",
    [
        Text("|a" * 100 + "|\n" + "|-" * 100 + "|\n" + "x\n" * 100),
        Text(f"[a]: https://a.example/{'b' * 2000}\n\n" + "[a] " * 500),
        ToolCall("c", "tool", '{"a":' + "[" * 100 + "1," * 20_000 + "1" + "]" * 100 + "}"),
        ToolCall("c", "apply_patch", "*** Begin Patch\n" + "+\n" * 200_000 + "*** End Patch"),
    ],
    ids=["short rows", "one address", "deep JSON", "long patch"],
)
def test_a_block_that_would_grow_many_times_over_is_shown_as_it_is(block):
    if isinstance(block, Text):
        assert markdown(block.text, Colourer(0)) == [["p", [block.text]]]
    else:
        (section,) = sections(block, Colourer(0))
        assert section.kind != "diff"
        assert text_in(section.nodes) in block.arguments


def test_only_so_much_of_one_message_is_parsed():
    text = "**a** " + "b" * (MOST_PARSED - 10)
    blocks = displays([Message("assistant", (Text(text),) * 6, 0)], [], Colourer(0))[0].blocks
    assert [text_in(blocks[n].nodes)[:5] for n in (0, -1)] == ["a bbb", "**a**"]


def test_each_apis_citations_are_sources():
    page = {"url": "https://a.example/", "title": "A"}
    forms = [
        ({"anthropic": {"citations": [page | {"cited_text": "words"}, page]}}, None),
        ({"openai-responses": {"part": {"annotations": [page | {"type": "url_citation"}]}}}, None),
        (None, {"openai-chat": {"message": {"annotations": [{"url_citation": page}]}}}),
        (None, {"openai-chat": {"citations": [page["url"]], "search_results": [page]}}),
        (None, {"gemini": {"grounding_metadata": {"grounding_chunks": [{"web": {"uri": page["url"], "title": "A"}}]}}}),
    ]
    for of_block, of_reply in forms:
        (source,) = sources_of(Message("assistant", (Text("x", of_block),), 0, of_reply))
        assert (source.title, source.url) == ("A", page["url"])


def test_a_sentence_that_a_citation_splits_is_one_paragraph():
    cited = {"type": "text", "text": "blue", "providerData": {"anthropic": {"citations": [{"document_index": 0}]}}}
    found = displays([Message("assistant", as_blocks(["It is **", cited, "**."]), 0)], [], Colourer(0))[0]
    assert [block.nodes for block in found.blocks] == [[["p", ["It is ", ["strong", ["blue"]], "."]]], [], []]
    assert [source.title for source in found.sources] == ["Document 1"]
