"""Passes on what is known of a run's calls to models, which ADK leaves out of its events."""

import weakref
from collections.abc import Mapping
from typing import Any

from google.adk.agents.invocation_context import InvocationContext
from google.adk.apps.app import EventsCompactionConfig
from google.adk.events import Event
from google.adk.models import BaseLlm
from google.adk.sessions import Session
from google.genai import types

from ..callers import frames_of
from ..request_header import UNSEEN, function_tool, header_of
from .convert import Draft, draft_of

_DEPTH = 12


class ModelCalls:
    """What is known of the calls of the run that holds one session object."""

    def __init__(self, invocation: InvocationContext) -> None:
        self.compaction = invocation.events_compaction_config
        self.headers: dict[tuple[str, str | None], Mapping[str, Any]] = {}
        """This holds the header of the latest request, by the name and the branch of the agent that made it."""


# A session object cannot be a key, since it has no hash.
_watched: dict[int, ModelCalls] = {}


def watch(invocation: InvocationContext) -> ModelCalls:
    """Return what is known of a run's calls. It is kept for as long as the run's session object."""
    key = id(invocation.session)
    if key not in _watched:
        _watched[key] = ModelCalls(invocation)
        weakref.finalize(invocation.session, _watched.pop, key, None)
    return _watched[key]


def draft_in(session: Session, event: Event) -> Draft:
    """Convert an event of a session, and add what is known of the call that made it."""
    draft = draft_of(event)
    calls = _watched.get(id(session))
    if event.actions.compaction:
        model = _summarising_model(_callers_compaction() if calls is None else calls.compaction)
        return draft._replace(spent={"model": model} | draft.spent) if model else draft
    return draft if calls is None else draft._replace(header=calls.headers.get((event.author, event.branch), UNSEEN))


def _callers_compaction() -> EventsCompactionConfig | None:
    """Return the settings of the function of ADK's that is appending a summary. The event does not name its model."""
    values = (value for frame in frames_of("google", _DEPTH) for value in frame.f_locals.values())
    return next((value for value in values if isinstance(value, EventsCompactionConfig)), None)


def _summarising_model(compaction: EventsCompactionConfig | None) -> str | None:
    """Return the name of the model that the summariser holds, if it holds exactly one."""
    summariser = None if compaction is None else compaction.summarizer
    names = {each.model for each in getattr(summariser, "__dict__", {}).values() if isinstance(each, BaseLlm)}
    return names.pop() if len(names) == 1 else None


def header_in(config: types.GenerateContentConfig) -> Mapping[str, Any]:
    """Return the header of a request. That of one which refers to Gemini's cache is not in its settings."""
    system = config.system_instruction or ""
    if config.cached_content or not isinstance(system, str):
        return UNSEEN
    declared = [each for tool in config.tools or () for each in getattr(tool, "function_declarations", None) or ()]
    return header_of(system, [function_tool(each.name or "", each.description, _schema(each)) for each in declared])


def _schema(declared: types.FunctionDeclaration) -> Any:
    if declared.parameters is None:
        return declared.parameters_json_schema
    return declared.parameters.model_dump(mode="json", exclude_none=True)
