"""An item is one version of one message, stored once and named by the seq of its event.

The event has the message's ordinary content (its `form`), and in its `langgraph` field everything else (its
`rest`), which refers to the content for its text. LangGraph hands over the whole list at every step and users
change messages in place, so an item keeps a private copy to compare with, and makes a new object for every reader.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from operator import is_
from typing import Any, TypeAlias

from langchain_core import messages
from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.checkpoint.serde.base import SerializerProtocol
from pydantic import BaseModel

from ..lossless import Blocks, pack, unpack
from .convert import EventForm
from .objects import fingerprint, from_plain, serialized_fingerprint, to_plain

FIELD = "langgraph"
REMOVE_ALL = "__remove_all__"
"""The id with which a `RemoveMessage` empties the list."""

_CLASSES: dict[str, type[BaseMessage]] = {
    name: getattr(messages, name)
    for name in ("HumanMessage", "AIMessage", "AIMessageChunk", "SystemMessage", "ToolMessage", "ChatMessage")
}
_DEFAULTS: dict[type, dict[str, Any]] = {
    cls: {
        name: None if name == "id" or field.is_required() else field.get_default(call_default_factory=True)
        for name, field in cls.model_fields.items()
    }
    for cls in _CLASSES.values()
}
STANDARD = frozenset(_DEFAULTS)
_SCALARS = frozenset([str, bytes, int, float, bool, type(None)])
_Plan: TypeAlias = tuple[tuple[Any, "_Plan"], ...]
"""The keys at which a dict or a list has others inside it, each with its own plan. `_copy` follows it."""


class Item:
    """One version of one message. `seq` is None until it is stored.

    `original` is the item whose event holds the content. That is this item, unless it differs from an earlier one
    only in its `rest`.
    """

    __slots__ = (
        "_blobs",
        "_fields",
        "_plan",
        "cls",
        "comparable",
        "form",
        "id",
        "original",
        "ref",
        "rest",
        "seq",
        "usage_counted",
    )

    def __init__(
        self, form: EventForm, rest: Mapping[str, Any], id: object = None, original: "Item | None" = None
    ) -> None:
        self.form, self.rest, self.id, self.original = form, rest, id, original or self
        self.seq: int | None = None
        self.ref: dict[str, int] | None = None
        self.cls: type[BaseMessage] | None = None
        """If set, an instance of this class is this item when its `__dict__` equals `comparable`, with no extras."""
        self.comparable: object = None
        self.usage_counted = False
        """Whether the session's usage already counts it."""

    @property
    def is_ours(self) -> bool:
        """Return whether the saver put the message in the session, and not something else."""
        return self.rest["value"] is not None

    def mark_stored(self, seq: int, form: EventForm, rest: Mapping[str, Any], blob: Callable[[str], bytes]) -> None:
        """Take on the message as it is stored at `seq`."""
        self.seq, self.ref, self.form, self.rest, self.id = seq, {"$": seq}, form, rest, rest.get("id")
        self._blobs = {block["blob"]: blob(block["blob"]) for block in form.content if "blob" in block}

    def prepare(self) -> None:
        """Make the copy of a stored message that later ones are compared with, and that `build` copies quickly."""
        if "class" not in self.rest:
            return
        try:
            stored = unpack(self.rest["value"], self.form.content, self._blobs.__getitem__, other=_refuse)
            fields = _all_fields(self.rest, stored)
            exact = {name: _exact(value) for name, value in fields.items()}
        except _NotPlain:
            return
        if "usage_metadata" in fields:  # Counts are always ints, and every reply has some.
            exact["usage_metadata"] = fields["usage_metadata"]
        self.comparable = fields if all(map(is_, exact.values(), fields.values())) else exact
        self.cls, self._fields, self._plan, self._blobs = _CLASSES[self.rest["class"]], fields, _plan(fields), {}

    def build(self, serde: SerializerProtocol) -> Any:
        """Return the message as a new object, which shares nothing that can change."""
        if self.cls is not None:
            return _message(self.cls, _copy(self._fields, self._plan))
        return build_message(self.rest, self.form.content, self._blobs.__getitem__, serde)


def build_message(
    rest: Mapping[str, Any], content: Blocks, blob: Callable[[str], bytes], serde: SerializerProtocol
) -> Any:
    """Return a new object for the message that is stored as `rest` and `content`."""
    value = unpack(rest["value"], content, blob, other=partial(from_plain, serde))
    return _message(_CLASSES[rest["class"]], _all_fields(rest, value)) if "class" in rest else value


