"""Packs a framework's own value as JSON that the log keeps exactly, beside the event's ordinary content.

`pack` leaves plain JSON as it is. An object with the key `$` stands for anything else: a value that `append` would
alter or refuse, or something that the event's content already holds, so that it is stored once. Text stays in JSON
strings, where search and redaction find it.

A reference is `{"$": n}` for the text, arguments or URL of the content's nth block, with `of` naming a form of it,
or the path to a string in that block's `providerData`. It is a path because redaction takes signatures out of
there.
"""

import base64
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any, TypeAlias

import msgspec

from ..log.errors import InvalidInput

Blocks: TypeAlias = Sequence[Mapping[str, Any]]
"""A message's content as JSON blocks, either as given to `append` or as stored."""

_MAX_DEPTH = 110
_SHORTEST_SHARED = 8
_SHORTEST_SHARED_BY_PATH = 32
_SURROGATE = re.compile("([\ud800-\udfff])")
_MAIN_FIELDS = {"text": "text", "reasoning": "text", "tool-call": "arguments", "image": "url", "file": "url"}
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_SCALARS = frozenset((str, int, float, bool, type(None)))
_TO_URL_SAFE = str.maketrans("+/", "-_")


def pack(value: object, content: Blocks = (), *, other: Callable[[Any], object] | None = None) -> Any:
    """Return the JSON for `value`, which must be stored in the same event as `content`.

    It takes JSON's types with any keys, floats and strings, and bytes, tuples and sets. `other` turns a value of
    any further type, subclasses included, into those; without it, that is `InvalidInput`.
    """
    return _Packer(content, other).pack(value, 0)


def unpack(
    packed: Any,
    content: Blocks = (),
    blob: Callable[[str], bytes] | None = None,
    *,
    other: Callable[[Any], object] | None = None,
) -> Any:
    """Return a new, mutable copy of what was packed. `blob` loads an attachment, and `other` undoes `pack`'s."""
    return _Unpacker(content, blob, other).unpack(packed)


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "dict": dict,
    "float": float,
    "int": lambda digits: int(digits, 16),
    "bytes": base64.b64decode,
    "text": lambda parts: "".join([part if isinstance(part, str) else chr(part) for part in parts]),
}


def _all_blocks(content: Blocks) -> list[Mapping[str, Any]]:
    """Return the blocks of `content`, with each tool result followed by the blocks inside it."""
    blocks = []
    for block in content:
        blocks.append(block)
        if block.get("type") == "tool-result":
            blocks += _all_blocks(block["content"])
    return blocks


def _main_string(block: Mapping[str, Any]) -> Any:
    """Return a block's text, arguments or URL, whichever its type has."""
    return block.get(_MAIN_FIELDS.get(block.get("type", ""), ""))


