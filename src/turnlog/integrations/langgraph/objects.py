"""Objects that only LangGraph's serializer understands, as plain data whose text can be searched and redacted.

The serializer's MessagePack is opened up, and closed again to load it. So the serializer alone decides
what can be stored, and which classes may be loaded.
"""

from contextlib import suppress
from hashlib import sha256
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.base import SerializerProtocol

_EXTENSION = "msgpackExt"
_ONLY_PLAIN = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_UUID
)


def fingerprint(value: object) -> bytes | None:
    """Equal for equal plain data, and None for anything else. It is far quicker than a walk in Python."""
    try:
        return sha256(ormsgpack.packb(value, option=_ONLY_PLAIN)).digest()
    except ormsgpack.MsgpackEncodeError:
        return None


def serialized_fingerprint(serialized: tuple[str, bytes]) -> bytes:
    return serialized[0].encode() + sha256(serialized[1]).digest()


def open_up(serialized: tuple[str, bytes]) -> list[Any]:
    """`[data]`, or `[format, bytes]` for what would not close again to the same bytes."""
    kind, body = serialized
    if kind == "msgpack":
        with suppress(TypeError, ValueError):
            data = _unpack(body)
            if _pack(data) == body:
                return [data]
    return [kind, bytes(body)]


def revive(serde: SerializerProtocol, opened: list[Any]) -> Any:
    return serde.loads_typed(("msgpack", _pack(opened[0])) if len(opened) == 1 else (opened[0], opened[1]))


def _unpack(body: bytes) -> Any:
    return ormsgpack.unpackb(
        body, ext_hook=lambda code, inner: {_EXTENSION: [code, _unpack(inner)]}, option=ormsgpack.OPT_NON_STR_KEYS
    )


def _pack(data: Any) -> bytes:
    return ormsgpack.packb(_with_extensions(data), option=ormsgpack.OPT_NON_STR_KEYS)


def _with_extensions(data: Any) -> Any:
    if type(data) is list:
        return [_with_extensions(item) for item in data]
    if type(data) is not dict:
        return data
    if len(data) == 1 and _EXTENSION in data:
        code, inner = data[_EXTENSION]
        return ormsgpack.Ext(code, _pack(inner))
    return {key: _with_extensions(item) for key, item in data.items()}
