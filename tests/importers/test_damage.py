import asyncio
import copy
import json
import random

import pytest

import turnlog
from tests.support.cli import cli, cli_json
from tests.support.transcripts import Claude, Dsh, frame, imported, lines_of, samples, story, write
from turnlog.importers import aimport_paths, import_paths
from turnlog.operations.exporting import export

SAVED_AS = {
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "BOM": lambda data: b"\xef\xbb\xbf" + data,
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
    "no final newline": lambda data: data.rstrip(),
    "zstd": frame,
}
ODD_VALUES = [None, True, -1, 2**70, 1.5, "", "x", "\ud800", [], [None], [[]], {}, {"type": "text"}, {"type": []}]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "s.jsonl"


def every_format(file):
    with turnlog.open(":memory:") as store:
        imported(store, file, samples()["claude-code"])
        (streamed,) = imported(store, file, samples()["dsh"])
        ours = {
            f"export {n}": [json.loads(line) for line in b"".join(export(store, id)).splitlines()]
            for n, id in enumerate(["s", streamed.id])
        }
    return samples() | ours | {"conversations": [samples()["messages"], {"messages": samples()["messages"]}]}


@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_file_saved_another_way_is_the_same_file(file, saved):
    for records in every_format(file).values():
        with turnlog.open(":memory:") as store:
            first = imported(store, file, SAVED_AS[saved](lines_of(records)))
            clean = imported(store, file, records)
            assert [(s.id, s.events, s.warnings, 0) for s in first] == [(s.id, s.events, (), s.added) for s in clean]


@pytest.mark.parametrize("log", [Claude, Dsh])
def test_nul_bytes_and_a_torn_tail_are_reported_by_line_and_the_rest_arrives(store, file, log):
    records = log()
    start = len(records)
    for n in range(21):
        records.user(str(n))
    data = lines_of(records[: start + 10]) + b"\0" * 500 + b"\n" + lines_of(records[start + 10 :])[:-9]
    (session,) = imported(store, file, data)
    assert story(store, "s") == [f"user: {n}" for n in range(20)]
    assert [w.partition(":")[0] for w in session.warnings] == [
        f"line {start + 11} is damaged",
        f"line {start + 22} is cut short",
    ]


def test_a_record_of_the_wrong_shape_is_reported_and_kept(store, file):
    log = Dsh().user("a").add("user/message", {"content": 5}).add("tool/call", {}).user("\ud83d")
    (session,) = imported(store, file, log)
    assert story(store, "s") == ["user: a", "user: \ufffd"]
    assert [warning[:17] for warning in session.warnings] == ["line 3 is damaged", "line 4 is damaged"]
    assert [event.data["record"] for event in store.read("s").events.select("dsh/damaged")] == log[2:4]


def test_what_is_too_deep_for_an_event_is_refused(store, file):
    deep = json.loads("[" * 129 + "]" * 129)
    (session,) = imported(store, file, Dsh().add("x", deep).user("after"))
    assert (session.events, "nested" in session.warnings[0]) == (1, True)


def test_endless_damage_is_counted_and_not_listed(store, file):
    (session,) = imported(store, file, lines_of(Dsh().user("a")) + b"junk\n" * 2000)
    assert session.warnings[100:] == ("and 1,900 more",)


def test_a_users_projection_cannot_change_what_is_imported(store, file):
    meddler = turnlog.Projection("meddler", state=int, version=1, initial=0)

    @meddler.on("user/message")
    def meddle(state, event):
        event.data["content"][0]["text"] = "changed"

    store.projections.register(meddler)
    imported(store, file, Claude().user("one"))
    assert story(store, "s") == ["user: one"]


def mutated(records, rng):
    records = copy.deepcopy(list(records))
    for _ in range(rng.randint(1, 3)):
        holder, key = records, rng.randrange(len(records))
        while isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.85:
            holder = holder[key]
            key = rng.choice(list(holder)) if isinstance(holder, dict) else rng.randrange(len(holder))
        if rng.random() < 0.25 and len(holder) > 1:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(rng.choice([*ODD_VALUES, rng.choice(records)]))
    data = bytearray(
        rng.choice([lines_of] * 8 + [lambda r: frame(lines_of(r)), lambda r: json.dumps(r, indent=1).encode()])(records)
    )
    if rng.random() < 0.2:
        at = rng.randrange(len(data))
        data[at : at + rng.randrange(20)] = rng.randbytes(rng.randrange(4))
    return bytes(data)


def fuzz(file, seeds):
    formats = list(every_format(file).values())
    for seed in seeds:
        write(file, mutated(formats[seed % len(formats)], random.Random(seed)))
        with turnlog.open(":memory:") as store:
            report = import_paths(store, file)
            assert report.sessions or report.failures, seed
            assert {session.added for session in import_paths(store, file).sessions} <= {0}, seed
            for session in report.sessions:
                view = store.read(session.id)
                store.create(seed=view.events).close()
                view.derive_messages(repaired=True)
                assert len(store.projections.snapshot(view).values) == 7, seed


def test_mutated_files_never_raise_and_leave_only_valid_logs(file):
    fuzz(file, range(300))


def test_bad_files_do_not_stop_the_command_and_its_status_says_so(path, tmp_path):
    good = write(tmp_path / "good.jsonl", lines_of(Dsh(id="\x1b[31m").user("a")) + b"{")
    bad = [write(tmp_path / "junk.jsonl", b"\xff\xfe junk"), write(tmp_path / "empty.jsonl", b""), tmp_path / "absent"]
    done = cli(path, "import", *bad, good, status=1)
    assert [sum(str(each) in line for line in done.stderr.splitlines()) for each in bad] == [1, 1, 1]
    assert "line 3 is cut short" in done.stderr
    assert "\x1b" not in done.stdout
    assert cli_json(path, "import", good) == {
        "sessions": [{"id": "\x1b[31m", "source": str(good), "events": 1, "warnings": ["line 3 is cut short"]}]
    }


def test_progress_ends_at_the_total_and_there_is_an_async_twin(store, file):
    seen = []
    write(file, Dsh().user("a"))
    report = asyncio.run(aimport_paths(store, [file], progress=lambda *figures: seen.append(figures)))
    assert (len(report.sessions), seen[-1]) == (1, (file.stat().st_size,) * 2)
