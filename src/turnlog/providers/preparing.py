"""Preparing a user's or a tool's blocks for one provider, so that each is a text or a part that the API takes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from ..log import spellings
from ..log.blocks import Attachment, Block, OtherBlock, Reasoning, Text, as_blocks
from ..log.messages import Message
from ..log.values import freeze
from ..sessions.read.events import Events
from . import media
from .blobs_ahead import BlobsAhead
from .media import Media
from .native import Json, data_of, native_block
from .rules import LARGE_SIDE, Rules

_ATTACHMENT_TYPES = ("image", "document", "image_url", "file", "input_image", "input_file")


class Prepared(NamedTuple):
    """A block that is ready to send. An attachment has become a native block that holds the provider's part."""

    block: Block
    note: str | None = None
    """If the block is an attachment, this is the text that can stand for it."""
    is_large: bool = False
    problem: str | None = None
    """If the block is a note, this says why the original cannot be sent."""
    pages: int = 0


class Preparer(NamedTuple):
    """A preparer knows one provider. `attachment` gives its part for an image or a file, or None."""

    provider: str
    rules: Rules
    attachment: Callable[[Media], Json | None]
    blob: Callable[[str], bytes] | None
    events: Events | None = None

    def for_messages(self, messages: list[Message]) -> "Preparer":
        """Return a preparer that loads the attachments of `messages` together, if it is given them in order."""
        return self if self.events is None else self._replace(blob=BlobsAhead(self.events, messages))

    def prepare(self, block: Block) -> Prepared:
        if isinstance(block, Text | Reasoning):
            return Prepared(block)
        if isinstance(block, Attachment) and (block.blob or block.data or block.url):
            return self._attachment(block)
        if isinstance(block, OtherBlock) and (own := data_of(block, self.provider)):
            return self._native(own)
        spelt = _spelling(block)
        if spellings.owner(spelt) == self.provider:
            return self._native(spelt)
        if translation := spellings.translated(spelt):
            return self.prepare(as_blocks([freeze(translation)])[0])
        if isinstance(block, OtherBlock) and _is_readable(block, spelt):
            return Prepared(Text(spellings.json_block(spelt)["text"]))
        return left_out(block, "this API does not take it")

    def _native(self, part: Any) -> Prepared:
        note = f"[{part['type']} omitted]" if part.get("type") in _ATTACHMENT_TYPES else None
        return Prepared(OtherBlock(native_block(self.provider, part)), note)

    def _attachment(self, block: Attachment) -> Prepared:
        found = media.load(block, self.blob)
        if isinstance(found, str):
            return Prepared(Text(found))
        if found is None:
            return left_out(block, "its bytes are not available")
        if found.is_damaged:
            return left_out(block, "it is damaged")
        if found.base64_size > self._most_bytes(found) or found.side > self.rules.max_image_side:
            return left_out(block, "it is too large for this API")
        if (pages := found.pages) > self.rules.max_pdf_pages:
            return left_out(block, "it has too many pages for this API")
        part = self.attachment(found)
        if part is None:
            return left_out(block, "this API does not take it")
        ready = OtherBlock(native_block(self.provider, part))
        return Prepared(ready, media.omitted(block), found.side > LARGE_SIDE, pages=pages)

    def _most_bytes(self, found: Media) -> int:
        rules = self.rules
        if found.is_image:
            return min(rules.max_image_bytes, rules.max_request_bytes)
        if found.media_type == media.PDF:
            return min(rules.max_pdf_bytes, rules.max_request_bytes)
        return rules.max_request_bytes


def _spelling(block: Any) -> Any:
    """Return a block's JSON as it was given. For a native block, that is what it holds for its own provider."""
    if not isinstance(block, OtherBlock):
        return msgspec.to_builtins(block)
    held = block.get("providerData")
    return next(iter(held.values())) if block.type == "native" and isinstance(held, dict) and held else block


def _is_readable(block: OtherBlock, spelt: Any) -> bool:
    """Return whether a block's JSON tells a model anything, unlike another provider's file id or private data."""
    if spellings.owner(spelt):
        return spelt["type"] in ("search_result", "tool_reference")
    return "providerData" not in block


def left_out(block: Any, reason: str) -> Prepared:
    """Return the note that stands for a block which cannot be sent."""
    return Prepared(Text(media.omitted(block)), problem=f"a block of type {block.type!r:.40} was left out, as {reason}")
