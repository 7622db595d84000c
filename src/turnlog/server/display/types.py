"""The JSON that tells the inspector how to draw messages. It is the inspector's own, and may change in any release."""

from typing import Annotated, Any, Literal, TypeAlias

import msgspec

Node: TypeAlias = Annotated[
    Any, msgspec.Meta(description="A string, or `[kind, children]`, or `[kind, children, detail]`. It is never HTML.")
]


class _Sparse(msgspec.Struct, rename="camel", omit_defaults=True):
    pass


class BlockDisplay(_Sparse):
    """How one block is drawn.

    A text has `nodes`. A call, a result or a provider's own block has a `preview`, which is shown while it is folded.
    """

    nodes: list[Node] | None = None
    label: str | None = None
    preview: str | None = None
    added: int = 0
    removed: int = 0
    exit_code: int | None = None
    sub_agents: list[str] = []


class Source(_Sparse):
    """A page or a document that a reply cites, with the words that it quotes."""

    title: str
    url: str | None = None
    quote: str | None = None


class Display(_Sparse):
    """How one message is drawn. `versions` has the seqs of its alternatives and its own, if it has any."""

    blocks: list[BlockDisplay | None]
    sources: list[Source] = []
    versions: list[int] = []


class Section(_Sparse):
    """One part of a call's arguments. Only a `field` is shown with its `name`, and the others with a file's path."""

    kind: Literal["command", "code", "diff", "field"]
    name: str | None
    nodes: list[Node]


class Card(_Sparse):
    """The inside of a tool's card. `output` has an item for each block of the result, or null to show it as it is."""

    sections: list[Section]
    output: list[list[Node] | None]
