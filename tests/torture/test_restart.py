import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnlog
from tests.support.postgres import Cluster
from tests.support.sessions import texts
from tests.support.torture import eventually, persist, report, rounds


@pytest.mark.usefixtures("cluster")  # For its skip.
def test_writers_keep_their_sessions_and_their_events_through_server_crashes():
    rng, stop, failures = random.Random(1), threading.Event(), []
    flushed = dict.fromkeys("abcd", 0)

    def write(session):
        while not stop.is_set():
            session.user(str(flushed[session.id]))
            persist(session.flush, failures)
            flushed[session.id] += 1
            time.sleep(0.002)

    # The server's own default here would acknowledge commits that a crash then loses.
    with Cluster(synchronous_commit="off", wal_writer_delay="10s") as server:
        url = server.new_url() + "&lease=60"
        with turnlog.open(url) as store, turnlog.open(url) as rival, ThreadPoolExecutor() as threads:
            writers = [threads.submit(write, store.create(id)) for id in flushed]
            try:
                for restart in range(restarts := rounds(2, 30)):
                    before = dict(flushed)
                    eventually(lambda before=before: all(flushed[id] > before[id] + 2 for id in flushed))
                    time.sleep(rng.uniform(0, 0.05))
                    server.stop("fast" if restart % 3 == 1 else "immediate")
                    server.start()
                    with pytest.raises(turnlog.SessionBusy):
                        rival.resume("a")
            finally:
                stop.set()
            for writer in writers:
                writer.result()
            for id, count in flushed.items():
                assert texts(rival.read(id).derive_messages()) == [str(n) for n in range(count)]
    assert failures
    assert not any(server.password in str(failure) for failure in failures)
    report("Restart", url, restarts=restarts, flushes=sum(flushed.values()), failures_retried=len(failures))
