import textwrap
from collections.abc import Iterator

import click

from ...log.blocks import Attachment, Block, Reasoning, Text, ToolCall, ToolResult
from ..options import json_option, open_store
from ..terminal import complain, local_time, print_json, safe

_BRIEF_LINES, _BRIEF_LENGTH = 12, 1200


@click.command
@click.argument("id")
@click.option("--messages", "-n", default=50, help="How many of the last messages.")
@click.option("--before", type=int, metavar="SEQ", help="Only messages before this event.")
@click.option("--rewound", is_flag=True, help="Include messages that were rewound.")
@click.option("--full", is_flag=True, help="Do not shorten reasoning and tool traffic.")
@json_option
def command(id: str, messages: int, before: int | None, rewound: bool, full: bool, as_json: bool) -> None:
    """Show a session's transcript. The JSON also has every projection."""
    store = open_store()
    view = store.read(id)
    page = store.page(id, before=view.seq if before is None else before, messages=messages, rewound=rewound)
    snapshot = store.projections.snapshot(view)
    if as_json:
        transcript = {"messages": page.messages, "nextBefore": page.next_before}
        print_json({"id": id, "header": view.header, **transcript, "asOfSeq": view.last_seq, "values": snapshot.values})
        return
    click.secho(safe(snapshot.values.get("title") or "(no title)"), bold=True)
    parent = "" if view.header.parent_session is None else f", from {view.header.parent_session}"
    print(safe(f"{id}: {view.seq} events, created {local_time(view.header.created_at)}{parent}"))
    for message in page.messages:
        speaker = "tool" if message.tool_results else message.role
        click.secho(f"\n[{message.seq}] {speaker}{' (interrupted)' * message.interrupted}", bold=True, fg="cyan")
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
