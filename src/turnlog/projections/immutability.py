"""The check that a state's type cannot be mutated. A handler that did so would corrupt the cache."""

from typing import Any, get_args, get_origin

from msgspec import inspect

from ..log.values import FrozenDict

_FIXES: dict[type[inspect.Type], str] = {
    inspect.ListType: "a list; use a tuple",
    inspect.SetType: "a set; use a frozenset or a tuple",
    inspect.DictType: "a dict; use turnlog.FrozenDict",
    inspect.TypedDictType: "a TypedDict; use a frozen struct",
    inspect.ByteArrayType: "a bytearray; use bytes",
    inspect.MemoryViewType: "a memoryview; use bytes",
    inspect.AnyType: "Any; name its type, or use turnlog.FrozenDict[str, Any]",
}


def find_mutable(annotation: Any) -> str | None:
    """Where and why `annotation` is mutable, with the fix. None if it is not."""
    return _search(inspect.type_info(annotation), "state", set())


def _search(info: inspect.Type, path: str, seen: set[Any]) -> str | None:
    if type(info) in _FIXES:
        return f"{path} is {_FIXES[type(info)]}"
    parts: list[tuple[inspect.Type, str]] = []
    if isinstance(info, inspect.Metadata):
        parts = [(info.type, path)]
    elif isinstance(info, inspect.UnionType):
        parts = [(member, path) for member in info.types]
    elif isinstance(info, inspect.CollectionType):
        parts = [(info.item_type, f"{path}[]")]
    elif isinstance(info, inspect.TupleType):
        parts = [(item, f"{path}[{n}]") for n, item in enumerate(info.item_types)]
    elif isinstance(info, inspect.StructType | inspect.DataclassType | inspect.NamedTupleType):
        cls: Any = get_origin(info.cls) or info.cls
        if not _is_frozen(cls):
            return f"{path} is {cls.__name__}, which is not frozen; declare it with frozen=True"
        parts = [(field.type, f"{path}.{field.name}") for field in info.fields if info.cls not in seen]
        seen.add(info.cls)
    elif isinstance(info, inspect.CustomType):
        if (get_origin(info.cls) or info.cls) is not FrozenDict:
            return f"{path} is {info.cls!r}, which is not JSON; use a frozen struct"
        values = get_args(info.cls)[1:]
        parts = [(inspect.type_info(value), f"{path}[]") for value in values if value is not Any]
    return next(filter(None, (_search(part, where, seen) for part, where in parts)), None)


def _is_frozen(cls: Any) -> bool:
    config = getattr(cls, "__struct_config__", None) or getattr(cls, "__dataclass_params__", None)
    return bool(config.frozen) if config is not None else issubclass(cls, tuple)
