"""Checks for those who extend turnlog: `check_projection` for a unit, and `BackendSuite` for a backend."""

from typing import TYPE_CHECKING, Any

from ..storage.database import Database
from .projections import check_projection

if TYPE_CHECKING:
    from .conformance import BackendSuite

__all__ = ["BackendSuite", "Database", "check_projection"]


def __getattr__(name: str) -> Any:
    """The suite is loaded on demand, because nothing else here needs pytest."""
    if name != "BackendSuite":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        import pytest
    except ImportError as error:
        raise ImportError("BackendSuite runs under pytest. Install it with: pip install pytest") from error
    pytest.register_assert_rewrite(f"{__name__}.conformance")
    from .conformance import BackendSuite

    globals()[name] = BackendSuite
    return BackendSuite
