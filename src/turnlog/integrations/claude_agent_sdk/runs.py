"""Knows each run, which is one process of the CLI: what it resumed, and what it has given the store since.

The SDK does not tell a store which run is calling. `query` and `client` give each run a store of its own. For a store
that is passed to the SDK by hand, `Runs` finds the run from the SDK's functions that are calling.
"""

import os
import secrets
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from pathlib import Path, PurePath
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from claude_agent_sdk import ClaudeAgentOptions, SessionKey, project_key_for_directory

from ...log.errors import SessionNotFound
from ...sessions.read.views import SessionView
from ...sessions.session import Session
from ..callers import frames_of
from ..redactions import ReadPoint, RedactedMeanwhile
from .counts import Counts, counts_in_totals
from .keys import main_of
from .totals import Tally, now, totals_in
from .transcript import is_marked_as_copy, text_at

_DEEPEST_CALLER = 16


class Run:
    """One process of the CLI. It dies with the process that holds this object, so none of this needs to be stored."""

    def __init__(self, options: ClaudeAgentOptions | None = None) -> None:
        self.number, self._started = secrets.randbits(52), now()
        self.options = options
        """These are the run's options, if they are known."""
        self.starts: dict[str, ReadPoint] = {}
        """This holds how each transcript stood when the run first used it, by id. A run outlives their erasure."""
        self.source: SessionKey | None = None
        """This is the transcript that the run resumed, until its first write. A fork holds only a copy till then."""
        self._redaction: str | None = None
        self.tallies: dict[str, Tally] = {}
        """This holds a tally for each of the SDK's session ids. A run has several after `/clear`."""
        self.yielded: set[str] = set()
        """This holds the ids of the replies that the SDK has yielded to the program."""
        self._resumed: str | None = None
        self._loaded: set[str] = set()
        self._restored: Counts = Counter()

    def resume(self, key: SessionKey, entries: list[Any]) -> None:
        """Note the main transcript that the run starts from. The CLI carries on the last totals that it holds.

        It raises if there is none. The CLI would look among its own files, which may be erased or another user's.
        """
        if self.tallies:  # The run has begun, so the program is only reading.
            return
        if not entries and self.options is not None and self.options.resume == key["session_id"]:
            raise SessionNotFound(
                f"the session {key['session_id']!r} is not stored for this working directory, so it cannot be resumed. "
                "Check `cwd`. If the session is in the CLI's own files, copy it with `import_session_to_store` first."
            )
        self._resumed, self.source = key["session_id"], key if entries else None
        self._loaded = {uuid for entry in entries if (uuid := text_at(entry, "uuid"))}
        self._restored = counts_in_totals(totals_in(entries) or {})

    def note_redaction_in(self, transcript: Session | SessionView | None) -> None:
        """Note whether a transcript has been redacted since the run first used it."""
        if transcript is not None and (start := self.starts.get(transcript.id)) is not None:
            try:
                start.check(transcript)
            except RedactedMeanwhile as error:
                self._redaction = str(error)

    @property
    def is_redacted(self) -> bool:
        return self._redaction is not None

    def refuse_if_redacted(self) -> None:
        """Raise if any of the run's transcripts was found redacted, since it may repeat the secret in any other."""
        if self._redaction is not None:
            raise RedactedMeanwhile(self._redaction)

    def folder_of(self, key: SessionKey) -> str | None:
        """Return the working directory of a transcript, whose first entries do not give it. None means unknown."""
        folder = os.path.realpath((self.options and self.options.cwd) or ".")
        return folder if project_key_for_directory(folder) == key["project_key"] else None

    def is_copy(self, entry: Any) -> bool:
        """Return whether an entry was made before this run, as those that a fork begins with were."""
        return text_at(entry, "uuid") in self._loaded or is_marked_as_copy(entry)

    def note(self, key: SessionKey, entries: list[Any]) -> Tally:
        """Note the entries that the run gives the store, and return their session's tally. A repeat changes nothing."""
        if (tally := self.tallies.get(key["session_id"])) is None:
            tally = self.tallies[key["session_id"]] = Tally(self.number, self._started, main_of(key))
        for entry in entries:
            tally.note(key, entry, is_copy=self.is_copy(entry))
        if key["session_id"] == self._resumed or any(text_at(entry, "uuid") in self._loaded for entry in entries):
            tally.start = self._restored
        return tally


_resuming: ContextVar["tuple[Runs, Run]"] = ContextVar("resuming")
"""This is the run that the task resumed last. The tasks in which the SDK stores that run's entries inherit it."""


class Runs:
    """Finds the run that is calling a store which was passed to the SDK by hand. Any other caller has no run."""

    def __init__(self) -> None:
        self._by_callback: WeakKeyDictionary[Any, Run] = WeakKeyDictionary()

    def loading(self) -> Run | None:
        """Return a new run if the SDK is loading a transcript to resume it."""
        if (variables := _variables_of("materialize_resume_session")) is None:
            return None
        run = Run(variables.get("options"))
        _resuming.set((self, run))
        return run

    def appending(self) -> Run | None:
        """Return the run whose entries the SDK is storing. Each has one batcher, with one callback for errors."""
        batcher = (_variables_of("_do_flush") or {}).get("self")
        if (callback := getattr(batcher, "on_error", None)) is None:
            return None
        if (run := self._by_callback.get(callback)) is None:
            # A task may have resumed another run before, but only a resumed run works in such a folder.
            is_resumed = PurePath(getattr(batcher, "projects_dir", "")).parent.name.startswith("claude-resume-")
            finder, resumed = _resuming.get((None, Run()))
            run = self._by_callback[callback] = resumed if is_resumed and finder is self else Run()
        return run


def file_being_stored() -> Path | None:
    """Return the CLI's file whose entries the SDK is storing, or None if the caller is not the SDK."""
    path = (_variables_of("_do_flush") or {}).get("file_path")
    return Path(path) if isinstance(path, str) else None


def find_temporary_folder() -> Callable[[], Any] | None:
    """If the SDK is loading a transcript to resume it, return a function that gives its record of the run's folder.

    The SDK makes that record after the load, so the function must be called later.
    """
    for frame in frames_of("claude_agent_sdk", _DEEPEST_CALLER):
        if frame.f_code.co_name in ("process_query", "connect"):
            return partial(_temporary_folder_in, frame)
    return None


def _temporary_folder_in(frame: FrameType) -> Any:
    return frame.f_locals.get("materialized") or getattr(frame.f_locals.get("self"), "_materialized", None)


def _variables_of(function: str) -> dict[str, Any] | None:
    """Return the variables of the SDK's function of that name, or None if it is not among the callers."""
    frames = frames_of("claude_agent_sdk", _DEEPEST_CALLER)
    return next((frame.f_locals for frame in frames if frame.f_code.co_name == function), None)
