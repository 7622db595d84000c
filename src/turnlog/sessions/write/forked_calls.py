"""What a fork or a seed does with the calls that are open where it begins. The original may yet run them."""

from ...log.admission import Draft
from ...log.call_events import (
    LEFT_WITH_PARENT,
    Data,
    call_data,
    failed_result,
    missing_result,
    waiting_again,
)
from ...log.event_types import OUTCOME_UNKNOWN
from ...log.events import Selection, now_ms
from ...log.open_calls import OpenCall
from ...log.repair import Recovery, repair
from ...log.values import freeze
from ...storage import approvals
from ...storage.database import Transaction
from ..read.calls import key_of, later_fates
from ..read.prefix import Prefix
from .buffer import WriteBuffer

_RAN_IN_PARENT = (
    "This call was started in the original conversation, from which this one was forked. Its outcome is unknown "
    "here: it may have had its full effect. Repeat it only if doing it twice is harmless."
)


def close_for_fork(buffer: WriteBuffer, parent: Prefix, *, keep_pending: bool) -> Recovery | None:
    """Append the events that close what a new fork inherits open, and return what was closed, or None.

    With `keep_pending`, a call that waits for approval waits in the fork too, undecided.
    """
    inherited = buffer.open_state.copy()
    own = [call for call in inherited.deferred if call.deferral is not None]
    fates = later_fates(parent, inherited)

    def answer(call: OpenCall) -> Data:
        if call.stage == "started":
            # Release 0.1.0 logged no key, and an export of the fork has no ancestors to work it out from.
            return missing_result(call) | {"callKey": key_of(parent.stored, call)}
        code = fates.get((call.seq, call.index), LEFT_WITH_PARENT)
        return failed_result(call.id, code, _RAN_IN_PARENT if code == OUTCOME_UNKNOWN else None)

    recovery = repair(inherited, buffer.count, buffer.read, "forked", answer, also=() if keep_pending else own)
    for event in recovery.events if recovery else ():
        buffer.add(Draft(event.type, event.data, 0, {}), event.time)
    if keep_pending and own:
        (last,) = parent.read(parent.count - 1, parent.count, Selection())
        for call in own:
            _defer_again(buffer, call, key_of(parent.stored, call), last.time)
    return recovery


def share_kept_calls(tx: Transaction, buffer: WriteBuffer, parent: Prefix) -> None:
    """Flag in a fork's locked parent each call that waits in both, so that the parent never says it had no effect."""
    for call in buffer.open_state.undecided:
        approvals.share_with_fork(tx, parent.stored.row.log, key_of(parent.stored, call))


def drop_approvals(buffer: WriteBuffer, time: int) -> None:
    """Make a seed's approved calls wait for a decision again, so that one approval cannot run a call in two logs."""
    for call in buffer.open_state.approved:
        _defer_again(buffer, call, key_of(buffer.stored, call), time)


def drop_held_approvals(buffer: WriteBuffer) -> None:
    """Make each call whose approval came with a copy of the store wait for a decision again."""
    stored = buffer.stored
    for call in buffer.open_state.approved:
        key = key_of(stored, call)
        if approvals.origin_of_approval(stored.db, stored.row.log, key) == "copy":
            _defer_again(buffer, call, key, now_ms())


def _defer_again(buffer: WriteBuffer, call: OpenCall, key: str, time: int) -> None:
    data = call_data(buffer.open_state, call) | waiting_again(call, key)
    buffer.add(Draft("tool/deferred", freeze(data), 0, {}), time)
