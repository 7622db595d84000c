"""The endpoint that rebuilds the request behind one call to the model."""

from ..log.errors import InvalidInput
from ..providers.rebuilding import explain
from ..sessions.read.views import open_state_of
from . import wire
from .call import Call, as_of

_ENDS_A_CALL = ("assistant/message", "step/retry", "step/end")


def request(call: Call, given: wire.MessageQuery) -> wire.StepRequest:
    """Return the request behind the reply at `seq`, with what turnlog corrected in it.

    For a call that failed, give the seq of its `step/retry` or `step/end`.
    """
    view = call.view(given.at)
    if given.seq > view.last_seq or view.events[given.seq].type not in _ENDS_A_CALL:
        raise InvalidInput(f"seq {given.seq} of session {view.id!r} is not a reply, nor the end of a step.")
    before = as_of(view, given.seq - 1)
    if (start := open_state_of(before).stream_start) is not None:
        before = as_of(view, start - 1)  # A message that was appended while the reply streamed was not in its request.
    explained = explain(before)
    if explained is None:
        return wire.StepRequest(None, None, [], before.last_seq)
    seqs_by_change: dict[str, list[int]] = {}
    for seq, what in sorted(set(explained.corrections)):
        seqs_by_change.setdefault(what, []).extend([seq] if seq >= 0 else [])
    corrections = [wire.Correction(what, seqs) for what, seqs in seqs_by_change.items()]
    return wire.StepRequest(explained.header["provider"], explained.request, corrections, before.last_seq)
