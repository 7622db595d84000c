"""The JSON that the endpoints of `overview.py` take and give. What all endpoints share is in `wire.py`."""

from datetime import date
from typing import Annotated, Literal

from msgspec import Meta

from ..log.spending import Tokens
from ..storage.work_list import WorkGroup, WorkState
from .access import Action
from .wire import Json, Labels, Size
from .work_wire import Approval, InboxRow


class SessionWorkQuery(Json):
    limit: Size = 50


class WorkQuery(Json):
    group: WorkGroup
    label: Labels = ()
    limit: Size = 50


class UsageQuery(Json):
    by: Annotated[str, Meta(pattern="^(model$|label:)", description="`model` or `label:NAME`.")] = "model"
    label: Labels = ()
    since: date | None = None
    until: date | None = None
    tz: Annotated[str | None, Meta(description="A time zone's name. By default, days are the server's.")] = None
    rank: Literal["tokens", "cost"] = "tokens"
    limit: Size = 50


class Caller(Json):
    """What the caller may do, whether labels limit them, and whether they see more than the conversation."""

    actions: list[Action]
    limited: bool
    internals: bool


class PromptState(Json):
    """How a submitted prompt stands. `number` is its place among all that the session was sent.

    It has `started` once it is in the log, and until then `text` is its beginning. `tries` counts those that have gone
    wrong in a row, `dueAt` is when a worker may next take it, and `error` says why it failed. `hadData` says that
    a failed one was submitted with `data`, which the store has dropped.
    """

    number: int
    state: WorkState
    started: bool
    text: str | None
    tries: int
    due_at: int | None
    error: str | None
    had_data: bool
    default_queue: bool


class SessionWork(Json):
    """`turn` is the turn that is running, if any. `stopping` is true from a cancel until it takes effect.

    `prompt` is the oldest submitted prompt that is `unfinished`, or else the last. `inbox` has the oldest entries.
    `canTie` is false while turnlog 0.1 runs the turn, since tying a message to it would lock that process out.
    `takesPrompts` is false for a sub-agent's session, which only its parent's tool runs.
    """

    turn: int | None
    can_tie: bool
    stopping: bool
    takes_prompts: bool
    unfinished: bool
    prompt: PromptState | None
    approvals: list[Approval]
    inbox: list[InboxRow]
    inbox_total: int


class WorkRow(Json):
    session_id: str
    title: str | None
    updated_at: int
    prompt: PromptState


class WorkList(Json):
    """`more` says that `limit` left some out."""

    work: list[WorkRow]
    more: bool


class UsageGroup(Json):
    """The usage of one model, or of one value of a label: in all, and on each day."""

    name: str
    total: Tokens
    days: dict[str, Tokens]


class Usage(Json):
    """The largest `groups`, and how many more there are. `total` and `days` cover them all.

    Costs are at list prices, and are null unless the server is `priced`. They leave out the `unpriced` models.
    `labelNames` are the labels that there is usage for. `damaged` names the sessions that are not fully counted.
    """

    total: Tokens
    days: dict[str, Tokens]
    groups: list[UsageGroup]
    more_groups: int
    label_names: list[str]
    priced: bool
    unpriced: tuple[str, ...]
    damaged: tuple[str, ...]
