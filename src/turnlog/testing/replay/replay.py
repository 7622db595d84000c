"""`Replay`, which stands in for a model's API."""

import logging
import os
import re
import secrets
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from types import TracebackType
from typing import Any, Self, TypeAlias

from ...formats.printable import safe
from ...log.arguments import check_kind
from ...log.errors import InvalidInput, InvalidState, TurnlogError
from ...log.event_types import Usage
from ...log.messages import Message
from ...providers.native import Json, json_text, plain
from ...runtime.sync_async import twin
from ...sessions.read.views import Reader
from ...store.store import SessionStore, open
from .comparing import Difference, Options, SentRequest
from .listening import Listener
from .meaning import Line, Reading, arguments_json, first_difference
from .recording import Recording, load_export
from .responses import RESPONSES, Answer, Response

Source: TypeAlias = Reader | str | os.PathLike[str]
Pattern: TypeAlias = str | re.Pattern[str]

_logger = logging.getLogger("turnlog")
_NO_SYSTEM = "session %r logged no system prompt, so any is accepted. To check it, use system= or --system-file."
_NO_TOOLS = "session %r logged no tools, so any are accepted. To allow that, use ignore_tools= or --ignore-tools."
_ADDED_BY_CLAUDE_CODE = re.compile(r"(?s:<system-reminder>.*?</system-reminder>)|\Ax-anthropic-billing-header: .*")
"""Claude Code adds these notes on the machine, the date and its version to each request. They are not messages."""


class ReplayMismatch(TurnlogError, AssertionError):
    """A program did not ask for what the recorded session asked for. The message shows the first difference."""


