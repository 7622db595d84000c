"""The JSON that the API takes and gives. Requests are checked against these types, and OpenAPI describes them."""

from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta

from ..log import messages
from ..storage.session_list import Status
from .access import Action
from .display.types import Display, Node

MOST_ITEMS = 1000
MAX_BODY = 1024 * 1024


def json_object(description: str, **required: str) -> Meta:
    """Describe a JSON object by the types of the fields that it always has."""
    properties = {name: {"type": kind} for name, kind in required.items()}
    schema = {"type": "object", "properties": properties, "required": [*required]}
    return Meta(description=description, extra_json_schema=schema)


Seq: TypeAlias = Annotated[int, Meta(ge=-1, le=2**53)]
Bound: TypeAlias = Annotated[int, Meta(ge=0, le=2**53)]
Size: TypeAlias = Annotated[int, Meta(ge=1, le=MOST_ITEMS)]
Labels: TypeAlias = Annotated[tuple[str, ...], Meta(description="NAME=VALUE; a session must have every one.")]
Values: TypeAlias = Annotated[Any, json_object("Each projection's whole value, by key.")]
Header: TypeAlias = Annotated[Any, json_object("A session's header.", id="string", createdAt="integer")]
Event: TypeAlias = Annotated[
    Any, json_object("An event, with its `data`.", type="string", seq="integer", time="integer")
]
Message: TypeAlias = Annotated[
    Any, json_object("A message.", role="string", kind="string", content="array", seq="integer")
]
Row: TypeAlias = Annotated[
    Any,
    json_object(
        "A session, with its summary values as of `asOfSeq`.",
        id="string",
        header="object",
        status="string",
        tags="array",
        updatedAt="integer",
        seq="integer",
        asOfSeq="integer",
        values="object",
    ),
]
Prompt: TypeAlias = Annotated[str, Meta(min_length=1)]


class WithKind:
    """A message whose JSON also has its `kind`, which a client cannot tell from the rest."""

    def __init__(self, message: messages.Message) -> None:
        self.message = message

    def __json__(self) -> dict[str, Any]:
        message = self.message
        rare = {"providerData": message.provider_data, "interrupted": message.interrupted or None}
        fields = {"role": message.role, "kind": message.kind, "content": message.content, "seq": message.seq}
        return fields | {name: value for name, value in rare.items() if value is not None}


class Json(msgspec.Struct, rename="camel"):
    pass


class Body(Json, forbid_unknown_fields=True):
    pass


class Nothing(Body):
    pass


class ListFilter(Json):
    limit: Size = 50
    cwd: str | None = None
    parent: str | None = None
    label: Labels = ()
    status: Status | None = None
    tag: Annotated[tuple[str, ...], Meta(description="A session must have every one.")] = ()
    roots: Annotated[bool, Meta(description="Leave out sessions that have a parent, except forks.")] = False


class ListQuery(ListFilter):
    cursor: str | None = None
    id: Annotated[str | None, Meta(description="Only the session with exactly this id.")] = None
    q: Annotated[str, Meta(max_length=4096, description="Words that the title or the id must hold.")] = ""


class SearchQuery(ListFilter, kw_only=True):
    q: str
    prefix: Annotated[bool, Meta(description="Match the start of a word, and not only a whole one.")] = False
    cursor: str | None = None


class AsOf(Json):
    at: Seq | None = None


class PageQuery(AsOf):
    before: Bound | None = None
    around: Bound | None = None
    messages: Size = 50
    rewound: bool = False
    styled: Annotated[bool, Meta(description="Add `display`, which is for the inspector.")] = False


class MessageQuery(Json):
    seq: Bound
    at: Seq | None = None


class CardQuery(Json):
    """The call is block `block` of the reply at `seq`, and `result` is the seq of its result."""

    seq: Bound | None = None
    block: Bound = 0
    result: Bound | None = None


class HistoryQuery(AsOf):
    stop: Bound | None = None
    messages: Size = 50


class EventsQuery(AsOf):
    before: Bound | None = None
    limit: Size = 200
    chunks: bool = True


class TimelineQuery(AsOf):
    before: Bound | None = None
    messages: Size = 200


class FollowQuery(Json):
    after: Seq | None = None
    once: bool = False


class BlobQuery(Json):
    type: str | None = None


class Tag(Body):
    add: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()


class Rename(Body):
    title: Annotated[str, Meta(max_length=500)]


class Fork(Body):
    at: Seq | None = None
    id: str | None = None


class Switch(Body):
    seq: Bound


class Send(Body):
    content: Prompt
    key: str | None = None
    turn: Bound | Literal["running"] | None = None


class Problem(Json):
    type: str
    message: str


class Failure(Json):
    error: Problem


