"""Checks of plain arguments, so that a mistake is named where it is made."""

from typing import Any

from .errors import InvalidInput


def check_range(name: str, value: object, low: int, high: int = 2**62) -> None:
    if type(value) is not int or not low <= value <= high:
        span = f"of {low} or more" if high == 2**62 else f"from {low} to {high}"
        raise InvalidInput(f"{name} must be an integer {span}, not {value!r:.60}.")


def checked_seconds(name: str, value: float) -> float:
    if not isinstance(value, int | float) or not value >= 0:
        raise InvalidInput(f"{name} must be 0 or more seconds, not {value!r:.60}.")
    return value


def check_kind(name: str, value: object, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise InvalidInput(f"{name} must be {wanted}, not {type(value).__name__}.")
