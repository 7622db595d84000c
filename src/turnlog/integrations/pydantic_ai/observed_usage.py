"""A `RunUsage` that tells the adapter how Pydantic AI uses it, and otherwise behaves as an ordinary one."""

from typing import Any

from pydantic_ai.usage import RunUsage


class ObservedUsage(RunUsage):
    """The base of the classes that a `RunUsage` is given for a while. It compares, prints and pickles as before."""

    def __new__(cls, *values: Any, **named: Any) -> Any:
        return RunUsage(*values, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        return RunUsage, (), vars(self)

    def __repr__(self) -> str:
        return repr(RunUsage.__copy__(self))

    def __eq__(self, other: object) -> bool:
        return RunUsage.__copy__(self) == other

    __hash__ = RunUsage.__hash__


def observe(usage: RunUsage, observer: type[ObservedUsage]) -> bool:
    """Give `usage` the class `observer`. Return False, and change nothing, if it has a class of the user's own."""
    if is_ours := type(usage) is RunUsage or isinstance(usage, ObservedUsage):
        usage.__class__ = observer
    return is_ours