class Sessions(Json):
    sessions: list[Row]
    next_cursor: str | None


class Hit(Json):
    """One search hit. `match` is the slice of `snippet` that matched, in code points. `title` is the session's."""

    session_id: str
    seq: int
    time: int
    type: str
    snippet: str
    match: tuple[int, int]
    title: str | None


class Hits(Json):
    hits: list[Hit]
    next_cursor: str | None


class StreamedBlock(Json, omit_defaults=True):
    """What has arrived of one block of a reply that is not finished. A styled text also has `nodes`."""

    index: int
    kind: str
    text: str
    name: str | None
    nodes: list[Node] | None = None


class Stream(Json):
    stream: list[StreamedBlock]
    as_of_seq: int


class TranscriptPage(Json, omit_defaults=True):
    """The messages before seq `stop`. `marks` are the events among them, cut down to what a reader is shown.

    Only the tail page has `values` and `stream`, which are as of `asOfSeq`. That is the log's `lastSeq`, unless
    `at` was given. It also has the session's present `status` and `tags`. `actions` is what the caller may do,
    and `internals` says whether they see more than the conversation. `rewound` has the spans of seqs, each as its
    start and stop, that stand undone in the page or after it.
    """

    header: Header
    incarnation: str
    read_only: bool
    actions: list[Action]
    internals: bool
    messages: list[Message]
    marks: list[Event]
    next_before: int | None
    stop: int
    as_of_seq: int
    last_seq: int
    rewound: list[tuple[int, int]]
    display: dict[int, Display] | None = None
    values: Values | None = None
    stream: list[StreamedBlock] | None = None
    status: Status | None = None
    tags: tuple[str, ...] | None = None


class Branch(Json):
    """One alternative, by its first message. It is `current` if the transcript passes through that now."""

    message: Message
    current: bool


class Branches(Json):
    branches: list[Branch]


class Switched(Json):
    """`switched` is false if the session was already there."""

    switched: bool


class Correction(Json):
    """One kind of change that turnlog made for the API, with the seqs of the messages that it concerns."""

    what: str
    seqs: list[int]


class StepRequest(Json):
    """A request, made from the history as of `asOfSeq`. It is null unless `turnlog.providers` built it."""

    provider: str | None
    request: dict[str, Any] | None
    corrections: list[Correction]
    as_of_seq: int


class HistoryPage(Json):
    """The messages from position `start` of `total`, with the estimated tokens of each."""

    messages: list[Message]
    tokens: list[int]
    start: int
    total: int
    as_of_seq: int


class EventsPage(Json):
    events: list[Event]
    next_before: int | None
    as_of_seq: int


class Span(Json):
    kind: Literal["model", "tool"]
    name: str | None
    seq: int
    start: int
    end: int
    failed: bool


class TurnTimes(Json):
    """One turn's times, in epoch milliseconds. `reason` is null while the turn is open.

    A `partial` turn goes on in another page, and its times here cover this page's share.
    """

    turn: int
    seq: int
    start: int
    end: int
    reason: str | None
    spans: list[Span]
    partial: bool = False


class ContextSize(Json):
    seq: int
    tokens: int
    edit: bool


class Timeline(Json):
    turns: list[TurnTimes]
    context: list[ContextSize]
    next_before: int | None
    as_of_seq: int


class Relative(Json):
    """An ancestor or a child. `inherited` is how many events it has from its parent, which is 0 for a subagent."""

    id: str
    title: str | None
    inherited: int


class Lineage(Json):
    """The nearest ancestors, oldest first, and the children that were updated last."""

    ancestors: list[Relative]
    children: list[Relative]
    more_ancestors: bool
    more_children: bool


class Renamed(Json):
    """`applied` is true, since a title shows at once."""

    applied: bool


class Forked(Json):
    id: str
    header: Header


class Sent(Json):
    """`sent` is false if the key had been used before."""

    sent: bool


class Cancelled(Json):
    """`cancelled` is false if no prompt was unfinished, and no turn was running."""

    cancelled: bool


class Tagged(Json):
    """All the tags that the session now has."""

    tags: tuple[str, ...]


class Baseline(Json, tag="baseline"):
    """The first frame. The events that follow start after `asOfSeq`."""

    header: Header
    incarnation: str
    as_of_seq: int
    values: Values


class NewEvents(Json, tag="events"):
    events: list[Event]


class NewValues(Json, tag="projection"):
    """The values that changed, whole, as of `seq`."""

    seq: int
    values: Values


class ListBaseline(Sessions, tag="baseline"):
    pass


class ListChanges(Sessions, tag="changes"):
    """The rows that are new or changed, the ids that are no longer on the page, and the page's `order`."""

    removed: list[str]
    order: list[str]
