"""Making a header for a session whose own is damaged.

Labels say whose a session is, and one with none passes every `labels=` check and no erasure finds it. So a session
is salvaged only if its labels are known. The index of the list has a hash of each label, of the folder and of the
parent, and a text is taken for one of them only if it has that hash.
"""

from collections.abc import Mapping
from contextlib import suppress

from ...log.errors import CorruptLog, InvalidInput
from ...log.events import now_ms
from ...log.header import SessionHeader, new_header
from ...storage import logs
from ...storage.damaged_reads import header_hashes, related_headers
from ...storage.database import Database
from ...storage.encryption.database import is_encrypted
from ...storage.logs import LogRow


def rebuilt_header(db: Database, row: LogRow, id: str, given: Mapping[str, str] | None) -> SessionHeader:
    """Return a header for `row`, from the sessions that share its values and from any labels that are `given`."""
    if is_encrypted(db):
        raise CorruptLog(
            f"session {id!r} was not salvaged: its header is damaged, and in an encrypted store nothing else proves "
            "whose events these are. Restore it from a backup, or delete it."
        )
    hashes, labels = header_hashes(db, row.log), dict(given or {})
    for name, value in labels.items():
        if hashes and logs.tag_of("label", name, value) not in hashes:
            raise not_its_label(id, name, value)
    cwd = parent = None
    for stored in related_headers(db, row, hashes):
        with suppress(CorruptLog):
            other = logs.unpack_header(stored)
            labels |= {
                name: value for name, value in other.labels.items() if logs.tag_of("label", name, value) in hashes
            }
            if other.cwd is not None and logs.tag_of("cwd", other.cwd) in hashes:
                cwd = other.cwd
            for candidate in (other.id, other.parent_session):
                if candidate is not None and logs.tag_of("parent", candidate) in hashes:
                    parent = candidate
    unknown = hashes.difference(logs.tags_of(cwd, parent, labels))
    # If the labels were given, a hash that is left over may be of a folder or a parent that no other session has.
    if len(unknown) > (0 if given is None else [cwd, parent].count(None)):
        raise InvalidInput(
            f"session {id!r} was not salvaged: its header is damaged, and it may have had labels that no other session "
            "has. Without them any user could open it. Give all of its labels, with labels= or --label, or say that "
            "it had none, with labels={} or --no-labels."
        )
    inherited = row.base_count if parent is not None else 0
    return new_header(id, created_at=now_ms(), cwd=cwd, parent=parent, labels=labels, inherited_event_count=inherited)


def not_its_label(id: str, name: str, value: str) -> InvalidInput:
    return InvalidInput(f"session {id!r} was not salvaged: its label {name!r} was not {value!r}. Give its own labels.")
