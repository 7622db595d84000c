"""Run hooks and a stream wrapper, which record what the SDK tells a session late or never."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from types import FrameType
from typing import Any

from agents import (
    Agent,
    ApplyPatchTool,
    ComputerTool,
    FunctionTool,
    InputGuardrailTripwireTriggered,
    ItemHelpers,
    LocalShellTool,
    ModelResponse,
    RunContextWrapper,
    RunHooks,
    RunResultStreaming,
    ShellTool,
    StreamEvent,
    Tool,
    ToolOriginType,
)
from agents.tool import get_function_tool_origin
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from ...log.blocks import ToolCall
from ...log.errors import InvalidState
from ...sessions.session import Session
from ...store.store import SessionStore
from ..request_header import header_of, log_header
from ..runs import Run
from .drafts import Drafts
from .in_use import is_opening_read, runner_frames
from .spending import Meter, counts_of

_RUN_ERROR = "run_exception"
"""This variable of the SDK's runner holds what a run raised, even once the run has ended."""
_NATIVE_TOOLS: dict[type, str] = {
    ComputerTool: "computer_call",
    LocalShellTool: "local_shell_call",
    ShellTool: "shell_call",
    ApplyPatchTool: "apply_patch_call",
}
_DELTAS = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
}


class RecordedRun(Run):
    """A run, with the drafts that the SDK's saves must be compared with, and the log's latest request `header`."""

    def __init__(self, session: Session, header: Mapping[str, Any], hooks: RunHooks[Any] | None) -> None:
        super().__init__(session)
        self.drafts, self.header = Drafts(self), header
        self.recording = Recording(self, hooks)
        self._runner: FrameType | None = None

    async def before_read(self) -> None:
        """If this read begins another run with the recording's hooks, let it see the last one repaired."""
        frames = runner_frames()
        if is_opening_read(frames) and any(frame.f_locals.get("hooks") is self.recording for frame in frames):
            await self.recording._end_failed_run()  # noqa: SLF001 (Users must not call it.)

    def note_runner(self) -> None:
        """Keep the frame of the SDK's runner, if that is among the callers. No hook is told how a run ends."""
        if frames := runner_frames():
            self._runner = next((frame for frame in frames if _RUN_ERROR in frame.f_locals), None)

    def note_caught_error(self) -> None:
        """Take the last run's exception as the outcome, although the program caught it inside the block."""
        runner, self._runner = self._runner, None
        if runner is not None and self.outcome is None:
            self.outcome = runner.f_locals.get(_RUN_ERROR)


