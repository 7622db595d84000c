"""Loading the images and files of many messages together, so that each does not cost a round trip to the store."""

from collections.abc import Iterable, Iterator
from itertools import dropwhile

from ..log.blocks import Attachment, Block, ToolResult
from ..log.messages import Message
from ..sessions.read.events import Events, blob_of, blobs_of

_MOST_BLOBS, _MOST_BYTES = 128, 32 * 1024 * 1024
_UNKNOWN_SIZE = 1024 * 1024


class BlobsAhead:
    """A function from a hash to its bytes, for a caller that goes through `messages` in order."""

    def __init__(self, events: Events, messages: Iterable[Message]) -> None:
        self._events = events
        self._upcoming = (each for message in messages for each in _stored_attachments(message.content))
        self._loaded: dict[str, bytes | None] = {}

    def __call__(self, digest: str) -> bytes:
        if digest not in self._loaded:
            self._load_from(digest)
        # Reading a blob alone raises the reason why it did not come with the others.
        return self._loaded.get(digest) or blob_of(self._events, digest)

    def _load_from(self, first: str) -> None:
        self._loaded, total = {}, 0
        for digest, size in dropwhile(lambda each: each[0] != first, self._upcoming):
            self._loaded[digest] = None
            total += size
            if len(self._loaded) == _MOST_BLOBS or total >= _MOST_BYTES:
                break
        self._loaded |= blobs_of(self._events, list(self._loaded))


def _stored_attachments(content: Iterable[Block]) -> Iterator[tuple[str, int]]:
    """Yield the hash and the size of each image and file that is a blob."""
    for block in content:
        if isinstance(block, ToolResult):
            yield from _stored_attachments(block.content)
        elif isinstance(block, Attachment) and block.blob is not None:
            yield block.blob, block.size or _UNKNOWN_SIZE
