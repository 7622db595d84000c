"""Keeping a history within a server's hard limits on images, on the size of a request and on the size of a field.

Messages are taken one at a time, so the outcome depends only on the history and is the same in every process. When a
message takes the request past a limit, the oldest content makes way until a quarter of the limit is free. The start
of the request then stays the same, and a prompt cache stays useful, until that quarter is used up.
"""

import math
from collections import deque
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ..log.blocks import Attachment, Block, OtherBlock, Reasoning, Text, ToolCall, ToolResult
from ..log.messages import Message, escaped
from ..log.shortening import shortened_block, shortened_content, text_length
from ..log.spellings import translated
from ..log.values import to_json
from .budget import ORDINARY_PROMPT, is_enveloped, is_prompt
from .media import omitted
from .native import TOOL_CHANGES, arguments_text, data_of
from .omissions import Omission
from .preparing import Prepared, Preparer, left_out
from .rules import Rules

_FULL = 0.75
"""Making way stops at this share of a limit."""
_SHORT = 2000
"""An old text that makes way keeps about this many bytes."""
_SYNTAX = 96
"""A provider's JSON for a block is at most this many bytes longer than turnlog's."""
_BATCH = 64
_MOST_GROWTH = 7
"""One byte of a message can take at most this many in a request, as a control character that is escaped twice does."""
_TEXTS = (Text, Reasoning)
_NEVER_ESCAPED = bytes(range(128)).replace(b"\\", b"")
"""These bytes of turnlog's JSON stay one byte each in a request."""


class _Attached(NamedTuple):
    """An attachment that is being sent. `inner` is its position inside a result, if it is in one."""

    message: int
    block: int
    inner: int
    note: str
    size: int
    is_large: bool
    pages: int


