"""Markdown as nodes: CommonMark with tables and strikethrough. There is no raw HTML, and an image is only a link."""

import re
from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token

from .colouring import Colourer
from .diffs import unified_diff
from .types import Node

MOST_PARSED = 60_000
"""Only this many characters at the start of a text are read as Markdown."""
_DEEPEST = 24
_MOST_LINK_GROWTH = 16

_PARSER = MarkdownIt("commonmark", {"html": False, "maxNesting": _DEEPEST}).enable(["table", "strikethrough"])
_PARSER.parse("*a*")  # Its tables of rules are built at the first use, which is not safe for two threads at once.
_BARE_URL = re.compile(r"""(https?://[^\s<>"'`()\[\]]{0,2000}[\w/=#])""")


class _Unparsable(Exception):
    """The text must be shown as it is, since parsing would drop a part of it or make it many times larger."""


def markdown(text: str, colourer: Colourer) -> list[Node]:
    """Return the nodes of a text. What is too long, too deep or too costly to parse is kept, as plain text."""
    cut = len(text) if len(text) <= MOST_PARSED else text.rfind("\n", 0, MOST_PARSED) + 1
    try:
        nodes = _tree(_parse(text[:cut]), colourer)
    except (_Unparsable, RecursionError):
        nodes, cut = [], 0
    return [*nodes, ["p", [text[cut:]]]] if cut < len(text) else nodes


def _parse(text: str) -> list[Token]:
    """Parse a text, unless its tables' empty cells or the uses of one long address would far outweigh it."""
    if "|" in text and _most_cells(text) > len(text):
        raise _Unparsable
    tokens = _PARSER.parse(text)
    values = (value for token in tokens for child in token.children or () for value in child.attrs.values())
    if sum(len(str(value)) for value in values) > _MOST_LINK_GROWTH * len(text):
        raise _Unparsable
    return tokens


def _most_cells(text: str) -> int:
    """Return how many cells the tables of a text may have. The parser fills each short row up to its table's width."""
    cells = columns = 0
    for line in re.split(r"\r\n?|\n", text):
        if not line.strip():
            columns = 0
        elif not line.strip("|-:> \t"):
            columns = max(columns, line.count("|") + 1)
        cells += columns
    return cells


def _tree(tokens: Sequence[Token], colourer: Colourer) -> list[Node]:
    stack: list[Node] = [["", []]]
    open_links = 0
    for token in tokens:
        if token.tag == "a":
            open_links += token.nesting
        if token.nesting < 0:
            stack.pop()
        elif token.nesting > 0:
            if len(stack) >= _DEEPEST - 1:
                raise _Unparsable
            detail = token.attrs.get("href") or token.attrs.get("start", token.attrs.get("style"))
            node = [token.tag, []] if detail is None else [token.tag, [], str(detail).removeprefix("text-align:")]
            stack[-1][1].append(node)
            stack.append(node)
        else:
            stack[-1][1] += _leaves(token, colourer, in_link=open_links > 0)
    nodes: list[Node] = stack[0][1]
    return nodes


def _leaves(token: Token, colourer: Colourer, *, in_link: bool) -> Iterator[Node]:
    """Yield the nodes for a token that neither opens nor closes anything."""
    match token.type:
        case "inline":
            yield from _tree(token.children or (), colourer)
        case "fence" | "code_block":
            language, code = token.info.strip().partition(" ")[0], token.content.removesuffix("\n")
            nodes = unified_diff(code, colourer) if language in ("diff", "patch") else colourer.code(code, language)
            yield ["pre", nodes, language]
        case "code_inline":
            yield ["code", [token.content]]
        case "softbreak" | "hardbreak":
            yield "\n"
        case "hr":
            yield ["hr", []]
        case "image":
            label = f"[image: {token.content or token.attrs['src']}]"
            yield label if in_link else ["a", [label], token.attrs["src"]]
        case _:
            pieces = [token.content] if in_link else _BARE_URL.split(token.content)
            yield from (["a", [piece], piece] if n % 2 else piece for n, piece in enumerate(pieces) if piece)
