"""The temporary files of an import. For an encrypted store, they are encrypted under a key that is never stored."""

import io
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO, Any, BinaryIO


class TemporaryFile:
    """A file that is only appended to. `mask(offset, data)` encrypts the data at an offset, and decrypts it again."""

    def __init__(self, file: IO[bytes], mask: Callable[[int, bytes], bytes]) -> None:
        self._file, self._mask = file, mask
        self.size = 0

    def append(self, data: bytes) -> None:
        self._file.seek(self.size)
        self.size += self._file.write(self._mask(self.size, data))

    def read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._mask(offset, self._file.read(size))

    def open(self, buffer_size: int) -> BinaryIO:
        """Return a stream of the file, which has a position of its own."""
        return io.BufferedReader(_Stream(self), buffer_size)


class TemporaryFiles(ExitStack):
    """A `with` block that makes temporary files, and removes them when it ends."""

    def __init__(self, *, encrypted: bool) -> None:
        super().__init__()
        self._encrypted = encrypted

    def new(self) -> TemporaryFile:
        file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 - this stack closes it
        if not self._encrypted:
            return TemporaryFile(file, lambda offset, data: data)
        from ..storage.encryption.cipher import temporary_mask

        return TemporaryFile(file, temporary_mask())


class _Stream(io.RawIOBase):
    def __init__(self, file: TemporaryFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._file.size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
