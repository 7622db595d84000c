"""`Projection` and `View`, the classes with which a user defines a projection."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, overload

from ..log.arguments import check_kind
from ..log.errors import ProjectionError
from ..log.events import Event
from ..log.header import SessionHeader
from ..log.payloads import PAYLOAD_CLASSES, Payload, is_reserved, type_name

if TYPE_CHECKING:
    from typing_extensions import TypeForm

S = TypeVar("S")
S_contra = TypeVar("S_contra", contravariant=True)
V = TypeVar("V")
P = TypeVar("P", bound=Payload)
Handler: TypeAlias = Callable[[S, Event[P]], S]
AnyHandler: TypeAlias = Callable[[S, Event[Any]], S]

_NOTHING: Any = object()


class View(Generic[S_contra]):
    """A view is what clients see of a state. It is `compute(state)`, which must be of `type`.

    With `summary=False` it is in snapshots but not on list rows.
    """

    def __init__(self, type: "TypeForm[V]", compute: Callable[[S_contra], V], *, summary: bool = True) -> None:
        self.type: Any = type
        self.compute: Callable[[S_contra], Any] = compute
        self.summary = summary


class Projection(Generic[S]):
    """A pure fold over a session's events. Add handlers with `on`, then register it.

    `state` is an immutable type. The first state is `initial`, or `init(header, inherited_event_count)`.
    Raise `version` whenever the state's shape or the fold's meaning changes. Without a `view`, only
    the handle that `register` returns can read it.

    A fork starts from its parent's checkpoint only where both have the same first state. Otherwise
    it refolds, unless `inherit(state, header, inherited_event_count)` turns the parent's state, over
    events that the fork inherited, into what the fork's own fold gives.
    """

    def __init__(
        self,
        key: str,
        *,
        state: "TypeForm[S]",
        version: int,
        initial: S = _NOTHING,
        init: Callable[[SessionHeader, int], S] | None = None,
        inherit: Callable[[S, SessionHeader, int], S] | None = None,
        view: View[S] | None = None,
    ) -> None:
        if not isinstance(key, str) or not 0 < len(key) <= 256 or not key.isprintable():
            raise ProjectionError(f"a projection's key must be 1 to 256 printable characters, not {key!r}.")
        if type(version) is not int or not 0 <= version < 2**31:
            raise ProjectionError(f"the version of projection {key!r} must be an integer of 0 or more.")
        if (initial is _NOTHING) == (init is None):
            raise ProjectionError(f"projection {key!r} needs either initial= or init=, and not both.")
        check_kind("view", view, View | None, "a turnlog.View")
        for name, function in (("init", init), ("inherit", inherit), ("compute", view and view.compute)):
            if not (function is None or callable(function)):
                raise ProjectionError(f"the {name} of projection {key!r} must be a function.")
        self.key = key
        self._initial = () if initial is _NOTHING else (initial,)
        self.state: Any = state
        self.version = version
        self.init: Callable[[SessionHeader, int], S] = init or (lambda header, inherited: initial)
        self.inherit = inherit
        self.view = view
        self._listed_too: tuple[int, ...] = ()
        self._handlers: list[tuple[str, AnyHandler[S], bool]] = []
        self._registered = False

    @overload
    def on(self, type: type[P], /, *, first_only: bool = False) -> Callable[[Handler[S, P]], Handler[S, P]]: ...

    @overload
    def on(self, *types: str | type[Payload], first_only: bool = False) -> Callable[[AnyHandler[S]], AnyHandler[S]]: ...

    def on(self, *types: str | type[Payload], first_only: bool = False) -> Callable[[AnyHandler[S]], AnyHandler[S]]:
        """Decorate `handler(state, event) -> state`, for payload classes, type names or `"*"`.

        Return the same state to say that nothing changed. A chunk handler that ignores whatever
        follows a block's first non-empty chunk can say `first_only=True`, and is spared most chunks.
        """
        names = dict.fromkeys(type_name(event_type) for event_type in types)
        for name in names or [""]:  # Naming no type at all is refused as an empty name is.
            if not name or ("*" in name and name != "*") or (is_reserved(name) and name not in PAYLOAD_CLASSES):
                raise ProjectionError(
                    f"projection {self.key!r} cannot handle {name!r}: name a whole event type, or '*'."
                )

        def add(handler: AnyHandler[S]) -> AnyHandler[S]:
            if self._registered:
                raise ProjectionError(f"projection {self.key!r} has been registered. Add its handlers before that.")
            self._handlers += [(name, handler, first_only) for name in names]
            return handler

        return add

    def __repr__(self) -> str:
        return f"Projection({self.key!r}, version={self.version})"


def handlers_of(projection: Projection[S]) -> tuple[tuple[str, AnyHandler[S], bool], ...]:
    """Return a projection's handlers, each with its event type and whether it is `first_only`."""
    return tuple(projection._handlers)  # noqa: SLF001


def initial_states_of(projection: Projection[S]) -> tuple[S, ...]:
    """Return the state that was given as `initial=`, in a tuple that is empty if `init=` was given."""
    return projection._initial  # noqa: SLF001


def mark_registered(projection: Projection[S]) -> None:
    """Refuse any further handlers, since a registered projection would not call them."""
    projection._registered = True  # noqa: SLF001


def list_earlier_versions(projection: Projection[Any], *versions: int) -> None:
    """Let a list show what earlier versions saved, until this one has folded the session. Their states must load."""
    projection._listed_too = versions  # noqa: SLF001


def earlier_versions_of(projection: Projection[Any]) -> tuple[int, ...]:
    return projection._listed_too  # noqa: SLF001
