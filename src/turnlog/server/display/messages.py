"""The display of a page's messages, and the inside of a tool's card, which is made only when it is opened."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from ...log.blocks import Block, OtherBlock, Reasoning, Text, ToolCall, ToolResult
from ...log.events import Event
from ...log.messages import Message, replacements_of
from .calls import read_call
from .colouring import Colourer
from .markdown import MOST_PARSED, markdown
from .outputs import output_nodes, output_summary
from .sources import cites, sources_of
from .terminal import has_codes, terminal
from .types import BlockDisplay, Display, Node, Section

_SAID = ("query", "url", "command", "code", "path", "pattern")
_MOST_PARSED_IN_A_MESSAGE = 3 * MOST_PARSED


def displays(messages: Iterable[Message], marks: Iterable[Event[Any]], colourer: Colourer) -> dict[int, Display]:
    """Return, by seq, the display of each message and of what each edit put in the history."""
    found = {}
    for message in messages:
        is_reply = message.role == "assistant"
        blocks = _blocks(message.content, colourer, as_markdown=is_reply or message.kind == "summary")
        found[message.seq] = Display(blocks, sources_of(message) if is_reply else [])
    for mark in marks:
        if content := [block for message in replacements_of(mark) for block in message.content]:
            found[mark.seq] = Display(_blocks(content, colourer, as_markdown=True))
    return found


def markdown_size(message: Message) -> int:
    """Return how many characters of a message `displays` would parse, which is most of its cost."""
    return sum(map(_parsed_size, message.content)) if message.role == "assistant" else 0


def sections(call: ToolCall, colourer: Colourer) -> list[Section]:
    return read_call(call).sections(colourer)


def output(call: ToolCall | None, result: ToolResult, colourer: Colourer) -> list[list[Node] | None]:
    """Return the nodes for each block of a result. Its call, if that is known, says which file it shows."""
    path = None if call is None else read_call(call).path
    return [output_nodes(block.text, path, colourer) if isinstance(block, Text) else None for block in result.content]


def _blocks(content: Sequence[Block], colourer: Colourer, *, as_markdown: bool) -> list[BlockDisplay | None]:
    found: list[BlockDisplay | None] = []
    parsed = 0
    for block in _with_citations_joined(content) if as_markdown else content:
        if as_markdown and isinstance(block, Text | Reasoning):
            is_parsed = parsed < _MOST_PARSED_IN_A_MESSAGE or not block.text
            found.append(BlockDisplay(markdown(block.text, colourer) if is_parsed else [["p", [block.text]]]))
        else:
            found.append(_block(block, colourer))
        parsed += _parsed_size(block)
    return found


def _with_citations_joined(content: Sequence[Block]) -> Iterator[Block]:
    """Yield the blocks, with a run of texts that cites sources as one text followed by empty ones.

    An API starts a new block at each citation, in the middle of a sentence or a list.
    """
    for _, group in groupby(content, type):
        run = list(group)
        texts = [block for block in run if isinstance(block, Text)]
        if any(map(cites, texts)):
            yield Text("".join([block.text for block in texts]))
            yield from [Text("")] * (len(texts) - 1)
        else:
            yield from run


def _parsed_size(block: Block) -> int:
    return min(len(block.text), MOST_PARSED) if isinstance(block, Text | Reasoning) else 0


def _block(block: Block, colourer: Colourer) -> BlockDisplay | None:
    match block:
        case Text() if has_codes(block.text):
            return BlockDisplay([["p", terminal(block.text)]])
        case ToolCall():
            return read_call(block).summary()
        case ToolResult():
            return output_summary(block)
        case OtherBlock() if block.type == "native" and isinstance(held := block.get("providerData"), Mapping):
            return next((_native(own, colourer) for own in held.values() if isinstance(own, Mapping) and own), None)
    return None


def _native(own: Mapping[str, Any], colourer: Colourer) -> BlockDisplay:
    """Name a block that only its provider understands, such as a search that its servers ran."""
    label = str(own.get("name") or own.get("type") or next(iter(own)))
    if own.get("type") in ("compaction", "compaction_summary"):
        summary = own.get("content")
        return BlockDisplay(markdown(summary, colourer) if isinstance(summary, str) else None, "compaction")
    places = [own, *(value for value in own.values() if isinstance(value, Mapping))]
    said = (place[name] for place in places for name in _SAID if isinstance(place.get(name), str))
    return BlockDisplay(label=label, preview=next(said, "")[:800])
