"""What keeps other web pages out: Host and Origin checks on every request, and headers on every response."""

import ipaddress
import re
from collections.abc import Iterable

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..log.errors import InvalidInput
from .access import Refused
from .errors import error_response

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # A copy in a cache would outlive a redaction or a deletion.
    "Cache-Control": "no-store",
}
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d+)?")


class Guard:
    """This ASGI middleware refuses requests for unknown hosts or from other sites, and adds security headers."""

    def __init__(self, app: ASGIApp, hosts: Iterable[str], origins: Iterable[str], host_advice: str) -> None:
        if isinstance(hosts, str) or isinstance(origins, str):
            raise InvalidInput("hosts and origins are lists, such as hosts=['app.example.com'].")
        self._app, self._host_advice = app, host_advice
        self._hosts = {"localhost", *map(_name_in, hosts)} - {""}
        self._origins = {origin.lower().rstrip("/") for origin in origins}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self._refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        await (self._app if refusal is None else error_response(refusal))(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers) -> Refused | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        # A page can point a name of its own at this machine, but it cannot do that with an address.
        if (name := _name_in(host)) not in self._hosts and not _is_address(name):
            return Refused(400, f"this server does not answer to the host {host!r:.100}. {self._host_advice}")
        if origin is not None:
            foreign = origin.lower() not in {f"http://{host}", f"https://{host}", *self._origins}
        else:  # A link may lead here from anywhere. An image or a script may not.
            elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site")
            foreign = elsewhere and headers.get("sec-fetch-dest") != "document"
        if foreign:
            return Refused(403, "requests from other sites are refused. Name yours in `create_app(origins=)`.")
        return None


def _name_in(host: str) -> str:
    found = _HOST.fullmatch(host.lower())
    return (found[1] or found[2]) if found else ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
