"""A size estimate that needs no tokenizer: four bytes of UTF-8 to a token."""

from collections.abc import Iterable

from .blocks import Attachment, Block, Reasoning, Text, ToolCall, ToolResult
from .messages import Message
from .values import to_json

_OVERHEAD = 4
_ATTACHMENT = 1000


def estimate_tokens(messages: Iterable[Message]) -> int:
    """Each message and block adds 4 tokens to its text, and an image or a file counts as 1,000."""
    return sum([_OVERHEAD + sum(map(_of_block, message.content)) for message in messages])


def _of_block(block: Block) -> int:
    if isinstance(block, Text | Reasoning):
        text = block.text
    elif isinstance(block, ToolCall):
        text = block.name + block.arguments
    elif isinstance(block, ToolResult):
        return _OVERHEAD + sum(map(_of_block, block.content))
    elif isinstance(block, Attachment):
        return _OVERHEAD + _ATTACHMENT
    else:
        text = to_json(block).decode()
    return _OVERHEAD + ((len(text) if text.isascii() else len(text.encode())) + 3) // 4