class Fitter:
    """A fitter holds a history as it can be sent, and is kept current by `extend`.

    `reserved` is the size of the rest of the request. `longest_result` is a budget's limit on a result's characters.
    """

    def __init__(self, rules: Rules, reserved: int, longest_result: int | None) -> None:
        self.omissions: list[Omission] = []
        self.altered = False
        """This is true once anything has made way."""
        self.attached_size = 0
        """This is the size in bytes of the attachments that are being sent."""
        self._rules, self._size = rules, reserved
        self._longest_result = min(longest_result or rules.max_text_length, rules.max_text_length)
        self._longest_prompt = min(max(self._longest_result, ORDINARY_PROMPT), rules.max_text_length)
        self._always_fits = min(self._longest_result, rules.max_arguments_length) // _MOST_GROWTH
        self._given: list[Message] = []
        self._unmeasured: list[list[Message]] = []
        self._unmeasured_bound = 0
        """`_size` lacks the batches in `_unmeasured`, which take at most this many bytes."""
        self._fitted: list[Message] = []
        self._attached: deque[_Attached] = deque()
        self._large = self._pages = 0
        self._newest = 0
        """The messages from this position on are the last reply and what follows it. They make way last."""
        self._lightened = self._dropped = 0
        """The messages before these positions have been lightened, and dropped."""
        self._opening: list[Message] = []
        """These stand for the dropped messages: the system messages among them, the latest prompt, and a note."""

    @property
    def messages(self) -> list[Message]:
        return [*self._opening, *self._fitted[self._dropped :]] if self._dropped else self._fitted

    def extend(self, messages: list[Message], preparer: Preparer) -> bool:
        """Take the messages that are new since the last call. Return False if the earlier ones have changed."""
        fresh = messages[len(self._given) :]
        self._given += fresh
        if self._given != messages:  # Quick, since a message is the same object until an edit.
            return False
        preparer = preparer.for_messages(fresh)
        for start in range(0, len(fresh), _BATCH):
            batch = fresh[start : start + _BATCH]
            if not self._take_unchanged(batch):
                for message in batch:
                    self._take(message, preparer)
        return True

    def _take_unchanged(self, batch: list[Message]) -> bool:
        """Take ordinary messages all at once, as `_take` would but much sooner. Return False if any may need a change.

        Few requests come near the limit on size, so these messages are measured only once one might.
        """
        blocks, newest = 0, self._newest
        for at, message in enumerate(batch, len(self._fitted)):
            if _plain_length(message.content) > self._always_fits:
                return False
            blocks += len(message.content)
            if message.role == "assistant":
                newest = at
        try:
            bound = _MOST_GROWTH * len(msgspec.msgpack.encode(batch)) + _SYNTAX * blocks
        except OverflowError:  # A reply's details hold an integer that is too large for MessagePack.
            return False
        if self._size + self._unmeasured_bound + bound > self._rules.max_request_bytes:
            self._measure()
            if self._size + bound > self._rules.max_request_bytes:
                return False
        self._fitted += batch
        self._unmeasured.append(batch)
        self._unmeasured_bound += bound
        self._newest = newest
        return True

    def _measure(self) -> None:
        """Bring `_size` up to date."""
        self._size += sum(map(_size_of_plain, self._unmeasured))
        self._unmeasured, self._unmeasured_bound = [], 0

    def _take(self, message: Message, preparer: Preparer) -> None:
        if self._unmeasured:
            self._measure()
        if message.role == "assistant":
            self._newest = len(self._fitted)
        if _plain_length(message.content) > self._always_fits:
            message = self._within_fields(self._prepared(message, preparer))
        self._fitted.append(message)
        self._size += _size_of(message)
        if len(self._attached) > self._most_attached():
            self._limit_count()
        if self._pages > self._rules.max_pdf_pages:
            self._limit_pages()
        if self._size > self._rules.max_request_bytes:
            self._limit_size()

    def _prepared(self, message: Message, preparer: Preparer) -> Message:
        """Return a message with its blocks ready to send, and note where its attachments are."""

        def prepare(block: Block, at: int, inner: int = 0) -> Block:
            ready = _prepare_in(message, block, preparer)
            if ready.problem:
                self.omissions.append(Omission(message.seq, ready.problem))
            if ready.note:
                size = _block_size(ready.block)
                place = len(self._fitted), at, inner
                self._attached.append(_Attached(*place, ready.note, size, ready.is_large, ready.pages))
                self._pages += ready.pages
                self._large += ready.is_large
                self.attached_size += size
            return ready.block

        content: list[Block] = []
        for at, block in enumerate(message.content):
            if isinstance(block, ToolResult):
                inside = [prepare(each, at, inner) for inner, each in enumerate(block.content)]
                content.append(replace(block, content=tuple(inside)))
            else:
                content.append(prepare(block, at))
        return replace(message, content=tuple(content))

    def _within_fields(self, message: Message) -> Message:
        """Return a message in which no text, result or call is longer than a field may be."""
        content: list[Block] = []
        for block in message.content:
            if isinstance(block, ToolResult):
                block = shortened_block(block, self._longest_result)
            elif isinstance(block, ToolCall):
                block = _within_arguments(block, self._rules.max_arguments_length)
            content.append(block)
        # A budget cannot know the length of a text file until it is loaded here.
        limit = self._longest_prompt if is_prompt(message) else self._rules.max_text_length
        fitted = shortened_content(tuple(content), limit)
        if fitted == message.content:
            return message
        self.omissions.append(Omission(message.seq, "a text was shortened, as it is too long for one field"))
        return replace(message, content=fitted)

    def _most_attached(self) -> int:
        rules = self._rules
        return min(rules.max_images, rules.max_images_if_large) if self._large else rules.max_images

    def _limit_count(self) -> None:
        while self._attached:
            share = _FULL if self._attached[0].message < self._newest else 1
            if len(self._attached) <= share * self._most_attached():
                return
            self._detach(self._attached[0], "the request has too many")

    def _limit_pages(self) -> None:
        for pdf in [each for each in self._attached if each.pages]:
            if self._pages > (_FULL if pdf.message < self._newest else 1) * self._rules.max_pdf_pages:
                self._detach(pdf, "the request has too many pages")

    def _limit_size(self) -> None:
        """Make room by lightening the older messages, then the newest if they are to blame, and last by dropping."""
        limit = self._rules.max_request_bytes
        while self._size > _FULL * limit and self._lightened < self._newest:
            self._lighten(self._lightened, _FULL * limit, max(limit // 100, _SHORT))
            self._lightened += self._size > _FULL * limit
        if self._size > limit and sum(map(_size_of, self._fitted[self._newest :])) > limit / 2:
            for at in range(self._newest, len(self._fitted)):
                self._lighten(at, limit, _SHORT)
        if self._size > limit and self._dropped < self._newest:
            self._drop(_FULL * limit)

    def _lighten(self, at: int, target: float, heavy: int) -> None:
        """Take a message's attachments, and shorten its blocks of over `heavy` bytes, until the size is `target`."""
        while self._size > target and self._attached and self._attached[0].message <= at:
            self._detach(self._attached[0], "the request is too large")
        message = self._fitted[at]
        for position, block in enumerate(message.content if message.role != "system" else ()):
            if self._size > target and (size := _block_size(block)) > heavy:
                # The newest lose no more than they must.
                room = max(size - (self._size - target) - 2 * _SYNTAX if at >= self._newest else 0, _SHORT)
                shorter = shortened_block(block, int(_length(block) * room / size))
                if shorter is not block:
                    saved = size - _block_size(shorter)
                    self._change(at, position, shorter, saved, "a text was shortened, as the request is too large")

    def _drop(self, target: float) -> None:
        """Drop the oldest messages, except for system messages and the latest prompt, and put a note in their place."""
        fitted, at = self._fitted, self._dropped
        self._size -= sum(map(_size_of, self._opening))
        system = [message for message in self._opening if message.role == "system"]
        while at < self._newest and (self._size + sum(map(_size_of, system)) > target or fitted[at].tool_results):
            self._size -= _size_of(fitted[at])
            if fitted[at].role == "system":
                system.append(fitted[at])
            at += 1
        prompt = next((n for n in reversed(range(len(fitted))) if is_prompt(fitted[n])), at)
        pinned = [fitted[prompt]] if prompt < at else []
        note = Text(f"[{at - len(system) - len(pinned):,} earlier messages omitted]")
        self._opening = [*system, *pinned, Message("user", (note,), fitted[at].seq)]
        self._size += sum(map(_size_of, self._opening))
        self._dropped, self.altered = at, True
        self.omissions.append(Omission(fitted[at].seq, "earlier messages were left out, as the request is too large"))

    def _detach(self, oldest: _Attached, reason: str) -> None:
        """Put a note in place of an attachment, which is the oldest of its kind."""
        self._attached.remove(oldest)
        self._pages -= oldest.pages
        self._large -= oldest.is_large
        self.attached_size -= oldest.size
        content = self._fitted[oldest.message].content
        block: Block = Text(oldest.note)
        saved = oldest.size - _block_size(block)
        if isinstance(result := content[oldest.block], ToolResult):
            block = replace(result, content=_put(result.content, oldest.inner, block))
        self._change(oldest.message, oldest.block, block, saved, f"an attachment was left out, as {reason}")

    def _change(self, at: int, position: int, block: Block, saved: int, what: str) -> None:
        """Put `block` at `position` in the message at `at`, which makes the request `saved` bytes smaller."""
        message = self._fitted[at]
        self._fitted[at] = replace(message, content=_put(message.content, position, block))
        self._size -= saved
        self.altered = True
        self.omissions.append(Omission(message.seq, what))


def _prepare_in(message: Message, block: Block, preparer: Preparer) -> Prepared:
    """Prepare one of a message's blocks, as the message's role allows."""
    if isinstance(block, Text | Reasoning | ToolCall):
        return Prepared(block)
    if message.role == "user":
        ready = preparer.prepare(block)
        return ready._replace(block=escaped(ready.block)) if is_enveloped(message) else ready
    if message.role == "system":
        if (data_of(block, preparer.provider) or {}).get("type") in TOOL_CHANGES:
            return Prepared(block)
        ready = preparer.prepare(block)
        return ready if isinstance(ready.block, Text) else left_out(block, "a system message holds only text")
    if data_of(block, preparer.provider) is not None:
        return Prepared(block, omitted(block) if isinstance(block, Attachment) else None)
    if isinstance(block, Attachment):
        return left_out(block, "this API takes none in a reply")
    if isinstance(block, OtherBlock) and (text := translated(block)) and text["type"] == "text":
        return Prepared(Text(text["text"]))
    # The encoder passes over it. A note would read as the model's own words.
    return left_out(block, "this API does not take it")._replace(block=block)


def _plain_length(content: tuple[Block, ...]) -> float:
    """Return the characters in `content`, or infinity if it holds more than text, reasoning, calls and results."""
    length: float = 0
    for block in content:
        if isinstance(block, _TEXTS):
            length += len(block.text) + 1
        elif isinstance(block, ToolCall):
            length += len(block.arguments)
        elif isinstance(block, ToolResult):
            length += _plain_length(block.content)
        else:
            return math.inf
    return length


def _within_arguments(call: ToolCall, limit: int) -> Block:
    """Return a call whose arguments fit `limit`, even once those that are not an object are wrapped in one."""
    if len(call.arguments) <= limit // _MOST_GROWTH or len(arguments_text(call.arguments)) <= limit:
        return call
    return shortened_block(call, min(limit, len(call.arguments) - 1))


def _size_of(message: Message) -> int:
    """Return an upper bound on the bytes that a message adds to a request."""
    blobs = sum([(block.size or 0) * 4 // 3 for block in message.content if isinstance(block, Attachment)])
    return json_size(message) + _SYNTAX * len(message.content) + blobs


def _size_of_plain(batch: list[Message]) -> int:
    """Return the sum of `_size_of` over messages that have no attachments, in half the time."""
    punctuation = len(batch) + 1
    return json_size(batch) - punctuation + _SYNTAX * sum([len(message.content) for message in batch])


def _block_size(block: Block) -> int:
    size = json_size(block) + _SYNTAX
    if isinstance(block, Attachment):
        return size + (block.size or 0) * 4 // 3
    return size


def json_size(value: object) -> int:
    """Return the most bytes that a value takes in a request.

    Some clients escape every character outside ASCII, and arguments that are wrapped in an object are escaped twice.
    """
    written = to_json(value)
    if written.isascii():
        return len(written) + written.count(b"\\")
    special = written.translate(None, _NEVER_ESCAPED)
    backslashes = special.count(b"\\")
    others = len(special.decode().encode("utf-16-le")) // 2 - backslashes
    return len(written) - len(special) + 2 * backslashes + len("\\u0000") * others


def _length(block: Block) -> int:
    if isinstance(block, ToolCall):
        return len(block.arguments)
    return text_length(block.content if isinstance(block, ToolResult) else (block,))


def _put(content: tuple[Block, ...], at: int, block: Block) -> tuple[Block, ...]:
    return (*content[:at], block, *content[at + 1 :])
