"""Measure 200 async sessions on a disk whose fsync takes 10 ms, held open and opened for each request.

The delay comes from a library that is preloaded into the writing process, so this needs Linux and a C compiler.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import turnlog

from .drivers.run_turnlog import elapsed
from .harness import in_fresh_process, print_table, run_module
from .load import aplay
from .workload import turns

fresh = partial(in_fresh_process, "benchmarks.slow_disk")
MODES = {"held": "Held open", "reopened": "Opened for each request"}

# Nothing is really synced, so that the machine's own disk adds nothing to the delay.
_LIBRARY = """
#include <unistd.h>
int fsync(int fd) { return usleep(10000), 0; }
int fdatasync(int fd) { return usleep(10000), 0; }
"""


def serve(folder, url, mode, sessions, each):
    """Play streamed turns with one tool, as fast as they go, while another task keeps listing the sessions."""
    played, sessions, each = json.loads(Path(folder, "workload.json").read_text()), int(sessions), int(each)
    lists = []

    async def at_once():
        pass

    async def chat(store, n):
        batches = [played[n : n + each]] if mode == "held" else [[turn] for turn in played[n : n + each]]
        for batch in batches:
            async with store.open_session(f"chat-{n}", labels={"user": str(n)}) as session:
                for turn in batch:
                    await aplay(session, turn, at_once)

    async def keep_listing(store):
        while True:
            start = time.perf_counter()
            await store.alist()
            lists.append(elapsed(start))
            await asyncio.sleep(0.05)

    async def run_all():
        async with await turnlog.aopen(url) as store:
            lister, start, cpu = asyncio.create_task(keep_listing(store)), time.perf_counter(), time.process_time()
            await asyncio.gather(*(chat(store, n) for n in range(sessions)))
            ms, cpu = elapsed(start, sessions * each), 1e3 * (time.process_time() - cpu) / (sessions * each)
            lister.cancel()
            assert [row.values["stats"].turns for row in await store.alist(limit=sessions)] == [each] * sessions
            return {"rate": 1000 / ms, "cpu": cpu, "list": max(lists)}

    return asyncio.run(run_all())


def main(quick=False):
    from tests.support.postgres import Cluster

    if sys.platform != "linux" or not shutil.which("cc"):
        print("\nThe slow disk was skipped: it needs Linux and a C compiler.")
        return
    size, rows = (20, 2) if quick else (200, 10), []
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)  # The server may run as another user.
        Path(folder, "workload.json").write_text(json.dumps(turns(sum(size), seed=1)))
        library = os.path.join(folder, "slow_fsync.so")
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=_LIBRARY, text=True, check=True)
        with mock.patch.dict(os.environ, LD_PRELOAD=library), Cluster(durable=True) as cluster:
            for mode, name in MODES.items():
                for backend, url in (("SQLite", os.path.join(folder, f"{mode}.db")), ("PostgreSQL", cluster.new_url())):
                    figures = fresh("serve", folder, url, mode, *size)
                    rows.append([name, backend, figures["rate"], figures["cpu"], figures["list"]])
    headings = ["Sessions", "Backend", "Turns a second", "CPU for a turn, ms", "Longest list, ms"]
    print_table(f"{size[0]} async sessions, with a 10 ms fsync", headings, rows)


if __name__ == "__main__":
    run_module(main, [serve])
