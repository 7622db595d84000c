"""A check for the authors of projections."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from ..log.admission import admit, admit_seed
from ..log.errors import ProjectionError
from ..log.events import Event
from ..log.header import SessionHeader, new_header
from ..log.payloads import Payload
from ..log.values import to_json
from ..log.vocabulary import CHUNK
from ..projections.definition import Projection, S
from ..projections.unit import MISSING, CheckpointRow, Unit


def check_projection(
    projection: Projection[S],
    events: Iterable[Event[Any] | Payload | Mapping[str, Any]],
    *,
    header: SessionHeader | None = None,
) -> S:
    """Fold `events`, a log or just payloads, and return the last state.

    Raises `ProjectionError`, naming the event, if the unit is impure, if a state or a view is not of its
    type, or if carrying on from a checkpoint gives another result than never having stopped.
    """
    unit = Unit(projection)
    header = header or new_header("check", created_at=0)
    where = "its first state"
    try:
        state = unit.first_state(header)
        _require(to_json(unit.first_state(header)) == to_json(state), "is impure: init gave two different states")
        previous = None
        for seq, given in enumerate(events):
            event = _event(given, seq)
            where = f"event {seq} ({event.type})"
            old, state = state, _step(unit, state, event)
            skippable = event.type == CHUNK and previous is not None and _same_block(previous, event)
            if skippable and not unit.every_chunk:
                _require(state == old, "says first_only, but a later chunk changed its state")
            previous = event if skippable or (event.type == CHUNK and event.data["delta"]) else None
        _step(unit, state, None)
    except _Fault as fault:
        raise ProjectionError(f"projection {unit.key!r} {fault}, at {where}.") from fault.__cause__
    return state


class _Fault(Exception):
    pass


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise _Fault(fault)


def _event(given: Event[Any] | Payload | Mapping[str, Any], seq: int) -> Event[Any]:
    draft, time = (admit(given), seq) if isinstance(given, Payload) else admit_seed(given, seq)
    return Event(draft.type, seq, time, draft.data)


def _same_block(previous: Event[Any], event: Event[Any]) -> bool:
    return bool(previous.data.without("delta") == event.data.without("delta"))


def _step(unit: Unit[S], state: S, event: Event[Any] | None) -> S:
    try:
        saved = unit.dump(state)
    except Exception as error:
        raise _Fault(f"has a checkpoint that does not round-trip ({error})") from error
    loaded = unit.load(CheckpointRow(unit.version, -1, msgspec.Raw(saved)))
    _require(loaded is not MISSING, "has a checkpoint that does not round-trip")
    if unit.view is not None:
        try:
            views = {unit.view_json(each) for each in (state, state, loaded)}
        except Exception as error:
            raise _Fault(f"has a view that raises or is not of its type ({error})") from error
        _require(len(views) == 1, "is impure: one state gave two different views")
    if event is None:
        return state
    first = _apply(unit, state, event)
    _require(to_json(state) == saved, "is impure: a handler changed the state that it was given")
    _require(_apply(unit, state, event) == first, "is impure: one state and event gave two different states")
    _require(
        _apply(unit, loaded, event) == first, "has a checkpoint that does not round-trip: the fold differs after it"
    )
    return first


def _apply(unit: Unit[S], state: S, event: Event[Any]) -> S:
    try:
        for handler in unit.handlers(event.type):
            state = handler(state, event)
    except Exception as error:
        raise _Fault(f"raised {error!r}") from error
    return state