class Replay:
    """A `with` block that serves a recorded session's replies at `url`, in the protocol of any of the four APIs.

    `source` is a view or the path of a JSONL export, or a list of them, such as a session and its sub-agents. Each
    request must mean what the recorded one did, apart from text that an `ignore` pattern matches. From the first that
    does not, every request is refused. Leaving the block raises `ReplayMismatch` for that, or for a step that was
    never asked for.

    `system` is the system prompt to expect, unless `turnlog.providers` logged one. Steps before seq `start` are left
    out. Those that a rewind took back are required only with `rewound`.
    """

    prompts: list[Any]
    """These are the user's prompts, in order. Each is a string, or a list of blocks if it has more than text."""

    def __init__(
        self,
        source: Source | Sequence[Source],
        *,
        ignore: Pattern | Iterable[Pattern] = (),
        ignore_tools: bool = False,
        system: str | None = None,
        start: int = 0,
        rewound: bool = False,
        port: int = 0,
    ) -> None:
        check_kind("start", start, int, "a seq")
        check_kind("system", system, str | None, "a string")
        self._options, self._port = Options(_compiled(ignore), ignore_tools, system), port
        self._warnings: set[str] = set()
        self._store: SessionStore | None = None
        try:
            self._recordings = self._load(source, start, rewound=rewound)
        except BaseException:
            self._close_store()
            raise
        if any(each.log.header.labels.get("framework") == "claude-agent-sdk" for each in self._recordings):
            self._options = self._options._replace(ignore=[_ADDED_BY_CLAUDE_CODE, *self._options.ignore])
        asked_by_a_user = [each for each in self._recordings if each.log.header.parent_call is None]
        self.prompts = [prompt for each in asked_by_a_user or self._recordings for prompt in each.prompts]
        self._results: dict[tuple[Line, ...], deque[Any]] = defaultdict(deque)
        for recording in self._recordings:
            for call, content in recording.results:
                self._results[self._key(call.name, call.arguments)].append(content)
        self._lock, self._over = threading.Lock(), threading.Event()
        self._listener: Listener | None = None
        self._mismatch: str | None = None
        self._taken_for_summary: str | None = None
        """This is the difference of a request that got a compaction's summary, until the next step is asked for."""
        self._stored_items: dict[str, list[Any]] = {}
        """This maps a Responses id to its conversation, for a request that has `previous_response_id`."""

    @property
    def url(self) -> str:
        """The base URL for Anthropic's and Gemini's clients. OpenAI's takes it with `/v1` added."""
        if self._listener is None:
            raise InvalidState("a replay has no URL until it is entered. Use `with Replay(...) as replay:`.")
        return self._listener.url

    def result(self, name: str, arguments: str | Mapping[str, Any]) -> Any:
        """Return what a tool returned for these arguments, so that a test need not run it.

        It is a string, or a list of blocks if it has more than text. A call that was made several times gives its
        results in order, and then the last again. One that has no recorded result is a mismatch.
        """
        given = arguments if isinstance(arguments, str) else json_text(plain(arguments))
        with self._lock:
            results = self._results.get(self._key(name, given))
            if results:
                return results.popleft() if len(results) > 1 else results[0]
            problem = safe(f"the recording has no result of {name} for {arguments_json(given)[:200]}.")
            self._mismatch = self._mismatch or problem
        raise ReplayMismatch(problem)

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until the last step has been served or a request has differed. Return False if time runs out first."""
        return self._over.wait(timeout)

    def __enter__(self) -> Self:
        if self._listener is not None:
            raise InvalidState("a replay runs once. Make another for the next run.")
        try:
            self._listener = Listener(self._port, self._respond, self._note_if_over)
        except BaseException:
            self._close_store()
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._listener is not None:
            self._listener.close()
        with self._lock:
            self._close_store()
            difference, unasked = self._mismatch or self._taken_for_summary, self._unasked()
        if isinstance(error, SystemExit) and not error.code:
            error = None  # A program's `main` often ends so, and the process would report success.
        if difference is not None and isinstance(error, Exception | SystemExit | None):
            raise ReplayMismatch(difference) from None
        if unasked is not None:
            if error is None:
                raise ReplayMismatch(unasked)
            error.add_note(unasked)  # The program's own error is why it stopped, so that is the one to show.

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await twin(Replay.__exit__)(self, kind, error, traceback)

    def _load(self, source: object, start: int, *, rewound: bool) -> list[Recording]:
        logs: list[Reader] = []
        for each in source if isinstance(source, list | tuple) else [source]:
            if isinstance(each, Reader):
                logs.append(each)
            elif isinstance(each, str | os.PathLike):
                self._store = self._store or open(":memory:")
                logs += load_export(self._store, each)
            else:
                raise InvalidInput(f"Replay takes a view or the path of an export, not a {type(each).__name__}.")
        recordings = [Recording(log, 0 if at else start, rewound=rewound) for at, log in enumerate(logs)]
        if not any(recording.total for recording in recordings):
            raise InvalidInput(f"there is nothing to replay: the recording has no reply from seq {start} on.")
        return recordings

    def _close_store(self) -> None:
        if self._store is not None:
            self._store.close()

    def _key(self, name: str, arguments: str) -> tuple[Line, ...]:
        return (Line(name, ""), *Reading(self._options.ignore).split(name, arguments_json(arguments)))

    def _respond(self, api: str, body: Json) -> Response | str:
        with self._lock:
            if self._mismatch is None:
                try:
                    found = self._response_to(api, body)
                except Exception as error:  # The client and the test must both hear of it, and this thread ends here.
                    found = safe(f"a request to {api} could not be compared: {type(error).__name__}: {error}")
                if not isinstance(found, str):
                    return found
                self._mismatch = self._taken_for_summary or found
            return self._mismatch

    def _response_to(self, api: str, body: Json) -> Response | str:
        body = {"model": "replay"} | body
        if api == "openai-responses":
            body["input"] = self._whole_input(body)
        found = self._reply_to(SentRequest(api, body, self._options))
        if isinstance(found, str):
            return found
        response = RESPONSES[api](Answer(secrets.token_hex(12), body["model"], *found), body)
        if api == "openai-responses" and body.get("store") is not False:
            self._stored_items[response.whole["id"]] = [*body["input"], *response.whole["output"]]
            if len(self._stored_items) > 4 * len(self._recordings):
                del self._stored_items[next(iter(self._stored_items))]
        return response

    def _whole_input(self, body: Json) -> list[Any]:
        given = body.get("input")
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given or []
        return [*self._stored_items.get(body.get("previous_response_id") or "", ()), *items]

    def _reply_to(self, request: SentRequest) -> tuple[Message, Usage, str | None] | str:
        """Return the reply, usage and finish of the step that a request matches, or else what is wrong with it."""
        nearest: tuple[Difference, Recording] | None = None
        for recording in self._recordings:
            for step in recording.candidates():
                difference = request.difference(recording.log, step)
                if difference is None:
                    recording.take(step)
                    self._taken_for_summary = None
                    self._warn_if_unchecked(request, recording)
                    return step.reply, step.usage or Usage(), step.finish
                is_due = recording.due and step is recording.due[0]
                if is_due and (nearest is None or difference.common > nearest[0].common):
                    nearest = difference, recording
        if nearest is None:
            total = sum(recording.total for recording in self._recordings)
            return f"the program asked for another reply after the last of the recording's {total} steps."
        problem = f"the request differs at {_place(nearest[1])}:\n{first_difference(*nearest[0])}"
        # The log has a compaction's summary, but not the request for it. The next step shows whether this was that.
        for recording in self._recordings:
            if (summary := recording.take_summary()) is not None:
                self._taken_for_summary = self._taken_for_summary or problem
                return summary, Usage(), None
        return problem

    def _warn_if_unchecked(self, request: SentRequest, recording: Recording) -> None:
        for is_due, warning in ((request.has_unchecked_system, _NO_SYSTEM), (request.has_unchecked_tools, _NO_TOOLS)):
            if is_due and warning not in self._warnings:
                self._warnings.add(warning)
                _logger.warning(warning, recording.log.id)

    def _unasked(self) -> str | None:
        for recording in self._recordings:
            if recording.due:
                return f"the program never asked for {_place(recording)}."
        return None

    def _note_if_over(self) -> None:
        with self._lock:
            if self._mismatch is not None or self._unasked() is None:
                self._over.set()


def _place(recording: Recording) -> str:
    """Return the name of a recording's next step."""
    number = recording.total - len(recording.due) + 1
    return f"step {number} of {recording.total} (seq {recording.due[0].seq} of session {recording.log.id!r})"


def _compiled(ignore: Pattern | Iterable[Pattern]) -> list[re.Pattern[str]]:
    try:
        return [re.compile(each) for each in ([ignore] if isinstance(ignore, str | re.Pattern) else ignore)]
    except (re.error, TypeError) as error:
        raise InvalidInput(f"ignore takes regular expressions, and one is not valid: {error}.") from None
