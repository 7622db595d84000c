"""The public forms of the jobs that check, rescue and copy a store. The work is done in `maintenance/`."""

from collections.abc import Iterable, Mapping

from ..maintenance.copy import run as copying
from ..maintenance.copy.run import Copied
from ..maintenance.salvage import run as salvaging
from ..maintenance.salvage.run import Salvaged
from ..maintenance.verify import run as verifying
from ..maintenance.verify.findings import Verified
from ..runtime.sync_async import upkeep_twin
from ..storage import approvals, work_queue
from ..storage.store_scans import Progress
from ..storage.upgrade import is_upgraded
from ..store.store import SessionStore, live_sessions_of


def verify(store: SessionStore, ids: Iterable[str] | None = None, *, progress: Progress | None = None) -> Verified:
    """Check the whole store, or some sessions and the logs that they inherit from.

    Checkpoints are compared with a refold for each projection that is registered. `progress` counts events.
    """
    return verifying.verify(live_sessions_of(store), ids, progress=progress)


def salvage(
    store: SessionStore,
    id: str,
    *,
    new_id: str | None = None,
    labels: Mapping[str, str] | None = None,
    progress: Progress | None = None,
) -> Salvaged:
    """Copy what is readable of a damaged session into a new one, and leave the damaged one as it is.

    Every event that survives keeps its seq. The new session is named `ID-salvaged` unless you give `new_id`. If the
    header is damaged and its labels cannot be recovered, `labels` must give them all. An encrypted session with a
    damaged header is refused.
    """
    return salvaging.salvage(live_sessions_of(store), id, new_id=new_id, labels=labels, progress=progress)


def copy(source: SessionStore, dest: SessionStore, *, mirror: bool = False, progress: Progress | None = None) -> Copied:
    """Give `dest` every session of `source` as it stood at one moment. Run it again to finish or to catch up.

    With `mirror`, earlier copies are also deleted if the source no longer has them, and overwritten if they
    were changed in `dest`. Sessions that did not come from this source are never touched.
    """
    return copying.copy(live_sessions_of(source), live_sessions_of(dest), mirror=mirror, progress=progress)


def release_held_work(store: SessionStore) -> int:
    """Let workers run the prompts that a copy left held in this store, and return how many there were.

    The approvals that it held stand again too. Do this only once the store that they were copied from will never
    run them.
    """
    db = live_sessions_of(store).db
    if not is_upgraded(db):
        return 0
    with db.writing() as tx:
        approvals.release_held(tx)
        return work_queue.release_held(db, tx)


averify = upkeep_twin(verify)
asalvage = upkeep_twin(salvage)
acopy = upkeep_twin(copy)
arelease_held_work = upkeep_twin(release_held_work)