def _long_strings(value: Any, path: tuple[str | int, ...]) -> Iterator[tuple[str, tuple[str | int, ...]]]:
    """Yield each string in `value` that is long enough to be worth a reference, with its path."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if type(item) is str:
            if len(item) >= _SHORTEST_SHARED_BY_PATH and _has_no_surrogates(item):
                yield item, (*path, key)
        elif isinstance(item, dict | list | tuple) and len(path) < _MAX_DEPTH:
            yield from _long_strings(item, (*path, key))


def _encodings(body: bytes, media_type: str | None) -> dict[str, str | bytes]:
    """Return each form in which a framework may hold an attachment, by the name that a reference gives it."""
    encoded = base64.b64encode(body).decode()
    url = f"data:{media_type};base64,{encoded}"
    return {"bytes": body, "base64url": encoded.translate(_TO_URL_SAFE), "base64": encoded, "url": url}


def _has_no_surrogates(text: str) -> bool:
    return text.isascii() or _SURROGATE.search(text) is None


class _Packer:
    """Packs one value, and replaces whatever the event's content already holds with a reference."""

    def __init__(self, content: Blocks, other: Callable[[Any], object] | None) -> None:
        self._other = other
        self._shared: dict[str | bytes, dict[str, Any]] = {}
        self._documents: list[tuple[Any, int]] = []
        for position, block in enumerate(_all_blocks(content)):
            for text, path in _long_strings(block.get("providerData") or {}, ()):
                self._shared.setdefault(text, {"$": position, "of": list(path)})
            if block.get("type") in ("image", "file") and "data" in block:
                encodings = _encodings(base64.b64decode(block["data"]), block.get("mediaType"))
                self._shared |= {body: {"$": position, "of": form} for form, body in encodings.items() if body}
            elif (
                isinstance(text := _main_string(block), str)
                and len(text) >= _SHORTEST_SHARED
                and _has_no_surrogates(text)
            ):
                self._shared[text] = {"$": position}
                if text[0] in "{[" and '"$"' not in text and "\\u0024" not in text:
                    with suppress(msgspec.DecodeError, RecursionError):
                        self._documents.append((msgspec.json.decode(text), position))

    def pack(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            return self._shared.get(value) or (value if _has_no_surrogates(value) else _pack_surrogates(value))
        if value is None or kind is bool:
            return value
        if kind is int:
            return value if value.bit_length() <= 4096 else {"$": "int", "of": hex(value)}
        if kind is float:
            return value if math.isfinite(value) else {"$": "float", "of": repr(value)}
        if kind is bytes:
            return self._shared.get(value) or {"$": "bytes", "of": base64.b64encode(value).decode()}
        if depth > _MAX_DEPTH:
            raise InvalidInput(f"the value is nested more than {_MAX_DEPTH} levels deep, or is a cycle. Flatten it.")
        if kind is dict or kind is list:
            packed = self._object(value, depth) if kind is dict else [self.pack(item, depth + 1) for item in value]
            return self._document(packed) if self._documents else packed
        if kind in _COLLECTIONS.values():
            return {"$": kind.__name__, "of": [self.pack(item, depth + 2) for item in value]}
        if self._other is None:
            raise InvalidInput(f"a value of type {kind.__name__} cannot be stored. Convert it to JSON's types first.")
        return {"$": "other", "of": self.pack(self._other(value), depth + 1)}

    def _object(self, value: dict[Any, Any], depth: int) -> dict[str, Any]:
        if "$" not in value and all(type(key) is str and _has_no_surrogates(key) for key in value):
            return {key: self.pack(item, depth + 1) for key, item in value.items()}
        return {"$": "dict", "of": [[self.pack(part, depth + 3) for part in pair] for pair in value.items()]}

    def _document(self, packed: Any) -> Any:
        """Return a reference if the content holds `packed` as JSON text, and otherwise `packed` itself.

        The encodings are compared too, because `==` does not tell 1 from 1.0 and True.
        """
        for parsed, position in self._documents:
            if packed == parsed and msgspec.json.encode(packed) == msgspec.json.encode(parsed):
                return {"$": position, "of": "json"}
        return packed


class _Unpacker:
    """Unpacks one value, and looks its references up in the event's content."""

    def __init__(
        self, content: Blocks, blob: Callable[[str], bytes] | None, other: Callable[[Any], object] | None
    ) -> None:
        self._all_blocks, self._blob, self._other = _all_blocks(content), blob, other

    def unpack(self, value: Any) -> Any:
        if isinstance(value, dict):
            if "$" in value:
                return self._marked(value["$"], value.get("of"))
            copy = {**value}
            for key, item in value.items():
                if type(item) not in _SCALARS:
                    copy[key] = self.unpack(item)
            return copy
        return list(map(self.unpack, value)) if isinstance(value, (list, tuple)) else value

    def _marked(self, kind: Any, of: Any) -> Any:
        if type(kind) is int:
            block = self._all_blocks[kind]
            return _main_string(block) if of is None else self._referred(block, of)
        value = self.unpack(of)
        if kind == "other":
            return value if self._other is None else self._other(value)
        return (_COLLECTIONS.get(kind) or _DECODERS[kind])(value)

    def _referred(self, block: Mapping[str, Any], of: Any) -> Any:
        if of == "json":
            with suppress(msgspec.DecodeError):  # Redaction may have left text that is no longer JSON.
                return msgspec.json.decode(_main_string(block))
            return {"redacted": _main_string(block)}
        if isinstance(of, str):
            assert self._blob is not None
            return _encodings(self._blob(block["blob"]), block.get("mediaType"))[of]
        try:
            return reduce(getitem, of, block["providerData"])
        except LookupError:  # A signature that redaction has voided.
            return None


def _pack_surrogates(text: str) -> dict[str, Any]:
    """Pack a string as runs of text and the numbers of its surrogates, which UTF-8 cannot hold."""
    return {"$": "text", "of": [ord(part) if n % 2 else part for n, part in enumerate(_SURROGATE.split(text))]}
