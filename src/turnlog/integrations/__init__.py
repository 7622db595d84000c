"""Drop-in stores for agent frameworks. Each is built on the public API alone, and needs its own extra.

This module exports the parts that they share, for writing another adapter. It needs no extra.
"""

from .appender import MESSAGE_TYPES, Appender, all_or_nothing
from .fold_cache import Conversations, Fold, retry_while_busy
from .lossless import pack, unpack
from .redactions import ReadPoint, RedactedMeanwhile
from .usage import usage_data

__all__ = [
    "MESSAGE_TYPES",
    "Appender",
    "Conversations",
    "Fold",
    "ReadPoint",
    "RedactedMeanwhile",
    "all_or_nothing",
    "pack",
    "retry_while_busy",
    "unpack",
    "usage_data",
]
