"""What a caller may see and do. A session outside a caller's labels does not exist for them."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from ..log.arguments import check_kind
from ..log.errors import InvalidInput, TurnlogError
from ..log.header import SessionHeader, checked_labels, checked_text

if TYPE_CHECKING:
    from starlette.requests import Request


Action: TypeAlias = Literal[
    "rename", "fork", "delete", "send", "cancel", "submit", "decide", "amend", "withdraw", "tag", "switch"
]
ACTIONS: tuple[Action, ...] = get_args(Action)
# The others start work, run tools or raise the store's format version, so a service must choose to offer them.
_LIMITED_DEFAULT: tuple[Action, ...] = ("rename", "fork", "delete", "send", "cancel")


@dataclass(frozen=True, kw_only=True)
class Access:
    """A caller's access: to the sessions that have all of `labels`, or to every session if it is empty.

    `actions` names every change that the caller may make. Without it, a caller who sees every session may make any,
    and one who is limited by labels may rename, fork, delete, send and cancel. `read_only` refuses them all.
    `name` is logged as who made a decision.

    A caller who is limited by labels sees only the conversation. `internals=True` shows them the rest, such as system
    prompts, the tools' traffic and sub-agents, and `internals=False` hides that from a caller who sees every session.
    """

    labels: Mapping[str, str] = field(default_factory=dict)
    read_only: bool = False
    actions: Collection[Action] | None = None
    name: str | None = None
    internals: bool | None = None

    def __post_init__(self) -> None:
        if self.labels is None:  # A lookup that found nothing must not open the whole store.
            raise InvalidInput("labels cannot be None. Return None from `authorize` to refuse a request.")
        object.__setattr__(self, "labels", checked_labels(self.labels))
        if self.actions is not None:
            if not isinstance(self.actions, Collection) or not all(action in ACTIONS for action in self.actions):
                raise InvalidInput(f"actions must be a list of {', '.join(ACTIONS)}, not {self.actions!r:.80}.")
            object.__setattr__(self, "actions", frozenset(self.actions))
        if self.name is not None:
            checked_text(self.name, "name")
        check_kind("internals", self.internals, bool | None, "True or False")

    @property
    def sees_internals(self) -> bool:
        """Whether the caller sees more than the conversation."""
        return not self.labels if self.internals is None else self.internals

    def allows(self, action: Action) -> bool:
        """Return whether the caller may take `action` on the sessions that they see."""
        default = _LIMITED_DEFAULT if self.labels else ACTIONS
        return not self.read_only and action in (default if self.actions is None else self.actions)

    def covers(self, header: SessionHeader) -> bool:
        """Return whether the caller sees the session that has this header."""
        return self.labels.items() <= header.labels.items() and (self.sees_internals or header.is_root)


Authorize: TypeAlias = Callable[["Request"], Access | Awaitable[Access | None] | None]


class Refused(TurnlogError):
    """This error refuses a request with the HTTP status `status`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def require_internals(access: Access, what: str) -> None:
    """Refuse the request unless the caller sees internals. `what` names the thing that they asked for."""
    if not access.sees_internals:
        raise Refused(
            403, f"{what} is not part of the conversation. The service grants it with Access(internals=True)."
        )


def require(access: Access, action: Action) -> None:
    """Refuse the request unless `access` allows `action`."""
    if access.read_only:
        raise Refused(403, "you may read these sessions, but not change them.")
    if not access.allows(action):
        raise Refused(403, f"you may not {action} here. The service grants that with Access(actions=[{action!r}]).")
