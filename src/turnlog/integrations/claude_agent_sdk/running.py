"""Runs the SDK so that the store gets each entry at once, and hears of the tokens that no entry has."""

import dataclasses
import re
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable
from contextlib import aclosing
from typing import Any, Protocol
from uuid import uuid4

import anyio
from claude_agent_sdk import (
    AssistantMessage,
    ClaudeAgentOptions,
    ClaudeSDKClient,
    Message,
    ResultMessage,
    SessionStore,
    Transport,
)

from ...log.errors import InvalidInput
from .runs import Run

_SESSION_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_FLAGS_THAT_CHOOSE_A_SESSION = {"session-id", "resume", "continue", "from-pr", "teleport"}


class StoreOfRun(SessionStore, Protocol):
    """A store for one run alone, which is also told of its start, its results and its end."""

    async def begin(self, options: ClaudeAgentOptions) -> None: ...

    def started(self) -> None: ...

    async def record(self, result: ResultMessage) -> None: ...

    async def end(self) -> None: ...


class Watcher:
    """Watches the messages of one run."""

    def __init__(self, run: Run, sessions: StoreOfRun) -> None:
        self._run, self.sessions = run, sessions
        self._recorded: ResultMessage | None = None

    def options(self, given: ClaudeAgentOptions | None) -> ClaudeAgentOptions:
        options = self._run.options = given or ClaudeAgentOptions()
        if options.resume and not _SESSION_ID.fullmatch(options.resume):
            raise InvalidInput(
                f"resume={options.resume!r} is not a session id, so the CLI would look for it among its own files, "
                "whoever they belong to. Find the id with the SDK's `list_sessions_from_store`."
            )
        # The CLI's tools inherit this process's environment, and what they print goes to the model.
        env = {"TURNLOG_ENCRYPTION_KEY": ""} | options.env
        # By default the SDK holds a turn's entries until it ends, so a kill would lose them all.
        return dataclasses.replace(options, env=env, session_store=self.sessions, session_store_flush="eager")

    async def streamed(self, prompt: str | AsyncIterable[dict[str, Any]]) -> AsyncIterator[dict[str, Any]]:
        """Give `query` its prompt, once the store knows of the start. A run may be stopped before its first message."""
        self.sessions.started()
        if isinstance(prompt, str):
            said = {"role": "user", "content": prompt}
            yield {"type": "user", "session_id": "", "message": said, "parent_tool_use_id": None}
        else:
            async for message in prompt:
                yield message

    async def whole_run(self, options: ClaudeAgentOptions, messages: Any) -> AsyncGenerator[Message, None]:
        """Do as `counting` does, for a generator that also starts and stops the CLI."""
        await self.sessions.begin(options)
        try:
            async for message in messages:
                await self._count(message)
                yield message
        finally:
            try:
                await _stop(messages)
            finally:
                await self.sessions.end()

    async def counting(self, messages: Any) -> AsyncGenerator[Message, None]:
        """Yield the messages of an async generator, and record each result's tokens first."""
        async with aclosing(messages):
            async for message in messages:
                await self._count(message)
                yield message

    async def _count(self, message: Message) -> None:
        if isinstance(message, AssistantMessage) and message.message_id:
            self._run.yielded.add(message.message_id)
        elif isinstance(message, ResultMessage) and message is not self._recorded:
            self._recorded = message
            await self.sessions.record(message)


def with_session_id(options: ClaudeAgentOptions, transport: Transport | None) -> ClaudeAgentOptions:
    """Give a new session its id, which the CLI would otherwise choose, so that its file is known from the start."""
    has_session = options.session_id or options.resume or options.continue_conversation
    if has_session or transport is not None or _FLAGS_THAT_CHOOSE_A_SESSION & options.extra_args.keys():
        return options
    return dataclasses.replace(options, session_id=str(uuid4()))


async def _stop(messages: AsyncIterator[Message]) -> None:
    """End the SDK's `query`, and return once its CLI has exited.

    Closing it would leave that to the garbage collector, since it does not close the generator that it reads from. A
    cancellation reaches that one too.
    """
    with anyio.CancelScope() as scope:
        scope.cancel()
        async for _ in messages:
            pass


class Client(ClaudeSDKClient):
    """A client that records the tokens of each result that it yields. Each connection is a run."""

    def __init__(
        self, watch: Callable[[], Watcher], options: ClaudeAgentOptions | None, transport: Transport | None
    ) -> None:
        self._turnlog_watch, self._turnlog_watcher = watch, watch()
        self._turnlog_transport = transport
        super().__init__(self._turnlog_watcher.options(options), transport)

    async def connect(self, *arguments: Any, **named: Any) -> None:
        self._turnlog_watcher = self._turnlog_watch()
        given = self._turnlog_watcher.options(self.options)
        self.options = with_session_id(given, self._turnlog_transport)
        try:
            await self._turnlog_watcher.sessions.begin(self.options)
            await super().connect(*arguments, **named)
        finally:
            self.options = given  # The next connection needs an id of its own.
        self._turnlog_watcher.sessions.started()

    async def disconnect(self) -> None:
        try:
            await super().disconnect()
        finally:
            await self._turnlog_watcher.sessions.end()

    def receive_messages(self) -> AsyncIterator[Message]:
        return self._turnlog_watcher.counting(super().receive_messages())

    def receive_response(self, *arguments: Any, **named: Any) -> AsyncIterator[Message]:
        return self._turnlog_watcher.counting(super().receive_response(*arguments, **named))
