"""Building a request. A live session keeps its encoders, so a request costs a copy plus what is new."""

import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import msgspec

from ..log.blocks import Content, ToolCall, as_blocks
from ..log.edits import Cut
from ..log.errors import InvalidInput, PendingCalls
from ..log.messages import Message
from ..log.open_state import OpenState
from ..log.strict_json import snapshot
from ..log.tokens import estimate_tokens
from ..log.values import thaw, to_json
from ..runtime.gc_pause import collector_paused
from ..sessions.read.views import SessionView, messages_to_send
from ..sessions.session import Session, recorder_of
from ..sessions.turns.decisions import apply_decisions
from ..sessions.write.recorder import Recorder
from .budget import for_summary, within
from .encoder import Encoder, Origin
from .fitting import Fitter, json_size
from .native import Json
from .omissions import Omission, warn
from .preparing import Preparer
from .request_header import EVENT, TRANSPORT, header_of, loggable

Source: TypeAlias = Session | SessionView | Cut


class Encoding(NamedTuple):
    """A history as a provider gets it. The fitter keeps it within the limits, and the encoder converts that."""

    fitter: Fitter
    encoder: Encoder

    @property
    def blob_size(self) -> int:
        """The bytes of attachments that this keeps in memory. The fitter and the encoder each hold a copy."""
        return 2 * self.fitter.attached_size


class _Asked(NamedTuple):
    """The latest request, until its reply is recorded."""

    step: tuple[int, int]
    encoder: Encoder
    request: Json
    ending: list[Json]


@dataclass
class _Memory:
    """What is remembered of a live session between requests: its latest request."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    asked: _Asked | None = None
    in_use: tuple[tuple[int, int], Json] | None = None
    """The step of the latest request, and its header as it is logged."""


_MEMORIES: "weakref.WeakKeyDictionary[Recorder, _Memory]" = weakref.WeakKeyDictionary()
_ENCODERS_KEPT = 2
_LEAST_RESERVED = 1000


def build(
    kind: type[Encoder],
    source: Source,
    model: str,
    tools: Any,
    prompt: Content | None,
    options: Json,
    settings: Mapping[str, Any],
) -> Any:
    """Build any provider's request from a live session, a view, or the `Cut` that a compaction will summarise."""
    header = header_of(kind.provider, model, tools, options, settings)
    omissions: list[Omission] = []
    if isinstance(source, Cut):
        request = _of_cut(kind, header, source, _prompted([], prompt), omissions)
    elif isinstance(source, SessionView):
        _check_settled(source, source.pending_calls)
        messages = _prompted(messages_to_send(source), prompt)
        request = once(kind, header, messages, Origin(source.blob, source.events), omissions, asking=False)
    elif not isinstance(source, Session):
        raise InvalidInput(f"request takes a session, a view or a cut, not {type(source).__name__}.")
    elif prompt is not None:
        raise InvalidInput("prompt= is for a view or a cut. Give a live session its prompt with turn() or user().")
    else:
        request = _live(kind, header, source, omissions)
    if omissions and isinstance(source, Cut):
        warn(source.session_id, (source.start, source.end), kind.provider, omissions)
    elif omissions and not isinstance(source, Cut):
        warn(source.id, source.header.created_at, kind.provider, omissions)
    request.get("config", request).update({name: settings[name] for name in TRANSPORT if name in settings})
    return request


def once(
    kind: type[Encoder],
    header: Json,
    messages: list[Message],
    origin: Origin,
    omissions: list[Omission],
    *,
    asking: bool,
    corrections: list[Omission] | None = None,
) -> Json:
    """Build a request with a new encoder, which is not kept. `asking` means that a reply is wanted now.

    The changes that get no warning are added to `corrections`.
    """
    encoder = _caught_up(kind, header, None, messages, origin, omissions).encoder
    ending = encoder.ending(asking=asking)
    if corrections is not None:
        corrections += encoder.corrections
    return _request(encoder, header, ending)


def sealed(recorder: Recorder, provider: str, content: list[Json]) -> tuple[list[Json], str | None]:
    """Return a reply's blocks marked by `Encoder.seal`, and the model that was asked for it.

    Unless `build` made this step's request, the blocks are as they were and the model is None.
    """
    memory = _MEMORIES.get(recorder)
    if memory is None:
        return content, None
    with memory.lock:
        asked, memory.asked = memory.asked, None
        if asked is None or (asked.step, asked.encoder.provider) != (_step(recorder.buffer.open_state), provider):
            return content, None
        return asked.encoder.seal(content, asked.request, asked.ending), asked.encoder.model


def header_in_use(recorder: Recorder) -> Json:
    """Return the header of the request that was built in the session's latest step. It is empty if none was."""
    memory = _MEMORIES.get(recorder)
    step, header = (memory and memory.in_use) or (None, {})
    open_state = recorder.buffer.open_state
    return header if step == (open_state.turn, open_state.step) else {}


