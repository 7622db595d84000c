"""A marker is planted in every kind of stored text, and looked for in the files and dumps that the store leaves.

The same search must find every marker in a plain store, which shows that it can find them.
"""

import base64
import hashlib
import re
import sqlite3
import subprocess
import sys
import zlib
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path

import pytest

import turnlog
from tests.support.postgres import find_program
from tests.support.sessions import play_turn
from turnlog.operations import copy, verify
from turnlog.storage.encoding.codec import zstd
from turnlog.storage.logs import tag_of

KINDS = """
id cwd label_name label_value parent system prompt chunk reply reasoning tool arguments result note event_type event
summary title waiting_title tag state image file_name sent sent_key decision submitted data submit_key error model
billing_name billing_value mirror fork imported pruned redacted
"""
M = {kind: f"zq{kind.replace('_', '')}qz" for kind in KINDS.split()}
IMAGE = b"\x89PNG" + M["image"].encode() * 3

LAST = turnlog.Projection("last", state=str, version=1, initial="", view=turnlog.View(str, str, summary=False))
LAST.on(f"app/{M['event_type']}")(lambda state, event: M["state"])


def plant(store, scratch):
    store.projections.register(LAST)
    labels = {M["label_name"]: M["label_value"]}
    with store.create(M["id"], cwd=f"/{M['cwd']}", labels=labels, parent=M["parent"]) as session:
        session.system(M["system"])
        session.append("session/title", {"title": M["title"]})
        session.append(f"app/{M['event_type']}", {"text": M["event"]})
        session.user([turnlog.Image.from_bytes(IMAGE, "image/png", name=M["file_name"])])
        for n in range(5):  # These fill a segment, which leaves a mark.
            play_turn(session, f"{M['prompt']} {M['redacted']} hunter2hunter2", f"{M['result']} {n}\n" * 6000)
        session.compact(session.plan_compaction(keep_tokens=10), M["summary"])
        session.assistant([turnlog.Reasoning(M["reasoning"]), M["reply"]])
        session.record_usage(turnlog.Usage(input_tokens=3, output_tokens=4), model=M["model"])
        with session.turn("go") as turn, turn.step() as step:
            step.text_delta(M["chunk"])
            step.tool_call_delta("call", M["tool"], f'{{"a": "{M["arguments"]}"}}')
            step.defer(step.reply().tool_calls[0], note=M["note"])
    with store.fork(M["id"], id="fork") as fork:
        play_turn(fork, M["fork"], answer=M["pruned"])
    store.redact("hunter2hunter2")
    store.prune(ids=["fork"], chunks=True)
    store.decide(M["id"], store.approvals()[0].key, approve=False, reason=M["decision"])
    store.send(M["id"], M["sent"], key=M["sent_key"])
    store.tag(M["id"], add=[M["tag"]])
    store.mirrors.record({f"/{M['mirror']}": store.read(M["id"])})

    def fail(turn):
        raise RuntimeError(M["error"])

    store.submit("failed", "hello")
    turnlog.Worker(store, fail, attempts=1).run_one("failed")
    store.submit("queued", M["submitted"], key=M["submit_key"], queue="urgent", data=[M["data"]])
    store.set_billing_labels([M["billing_name"]])
    with store.create("billed", labels={M["billing_name"]: M["billing_value"], "imported": "codex"}) as session:
        session.record_usage(turnlog.Usage(input_tokens=5, output_tokens=6), model=M["model"])
    store.delete("billed")
    with turnlog.open(scratch, encryption_key=False) as other, other.create("copied") as session:
        session.user(M["imported"])
        copy(other, store)

    assert store.usage(by="model").groups[M["model"]].input_tokens == 8
    assert store.search(M["reply"])[0].session_id == M["id"]
    assert store.search(M["reply"][:5], prefix=True)[0].session_id == M["id"]
    assert verify(store).ok
    store.resume("fork")  # The title waits for this owner.
    store.set_title("fork", M["waiting_title"])


def traces(scratch):
    """Return each marker, and each unkeyed hash by which a guess could be confirmed, with its spellings."""
    found = {kind: [marker.encode()] for kind, marker in M.items()}
    hashes = {
        "label": tag_of("label", M["label_name"], M["label_value"]),
        "cwd": tag_of("cwd", f"/{M['cwd']}"),
        "parent": tag_of("parent", M["parent"]),
        "tag": tag_of("tag", M["tag"]),
        "sent_key": tag_of(M["sent_key"]),
        "submit_key": tag_of(M["submit_key"]),
        "queue": tag_of("queue", "urgent"),
        "image": hashlib.sha256(IMAGE).digest(),
        "origin": hashlib.sha256(bytes(scratch.resolve())).digest(),
    }
    found |= {f"hash of {kind}": [digest, digest.hex().encode()] for kind, digest in hashes.items()}
    numbers = {
        "scope": int.from_bytes(hashes["label"][:8], signed=True),
        "label_name": int.from_bytes(tag_of("name", M["label_name"])[:8], signed=True),
        "model": int.from_bytes(tag_of("kind", M["model"], "0")[:8], signed=True),
    }
    found |= {f"number of {kind}": [str(number).encode()] for kind, number in numbers.items()}
    term = zlib.crc32(M["reply"].encode())
    return found | {"search term": [str(term).encode(), str(term - 2**32).encode()]}


