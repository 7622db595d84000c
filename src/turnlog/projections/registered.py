"""A projection made ready to run: its handlers by event type, and its codecs."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, Generic, TypeAlias

import msgspec

from ..log.checkpoint_keys import versioned_key
from ..log.errors import ProjectionError, TurnlogError
from ..log.event_types import CHUNK
from ..log.events import EVERYTHING, Selection
from ..log.header import SessionHeader
from ..log.values import decode_frozen, to_json
from .definition import AnyHandler, Projection, S, earlier_versions_of, handlers_of, initial_states_of, mark_registered
from .immutability import find_mutable


class CheckpointRow(msgspec.Struct, frozen=True):
    """A saved state. `val` is its JSON, as folded by version `ver` of its projection through event `seq`."""

    ver: int
    seq: int
    val: Any


Checkpoint: TypeAlias = Mapping[str, CheckpointRow]

MISSING: Any = object()
"""This stands for no state or no value, since None can be either."""


class RegisteredProjection(Generic[S]):
    """A projection that has been checked, with what is needed to fold, save and load its state.

    A `trusted` one skips the checks of types. Only the built-in projections are, and their tests make those checks.
    """

    def __init__(self, definition: Projection[S], *, trusted: bool = False) -> None:
        self.definition = definition
        self.key, self.version, self.view = definition.key, definition.version, definition.view
        self.summary = self.view is not None and self.view.summary
        self.trusted = trusted
        self._handlers = handlers_of(definition)
        self.event_types = names = frozenset(name for name, _, _ in self._handlers)
        self._by_type = {
            wanted: [handler for name, handler, _ in self._handlers if name in (wanted, "*")]
            for wanted in {*names, "*"}
        }
        first_chunks = all(first for name, _, first in self._handlers if name == CHUNK)
        self.selection = EVERYTHING if "*" in names else Selection(names, first_chunks)
        self.every_chunk = self.selection.includes(CHUNK) and not self.selection.first_chunks
        if not trusted:
            self._check_definition()
        mark_registered(definition)

    def handlers(self, event_type: str) -> list[AnyHandler[S]]:
        """Return the handlers of one type of event, in order. The caller must not change the list."""
        return self._by_type.get(event_type, self._by_type["*"])

    def first_state(self, header: SessionHeader) -> S:
        return self.frozen(self.definition.init(header, header.inherited_event_count))

    def frozen(self, state: S) -> S:
        """Return `state`, converted to its declared type if it holds a dict or a list that could be changed."""
        if not self.trusted:
            try:
                hash(state)
            except TypeError:
                return self._decode_state(to_json(state))
        return state

    def dump(self, state: S) -> bytes:
        """Return a state as JSON. Raise unless that JSON loads as the same state."""
        encoded = to_json(state)
        if not self.trusted and self._decode_state(encoded) != state:
            raise ProjectionError("its state does not survive a round trip through its type and JSON")
        return encoded

    def row_in(self, rows: Checkpoint) -> CheckpointRow | None:
        """Return the row that this version of the projection wrote, if there is one."""
        row = rows.get(self.key)
        if getattr(row, "ver", None) == self.version:
            return row
        return rows.get(versioned_key(self.key, self.version))

    def listed_row_in(self, rows: Checkpoint) -> CheckpointRow | None:
        """Return the row that a list shows. It may be an earlier version's, so no fold may start from it."""
        row, earlier = self.row_in(rows), earlier_versions_of(self.definition)
        if row is None and getattr(rows.get(self.key), "ver", None) in earlier:
            return msgspec.structs.replace(rows[self.key], ver=self.version)
        return row

    def load(self, row: CheckpointRow | None) -> S:
        """Return the state in a row, or `MISSING` if the row is absent, of another version or malformed."""
        try:
            if row is not None and row.ver == self.version and type(row.seq) is int and row.seq >= -1:
                return self._decode_state(row.val if type(row.val) is msgspec.Raw else to_json(row.val))
        except (ValueError, msgspec.MsgspecError, AttributeError, RecursionError):
            pass
        return MISSING  # type: ignore[no-any-return]

    def adopt(self, state: S, ancestor: SessionHeader, header: SessionHeader) -> S:
        """Turn an ancestor's state into the fork's own. Return `MISSING` if the fork must fold from the start."""
        if self.definition.inherit is not None:
            return self.definition.inherit(state, header, header.inherited_event_count)
        same_start = to_json(self.first_state(ancestor)) == to_json(self.first_state(header))
        return state if same_start else MISSING

    def value(self, state: S) -> Any:
        """Return the view of a state, checked against its type. It shares nothing mutable with the state."""
        assert self.view is not None
        value = self.view.compute(state)
        return value if self.trusted else self.decode_view(to_json(value))

    def view_json(self, state: S) -> bytes:
        return to_json(self.value(state))

    @cached_property
    def _decode_state(self) -> Callable[[Any], S]:
        return msgspec.json.Decoder(self.definition.state, dec_hook=decode_frozen).decode

    @cached_property
    def decode_view(self) -> Callable[[bytes], Any]:
        assert self.view is not None
        return msgspec.json.Decoder(self.view.type, dec_hook=decode_frozen).decode

    def _check_definition(self) -> None:
        """Raise `ProjectionError` for an async function, a mutable or non-JSON type, or a bad initial state."""
        refused = partial("projection {!r} cannot be registered: {}.".format, self.key)
        functions = [self.definition.init, self.view and self.view.compute, *(h for _, h, _ in self._handlers)]
        if any(inspect.iscoroutinefunction(function) for function in functions):
            raise ProjectionError(refused("its functions must be synchronous"))
        try:
            mutable = find_mutable(self.definition.state)
            if self.view is not None:
                msgspec.json.Decoder(self.view.type)
        except (TypeError, NameError) as error:
            raise ProjectionError(refused(f"its types cannot be read from JSON ({error})")) from None
        if mutable is not None:
            raise ProjectionError(refused(f"its state must be immutable, and {mutable}"))
        try:
            for initial in initial_states_of(self.definition):
                self.dump(self.frozen(initial))
        except (TurnlogError, msgspec.MsgspecError) as error:
            raise ProjectionError(refused(f"its initial state does not fit its type ({error})")) from None
