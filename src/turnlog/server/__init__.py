"""The HTTP API, the live feed and the inspector. All but `export_html` needs the `server` extra."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..log.errors import TurnlogError
from ..store.store import SessionStore
from .access import Access, Authorize
from .standalone import export_html

if TYPE_CHECKING:
    from starlette.types import ASGIApp

__all__ = ["Access", "create_app", "export_html"]


def create_app(
    store: SessionStore, *, authorize: Authorize, hosts: Iterable[str] = (), origins: Iterable[str] = ()
) -> "ASGIApp":
    """Return an ASGI app to mount in an asyncio service. The store stays yours to close.

    `authorize(request)`, plain or async, returns an `Access`, or None to refuse. Besides localhost and IP
    addresses, the app answers to the names in `hosts`. Besides its own pages, it serves those of `origins`.
    """
    require_extra()
    from .app import assemble
    from .guard import Guard

    return Guard(assemble(store, authorize), hosts, origins, "Name it in `create_app(hosts=)`.")


def require_extra(*modules: str) -> None:
    """Raise an error that says what to install, unless the `server` extra and `modules` are present."""
    if not all(map(find_spec, ("starlette", "sse_starlette", *modules))):
        raise TurnlogError('the server needs its extra. In a clone of turnlog, run: pip install ".[server]"')