class Recording(RunHooks[Any]):
    """The hooks that log a run. Get one from `TurnlogSession.recording`, and pass it to the runner as `hooks`."""

    def __init__(self, run: RecordedRun, hooks: RunHooks[Any] | None) -> None:
        self._run, self._drafts, self._hooks = run, run.drafts, hooks or RunHooks()
        self._meter = Meter(run.session)
        self._running: set[str] = set()
        """The tools that have started and not ended. Sub-agents are left out, since one may stop for an approval."""
        self._responses, self._awaiting_reply, self._has_final_output = 0, False, False
        self._streams: list[RunResultStreaming] = []
        self._instructions = ""

    def stream(self, result: RunResultStreaming) -> AsyncIterator[StreamEvent]:
        """Yield the events of `result.stream_events()`, and log the text as it passes."""
        self._streams.append(result)
        return self._recorded(result, self._responses)

    async def on_llm_start(
        self, context: RunContextWrapper[Any], agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        if not self._run.open:
            raise InvalidState(f"the recording of session {self._run.session.id!r} has ended. Run inside its block.")
        self._meter.claim(context.usage)
        await self._hooks.on_llm_start(context, agent, system_prompt, input_items)
        self._running.clear()
        await self._drafts.withdraw()
        self._instructions = system_prompt or ""
        await self._run.next_step()
        self._awaiting_reply, self._has_final_output = True, False

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        run, call = self._run, self._meter.count_reply(context.usage, response.usage)
        header = (
            header_of(self._instructions, call.tools()) if call.offered else {"options": {"system": self._instructions}}
        )
        run.header = log_header(run.session, header, run.header)
        details = {"usage": counts_of(call.used)} | ({"model": call.model} if call.model else {})
        self._drafts.expect(response.to_input_items(), details)
        self._responses, self._awaiting_reply = self._responses + 1, False
        await self._hooks.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool) -> None:
        self._meter.claim(context.usage)
        await self._hooks.on_tool_start(context, agent, tool)
        if not _is_sub_agent(tool):
            self._running.add(_running_key(context, tool))
        if isinstance(context, ToolContext):
            calls = self._drafts.starting(ToolCall(context.tool_call_id, context.tool_name, context.tool_arguments))
        else:
            calls = self._drafts.starting_native(_NATIVE_TOOLS.get(type(tool)))
        for call in calls:
            self._has_final_output = False
            await self._run.start_tool(call.id, call.name, call.arguments)

    async def on_tool_end(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool, result: object) -> None:
        self._running.discard(_running_key(context, tool))
        self._meter.claim(context.usage)
        self._meter.log_rest()
        call = context.tool_call if isinstance(context, ToolContext) else None
        if isinstance(call, ResponseFunctionToolCall):
            self._drafts.finished(
                ItemHelpers.tool_call_output_item(call, result), keep=not _awaits_guardrail(agent, tool)
            )
            await self._run.session.aflush()
        await self._hooks.on_tool_end(context, agent, tool, result)

    async def on_agent_start(self, context: Any, agent: Agent[Any]) -> None:
        self._meter.claim(context.usage)
        await self._hooks.on_agent_start(context, agent)

    async def on_agent_end(self, context: Any, agent: Agent[Any], output: Any) -> None:
        self._has_final_output = True
        await self._hooks.on_agent_end(context, agent, output)

    async def on_handoff(self, context: RunContextWrapper[Any], from_agent: Agent[Any], to_agent: Agent[Any]) -> None:
        await self._hooks.on_handoff(context=context, from_agent=from_agent, to_agent=to_agent)

    async def _recorded(self, result: RunResultStreaming, responses: int) -> AsyncIterator[StreamEvent]:
        """Log and yield a stream's events. `responses` counts the model's responses before the next event."""
        try:
            async for event in result.stream_events():
                if event.type == "raw_response_event" and self._run.open:
                    data: Any = event.data
                    # A slow reader may be a whole response behind the run, and that one's step has ended.
                    current = self._responses if self._awaiting_reply else self._responses - 1
                    if responses >= current:
                        if data.type in _DELTAS:
                            self._run.delta(_DELTAS[data.type], data.delta)
                        elif data.type == "response.created":
                            self._run.restart_stream()
                    if data.type in ("response.completed", "response.incomplete"):
                        responses += 1
                yield event
        except Exception as error:
            self._run.outcome = error
            raise

    async def _end_failed_run(self) -> None:
        """End the turn of a run that failed or was stopped, as the end of the block would, and start another."""
        run, ended = self._run, [result for result in self._streams if result.is_complete]
        for result in ended:
            if result.run_loop_task is not None:
                await asyncio.wait([result.run_loop_task])
        self._streams = [result for result in self._streams if all(result is not each for each in ended)]
        run.note_caught_error()
        if ended and (self._awaiting_reply or self._running):
            run.stop()
        if run.outcome is not None:
            self._meter.log_rest()
            await self._settle()
            await run.next_turn()

    async def _end(self) -> None:
        """Stop any streamed run, and then settle the last step.

        A streamed run is a task of its own, which must end before the session is released.
        """
        run = self._run
        run.note_caught_error()
        for result in self._streams:
            task = result.run_loop_task
            if task is not None and task.get_loop() is not asyncio.get_running_loop():
                continue  # The block was dropped after its event loop had stopped, so the task is not running.
            if not result.is_complete:
                result.cancel()
                run.stop()
            if task is not None:
                await asyncio.wait([task])
        if self._awaiting_reply:
            run.stop()
        self._meter.stop()
        await self._settle()

    async def _settle(self) -> None:
        """Keep or withdraw the drafts of an ended run's last step, and forget the step."""
        run = self._run
        # A final step that the SDK has not saved is one that an output guardrail has not passed.
        refused = isinstance(run.outcome, InputGuardrailTripwireTriggered) or (
            self._has_final_output and not run.cancelled
        )
        # The SDK saves these steps when the run is resumed from its state, and must not find them there already.
        paused = run.outcome is None and not self._running and self._drafts.incomplete
        save_failed = run.outcome is not None and self._drafts.in_run_state
        if refused or paused or save_failed:
            await self._drafts.withdraw()
        else:
            self._drafts.restore()
        self._drafts.end_step()
        self._running.clear()
        self._awaiting_reply = self._has_final_output = False


def _awaits_guardrail(agent: Agent[Any], tool: Tool) -> bool:
    """Return whether a tool's result may become the run's output, which a guardrail must pass before it is kept."""
    behavior = agent.tool_use_behavior
    if isinstance(behavior, dict):
        names = {tool.name, tool.qualified_name if isinstance(tool, FunctionTool) else tool.name}
        return bool(agent.output_guardrails and names.intersection(behavior["stop_at_tool_names"]))
    return bool(agent.output_guardrails) and behavior != "run_llm_again"


def _is_sub_agent(tool: Tool) -> bool:
    origin = get_function_tool_origin(tool) if isinstance(tool, FunctionTool) else None
    return origin is not None and origin.type is ToolOriginType.AGENT_AS_TOOL


def _running_key(context: RunContextWrapper[Any], tool: Tool) -> str:
    """Return the call's id, or the name of a native tool, since the hooks do not say which of its calls runs."""
    return context.tool_call_id if isinstance(context, ToolContext) else tool.name


@asynccontextmanager
async def recorded(run: RecordedRun, store: SessionStore) -> AsyncIterator[Recording]:
    """Record the block as one turn of the run's session, and one more for each run that follows a failed one."""
    recording = run.recording
    async with run.turn(store):
        try:
            yield recording
        except BaseException as error:
            run.outcome = error
            raise
        finally:
            await recording._end()  # noqa: SLF001 (It is this module's own class, and users must not call it.)
