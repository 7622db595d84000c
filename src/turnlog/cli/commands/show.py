import textwrap
from collections.abc import Iterator
from typing import Annotated

import typer

from ...log.blocks import Attachment, Block, Reasoning, Text, ToolCall, ToolResult
from ..options import AsJson, SessionId, open_store
from ..terminal import complain, local_time, print_json, safe

_BRIEF_LINES, _BRIEF_LENGTH = 12, 1200


def command(
    ctx: typer.Context,
    id: SessionId,
    messages: Annotated[int, typer.Option("--messages", "-n", help="How many of the last messages.")] = 50,
    before: Annotated[int | None, typer.Option(metavar="SEQ", help="Only messages before this event.")] = None,
    rewound: Annotated[bool, typer.Option("--rewound", help="Include messages that were rewound.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten reasoning and tool traffic.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a session's transcript. The JSON also has every projection."""
    store = open_store(ctx)
    view = store.read(id)
    page = store.page(id, before=view.seq if before is None else before, messages=messages, rewound=rewound)
    snapshot = store.projections.snapshot(view)
    if as_json:
        transcript = {"messages": page.messages, "nextBefore": page.next_before}
        print_json({"id": id, "header": view.header, **transcript, "asOfSeq": view.last_seq, "values": snapshot.values})
        return
    typer.secho(safe(snapshot.values.get("title") or "(no title)"), bold=True)
    parent = "" if view.header.parent_session is None else f", from {view.header.parent_session}"
    print(safe(f"{id}: {view.seq} events, created {local_time(view.header.created_at)}{parent}"))
    for message in page.messages:
        speaker = "tool" if message.tool_results else message.role
        typer.secho(f"\n[{message.seq}] {speaker}{' (interrupted)' * message.interrupted}", bold=True, fg="cyan")
        for block in message.content:
            for text in _texts(block, full=full):
                # Indented, so that no stored line can pass for a heading.
                print(textwrap.indent(safe(text, lines=True), "  "))
    if page.next_before is not None:
        complain(f"there are older messages: add --before {page.next_before}", label="note")


def _texts(block: Block, *, full: bool) -> Iterator[str]:
    def brief(text: str) -> str:
        start = "\n".join(text[:_BRIEF_LENGTH].split("\n")[:_BRIEF_LINES])
        return text if full or start == text else f"{start}\n… {len(text) - len(start):,} more characters (--full)"

    if isinstance(block, Text):
        yield block.text
    elif isinstance(block, Reasoning):
        yield brief(f"(reasoning) {block.text}")
    elif isinstance(block, ToolCall):
        yield brief(f"(call {block.id}) {block.name} {block.arguments}")
    elif isinstance(block, ToolResult):
        yield f"({'error' if block.is_error else 'result'} for {block.tool_call_id})"
        yield from (brief(text) for inner in block.content for text in _texts(inner, full=True))
    elif isinstance(block, Attachment):
        yield "({})".format(" ".join(filter(None, [block.type, block.name, block.media_type, block.url])))
    else:
        yield f"({block.type})"