def _all_fields(rest: Mapping[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """Return a message's fields, of which only those that differ from the defaults were `stored`."""
    cls = _CLASSES[rest["class"]]
    fields: dict[str, Any] = _copy(_DEFAULTS[cls], _DEFAULT_PLANS[cls])
    fields["id"] = rest.get("id")
    fields.update(stored)
    return fields


def _message(cls: type[BaseMessage], fields: dict[str, Any]) -> BaseMessage:
    """Do what `model_construct` does, in a fifth of the time. The message was validated before it was stored."""
    message = _new(cls)
    _set_fields(message, fields)
    _set_names(message, _NAMES[cls])
    _set_extra(message, {})
    _set_private(message, None)
    return message


def rest_of(value: object, id: object, form: EventForm, serde: SerializerProtocol) -> dict[str, Any]:
    """Return what `form` leaves out of a message, which may be given in any way that LangChain accepts."""
    rest: dict[str, Any] = {"id": id} if type(id) is str and id.isascii() else {}
    if _is_standard(value):
        defaults = _DEFAULTS[type(value)] | rest
        rest["class"] = type(value).__name__
        value = {name: v for name, v in vars(value).items() if not _is_default(v, defaults.get(name, ...))}
    elif type(value) is tuple:
        value = list(value)
    return rest | {"value": pack(value, form.content, other=lambda other: to_plain(serde.dumps_typed(other)))}


def as_message(value: Any) -> BaseMessage | None:
    """Convert anything that LangChain accepts as a message, and return None for any other value."""
    try:
        return convert_to_messages([value])[0]
    except (ValueError, TypeError, KeyError, AttributeError, NotImplementedError):
        return None


def fingerprint_of(value: object, serde: SerializerProtocol) -> bytes:
    """Return a hash of a message's class and fields, or of any other value."""
    if _is_standard(value) and (plain := fingerprint(vars(value))):
        return type(value).__name__.encode() + plain
    return fingerprint(value) or serialized_fingerprint(serde.dumps_typed(value))


def _is_standard(value: Any) -> bool:
    return type(value) in STANDARD and not value.__pydantic_extra__


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


class _AllNames(set[str]):
    """Pydantic's set of the fields that were given, shared by all loaded messages of a class.

    After loading, every field counts as given. A set for each message would double its size.
    """

    def add(self, name: str) -> None:
        pass

    def __reduce__(self) -> tuple[type[set[str]], tuple[list[str]]]:
        return set, (list(self),)


_NAMES = {cls: _AllNames(defaults) for cls, defaults in _DEFAULTS.items()}
_new = object.__new__
_set_fields, _set_names, _set_extra, _set_private = (
    vars(BaseModel)[name].__set__
    for name in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


class _NotPlain(Exception):
    """A message holds something other than plain data, so it cannot be compared or copied the quick way."""


def _refuse(value: object) -> object:
    raise _NotPlain


class _Number:
    """A number that is compared exactly. Python's `==` takes 1, 1.0 and True for the same, and NaN for different."""

    __slots__ = ("text", "value")

    def __init__(self, value: object) -> None:
        self.value, self.text = value, repr(value)

    def __eq__(self, other: object) -> bool:
        return other is self.value or (type(other) is type(self.value) and repr(other) == self.text)


def _exact(value: Any) -> Any:
    """Return `value` with its numbers wrapped for exact comparison.

    Any part that has no numbers is shared with `value`, so that a comparison touches less memory.
    """
    kind = type(value)
    if kind in (int, float, bool):
        return _Number(value)
    if kind is dict or kind is list:
        parts = value.values() if kind is dict else value
        exact = list(map(_exact, parts))
        if not all(map(is_, exact, parts)):
            return dict(zip(value, exact, strict=True)) if kind is dict else exact
    elif kind not in _SCALARS:
        raise _NotPlain
    return value


def _plan(value: Any) -> _Plan:
    entries = value.items() if type(value) is dict else enumerate(value)
    return _shared(tuple([(key, _plan(item)) for key, item in entries if type(item) in (dict, list)]))


@lru_cache(maxsize=1024)
def _shared(plan: _Plan) -> _Plan:
    """Return an equal plan that was made before, so that messages of one shape share one."""
    return plan


def _copy(value: Any, plan: _Plan) -> Any:
    new = value.copy()
    for key, inner in plan:
        new[key] = _copy(new[key], inner) if inner else new[key].copy()
    return new


_DEFAULT_PLANS = {cls: _plan(defaults) for cls, defaults in _DEFAULTS.items()}
