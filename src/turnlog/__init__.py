"""turnlog: the session layer for LLM agents. These names are the public API."""

from .log.blocks import Block, Content, File, Image, OtherBlock, Reasoning, Text, ToolCall, ToolResult
from .log.branches import Branch
from .log.edits import Cut
from .log.errors import (
    BlobNotFound,
    BufferFull,
    CorruptLog,
    EncryptionKeyError,
    IncompleteStream,
    InvalidEvent,
    InvalidInput,
    InvalidState,
    NotAStore,
    OwnershipLost,
    PendingCalls,
    ProjectionError,
    QueueFull,
    SeqMismatch,
    SessionBusy,
    SessionClosed,
    SessionExists,
    SessionNotFound,
    StaleCut,
    StorageError,
    StoreBusy,
    StoreNotFound,
    TurnCancelled,
    TurnlogError,
    UnsupportedFormat,
)
from .log.event_types import (
    AssistantChunk,
    AssistantMessage,
    ContextMessage,
    HistoryReplace,
    HistoryRewind,
    RequestHeader,
    RequestUsage,
    SessionRedacted,
    SessionTitle,
    Source,
    SteeringMessage,
    StepEnd,
    StepRetry,
    StepStart,
    SystemMessage,
    Todo,
    TodoWrite,
    ToolCalled,
    ToolDecided,
    ToolDeferred,
    ToolFinished,
    TurnEnd,
    TurnStart,
    Usage,
    UserMessage,
)
from .log.events import Event
from .log.header import SessionHeader
from .log.messages import Message, as_replacement, message_of, replacements_of
from .log.model_calls import RecordedStep
from .log.payloads import Payload
from .log.repair import Recovery
from .log.spending import Tokens
from .log.tokens import estimate_tokens
from .log.values import FrozenDict, thaw, to_json
from .log.view import LogView
from .maintenance.disk_usage import DiskUsage, SessionSize
from .maintenance.mirrors import Mirrors
from .maintenance.prune import Pruned
from .maintenance.redact.report import Redacted, RedactionIncomplete
from .maintenance.search.query import Hit, Hits
from .maintenance.usage.report import UsageReport
from .projections.definition import Projection, View
from .projections.registered import CheckpointRow
from .projections.registry import Handle
from .projections.snapshot import Change, Snapshot
from .runtime.gc_pause import collector_paused
from .runtime.listeners import Registration
from .runtime.sync_async import twin
from .sessions.ownership.bulk_import import Imported, NewSession
from .sessions.read.inbox_rows import InboxRow
from .sessions.read.pages import Page, SessionList, SessionRow
from .sessions.read.views import SessionView
from .sessions.session import Session
from .sessions.turns.step import Reply, Step
from .sessions.turns.tool_run import ToolRun
from .sessions.turns.turn import Turn
from .storage.encryption.secret import new_encryption_key
from .store.approvals import Approval, ApprovalList
from .store.erase import ErasureIncomplete
from .store.store import SessionStore, aopen, open
from .store.submit import Outcome, Submission
from .worker.worker import Worker

__version__ = "0.2.0"

__all__ = [
    "Approval",
    "ApprovalList",
    "AssistantChunk",
    "AssistantMessage",
    "BlobNotFound",
    "Block",
    "Branch",
    "BufferFull",
    "Change",
    "CheckpointRow",
    "Content",
    "ContextMessage",
    "CorruptLog",
    "Cut",
    "DiskUsage",
    "EncryptionKeyError",
    "ErasureIncomplete",
    "Event",
    "File",
    "FrozenDict",
    "Handle",
    "HistoryReplace",
    "HistoryRewind",
    "Hit",
    "Hits",
    "Image",
    "Imported",
    "InboxRow",
    "IncompleteStream",
    "InvalidEvent",
    "InvalidInput",
    "InvalidState",
    "LogView",
    "Message",
    "Mirrors",
    "NewSession",
    "NotAStore",
    "OtherBlock",
    "Outcome",
    "OwnershipLost",
    "Page",
    "Payload",
    "PendingCalls",
    "Projection",
    "ProjectionError",
    "Pruned",
    "QueueFull",
    "Reasoning",
    "RecordedStep",
    "Recovery",
    "Redacted",
    "RedactionIncomplete",
    "Registration",
    "Reply",
    "RequestHeader",
    "RequestUsage",
    "SeqMismatch",
    "Session",
    "SessionBusy",
    "SessionClosed",
    "SessionExists",
    "SessionHeader",
    "SessionList",
    "SessionNotFound",
    "SessionRedacted",
    "SessionRow",
    "SessionSize",
    "SessionStore",
    "SessionTitle",
    "SessionView",
    "Snapshot",
    "Source",
    "StaleCut",
    "SteeringMessage",
    "Step",
    "StepEnd",
    "StepRetry",
    "StepStart",
    "StorageError",
    "StoreBusy",
    "StoreNotFound",
    "Submission",
    "SystemMessage",
    "Text",
    "Todo",
    "TodoWrite",
    "Tokens",
    "ToolCall",
    "ToolCalled",
    "ToolDecided",
    "ToolDeferred",
    "ToolFinished",
    "ToolResult",
    "ToolRun",
    "Turn",
    "TurnCancelled",
    "TurnEnd",
    "TurnStart",
    "TurnlogError",
    "UnsupportedFormat",
    "Usage",
    "UsageReport",
    "UserMessage",
    "View",
    "Worker",
    "aopen",
    "as_replacement",
    "collector_paused",
    "estimate_tokens",
    "message_of",
    "new_encryption_key",
    "open",
    "replacements_of",
    "thaw",
    "to_json",
    "twin",
]
