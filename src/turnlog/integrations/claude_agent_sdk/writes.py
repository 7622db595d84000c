"""Makes each write to a transcript: finds or creates its session, appends the entries, and counts the run's totals.

A sub-agent's write holds its main transcript's lock too, so that no reply is stored while totals are being counted.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from claude_agent_sdk import SessionKey

from ...log.errors import InvalidInput, SessionNotFound
from ...log.header import SessionHeader
from ...sessions.ownership.bulk_import import NewSession
from ...sessions.read.views import SessionView
from ...sessions.session import Session
from ..fold_cache import Conversations
from ..lossless import pack
from ..redactions import ReadPoint, RedactedMeanwhile
from ..sub_agents import sub_agent_header
from .keys import id_of, labels_of, main_of
from .runs import Run
from .saving import Writer, groups_of
from .totals import Tally, mark_reported, totals_in
from .transcript import OUTPUT, Span, Transcript, is_marked_as_copy, text_at, time_of

_LONGEST_CWD = 4096
_MOST_REMEMBERED = 10_000


class Writes:
    """The writes of one adapter. Each blocks. `run` is None for a caller that is no run, such as an import."""

    def __init__(self, conversations: Conversations[Transcript], labels: Mapping[str, str]) -> None:
        self._conversations, self._labels = conversations, labels
        self._lock = threading.Lock()
        self._used: OrderedDict[str, SessionHeader] = OrderedDict()
        """This holds the headers of the transcripts that were last used outside a run, by id."""

    def append(self, key: SessionKey, entries: list[Any], run: Run | None) -> None:
        """Append the entries in one commit, with the shortfall if they hold a run's totals.

        After a redaction it raises `RedactedMeanwhile` and counts only the totals, which include what it refuses.
        """
        main, number = main_of(key), run.number if run else None
        is_copy = run.is_copy if run else is_marked_as_copy

        def write(spans: list[Span], session: Session, before: Transcript) -> None:
            def is_counted(entry: Any) -> bool:
                is_covered = any(span.covers(time_of(entry)) for span in spans)
                return is_copy(entry) or (is_covered and not (tally and tally.follows_last_result(key, entry)))

            _refuse_if_redacted(session, run)
            Writer(session, key, partial(self._fold_of, session), is_counted).write(groups_of(entries, before))

        def write_main(session: Session, before: Transcript) -> None:
            write(before.spans(number), session, before)

        with self._conversations.locked(id_of(main)):
            self._check_source(key, run)
            tally = run.note(key, entries) if run else None
            if key.get("subpath"):
                with self._conversations.reading(id_of(main), self._labels) as (view, parent):
                    spans = parent.spans(number)
                    _refuse_if_redacted(view, run)
                self._change_sub_agent(key, entries, run, partial(write, spans))
            elif run and tally and tally.knows_its_start and (totals := totals_in(entries)):
                try:
                    self._count(run, tally, totals, None, write_main)
                except RedactedMeanwhile:
                    self._count(run, tally, totals, None, lambda *_: None)
                    raise
            else:
                self._change(key, entries, run, write_main)

    def append_output(self, key: SessionKey, name: str, output: bytes, run: Run) -> None:
        """Append a tool's whole output. Text with a stray byte stays text, so that redaction finds what is in it."""
        data = {"name": name, "output": pack(output if b"\0" in output else output.decode(errors="surrogateescape"))}

        def write(session: Session, _: Transcript) -> None:
            _refuse_if_redacted(session, run)
            session.append(OUTPUT, data)

        self._check_source(key, run)
        self._change(key, [], run, write)

    def record(self, run: Run, tally: Tally, totals: Mapping[str, Any]) -> None:
        """Count the totals in a result. The program must not have been given any later message."""
        with self._conversations.locked(id_of(tally.key)):
            self._check_source(tally.key, run)
            self._count(run, tally, totals, tally.note_result(run.yielded), lambda *_: None)

    def note_use(self, point: ReadPoint, run: Run | None) -> None:
        """Remember which session holds a transcript, so that what carries it on is refused once it is erased."""
        header = point.header
        if run is not None:
            run.starts.setdefault(header.id, point)
            return
        with self._lock:
            self._used[header.id] = header
            self._used.move_to_end(header.id)
            if len(self._used) > _MOST_REMEMBERED:
                self._used.popitem(last=False)

    def forget(self, key: SessionKey) -> None:
        with self._lock:
            self._used.pop(id_of(key), None)

    def _check_source(self, key: SessionKey, run: Run | None) -> None:
        """Keep a fork's first write from bringing back what was erased or redacted since its source was loaded."""
        if run is None or (source := run.source) is None or source == main_of(key):
            return
        view = self._conversations.store.read(id_of(source))
        if view.header.created_at != run.starts[view.id].header.created_at:
            raise SessionNotFound(f"session {view.id!r} was deleted after this run had loaded it, so it has no fork.")
        run.note_redaction_in(view)

    def _same_as(self, key: SessionKey, entries: list[Any], run: Run | None) -> SessionHeader | None:
        """Return the header of the session that a write must go to, or None if it may begin a new one."""
        if run is not None:
            return start.header if (start := run.starts.get(id_of(key))) else None
        return self._used.get(id_of(key)) if _carries_on(entries) else None

    def _fold_of(self, session: Session) -> Transcript:
        with self._conversations.cached(session.id, session) as transcript:
            return transcript

    def _change(
        self, key: SessionKey, entries: list[Any], run: Run | None, change: Callable[[Session, Transcript], None]
    ) -> None:
        """Make a change as one commit. A main transcript is created if need be."""

        def together(session: Session, before: Transcript) -> ReadPoint:
            with session.together():
                change(session, before)
            return ReadPoint.of(session)

        self.note_use(self._conversations.write(id_of(key), together, **self._options(key, entries, run)), run)
        if run is not None:
            run.source = None

    def _options(self, key: SessionKey, entries: list[Any], run: Run | None) -> dict[str, Any]:
        same_as = self._same_as(key, entries, run)
        return {
            "labels": {**self._labels, **labels_of(key)},
            "cwd": None if same_as else _cwd_in(entries) or (run and run.folder_of(key)),
            "create": not key.get("subpath"),
            "same_as": same_as,
        }

    def _change_sub_agent(
        self, key: SessionKey, entries: list[Any], run: Run | None, change: Callable[[Session, Transcript], None]
    ) -> None:
        """Make a change to a sub-agent, which is created if need be. Its entries may arrive before its parent's."""
        with suppress(SessionNotFound):
            self._change(key, entries, run, change)
            return
        if self._same_as(key, entries, run) is None:
            id, main = id_of(key), main_of(key)
            with self._conversations.writing(id_of(main), **self._options(main, entries, run)) as (parent, _):
                self.note_use(ReadPoint.of(parent), run)
                header = sub_agent_header(parent.header, id, id.rpartition(".")[2], labels_of(key))
                (outcome,) = self._conversations.store.import_sessions([NewSession(header, (), raises_version=True)])
            if outcome.status == "failed":
                raise InvalidInput(f"the sub-agent {key['subpath']!r} could not be stored: {outcome.error}")
        self._change(key, entries, run, change)

    def _count(
        self,
        run: Run,
        tally: Tally,
        totals: Mapping[str, Any],
        before: int | None,
        first: Callable[[Session, Transcript], None],
    ) -> None:
        """Make the change `first` to the main transcript, and log the shortfall in the same commit."""
        spans: list[Span] = []

        def count(session: Session, transcript: Transcript) -> None:
            first(session, transcript)
            tally.log_shortfall(session, self._fold_of(session), totals, before)
            spans[:] = self._fold_of(session).spans(run.number)

        for key in tally.changed_sub_agents():
            with self._conversations.reading(id_of(key), self._labels) as (_, transcript):
                tally.read(key, transcript)
        self._change(tally.key, [], run, count)
        for key, uuids in tally.take_summaries(spans):
            with suppress(SessionNotFound):  # A sub-agent was deleted, or never stored.
                self._change(key, [], run, partial(mark_reported, uuids))


def _refuse_if_redacted(transcript: Session | SessionView | None, run: Run | None) -> None:
    if run is not None:
        run.note_redaction_in(transcript)
        run.refuse_if_redacted()


def _carries_on(entries: list[Any]) -> bool:
    """Return whether a batch follows on from an entry that it does not hold."""
    for entry in entries:
        if isinstance(entry, dict) and ("parentUuid" in entry or "leafUuid" in entry):
            earlier = text_at(entry, "parentUuid") or text_at(entry, "leafUuid")
            return earlier is not None and all(text_at(each, "uuid") != earlier for each in entries)
    return False


def _cwd_in(entries: list[Any]) -> str | None:
    """Return the first working directory in the entries that a header can hold."""
    paths = (text_at(entry, "cwd") or "" for entry in entries)
    return next((path for path in paths if os.path.isabs(path) and len(path) <= _LONGEST_CWD), None)
