"""These are the errors that turnlog raises. Each message says what happened, to which session, and what to do."""


class TurnlogError(Exception):
    """Every turnlog error derives from this class."""


class InvalidInput(TurnlogError, ValueError):
    """An argument was refused. Nothing changed."""


class InvalidEvent(InvalidInput):
    """An event is not exact JSON, has the wrong shape or is past a limit. Nothing changed."""


class InvalidState(TurnlogError):
    """The call makes no sense now, such as a step inside a step or a second result for a call."""


class SessionNotFound(TurnlogError, LookupError):
    """No session has this id, or it was deleted while being read."""


class SessionExists(TurnlogError):
    """Another session already has this id."""


class SessionBusy(TurnlogError):
    """Someone else has the session open for writing, or it has submitted work that must finish first."""


class SessionClosed(TurnlogError):
    """The session or its store is closed, or belongs to the process that forked this one."""


class OwnershipLost(TurnlogError):
    """Another writer took the session over. This `Session` can never write again."""


class SeqMismatch(TurnlogError):
    """The number of events in the log differs from `expect_seq`."""


class StaleCut(TurnlogError):
    """The history no longer holds the span that a compaction was planned for."""


class TurnCancelled(TurnlogError):
    """The turn was stopped from outside. `cause` is logged with its end, and is `user` for `store.cancel`."""

    def __init__(self, *args: object, cause: str = "user") -> None:
        super().__init__(*args)
        self.cause = cause


class QueueFull(TurnlogError):
    """The session has as many unfinished prompts as it may have. Nothing was submitted."""


class PendingCalls(TurnlogError):
    """Deferred calls must get their results before the model is asked again."""


class IncompleteStream(TurnlogError):
    """A model's stream ended before its response did."""


class BlobNotFound(TurnlogError, LookupError):
    """The session holds no image or file with this hash."""


class ProjectionError(TurnlogError):
    """A projection cannot be registered, has failed, or cannot be restored from the checkpoint supplied."""


class StorageError(TurnlogError):
    """The database failed. A session keeps its unwritten events, so a flush can be retried."""


class StoreBusy(StorageError):
    """The write lock was not free within the store's `timeout`. It is safe to retry."""


class BufferFull(StorageError):
    """Too many events are waiting for the disk. The event was not appended."""


class StoreNotFound(StorageError):
    """No store exists at this location, and `create=False` forbids making one."""


class NotAStore(StorageError):
    """The file or schema belongs to something else. It was not touched."""


class UnsupportedFormat(StorageError):
    """The data was written by a newer release. It was not touched."""


class EncryptionKeyError(StorageError):
    """The store's key is missing or wrong, or a key was given for a store that is not encrypted. Nothing changed."""


class CorruptLog(StorageError):
    """Stored bytes failed their checksum, or events are missing."""
