"""Runs the SDK so that the store gets each entry at once, and hears of the tokens that no entry has."""

import dataclasses
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, Message, ResultMessage, Transport

from ...log.errors import InvalidInput

if TYPE_CHECKING:
    from .store import TurnlogSessionStore


class Run:
    """One process of the CLI."""

    def __init__(self, sessions: "TurnlogSessionStore") -> None:
        self._sessions, self._id = sessions, uuid4().hex
        self._recorded: ResultMessage | None = None

    async def counting(self, messages: Any) -> AsyncIterator[Message]:
        """Yield the messages of an async generator, and record each result's tokens first."""
        async with aclosing(messages):
            async for message in messages:
                if isinstance(message, ResultMessage) and message is not self._recorded:
                    self._recorded = message
                    with suppress(InvalidInput):  # The session is not stored, which the SDK reports for itself.
                        await self._sessions.record_usage(message, run=self._id)
                yield message


def options_for(sessions: "TurnlogSessionStore", options: ClaudeAgentOptions | None) -> ClaudeAgentOptions:
    # By default the SDK holds a turn's entries until it ends, so a kill would lose them all.
    return dataclasses.replace(options or ClaudeAgentOptions(), session_store=sessions, session_store_flush="eager")


class Client(ClaudeSDKClient):
    """A client that records the tokens of each result that it yields."""

    def __init__(
        self, sessions: "TurnlogSessionStore", options: ClaudeAgentOptions | None, transport: Transport | None
    ) -> None:
        super().__init__(options_for(sessions, options), transport)
        self._turnlog_sessions, self._turnlog_run = sessions, Run(sessions)

    async def connect(self, *arguments: Any, **named: Any) -> None:
        self._turnlog_run = Run(self._turnlog_sessions)
        await super().connect(*arguments, **named)

    def receive_messages(self) -> AsyncIterator[Message]:
        return self._turnlog_run.counting(super().receive_messages())

    def receive_response(self, *arguments: Any, **named: Any) -> AsyncIterator[Message]:
        return self._turnlog_run.counting(super().receive_response(*arguments, **named))
