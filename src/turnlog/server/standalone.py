"""A transcript as one HTML file, drawn by the inspector's own modules. It needs no extra."""

import base64
import hashlib
import html
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..formats.printable import safe, safe_json
from ..log.blocks import Attachment, Block, ToolCall, ToolResult, as_blocks
from ..log.errors import BlobNotFound
from ..log.messages import Message
from ..log.values import thaw, to_json
from ..runtime.gc_pause import collector_paused
from ..store.store import SessionStore
from .display.colouring import Colourer
from .display.messages import displays, output, sections
from .display.types import Card
from .transcript import marked_page, open_stream
from .wire import MOST_ITEMS

_STATIC = Path(__file__).with_name("static")
# Colouring is most of an export's time and size, so replies, calls and results each have a budget of characters.
_MOST_COLOURED = 60_000
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(.+)";\n', re.MULTILINE)
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>{title}</title>
<style>{style}</style>
<body class="standalone">
<noscript>This transcript is drawn by the script in this file. Allow it, or export Markdown.</noscript>
<script type="application/json" id="session">{data}</script>
<script type="module">{script}</script>
</html>
"""


def export_html(store: SessionStore, id: str, *, at: int | None = None) -> str:
    """Return the transcript as HTML, whole or through seq `at`, with its images and files.

    Rewound messages, labels, the cwd and all provider data but a reply's sources are left out.
    """
    view = store.read(id, at=at)
    page = marked_page(view, view.seq, MOST_ITEMS, rewound=False, reach=0)
    messages, marks = page.messages, page.marks
    contents = [message.content for message in messages]
    contents += [as_blocks(each["content"]) for mark in marks for each in mark.data.get("messages", ())]
    blobs = {}
    for digest in sorted({digest for content in contents for digest in _hashes(content)}):
        with suppress(BlobNotFound):
            blobs[digest] = view.blob(digest)
    values = store.projections.snapshot(view, ["title", "stats", "usage"]).values
    data = {"id": id, "createdAt": view.header.created_at, "values": values, "blobs": blobs}
    with collector_paused():
        data |= {
            "display": displays(messages, marks, Colourer(_MOST_COLOURED)),
            "cards": dict(_cards(messages)),
            "messages": _without_provider_data(thaw(messages)),
            "marks": _without_provider_data(thaw(marks)),
            "stream": open_stream(view, styled=True),
        }
    style = "".join(map(_read, ("theme.css", "transcript.css", "code.css", "standalone.css")))
    script = "".join(_modules("standalone.js", set()))
    return _PAGE.format(
        policy=f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'",
        title=html.escape(safe(values.get("title") or id)),
        style=style,
        data=safe_json(to_json(data)).decode().replace("<", "\\u003c"),
        script=script,
    )


def _cards(messages: list[Message]) -> Iterator[tuple[str, Card]]:
    """Yield the half of a card that each call and each result gives, under its seq and its block's position."""
    calls: dict[str, ToolCall] = {}
    for_calls, for_results = Colourer(_MOST_COLOURED), Colourer(_MOST_COLOURED)
    for message in messages:
        for index, block in enumerate(message.content):
            if isinstance(block, ToolCall):
                calls[block.id] = block
                yield f"{message.seq}.{index}", Card(sections(block, for_calls), [])
            elif isinstance(block, ToolResult):
                yield f"{message.seq}.{index}", Card([], output(calls.get(block.tool_call_id), block, for_results))


def _without_provider_data(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_provider_data(each) for each in value]
    if isinstance(value, dict):
        return {name: _without_provider_data(each) for name, each in value.items() if name != "providerData"}
    return value


def _hashes(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, ToolResult):
            yield from _hashes(block.content)
        elif isinstance(block, Attachment) and block.blob is not None:
            yield block.blob


def _modules(name: str, seen: set[str]) -> Iterator[str]:
    """Yield a module's source after that of the modules it imports.

    They are joined into one script, so their top-level names must differ.
    """
    if name not in seen:
        seen.add(name)
        source = _read(name)
        for imported in _IMPORT.findall(source):
            yield from _modules(imported, seen)
        yield _IMPORT.sub("", source)


def _read(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
