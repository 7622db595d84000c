"""Opens one thread for a read or a write."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from langgraph.checkpoint.serde.base import SerializerProtocol

from ...log.errors import TurnlogError
from ...log.header import SessionHeader
from ...sessions.session import Session
from ..fold_cache import Conversations
from .early_writes import EarlyWrites
from .forks import store_cut_state
from .thread import Thread
from .writing import ThreadWriter

if TYPE_CHECKING:
    from .recording import Recording

T = TypeVar("T")


@dataclass(frozen=True)
class ThreadAccess:
    """A thread's id, with what its saver and the caller's config say about it."""

    id: str
    labels: Mapping[str, str] | None
    channel: str
    wait: float
    serde: SerializerProtocol
    threads: Conversations[Thread]
    recordings: dict[str, "Recording"]
    """The saver's runs that own their sessions throughout, by thread id."""
    early: EarlyWrites

    @contextmanager
    def reading(self) -> Iterator[Thread | None]:
        with self.threads.reading(self.id, self.labels) as (view, thread):
            yield None if view is None else thread.attach(view, self.serde)

    def write(self, change: Callable[[ThreadWriter], T], wait: float, same_as: SessionHeader | None = None) -> T:
        """Call `change` with a writer whose events make one commit, and again if that commit lost a race.

        It waits up to `wait` seconds for another owner of the session. `same_as` is as in `Conversations.writing`.
        """
        change_thread = partial(self._change, change)
        with self.threads.locked(self.id):
            if (recording := self.recordings.get(self.id)) is None:
                return self.threads.write(self.id, change_thread, wait=wait, labels=self.labels, same_as=same_as)
            with self.threads.writing(self.id, held=recording.session, labels=self.labels, same_as=same_as) as owned:
                return change_thread(*owned)

    def _change(self, change: Callable[[ThreadWriter], T], session: Session, thread: Thread) -> T:
        with session.together():
            writer = ThreadWriter(thread.attach(session, self.serde), session, self.channel)
            try:
                store_cut_state(writer, self.channel)
                return change(writer)
            except BaseException:
                thread.forget()
                if session.seq > writer.whole_up_to:  # The history may hold messages that no record has.
                    with suppress(TurnlogError):
                        session.rewind(before=writer.whole_up_to)
                raise
