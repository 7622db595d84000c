"""The tables that hold a store's token totals. docs/storage-format.md says what is in each column.

They are made when they are first needed. From then on, `usage_due` lists each log that changes (see `due_logs.py`).
"""

from . import due_logs, schema
from .database import Database, Transaction
from .segment_table import query_in

_TABLES = """
CREATE TABLE IF NOT EXISTS usage_progress (
    log BIGINT PRIMARY KEY, version BIGINT NOT NULL, count BIGINT NOT NULL){narrow};
CREATE TABLE IF NOT EXISTS usage_calls (
    key {bytes} PRIMARY KEY, log BIGINT NOT NULL, scope BIGINT NOT NULL, quarter BIGINT NOT NULL,
    kind BIGINT NOT NULL, alias {bytes}, {amounts}){narrow};
CREATE INDEX IF NOT EXISTS usage_calls_by_alias ON usage_calls (alias) WHERE alias IS NOT NULL AND log = 0;
CREATE INDEX IF NOT EXISTS usage_calls_by_log ON usage_calls (log, key);
CREATE TABLE IF NOT EXISTS usage_totals (
    scope BIGINT NOT NULL, grain BIGINT NOT NULL, slot BIGINT NOT NULL, kind BIGINT NOT NULL, {amounts},
    PRIMARY KEY (scope, grain, slot, kind)){narrow};
CREATE TABLE IF NOT EXISTS usage_scopes (
    scope BIGINT NOT NULL, name BIGINT NOT NULL, tag {bytes} NOT NULL, whole BIGINT NOT NULL, label {bytes},
    PRIMARY KEY (scope, name)){narrow};
CREATE INDEX IF NOT EXISTS usage_scopes_by_label ON usage_scopes (whole, name, tag, scope);
CREATE TABLE IF NOT EXISTS usage_kinds (kind BIGINT PRIMARY KEY, model {bytes} NOT NULL){narrow}
"""
AMOUNTS = ("input", "output", "cache_read", "cache_write", "reasoning", "cache_write_1h", "unreported", "calls")
"""The columns that are summed. All but the last are in the order of the fields of `Tokens`."""


def is_set_up(db: Database) -> bool:
    """Return whether the totals are being kept."""
    return due_logs.is_kept(db, "usage")


def set_up(db: Database) -> None:
    """Start keeping totals, with every log due. Do nothing if they are being kept already."""
    if is_set_up(db):
        return
    with db.writing(repeatable=True) as tx:
        tx.exclude("set-up")
        if due_logs.is_kept(db, "usage", query_in(tx)):
            return
        amounts = ", ".join(f"{column} BIGINT NOT NULL" for column in AMOUNTS)
        schema.add_tables(tx, db.dialect, schema.in_dialect(_TABLES, db.dialect, amounts=amounts))
        due_logs.start(db, tx, "usage")
        for table in ("logs", "usage_progress"):
            # SQLite needs the WHERE to parse the rest.
            tx.execute(f"INSERT INTO usage_due SELECT log FROM {table} WHERE 1 = 1 ON CONFLICT DO NOTHING")


def lock(tx: Transaction) -> None:
    """Become the only writer of the totals. Do this before locking any log's row, since a deletion needs both."""
    tx.exclude("usage")