def _of_cut(kind: type[Encoder], header: Json, cut: Cut, prompt: list[Message], omissions: list[Omission]) -> Json:
    """Build the request for a cut's summary. The budget is applied to the cut, so `prompt` cannot crowd it out."""
    options = dict(header.get("options") or {})
    tokens, count = options.pop("keepTokens", None), options.pop("keepMessages", None)
    if isinstance(tokens, int) and tokens > 0:
        tokens = max(tokens - estimate_tokens(prompt), 1)
    if isinstance(count, int) and count > 0:
        count = max(count - len(prompt), 1)
    messages = within(for_summary(cut.derive_messages(), tokens, omissions), tokens, count, omissions)
    return once(kind, header | {"options": options}, [*messages, *prompt], Origin(), omissions, asking=False)


def _live(kind: type[Encoder], header: Json, session: Session, omissions: list[Omission]) -> Json:
    """Build a live session's request with its cached encoder, and log the header if it has changed."""
    recorder = recorder_of(session)
    memory = _MEMORIES.setdefault(recorder, _Memory())
    draft = loggable(header)
    tools = kind.depends_on_tools and draft.data.get("tools")
    key = to_json([kind.provider, header["model"], draft.data.get("options"), tools, _reserved(draft.data)])
    if recorder.buffer.open_state.calls:
        apply_decisions(recorder)
        _check_settled(session, [call.call for call in recorder.buffer.open_state.deferred])
    with memory.lock:
        open_state, memory.asked = recorder.buffer.open_state.copy(), None
        # Taken out while it changes, so that one which fails half way is not used again.
        encoders = recorder.history.encoders
        cached, origin = encoders.pop(key, None), Origin(session.blob, session.events)
        encoding = _caught_up(kind, draft.data, cached, session.derive_messages(), origin, omissions)
        encoder = encoding.encoder
        ending = encoder.ending(asking=open_state.in_step)
        request = _request(encoder, header, ending)
        for oldest in list(encoders)[: 1 - _ENCODERS_KEPT]:
            encoders.pop(oldest, None)
        encoders[key] = encoding
        memory.asked = _Asked(_step(open_state), encoder, request, ending)
        memory.in_use = _step(open_state), draft.data
    # Outside the lock, since a listener that this append waits for may itself ask for a request.
    history, seq, spelt = recorder.history, open_state.request_header, to_json(draft.data)
    if seq is not None and seq != history.request_header[0]:
        (event,) = session.events.select(EVENT, start=seq, stop=seq + 1)
        history.request_header = seq, to_json(event.data)
    if spelt != history.request_header[1]:
        history.request_header = recorder.append(draft).seq, spelt
    return request


def _caught_up(
    kind: type[Encoder],
    header: Json,
    cached: Encoding | None,
    messages: list[Message],
    origin: Origin,
    omissions: list[Omission],
) -> Encoding:
    """Return the encoding of the messages within the budget. Each half of `cached` is reused if they only extend it.

    What is newly left out or shortened is added to `omissions`.
    """
    options = header.get("options") or {}
    keep_tokens = options.get("keepTokens")
    kept = within(messages, keep_tokens, options.get("keepMessages"), omissions)
    fitter, encoder = cached or (None, kind(header))
    preparer = Preparer(kind.provider, encoder.rules, encoder.attachment, origin.blob, origin.events)
    with collector_paused():
        if fitter is None or not fitter.extend(kept, preparer):
            fitter = Fitter(encoder.rules, _reserved(header), keep_tokens and 4 * keep_tokens)
            fitter.extend(kept, preparer)
        origin = origin._replace(trimmed=fitter.altered or (kept is not messages and kept != messages))
        if not encoder.extend(fitter.messages, origin):
            encoder = kind(header)
            encoder.extend(fitter.messages, origin)
    for found in (fitter.omissions, encoder.omissions):
        omissions += found
        found.clear()
    return Encoding(fitter, encoder)


def _reserved(header: Json) -> int:
    """Return the bytes to set aside for a request's tools, system prompt and settings.

    It is rounded up to a power of two, so that a small change to those does not move what a limit leaves out.
    """
    return 1 << max(json_size(header), _LEAST_RESERVED).bit_length()


def _request(encoder: Encoder, header: Json, ending: list[Json]) -> Json:
    with collector_paused():
        items = msgspec.to_builtins(encoder.items)  # Every dict and list is new, so the caller may change any.
    items += thaw(ending)
    return {
        "model": header["model"],
        **encoder.body(items, thaw(header.get("tools")), thaw(header.get("settings", {}))),
    }


def _prompted(messages: list[Message], prompt: Content | None) -> list[Message]:
    if prompt is None:
        return messages
    try:
        return [*messages, Message("user", as_blocks(snapshot(prompt, "the prompt")[0]), -1)]
    except ValueError as error:
        raise InvalidInput(f"prompt= was refused: {error}") from None


def _step(open_state: OpenState) -> tuple[int, int]:
    """Return the turn and the number of the open step, or else of the turn's next step."""
    return open_state.turn, open_state.step if open_state.in_step else open_state.step + 1


def _check_settled(session: Session | SessionView, calls: Sequence[ToolCall]) -> None:
    """Raise `PendingCalls` if any call waits for approval, since a request needs a result for every call."""
    if calls:
        names = ", ".join(f"{call.name} ({call.id})" for call in calls)
        raise PendingCalls(
            f"session {session.id!r} has calls that wait for approval: {names}. Settle each with turn.tool(call), "
            "or give a new prompt, which answers them as not run."
        )