def what_a_thief_gets(url):
    """Return the bytes of the store's files and of its values, or else of its dump."""
    if "://" in url:
        server, _, schema = url.partition("?schema=")
        command = [find_program("pg_dump"), "--schema", schema, server]
        return [subprocess.run(command, capture_output=True, check=True).stdout]
    # Closing the files in this process would drop SQLite's locks.
    code = "import sys\nfor name in sys.argv[1:]: sys.stdout.buffer.write(open(name, 'rb').read())"
    files = list(Path(url).parent.glob(Path(url).name + "*"))
    assert any(file.name.endswith("-wal") and file.stat().st_size for file in files)
    found = [subprocess.run([sys.executable, "-IS", "-c", code, *files], capture_output=True, check=True).stdout]
    with closing(sqlite3.connect(url)) as db:  # A long value is split between pages, and FTS5 abbreviates its terms.
        db.execute("CREATE VIRTUAL TABLE temp.words USING fts5vocab(main, search_terms, row)")
        names = db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name <> 'search_terms'")
        tables = ["temp.words", *(name for (name,) in names)]
        values = [value for table in tables for row in db.execute(f"SELECT * FROM {table}") for value in row]
    return found + [value if isinstance(value, bytes) else str(value).encode() for value in values]


def uncovered(pieces):
    """Return the pieces with all that can be decoded from them, out of hexadecimal, base64 and zstd."""
    text = b"\n".join(pieces)
    decoded = [bytes.fromhex(run.decode()) for run in re.findall(rb"(?:[0-9a-f]{2}){8,}", text)]
    decoded += [base64.b64decode(run) for run in re.findall(rb"(?:[A-Za-z0-9+/]{4}){6,}", text)]
    text = b"\n".join([text, *decoded])
    frames = []
    for frame in re.finditer(rb"\x28\xb5\x2f\xfd", text):
        with suppress(zstd.ZstdError):
            frames.append(zstd.ZstdDecompressor().decompress(memoryview(text)[frame.start() :][:500_000]))
    return b"\n".join([text, *frames])


def columns_of(store):
    """Return the stored values by table and column, for every table that the store has."""
    db = store._db.backend if store.encrypted else store._db
    sql = {
        "sqlite": "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'table' "
        "AND m.name NOT LIKE 'search_terms%' AND m.name NOT LIKE 'sqlite%'",
        "postgresql": "SELECT table_name::text, column_name::text FROM information_schema.columns "
        "WHERE table_schema = current_schema() AND data_type IN ('text', 'bytea') "
        "AND table_name NOT IN ('owners', 'receipts')",
    }
    return {
        f"{table}.{column}": [value for (value,) in db.query(f"SELECT {column} FROM {table}")]
        for table, column in db.query(sql[db.dialect])
    }


def form_of(value):
    if isinstance(value, str):
        return "encrypted text" if value.startswith("encrypted:03") else "visible text"
    return {2: "placed", 3: "comparable"}.get(value[0], "plain")


FORMS = {
    "placed": "logs.header logs.head segments.others segments.messages segments.chunks marks.body checkpoints.body "
    "blobs.body inbox.body submissions.body tag_names.body settings.value usage_kinds.model usage_scopes.label",
    "comparable": "logs.name tags.tag inbox.key submissions.key submissions.queue usage_calls.key usage_scopes.tag "
    "usage_calls.alias",
    "encrypted text": "blobs.hash blob_refs.hash mirrors.place copies.origin",
    "visible text": "logs.owner marks.kind checkpoints.shelf settings.name submissions.stage submissions.outcome",
    "plain": "settings.value",  # That is the wrapped data key.
}
"""docs/encryption.md and docs/storage-format.md promise these. A new column belongs here and there."""


@pytest.mark.parametrize("encrypted", [False, True], ids=["plain", "encrypted"])
def test_markers_are_all_found_in_a_plain_store_and_none_in_an_encrypted_one(url, tmp_path, encrypted):
    key, scratch = turnlog.new_encryption_key(), tmp_path / "other.db"
    with turnlog.open(url, encryption_key=encrypted and key) as store:
        plant(store, scratch)
        stolen, columns = uncovered(what_a_thief_gets(url)), columns_of(store)
    wanted = traces(scratch)
    found = {kind for kind, spellings in wanted.items() if any(spelling in stolen for spelling in spellings)}
    assert found == (set() if encrypted else set(wanted))
    assert key[-64:].encode() not in stolen
    if encrypted:
        forms = defaultdict(set)
        for column, values in columns.items():
            for value in values:
                if value and isinstance(value, str | bytes):
                    forms[form_of(value)].add(column)
        assert forms == {form: set(names.split()) for form, names in FORMS.items()}
        unused = {column for column, values in columns.items() if all(value is None for value in values)}
        assert unused <= {"submissions.worker", "submissions.reply"}, "`plant` must put something in each new column"
