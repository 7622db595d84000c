"""The statements that create a store's tables. docs/storage-format.md says what is in each column."""

import re
from collections.abc import Iterable

from ..log.errors import UnsupportedFormat
from .database import Transaction

FIRST_VERSION = 1
"""A new store starts at this format version, so that an older release can share it. See `upgrade.py`."""
LATEST_VERSION = 2

_STATEMENTS = """
CREATE TABLE logs (
    log {serial}, name {bytes} UNIQUE, base BIGINT, base_count BIGINT NOT NULL, count BIGINT NOT NULL,
    touched BIGINT NOT NULL, state BIGINT NOT NULL, owner TEXT, epoch BIGINT NOT NULL,
    mail BIGINT NOT NULL, rewrites BIGINT NOT NULL, header {bytes} NOT NULL, head {bytes});
CREATE INDEX logs_by_time ON logs (touched, log);
CREATE INDEX logs_by_state ON logs (state, touched, log) WHERE state > 0;
CREATE INDEX logs_by_base ON logs (base, base_count) WHERE base IS NOT NULL;
CREATE TABLE tags (
    log BIGINT NOT NULL, tag {bytes} NOT NULL, touched BIGINT NOT NULL, PRIMARY KEY (log, tag)){narrow};
CREATE INDEX tags_by_time ON tags (tag, touched, log);
CREATE TABLE segments (
    log BIGINT NOT NULL, start BIGINT NOT NULL, stop BIGINT NOT NULL,
    others {bytes}, messages {bytes}, chunks {bytes}, PRIMARY KEY (log, start));
CREATE TABLE marks (
    log BIGINT NOT NULL, kind TEXT NOT NULL, count BIGINT NOT NULL, body {bytes} NOT NULL,
    PRIMARY KEY (log, kind, count));
CREATE TABLE checkpoints (
    log BIGINT NOT NULL, shelf TEXT NOT NULL, format BIGINT NOT NULL, body {bytes} NOT NULL,
    PRIMARY KEY (log, shelf));
CREATE TABLE blobs (hash TEXT PRIMARY KEY, body {bytes} NOT NULL);
CREATE TABLE blob_refs (
    log BIGINT NOT NULL, hash TEXT NOT NULL, seq BIGINT NOT NULL, PRIMARY KEY (log, hash)){narrow};
CREATE INDEX blob_refs_by_hash ON blob_refs (hash);
CREATE TABLE inbox (
    log BIGINT NOT NULL, number BIGINT NOT NULL, key {bytes}, body {bytes},
    PRIMARY KEY (log, number), UNIQUE (log, key));
CREATE TABLE search_logs (log BIGINT PRIMARY KEY, base_count BIGINT NOT NULL, count BIGINT NOT NULL){narrow};
CREATE TABLE search_docs (doc {serial}, log BIGINT NOT NULL, seq BIGINT NOT NULL{terms});
CREATE INDEX search_docs_by_log ON search_docs (log, seq){terms_index}
"""

_VERSION_2_STATEMENTS = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value {bytes} NOT NULL);
CREATE TABLE tag_names (log BIGINT PRIMARY KEY, body {bytes} NOT NULL);
CREATE TABLE submissions (
    log BIGINT NOT NULL, number BIGINT NOT NULL, key {bytes} NOT NULL, queue {bytes} NOT NULL, seen BIGINT NOT NULL,
    moves_on BIGINT NOT NULL, body {bytes}, stage TEXT, due BIGINT, worker TEXT, started BIGINT,
    failures BIGINT NOT NULL, crashes BIGINT NOT NULL, last_try BIGINT NOT NULL, cancelled BIGINT NOT NULL,
    outcome TEXT, reply BIGINT, PRIMARY KEY (log, number), UNIQUE (log, key));
CREATE INDEX submissions_unfinished ON submissions (log, number) WHERE stage IS NOT NULL;
CREATE INDEX submissions_due ON submissions (queue, due) WHERE due IS NOT NULL;
CREATE INDEX submissions_failed ON submissions (log, number) WHERE outcome = 'failed';
CREATE INDEX submissions_running ON submissions (queue) WHERE worker IS NOT NULL
"""

_WORDS = {
    "sqlite": {
        "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
        "bytes": "BLOB",
        "narrow": " WITHOUT ROWID",
        # The first search makes the FTS5 table, so a SQLite without FTS5 can do everything else.
        "terms": "",
        "terms_index": "",
    },
    "postgresql": {
        "serial": "BIGSERIAL PRIMARY KEY",
        "bytes": "BYTEA",
        "narrow": "",
        "terms": ", terms INTEGER[] NOT NULL",
        "terms_index": "; CREATE INDEX search_docs_by_term ON search_docs USING GIN (terms)",
    },
}
_GRANT_AS_ON_SEGMENTS = """
DO $$ DECLARE privilege text; role text; BEGIN
FOR privilege, role IN
    SELECT a.privilege_type, CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
    FROM pg_class c, aclexplode(coalesce(c.relacl, acldefault('r', c.relowner))) a WHERE c.oid = 'segments'::regclass
LOOP EXECUTE format('GRANT %s ON {table} TO %s', privilege, role); END LOOP; END $$"""


def statements(dialect: str) -> list[str]:
    """Return the statements that make a new store's tables."""
    return in_dialect(_STATEMENTS, dialect)


def version_2_statements(dialect: str) -> list[str]:
    return in_dialect(_VERSION_2_STATEMENTS, dialect)


def add_tables(tx: Transaction, dialect: str, creating: Iterable[str]) -> None:
    """Run statements that add tables to a store. On PostgreSQL, every role gets the rights that it has on the events.

    Otherwise an administrator's search would make tables that the application's commits are not allowed to write.
    """
    for statement in creating:
        tx.execute(statement)
        if dialect == "postgresql" and (made := re.search(r"CREATE TABLE (?:IF NOT EXISTS )?(\w+)", statement)):
            tx.execute(_GRANT_AS_ON_SEGMENTS.format(table=made[1]))


def in_dialect(template: str, dialect: str, **words: str) -> list[str]:
    """Return the statements of a template, with the dialect's words and any others filled in."""
    return template.format(**_WORDS[dialect], **words).split(";")


def check_version(name: str, version: int) -> None:
    """Raise `UnsupportedFormat` unless this release reads the format version of the store at `name`."""
    if version not in range(FIRST_VERSION, LATEST_VERSION + 1):
        raise UnsupportedFormat(
            f"the store at {name} has format version {version}, and this turnlog reads versions "
            f"{FIRST_VERSION} to {LATEST_VERSION}. Upgrade turnlog. The store was not changed."
        )
