"""The ASGI app. It authorizes each request, decodes its parameters, calls the endpoint and encodes the reply."""

import asyncio
import inspect
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.convertors import StringConvertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from ..log.errors import InvalidInput, TurnlogError
from ..log.values import to_json
from ..runtime.sync_async import twin
from ..storage.backends.sqlite.read_only import is_read_only
from ..store.store import SessionStore, live_sessions_of
from . import wire
from .access import Access, Authorize, Refused, require, require_internals
from .call import Call
from .endpoints import ENDPOINTS, Endpoint
from .errors import error_response
from .feeds import Feed
from .hub import Hub
from .openapi import describe
from .work_wire import OutcomeQuery

_STATIC = Path(__file__).with_name("static")
# Not left to `mimetypes`, which on Windows takes whatever the registry says.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class _AnyText(StringConvertor):
    regex = r"[\s\S]+"


class _Hash(StringConvertor):
    regex = "[0-9a-f]{64}"


register_url_convertor("turnlog_id", _AnyText())
register_url_convertor("turnlog_hash", _Hash())


def _not_signed_in() -> Refused:
    return Refused(401, "this request has no valid credentials. Sign in to the service, and send it again.")


def assemble(store: SessionStore, authorize: Authorize, refusal: Callable[[], Refused] = _not_signed_in) -> Starlette:
    """Build the app from the table of endpoints. The caller must wrap it in a `Guard`.

    `refusal` makes the error for a request that `authorize` refuses.
    """
    if not callable(authorize):
        raise InvalidInput("authorize must be a function that takes the request and returns an Access, or None.")
    service = _Service(store, authorize, refusal)
    routes = [
        Route(
            endpoint.path.format(id="{id:turnlog_id}", hash="{hash:turnlog_hash}"),
            partial(service.respond, endpoint),
            methods=[endpoint.method],
        )
        for endpoint in ENDPOINTS
    ]
    routes += [Route("/", service.inspector), Route("/api/openapi.json", service.openapi)]
    routes += [Route(f"/static/{f.name}", partial(_asset, f)) for f in _STATIC.iterdir() if f.suffix in _MEDIA_TYPES]
    handlers: dict[Any, Callable[..., Response]] = {
        Refused: lambda request, error: error_response(error),
        ClientDisconnect: lambda request, error: Response(status_code=400),
        HTTPException: _http_error,
    }
    return Starlette(routes=routes, exception_handlers=handlers)


class _Service:
    """This class holds what the routes share: the store, `authorize`, and a hub of feeds for each event loop."""

    def __init__(self, store: SessionStore, authorize: Authorize, refusal: Callable[[], Refused]) -> None:
        self._store, self._authorize, self._refusal = store, authorize, refusal
        self._is_read_only = is_read_only(live_sessions_of(store).db.name)
        self._hubs: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Hub] = weakref.WeakKeyDictionary()

    async def respond(self, endpoint: Endpoint, request: Request) -> ASGIApp:
        access = await self._admit(request)
        if endpoint.internal:
            require_internals(access, "what this route serves")
        if endpoint.action is not None:
            require(access, endpoint.action)
        names = dict(request.path_params)
        if names.get("id") == "-":  # For the ids that browsers and proxies rewrite in a path, such as `..`.
            names["id"] = request.query_params.get("id", "-")
        call = Call(self._store, access, names.get("id", ""), names.get("hash", ""))
        try:
            given = await _given(endpoint, request)
            reply = await _run(endpoint, call, given)
            if isinstance(given, OutcomeQuery) and given.wait and not await self._still_has(access, request):
                raise Refused(403, "your access changed while this request waited. Send it again.")
        except TurnlogError as error:
            return error_response(error, discreet=bool(access.labels) or not access.sees_internals)
        if isinstance(reply, Feed):
            hub = self._hubs.setdefault(asyncio.get_running_loop(), Hub(self._store))
            return partial(reply.send, hub, partial(self._still_has, access, request))
        return reply

    async def inspector(self, request: Request) -> Response:
        """Serve the inspector's page.

        It holds no data, so it is also the body of a 401, and asks the user to sign in.
        """
        status = 401 if await self._access(request) is None else 200
        return Response(await twin((_STATIC / "index.html").read_bytes)(), status, media_type="text/html")

    async def openapi(self, request: Request) -> Response:
        await self._admit(request)
        return Response(
            to_json(await twin(describe)(request.scope.get("root_path", ""))), media_type="application/json"
        )

    async def _admit(self, request: Request) -> Access:
        access = await self._access(request)
        if access is None:
            raise self._refusal()
        return access

    async def _still_has(self, access: Access, request: Request) -> bool:
        """Return whether the request would still be given exactly `access`.

        Any change ends a feed, and its client connects again to get what the new access allows.
        """
        return await self._access(request) == access

    async def _access(self, request: Request) -> Access | None:
        """Call `authorize`, on a worker thread unless it is async, and check the type of its answer."""
        answer: object
        if inspect.iscoroutinefunction(self._authorize):
            answer = self._authorize(request)
        else:
            answer = await run_in_threadpool(self._authorize, request)
        if inspect.isawaitable(answer):
            answer = await answer
        if answer is None:
            return None
        if isinstance(answer, Access):
            return replace(answer, read_only=True) if self._is_read_only else answer
        # Nothing else is taken for consent: a user's name or a dict of labels would open the whole store.
        raise TypeError(f"authorize must return a turnlog.server.Access or None, not {type(answer).__name__}.")


async def _run(endpoint: Endpoint, call: Call, given: object) -> Response | Feed:
    """Call the handler on a worker thread. One that waits for long is async, so that it holds no thread."""
    if inspect.iscoroutinefunction(endpoint.handler):
        return _reply(endpoint, call, await endpoint.handler(call, given))
    return await twin(lambda: _reply(endpoint, call, endpoint.handler(call, given)))()


def _reply(endpoint: Endpoint, call: Call, result: object) -> Response | Feed:
    if isinstance(result, Response | Feed):
        return result
    if result is None:
        return Response(status_code=endpoint.status)
    return Response(to_json(call.shown(result)), endpoint.status, media_type="application/json")


async def _given(endpoint: Endpoint, request: Request) -> object:
    """Decode the query or the body into the type of the handler's `given` parameter."""
    kind = endpoint.hints["given"]
    try:
        if endpoint.method != "GET":
            return msgspec.json.decode(await _body(request) or b"{}", type=kind)
        query: dict[str, object] = dict(request.query_params)
        query |= {name: request.query_params.getlist(name) for name in ("label", "tag")}
        if last := request.headers.get("last-event-id"):
            query["after"] = last
        return msgspec.convert(
            {name: query[name] for name in kind.__struct_fields__ if name in query}, kind, strict=False
        )
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"the request was refused: {error!s:.300}. See /api/openapi.json.") from None


async def _body(request: Request) -> bytearray:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > wire.MAX_BODY:
            raise Refused(413, f"a request's body may have at most {wire.MAX_BODY:,} bytes.")
    return body


def _asset(file: Path, request: Request) -> Response:
    return Response(file.read_bytes(), media_type=_MEDIA_TYPES[file.suffix])


def _http_error(request: Request, error: HTTPException) -> Response:
    response = error_response(Refused(error.status_code, str(error.detail)))
    response.headers.update(error.headers or {})
    return response
