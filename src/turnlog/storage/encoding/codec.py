"""Every stored value is a codec byte, the data in that codec, and a CRC-32 of both.

The checksum is ours and not zstd's, so that it also covers frame headers and uncompressed values.
"""

import sys
import threading
import zlib
from typing import Any, TypeVar

import msgspec

from ...log.errors import CorruptLog, UnsupportedFormat
from ..encryption.values import Ciphertext

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

T = TypeVar("T")

_PLAIN, _ZSTD = b"\x00", b"\x01"
_BIG_INT = 1
_CRC_RESIDUE = 0x2144DF1C
"""Any bytes that are followed by their own little-endian CRC-32 have this CRC-32."""
_ENCODER = msgspec.msgpack.Encoder()


class _Compressors(threading.local):
    """Each thread keeps its own compressors, one for each level."""

    def __init__(self) -> None:
        self.by_level: dict[int, zstd.ZstdCompressor] = {}


_compressors = _Compressors()

# This buffer is never touched and is freed at once. glibc returns freed memory to the system until it has seen a
# larger block freed, so without this every decompression would fault its buffers in again. That doubles the time
# to read a page of messages.
bytes(4 * 1024 * 1024)


def pack(data: bytes, *, level: int = 1, compress_from: int = 256) -> bytes:
    """Return `data` as it is stored: with a codec byte and a checksum, and compressed from `compress_from` bytes up."""
    if len(data) < compress_from:
        body = _PLAIN + data
    else:
        compressor = _compressors.by_level.get(level)
        if compressor is None:
            compressor = _compressors.by_level[level] = zstd.ZstdCompressor(level)
        body = _ZSTD + compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)
    return body + zlib.crc32(body).to_bytes(4, "little")


def unpack(stored: object) -> bytes:
    """Check a stored value's checksum, and return the bytes that were packed. An encrypted one is decrypted first."""
    if type(stored) is Ciphertext:
        stored = stored.cipher.decrypt(stored, stored.place)
    if not isinstance(stored, bytes) or len(stored) < 5 or zlib.crc32(stored) != _CRC_RESIDUE:
        raise CorruptLog("a stored value fails its checksum")
    if stored[:1] == _PLAIN:
        return stored[1:-4]
    if stored[:1] == _ZSTD:
        return zstd.decompress(memoryview(stored)[1:-4])
    raise UnsupportedFormat(f"a stored value uses codec {stored[0]}, which this turnlog lacks. Upgrade turnlog.")


def encode(value: object) -> bytes:
    """Encode a value as MessagePack, whose text decodes much faster than JSON's because it has no escapes."""
    try:
        return _ENCODER.encode(value)
    except OverflowError:
        return _ENCODER.encode(_with_big_ints(value))


def decoder(target: type[T], **options: Any) -> "msgspec.msgpack.Decoder[T]":
    """Return a decoder that reads what `encode` wrote as the type `target`."""
    return msgspec.msgpack.Decoder(target, ext_hook=lambda code, digits: int(bytes(digits)), **options)


def _with_big_ints(value: Any) -> Any:
    """Return a copy of `value` in which each integer too large for MessagePack is an extension holding its digits."""
    if isinstance(value, dict):
        return {key: _with_big_ints(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_big_ints(item) for item in value]
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return msgspec.msgpack.Ext(_BIG_INT, str(value).encode())
    return value
