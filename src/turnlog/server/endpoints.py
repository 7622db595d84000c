"""The table of the API's endpoints. A handler's annotations say what it is given and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, get_type_hints

from . import branches, feeds, overview, reads, step_request, styling, wire, work, writes
from .access import Action
from .call import Call


@dataclass(frozen=True)
class Endpoint:
    """One route. `action` is what the caller must be allowed, and every route that changes something has one.

    `status` is the one for success, and `frames` is the type of a feed's frames, for OpenAPI. A caller without
    internals is refused, unless `internal` is false. Their reply then passes through `narrowing.py`.
    """

    method: str
    path: str
    handler: Callable[[Call, Any], object]
    action: Action | None = None
    status: int = 200
    frames: Any = None
    internal: bool = True

    @cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.handler)


_OF_THE_CONVERSATION = (
    Endpoint("GET", "/api/sessions", reads.sessions),
    Endpoint("GET", "/api/sessions/follow", feeds.follow_list, frames=wire.ListBaseline | wire.ListChanges),
    Endpoint("GET", "/api/search", reads.search),
    Endpoint("GET", "/api/sessions/{id}/page", reads.page),
    Endpoint("GET", "/api/sessions/{id}/follow", feeds.follow, frames=wire.Baseline | wire.NewEvents | wire.NewValues),
    Endpoint("GET", "/api/sessions/{id}/events", reads.events),
    Endpoint("GET", "/api/sessions/{id}/stream", styling.stream),
    Endpoint("GET", "/api/sessions/{id}/branches", branches.branches),
    Endpoint("GET", "/api/sessions/{id}/lineage", reads.lineage),
    Endpoint("GET", "/api/sessions/{id}/blobs/{hash}", reads.blob),
    Endpoint("GET", "/api/approvals", work.approvals),
    Endpoint("GET", "/api/sessions/{id}/approvals", work.session_approvals),
    Endpoint("GET", "/api/sessions/{id}/outcome", work.outcome),
    Endpoint("GET", "/api/sessions/{id}/inbox", work.inbox),
    Endpoint("GET", "/api/sessions/{id}/work", overview.session_work),
    Endpoint("GET", "/api/work", overview.work),
    Endpoint("GET", "/api/access", overview.caller),
    Endpoint("POST", "/api/sessions", work.start, "submit", 202),
    Endpoint("POST", "/api/sessions/{id}/submit", work.submit, "submit", 202),
    Endpoint("POST", "/api/sessions/{id}/decide", work.decide, "decide"),
    Endpoint("POST", "/api/sessions/{id}/withdraw", work.withdraw, "withdraw"),
    Endpoint("POST", "/api/sessions/{id}/rename", writes.rename, "rename"),
    Endpoint("POST", "/api/sessions/{id}/tag", writes.tag, "tag"),
    Endpoint("POST", "/api/sessions/{id}/switch", branches.switch, "switch"),
    Endpoint("POST", "/api/sessions/{id}/fork", writes.fork, "fork", 201),
    Endpoint("POST", "/api/sessions/{id}/send", writes.send, "send"),
    Endpoint("POST", "/api/sessions/{id}/cancel", writes.cancel, "cancel"),
    Endpoint("DELETE", "/api/sessions/{id}", writes.delete, "delete", 204),
)
ENDPOINTS = (
    Endpoint("GET", "/api/sessions/{id}/history", reads.history),
    Endpoint("GET", "/api/sessions/{id}/timeline", reads.timeline),
    Endpoint("GET", "/api/sessions/{id}/request", step_request.request),
    Endpoint("GET", "/api/sessions/{id}/card", styling.card),
    Endpoint("GET", "/api/usage", overview.usage),
    *(replace(endpoint, internal=False) for endpoint in _OF_THE_CONVERSATION),
)
