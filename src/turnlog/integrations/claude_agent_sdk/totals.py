"""Logs the tokens that are in a run's totals and in none of its transcripts, such as those of a summary.

A run reports its totals in each result, and in a `cost-state` entry as it exits. They are what it started with, plus
every call that it has made. So the *shortfall* is the totals, less the start, less what is logged for that run. No
other run's tokens enter that sum, so one that was killed, or that works at the same time, cannot change it.

A shortfall may include a reply that has not reached the store yet. So it is logged with the *span* of time that it
covers, and a reply from that span that arrives later is not counted again.
"""

import time
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from claude_agent_sdk import SessionKey

from ...providers import claude_code
from ...sessions.session import Session
from ..usage import USAGE
from .counts import Counts, counts_in_totals, counts_in_usage, lacking_by_model
from .keys import id_of
from .transcript import SPAN, SUMMARY, Span, Transcript, text_at, time_of


def totals_in(entries: list[Any]) -> Mapping[str, Any] | None:
    """Return the totals in the last `cost-state` entry, if there is one."""
    states = (entry.get("modelUsage") for entry in reversed(entries) if text_at(entry, "type") == "cost-state")
    totals = next(states, None)
    return totals if isinstance(totals, Mapping) else None


@dataclass
class _Reply:
    model: str
    time: int
    logged: Counts = field(default_factory=Counter)


@dataclass
class _Calls:
    """The model calls that a run has made in one transcript."""

    key: SessionKey
    replies: dict[str, _Reply] = field(default_factory=dict)
    summaries: dict[str, int] = field(default_factory=dict)
    """This holds the time of each summary that may still be one of `unreported_calls`, by its entry's uuid."""
    has_changed: bool = True


class Tally:
    """The model calls that one run has given the store for one session, with those of its sub-agents."""

    def __init__(self, run: int, since: int, key: SessionKey) -> None:
        self.run, self._since, self.key = run, since, key
        self.start: Counts | None = None
        """These are the totals that the run started with, if they were taken from the store or from a result."""
        self._is_new: bool | None = None
        """This says whether the run began the session, once an entry has shown that."""
        self._calls: dict[str, _Calls] = {}
        self._yielded: frozenset[str] = frozenset()
        """This holds the ids of the replies that the SDK yielded before the last result."""

    def note(self, key: SessionKey, entry: Any, *, is_copy: bool) -> None:
        if is_copy:
            self._is_new = False
            return
        uuid, made_at = text_at(entry, "uuid"), time_of(entry) or now()
        self._since = min(self._since, made_at)
        if uuid is not None and self._is_new is None and not key.get("subpath"):
            self._is_new = not (entry.get("parentUuid") or entry.get("logicalParentUuid"))
        if text_at(entry, "type") == "assistant" and (reply := text_at(entry, "message", "id")):
            if claude_code.is_synthetic(entry):  # No call made it, and the SDK may never yield it.
                return
            self._calls_in(key).replies.setdefault(reply, _Reply(text_at(entry, "message", "model") or "", made_at))
        elif uuid is not None and entry.get("isCompactSummary"):
            self._calls_in(key).summaries[uuid] = made_at

    def _calls_in(self, key: SessionKey) -> _Calls:
        calls = self._calls.setdefault(id_of(key), _Calls(key))
        calls.has_changed = True
        return calls

    @property
    def knows_its_start(self) -> bool:
        """This is false for a run that resumed from the CLI's own file, until its first result."""
        return self.start is not None or bool(self._is_new)

    def changed_sub_agents(self) -> list[SessionKey]:
        """Return the sub-agents whose transcripts must be given to `read` before the next `log_shortfall`."""
        return [calls.key for calls in self._calls.values() if calls.has_changed and calls.key.get("subpath")]

    def read(self, key: SessionKey, transcript: Transcript) -> None:
        """Take what is logged for each reply from its transcript, since a write that raised may have been stored."""
        if (calls := self._calls.get(id_of(key))) is not None:
            for id, reply in calls.replies.items():
                usages = transcript.usages.get(id, ())
                reply.logged = sum((counts_in_usage(usage, reply.model) for usage in usages), Counter())
            calls.has_changed = False

    def follows_last_result(self, key: SessionKey, entry: Any) -> bool:
        """Return whether an entry is a reply that no result has included, whatever its time says.

        A program may read a result long after it was made. But the SDK yields a main transcript's replies in order.
        """
        is_main_reply = not key.get("subpath") and text_at(entry, "type") == "assistant"
        return is_main_reply and text_at(entry, "message", "id") not in self._yielded

    def note_result(self, yielded: Collection[str]) -> int | None:
        """Note the replies that were yielded before a result. If later ones are stored, return the first one's time."""
        self._yielded = frozenset(yielded)
        main, went_on = self._calls.get(id_of(self.key)), None
        for id, reply in reversed(main.replies.items()) if main else ():
            if id in yielded:
                break
            went_on = reply.time
        return went_on

    def log_shortfall(
        self, session: Session, transcript: Transcript, totals: Mapping[str, Any], before: int | None
    ) -> None:
        """Append the shortfall to the main transcript. The totals lack the calls from the time `before` on."""
        self.read(self.key, transcript)
        shortfall = counts_in_totals(totals)
        for calls in self._calls.values():
            for reply in calls.replies.values():
                if before is None or reply.time < before:
                    shortfall.subtract(reply.logged)
        if not self.knows_its_start:
            self.start = shortfall
            return
        shortfall.subtract(self.start or {})
        for span, model, usage in transcript.shortfalls:
            if span.run == self.run:
                shortfall.subtract(counts_in_usage(usage, model))
        span = Span(self.run, self._since, before or now())
        for model, usage in lacking_by_model(shortfall).items():
            session.append(USAGE, {"usage": usage, "model": model, SPAN: list(span)})

    def take_summaries(self, spans: Collection[Span]) -> list[tuple[SessionKey, list[str]]]:
        """Return the uuids of the summaries that the spans cover, for each transcript that has any, and forget them."""
        taken = []
        for calls in self._calls.values():
            if uuids := [uuid for uuid, at in calls.summaries.items() if any(span.covers(at) for span in spans)]:
                taken.append((calls.key, uuids))
                calls.summaries = {uuid: at for uuid, at in calls.summaries.items() if uuid not in uuids}
        return taken


def mark_reported(uuids: list[str], session: Session, transcript: Transcript) -> None:
    """Take summaries out of `unreported_calls`, now that a shortfall holds their tokens."""
    for seq, (uuid, model) in transcript.unreported.items():
        if uuid in uuids:
            session.append(USAGE, {"usage": {}, "model": model, "reportedCalls": 1, SUMMARY: seq})


def now() -> int:
    """Return the time in milliseconds since 1970."""
    return time.time_ns() // 1_000_000
