"""The capability that records a run as it goes: its messages, its tools and its streamed text."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from pydantic_ai import AgentRunResult, CallToolsNode, ModelRequestNode, RunContext
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.conversation import Conversation
from pydantic_ai.exceptions import RunCancelled
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import RunUsage

from ...log.errors import InvalidState
from ...runtime.sync_async import twin
from ...sessions.session import Session
from ..fold_cache import Conversations
from ..request_header import function_tool, header_of, log_header
from ..runs import Run
from ..usage import Spent, log_by_model
from .convert import Prompt, arguments_of, attempts_before, counts_of, result_of
from .model_calls import watching
from .saving import Saver
from .tree import RETRY, Tree


class RecordedRun(Run):
    """A run, with the log's latest request `header`, and the `calls` to models whose tokens are not yet logged."""

    def __init__(self, session: Session, header: Mapping[str, Any]) -> None:
        super().__init__(session, stops=(RunCancelled,))
        self.header = header
        self.calls: list[Spent] = []
        self._last_reply: list[Spent] = []

    def note_reply(self, reply: ai.ModelResponse) -> None:
        """Set a reply's calls apart, since its own events will count them if the run gets that far."""
        self._last_reply = [Spent(reply.model_name, counts_of(reply.usage)), *attempts_before(reply)]
        for call in self._last_reply:
            with suppress(ValueError):
                self.calls.remove(call)

    def take_calls(self) -> list[Spent]:
        """Return the calls that may not have been logged, the likeliest first, and forget them."""
        calls, self.calls[:], self._last_reply = [*self.calls, *self._last_reply], [], []
        return calls


