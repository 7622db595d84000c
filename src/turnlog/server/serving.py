"""The server that `turnlog serve` runs: the app behind one token."""

import hashlib
import hmac
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress

import uvicorn
from starlette.requests import Request
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from ..log.errors import InvalidInput, TurnlogError
from ..store.store import SessionStore
from .access import Access, Refused
from .app import assemble
from .guard import Guard

_HOST_ADVICE = "Name it in `turnlog serve --allow-host`."


class TokenRequired(Refused):
    """This refusal's type tells the inspector to ask for the token."""

    def __init__(self) -> None:
        super().__init__(401, "this request has no valid token. Send the one of `turnlog serve` as a bearer token.")


class _TokenGate:
    """This app accepts the token as a bearer header, or exchanges the token in a link for a cookie."""

    def __init__(self, store: SessionStore, token: str, port: int, access: Access) -> None:
        self._token, self._access = token, access
        # Cookies are not kept apart by port, so each server has a name of its own.
        self._cookie = f"turnlog_{port}"
        self._pass = hmac.new(_bytes(token), b"cookie", hashlib.sha256).hexdigest()
        self._app = assemble(store, self._authorize, TokenRequired)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app: ASGIApp = self._app
        request = Request(scope)
        if scope["path"] == "/" and _same(request.query_params.get("token", "").strip(), self._token.strip()):
            app = response = RedirectResponse("./", 303)
            secure = scope["scheme"] == "https"
            response.set_cookie(self._cookie, self._pass, httponly=True, samesite="strict", secure=secure)
        await app(scope, receive, send)

    async def _authorize(self, request: Request) -> Access | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self._access if _same(token.strip(), self._token) else None
        return self._access if _same(request.cookies.get(self._cookie, ""), self._pass) else None


def serve(
    store: SessionStore,
    *,
    host: str,
    port: int,
    token: str,
    hosts: Iterable[str],
    read_only: bool,
    announce: Callable[[str], object],
) -> None:
    """Serve until interrupted. `announce(url)` is called once connections are being accepted."""
    if not (token.isascii() and token.isprintable()):
        raise InvalidInput("the token must be printable ASCII, since it travels in a header.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise TurnlogError(f"cannot listen on {host}:{port}: {error.strerror}. Try another --host or --port.") from None
    with listener, suppress(KeyboardInterrupt):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = listener.getsockname()[1]
        app = Guard(_TokenGate(store, token, port, Access(read_only=read_only)), [host, *hosts], (), _HOST_ADVICE)
        # No access log: the link's query holds the token.
        config = uvicorn.Config(
            app, lifespan="off", ws="none", log_level="warning", access_log=False, timeout_graceful_shutdown=2
        )
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}.get(host, host)
        announce(f"http://[{shown}]:{port}/" if ":" in shown else f"http://{shown}:{port}/")
        uvicorn.Server(config).run([listener])


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(_bytes(given), _bytes(expected))


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
