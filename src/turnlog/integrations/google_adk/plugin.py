"""A plugin for what a session service cannot see: `AgentTool` runs, requests, and calls that a kill cut off."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from google.adk.agents.callback_context import CallbackContext
from google.adk.agents.invocation_context import InvocationContext
from google.adk.events import Event
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.sessions import BaseSessionService
from google.adk.tools.tool_context import ToolContext
from google.genai import types

from ...store.store import SessionStore
from .model_calls import header_in, watch
from .service import TurnlogSessionService
from .sub_agents import Caller, SubAgent

_OUTCOME_UNKNOWN = (
    "The run stopped before this call's result was saved, so it may have had all, some or none of its effect. "
    "Repeat it only if doing it twice is harmless. If not, check what happened first, or ask the user."
)


class _Call:
    """A tool call by the last of `callers`, and the runs that it has started, by their invocations' ids."""

    def __init__(self, store: SessionStore, callers: Sequence[Caller], id: str, outer: "_Call | None") -> None:
        self.store, self.callers, self.id = store, callers, id
        self.sub_agents: dict[str, SubAgent] = {} if outer is None else outer.sub_agents


_call: ContextVar[_Call | None] = ContextVar("call", default=None)
_request: ContextVar[LlmRequest | None] = ContextVar("request", default=None)


class TurnlogPlugin(BasePlugin):
    """Logs each `AgentTool` run as a sub-agent's session, and each request's instructions and tools.

    It also tells the model of calls whose outcome is unknown. It does nothing in a run that is neither kept by a
    `TurnlogSessionService` nor started by a tool of one that is.
    """

    def __init__(self) -> None:
        super().__init__(name="turnlog")

    async def on_user_message_callback(
        self, *, invocation_context: InvocationContext, user_message: types.Content
    ) -> None:
        """Answer the calls that the last run left open."""
        session, service = invocation_context.session, invocation_context.session_service
        is_prompt = not any(part.function_response for part in user_message.parts or ())
        if is_prompt and _storing(service) is not None:
            await service.append_events(session, _unknown_outcomes(session.events))

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        """Watch the run's calls to models, and begin a sub-agent's session if a stored run's tool started it."""
        watch(invocation_context)
        call = _call.get()
        if call is not None and _storing(invocation_context.session_service) is None:
            sub_agent = SubAgent(call.store, call.callers, call.id, invocation_context)
            call.sub_agents.setdefault(invocation_context.invocation_id, sub_agent)

    async def on_event_callback(self, *, invocation_context: InvocationContext, event: Event) -> None:
        """Store a sub-agent's event before its run goes on.

        If a later plugin may still change the event, to take a secret out for example, the next callback stores it.
        """
        if not event.partial and self._sees_events_last(invocation_context):
            await _save(invocation_context.invocation_id, event)

    async def after_agent_callback(self, *, callback_context: CallbackContext, **others: Any) -> None:
        await _save(callback_context.invocation_id)

    async def before_tool_callback(self, *, tool_context: ToolContext, **others: Any) -> None:
        invocation, id = tool_context.get_invocation_context(), tool_context.function_call_id or ""
        session, service, outer = invocation.session, _storing(invocation.session_service), _call.get()
        if service is not None:
            parent = service.id_of(app_name=session.app_name, user_id=session.user_id, session_id=session.id)
            _call.set(_Call(service.store, [Caller(parent, invocation)], id, None))
        elif outer is not None and (sub_agent := await _save(invocation.invocation_id)) is not None:
            _call.set(_Call(outer.store, sub_agent.chain, id, outer))

    async def before_model_callback(self, *, callback_context: CallbackContext, llm_request: LlmRequest) -> None:
        _request.set(llm_request)
        await _save(callback_context.invocation_id)

    async def after_model_callback(self, *, callback_context: CallbackContext, llm_response: LlmResponse) -> None:
        """Note the request's header. It is read only now, because the agent's own callbacks may have changed it."""
        if not llm_response.partial and (request := _request.get()) is not None:
            invocation = callback_context.get_invocation_context()
            watch(invocation).headers[callback_context.agent_name, invocation.branch] = header_in(request.config)

    async def after_run_callback(self, *, invocation_context: InvocationContext) -> None:
        await _save(invocation_context.invocation_id)

    async def on_run_error_callback(self, *, invocation_context: InvocationContext, **others: Any) -> None:
        await _save(invocation_context.invocation_id)

    def _sees_events_last(self, invocation: InvocationContext) -> bool:
        plugins = invocation.plugin_manager.plugins
        listening = [each for each in plugins if type(each).on_event_callback is not BasePlugin.on_event_callback]
        return listening[-1] is self


def _storing(service: BaseSessionService) -> TurnlogSessionService | None:
    """Return `service` if it is turnlog's, or the one that it wraps, as a `BufferedSessionService` does."""
    if isinstance(service, TurnlogSessionService):
        return service
    wrapped = [each for each in vars(service).values() if isinstance(each, BaseSessionService) and each is not service]
    return _storing(wrapped[0]) if len(wrapped) == 1 else None


async def _save(invocation_id: str, *upcoming: Event) -> SubAgent | None:
    """If a run is a sub-agent's, store its new events and return the sub-agent."""
    call = _call.get()
    sub_agent = None if call is None else call.sub_agents.get(invocation_id)
    if sub_agent is not None:
        await sub_agent.save(*upcoming)
    return sub_agent


def _unknown_outcomes(events: Sequence[Event]) -> list[Event]:
    """Return an error response for each call since the last prompt that has none, unless it is a long-running one."""
    answered: set[str | None] = set()
    answers = []
    for event in reversed(events):
        responses = event.get_function_responses()
        if event.actions.rewind_before_invocation_id or (event.author == "user" and event.content and not responses):
            break
        answered |= {response.id for response in responses} | (event.long_running_tool_ids or set())
        if cut_off := [call for call in event.get_function_calls() if call.id and call.id not in answered]:
            answers.append(_answer(event, cut_off))
    return answers[::-1]


def _answer(event: Event, calls: Sequence[types.FunctionCall]) -> Event:
    """Return the event that answers calls. It has the caller's author and scope, so that the same agent sees it."""
    responses = [types.FunctionResponse(id=c.id, name=c.name, response={"error": _OUTCOME_UNKNOWN}) for c in calls]
    content = types.Content(role="user", parts=[types.Part(function_response=response) for response in responses])
    scope = event.model_dump(include={"invocation_id", "author", "branch", "isolation_scope"})
    return Event(content=content, **scope)
