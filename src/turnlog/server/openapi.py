"""The OpenAPI description, made from the same table and types that serve the requests."""

import inspect
from importlib.metadata import version
from typing import Any

import msgspec
from starlette.responses import Response

from . import wire
from .endpoints import ENDPOINTS, Endpoint

_TEXT = {"type": "string"}
_IN_PATH: dict[str, list[dict[str, Any]]] = {
    "id": [
        {"name": "id", "in": "path", "required": True, "schema": _TEXT},
        {"name": "id", "in": "query", "schema": _TEXT, "description": "The id, when the path has `-` in its place."},
    ],
    "hash": [{"name": "hash", "in": "path", "required": True, "schema": _TEXT}],
}


def describe(root: str) -> dict[str, Any]:
    """Return the OpenAPI document for an app that is mounted at the path `root`."""
    schemas: dict[str, Any] = {}
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in ENDPOINTS:
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _operation(endpoint, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "turnlog", "version": version("turnlog")},
        "servers": [{"url": root or "/"}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(endpoint: Endpoint, schemas: dict[str, Any]) -> dict[str, Any]:
    """Describe one endpoint, and add the types that it names to `schemas`."""

    def content(kind: Any, media_type: str = "application/json") -> dict[str, Any]:
        (schema,), named = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
        schemas.update(named)
        return {"content": {media_type: {"schema": schema}}}

    given, result = endpoint.hints["given"], endpoint.hints["return"]
    (_,), named = msgspec.json.schema_components([given])
    fields, required = named[given.__name__]["properties"], named[given.__name__]["required"]
    parameters = [each for name, group in _IN_PATH.items() if f"{{{name}}}" in endpoint.path for each in group]
    operation: dict[str, Any] = {
        "operationId": endpoint.handler.__name__,
        "description": inspect.getdoc(endpoint.handler),
    }
    if endpoint.action is not None:
        operation["x-action"] = endpoint.action
    if endpoint.internal:
        operation["x-internals"] = True
    body: dict[str, Any] = {}
    if endpoint.method == "GET":
        parameters += [{"name": n, "in": "query", "required": n in required, "schema": s} for n, s in fields.items()]
    elif fields:
        body = {"requestBody": {"required": bool(required), **content(given)}}
    if given is wire.FollowQuery:
        parameters.append({"name": "Last-Event-ID", "in": "header", "schema": {"type": "integer"}})
    if endpoint.frames is not None:
        success = {
            "description": "A stream; the schema is each `data`'s.",
            **content(endpoint.frames, "text/event-stream"),
        }
    elif result is Response:
        success = {"description": "The bytes.", "content": {"application/octet-stream": {}, "image/*": {}}}
    else:
        success = {"description": "Done.", **({} if endpoint.status == 204 else content(result))}
    responses = {str(endpoint.status): success, "default": {"description": "An error.", **content(wire.Failure)}}
    return {**operation, "parameters": parameters, **body, "responses": responses}
