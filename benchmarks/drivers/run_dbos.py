"""Time queued turns on DBOS: run_dbos.py URL WORKLOAD.json SESSIONS STREAMING CONCURRENCY.

A chat is a durable object that keeps its history in its state, as in DBOS's guide to stateful agents. Its turns go
through a queue that runs one at a time for each chat. STREAMING is `deltas` for a write of each delta, as in its guide
to streaming, `steps` for one write of each step's deltas, or `none`. Prints one JSON object.
"""

import json
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

from dbos import DBOS, DurableObject, SetEnqueueOptions

url, workload, sessions, streaming, concurrency = sys.argv[1:]
turns = json.loads(Path(workload).read_text())


@DBOS.step()
def model(n, *parts):
    deltas = [delta for part in parts for delta in turns[n][part]]
    for value in {"deltas": deltas, "steps": [deltas], "none": []}[streaming]:
        DBOS.write_stream("reply", value)
    return {"role": "assistant", "content": "".join(deltas)}


@DBOS.step()
def tool(n):
    return {"role": "tool", "content": turns[n]["result"]}


@DBOS.durable_object("Chat")
class Chat(DurableObject):
    @DBOS.workflow()
    def on_message(self, n):
        history = self.state.get("history", default=[])
        prompt = {"role": "user", "content": turns[n]["prompt"]}
        history += [prompt, model(n, "plan", "arguments"), tool(n), model(n, "thought", "answer")]
        self.state.set("history", history)
        return len(history)


def enqueue(queue, id, n):
    with SetEnqueueOptions(queue_partition_key=id):
        return queue.enqueue(Chat.ref(id).on_message, n)


if "://" not in url:
    # DBOS leaves SQLite with a rollback journal, which is slower than the WAL that turnlog uses.
    with closing(sqlite3.connect(url)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    url = f"sqlite:///{url}"
DBOS(config={"name": "peer", "system_database_url": url, "log_level": "ERROR"})
DBOS.launch()
# Polling every 0.01 s takes time from the turns, and every 0.25 s is no quicker than this.
queue = DBOS.register_queue(
    "turns", partition_concurrency=1, worker_concurrency=int(concurrency), polling_interval_sec=0.05
)
enqueue(queue, "warm-up", 0).get_result(polling_interval_sec=0.01)

start, cpu = time.perf_counter(), time.process_time()
handles = [enqueue(queue, f"s{n % int(sessions)}", n) for n in range(len(turns))]
lengths = [handle.get_result(polling_interval_sec=0.05) for handle in reversed(handles)]
seconds, cpu = time.perf_counter() - start, time.process_time() - cpu

assert sorted(lengths) == [4 * (n // int(sessions) + 1) for n in range(len(turns))]
DBOS.destroy()
print(json.dumps({"rate": len(turns) / seconds, "cpu": cpu * 1e3 / len(turns)}))
