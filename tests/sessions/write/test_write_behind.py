"""The background thread commits what nobody flushed, and tries again what has failed."""

import turnlog
from tests.support.stores import query
from tests.support.torture import eventually
from turnlog.sessions.write import write_behind


def test_a_session_whose_commit_fails_delays_no_other_sessions_commit(url, monkeypatch, caplog):
    monkeypatch.setattr(write_behind, "_RETRY_AFTER", 3600)
    with turnlog.open(url) as store:
        damaged, sound = store.create("damaged"), store.create("sound")
        log = damaged._buffer.stored.row.log
        with store._db.writing() as tx:  # The session's first commit will collide with this row.
            tx.execute("INSERT INTO segments (log, start, stop) VALUES (?, 0, 1)", (log,))
        try:
            damaged.user("refused")
            eventually(lambda: "kept for another try" in caplog.text)
            for count in (1, 2):
                sound.user("stored")
                eventually(lambda count=count: query(store, "SELECT max(count) FROM logs") == [(count,)])
            assert caplog.text.count("kept for another try") == 1
        finally:
            with store._db.writing() as tx:
                tx.execute("DELETE FROM segments WHERE log = ?", (log,))