class Recording(AbstractCapability[Any]):
    """The capability that logs a run. Get one from `TurnlogConversationStore.recording`.

    `conversation` is the conversation as it was loaded, or a new one.
    """

    def __init__(self, conversation: Conversation, run: RecordedRun, conversations: Conversations[Tree]) -> None:
        self.conversation = conversation
        self.result: AgentRunResult[Any] | None = None
        self._run, self._conversations = run, conversations
        self._first, self._drafting = True, asyncio.Lock()
        self._total: RunUsage | None = None
        """The conversation's usage, which the latest run adds to as it goes."""
        self._before_tools: Counter[str] | None = None
        """That usage as it was when this step's first tool started, or its latest one ended."""
        self._calls_before_tools = 0
        self._tools: object = None
        """The model and the tools that the header was last made from."""
        self._prompt: Prompt = None
        self._asked: set[str] = set()
        self._given: list[ai.ModelMessage] = []
        self._waiting: list[ai.ModelMessage] = []
        """A reply waits until the run acts on it, so that one which a validator refuses is not kept."""

    def get_ordering(self) -> CapabilityOrdering:
        # To see results as the other capabilities leave them, with their secrets taken out, say.
        return CapabilityOrdering(position="outermost")

    @property
    def has_wrap_run_event_stream(self) -> bool:
        """Return False, so that recording does not make a run stream. One that streams anyway is still recorded."""
        return False

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> AgentRunResult[Any]:
        id, conversation = self._run.session.id, self.conversation
        if not self._run.open or ctx.conversation_id != id:
            raise InvalidState(
                f"this recording is for runs of conversation {id!r}, inside its block. "
                "Pass conversation=recording.conversation."
            )
        if self._run.outcome is not None and not self._run.saved:
            await twin(self._log_retry)(ctx.usage)
        if self._first or self._run.saved:
            self._waiting = conversation.messages[conversation.new_message_index or 0 :] if self._first else []
        self._first, self._given, self._total = False, ctx.messages[-4:], ctx.usage
        self._prompt = ctx.prompt
        self.result, self._run.outcome, self._run.saved = None, None, False
        try:
            with watching(ctx.usage, self._run.calls):
                result: AgentRunResult[Any] = await handler()
        except BaseException as error:
            self._run.outcome = error
            raise
        self.result = result
        return result

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, ModelRequestNode):
            node.request.run_id = node.request.run_id or ctx.run_id  # The run sets it only after the draft is made.
            self._note(node.request)
            await self._draft()
            if await self._run.next_step():
                node.request.parts = [*node.request.parts, *await twin(self._take_sent_parts)()]
        elif isinstance(node, CallToolsNode):
            self._note(node.model_response)
            self._before_tools = None
            self._run.note_reply(node.model_response)
        return node

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Log the tools if they have changed, with their schemas as this model's API is sent them."""
        run, model, parameters = self._run, request_context.model, request_context.model_request_parameters
        if (tools := (id(model), parameters.declared_tool_defs)) != self._tools:
            sent = model.prepare_request(request_context.model_settings, parameters)[1].declared_tool_defs.values()
            header = header_of(None, [function_tool(t.name, t.description, t.parameters_json_schema) for t in sent])
            self._tools, run.header = tools, log_header(run.session, header, run.header)
        return request_context

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ai.ToolCallPart[Any], tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        if call.tool_call_id not in self._asked:  # One tool is calling another.
            return await handler(args)
        await self._draft()
        await self._run.start_tool(call.tool_call_id, call.tool_name, arguments_of(call))
        if self._before_tools is None:
            self._before_tools, self._calls_before_tools = counts_of(ctx.usage), len(self._run.calls)
        result = await handler(args)
        # A save would count a sub-agent's tokens too, but the run may be killed before that.
        if delegated := counts_of(ctx.usage) - self._before_tools:
            log_by_model(self._run.session, delegated, self._run.calls[self._calls_before_tools :])
            del self._run.calls[self._calls_before_tools :]
            self._before_tools += delegated
        value = result.return_value if isinstance(result, ai.ToolReturn) else result
        self._run.session.append(*result_of(ai.ToolReturnPart(call.tool_name, value, call.tool_call_id)))
        await self._run.session.aflush()
        return result

    async def wrap_run_event_stream(
        self, ctx: RunContext[Any], *, stream: AsyncIterable[ai.AgentStreamEvent]
    ) -> AsyncIterable[ai.AgentStreamEvent]:
        async for event in stream:
            if isinstance(event, ai.PartStartEvent) and isinstance(event.part, ai.TextPart | ai.ThinkingPart):
                self._run.delta("text" if isinstance(event.part, ai.TextPart) else "reasoning", event.part.content)
            elif isinstance(event, ai.PartDeltaEvent) and isinstance(event.delta, _DELTAS):
                kind = "text" if isinstance(event.delta, ai.TextPartDelta) else "reasoning"
                self._run.delta(kind, event.delta.content_delta or "")
            elif isinstance(event, ai.ModelResponseRejectedEvent):
                self._run.restart_stream()
            yield event

    def log_unsaved_usage(self) -> None:
        """Log the tokens of a run that will not be saved. The recording's block calls this as it ends."""
        if self._total is not None:
            with self._saving() as saver:
                saver.log_rest(self._total, self._run.take_calls())

    def _log_retry(self, start: RunUsage) -> None:
        """Log the failed run's tokens, unless the next run carries them on in the usage that it has at its `start`."""
        if self._total is not None and (dropped := counts_of(self._total) - counts_of(start)):
            with self._saving() as saver:
                saver.log_rest(self._total, self._run.take_calls())
                self._run.session.append(RETRY, {"tokens": dict(dropped)})

    def _note(self, message: ai.ModelMessage) -> None:
        """Queue a message to be appended as a draft, unless the run was given it as history."""
        if isinstance(message, ai.ModelResponse):
            self._asked = {call.tool_call_id for call in message.tool_calls}
        # A run with no prompt starts from the last messages that it was given.
        if not any(_is_same(message, given) for given in self._given):
            self._waiting.append(message)

    async def _draft(self) -> None:
        """Append the queued messages as drafts."""
        async with self._drafting:
            messages, self._waiting = self._waiting, []
            if messages:
                await twin(self._write)(messages)
                self._run.replied()

    @contextmanager
    def _saving(self) -> Iterator[Saver]:
        session = self._run.session
        with self._conversations.writing(session.id, held=session) as (_, tree), session.together():
            yield Saver(session, tree, tree.tip)

    def _write(self, messages: list[ai.ModelMessage]) -> None:
        with self._saving() as saver:
            for message in messages:
                saver.add(message, prompt=self._prompt)

    def _take_sent_parts(self) -> list[ai.ModelRequestPart]:
        """Give entries to the messages that came from the inbox, and return their parts for the next request."""
        with self._saving() as saver:
            sent = saver.link_messages()
        return [part for message in sent if isinstance(message, ai.ModelRequest) for part in message.parts]


_DELTAS = (ai.TextPartDelta, ai.ThinkingPartDelta)


def _is_same(one: ai.ModelMessage, other: ai.ModelMessage) -> bool:
    return one.parts == other.parts and (isinstance(one, ai.ModelRequest) or one.timestamp == other.timestamp)
