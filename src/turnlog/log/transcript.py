"""The human transcript: every appended message, compacted ones too, less what was rewound."""

from collections.abc import Callable, Iterator

from .history import Entry, in_call_order
from .messages import Message


def last_messages(
    backwards: Callable[[int], Iterator[Entry]], before: int, count: int, *, rewound: bool
) -> tuple[list[Message], bool]:
    """The last `count` messages before seq `before`, and whether there are older ones.

    `backwards(seq)` gives the entries before `seq`, newest first.
    """
    found: list[Message] = []
    entries = backwards(before)
    while len(found) <= count and (entry := next(entries, None)) is not None:
        if entry.seq >= before:
            continue
        if isinstance(entry, Message):
            found.append(entry)
        elif entry.type == "history/rewind" and not rewound:
            before = entry.data["before"]
            if entry.seq - before > _WORTH_A_JUMP:
                entries = backwards(before)
    return in_call_order(reversed(found[:count])), len(found) > count


_WORTH_A_JUMP = 1000
