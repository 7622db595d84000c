"""Frees the space of a thread's hidden checkpoints."""

from contextlib import suppress

from ...log.errors import SeqMismatch, SessionBusy, SessionNotFound
from .access import ThreadAccess
from .reading import load_all, needed_records
from .references import VALUE, refs_in
from .thread import CHECKPOINT, PRUNED, WRITES, Thread


def free_hidden(access: ThreadAccess) -> None:
    """Empty the hidden checkpoints, their writes, and the values that only they refer to.

    A thread that is in use is left for the next call.
    """
    store = access.threads.store
    with suppress(SessionNotFound, SeqMismatch, SessionBusy):
        view = store.read(access.id, labels=access.labels)
        # A new cache ends up holding exactly what the needed checkpoints refer to.
        thread = Thread().attach(view, access.serde)
        needed = {record.seq: record for record in needed_records(thread)}
        for record in needed.values():
            load_all(thread, record)
            thread.cache.load(refs_in(record.metadata))
        stored = {event.seq: (event.data["ns"], event.data["id"]) for event in view.events.select(CHECKPOINT)}
        hidden = set(stored.values()) - {stored[seq] for seq in needed}
        unneeded = [seq for seq in stored if seq not in needed]
        for event in view.events.select(WRITES):
            if (event.data["ns"], event.data["id"]) in hidden:
                unneeded.append(event.seq)
            else:
                thread.cache.load(refs_in(event.data["writes"]))
        unneeded += [event.seq for event in view.events.select(VALUE) if event.seq not in thread.cache.nodes]
        if unneeded:
            store.prune_events(access.id, unneeded, placeholder=PRUNED, expect_seq=view.seq)
