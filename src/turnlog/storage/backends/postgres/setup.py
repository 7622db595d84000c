"""This module finds a store in a PostgreSQL schema, or creates one there while other processes try the same."""

from ....log.errors import NotAStore, StoreNotFound
from ... import schema
from ...database import Database, OnCreate, Transaction

# Segments and blobs are compressed already, so the server is told not to try.
_STATEMENTS = f"""
CREATE TABLE turnlog_format (version BIGINT NOT NULL);
INSERT INTO turnlog_format VALUES ({schema.FIRST_VERSION});
CREATE TABLE owners (token TEXT PRIMARY KEY, expires TIMESTAMPTZ NOT NULL, latch BIGINT, booted TIMESTAMPTZ NOT NULL);
CREATE TABLE receipts (token BYTEA PRIMARY KEY, expires TIMESTAMPTZ NOT NULL, landed BOOLEAN NOT NULL);
CREATE INDEX receipts_by_expiry ON receipts (expires);
ALTER TABLE segments
    ALTER others SET STORAGE EXTERNAL, ALTER messages SET STORAGE EXTERNAL, ALTER chunks SET STORAGE EXTERNAL;
ALTER TABLE blobs ALTER body SET STORAGE EXTERNAL
"""
_CONTENTS = "SELECT c.relname FROM pg_namespace n LEFT JOIN pg_class c ON c.relnamespace = n.oid WHERE n.nspname = ?"
_MARKER = "SELECT to_regclass(quote_ident(?) || '.turnlog_format') IS NOT NULL"

# Every change to a session changes its row. Our connections state their version in the setting `turnlog.format`.
_REFUSE_OLDER = (
    """CREATE FUNCTION refuse_older_release() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    RAISE 'it now has format version {version}, which this client cannot write. Upgrade turnlog'; END $$""",
    """CREATE TRIGGER refuse_older_release BEFORE INSERT OR UPDATE OR DELETE ON logs FOR EACH STATEMENT
    WHEN (current_setting('turnlog.format', true) IS DISTINCT FROM '{version}')
    EXECUTE FUNCTION refuse_older_release()""",
)


def set_up(db: Database, name: str, on_create: OnCreate | None, *, create: bool) -> int:
    """Return the format version of the store in the schema called `name`. With `create`, make a missing one."""
    if not db.query(_MARKER, (name,))[0][0]:
        with db.writing(repeatable=True) as tx:
            tx.exclude("set-up")
            contents = [relation for (relation,) in tx.execute(_CONTENTS, (name,)).fetchall()]
            if "turnlog_format" not in contents:
                if any(contents):
                    raise NotAStore(
                        f"{db.name} is not a turnlog store, and was left as it is. Choose another with ?schema=NAME."
                    )
                if not create:
                    raise StoreNotFound(f"there is no turnlog store at {db.name}. Check the database and the schema.")
                if not contents:  # IF NOT EXISTS would need the right to create schemas even when it does exist.
                    tx.execute(f'CREATE SCHEMA "{name}"')
                _create_tables(tx)
                if on_create is not None:
                    on_create(db, tx)
    version: int = db.query("SELECT max(version) FROM turnlog_format")[0][0]
    schema.check_version(db.name, version)
    return version


def set_version(tx: Transaction, version: int) -> None:
    """Record a new format version, and have the server refuse the writes of older releases."""
    tx.execute("UPDATE turnlog_format SET version = ?", (version,))
    for statement in _REFUSE_OLDER:
        tx.execute(statement.format(version=version))


def _create_tables(tx: Transaction) -> None:
    for statement in [*schema.statements("postgresql"), *_STATEMENTS.split(";")]:
        tx.execute(statement)
