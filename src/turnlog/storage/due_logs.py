"""Lists of the logs that have changed, for whatever is derived from all logs and catches up when it is asked.

A job has a table `<job>_due`, which a trigger on `logs` fills, whichever release makes the change. So a commit does
none of the job's work, and the job never has to search for what is new.
"""

from .database import Database, Transaction
from .schema import add_tables, in_dialect
from .segment_table import Query

_TABLE = "CREATE TABLE IF NOT EXISTS {job}_due (log BIGINT PRIMARY KEY){narrow}"
_CHANGES = {"insert": "INSERT", "update": "UPDATE OF count, name, rewrites", "delete": "DELETE"}
_TRIGGERS = {
    "sqlite": [
        f"CREATE TRIGGER IF NOT EXISTS {{job}}_after_{name} AFTER {change} ON logs "
        f"BEGIN INSERT OR IGNORE INTO {{job}}_due VALUES ({'OLD' if name == 'delete' else 'NEW'}.log); END"
        for name, change in _CHANGES.items()
    ],
    "postgresql": [
        "CREATE OR REPLACE FUNCTION note_{job}_due() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        "INSERT INTO {job}_due VALUES (coalesce(NEW.log, OLD.log)) ON CONFLICT DO NOTHING; RETURN NULL; END $$",
        f"CREATE TRIGGER {{job}}_after_update AFTER {' OR '.join(_CHANGES.values())} ON logs "
        "FOR EACH ROW EXECUTE FUNCTION note_{job}_due()",
    ],
}
_HAS_TRIGGER = {
    "sqlite": "SELECT 1 FROM sqlite_master WHERE name = '{job}_after_update'",
    "postgresql": "SELECT 1 FROM pg_trigger WHERE tgrelid = to_regclass('logs') AND tgname = '{job}_after_update'",
}


def is_kept(db: Database, job: str, query: Query | None = None) -> bool:
    """Return whether a job's list is being kept. This looks for the trigger, which a restore may drop alone."""
    return bool((query or db.query)(_HAS_TRIGGER[db.dialect].format(job=job), ()))


def start(db: Database, tx: Transaction, job: str) -> None:
    """Start keeping a job's list. The caller holds the "set-up" lock, and adds the logs that are due already."""
    add_tables(tx, db.dialect, in_dialect(_TABLE, db.dialect, job=job))
    for trigger in _TRIGGERS[db.dialect]:
        tx.execute(trigger.format(job=job))
