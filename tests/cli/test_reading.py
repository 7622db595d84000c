import os
import subprocess
import sys

import pytest

import turnlog
from tests.support.cli import cli, cli_json
from tests.support.sessions import play_turn

HOSTILE = "[bold]x[/bold] \x1b]0;title\x07\x1b[2J \x9b31m \u202e\rend"


@pytest.fixture
def filled(path):
    with turnlog.open(path) as store, store.create("s", labels={"user": "1"}) as session:
        play_turn(session, prompt="Why does it fail?", answer="Because.")
        session.append("test/n", 4)
    return path


def test_ls_is_a_table_or_one_json_document(filled):
    heading, row = cli(filled, "ls").stdout.splitlines()
    assert heading.split() == ["ID", "STATUS", "UPDATED", "TURNS", "TOKENS", "TITLE"]
    assert row.split()[:2] + row.split()[4:] == ["s", "idle", "1", "330", "Why", "does", "it", "fail?"]
    assert cli_json(filled, "ls", "--label", "user=1")["sessions"][0]["values"]["stats"]["steps"] == 2
    assert cli_json(filled, "ls", "--label", "user=2") == {"sessions": [], "nextCursor": None}


def test_ls_counts_a_turn_that_ended_before_any_step(filled):
    with turnlog.open(filled) as store, store.resume("s") as session, session.turn("Never mind."):
        pass
    assert cli(filled, "ls").stdout.splitlines()[1].split()[4] == "2"


def test_show_and_events_print_the_transcript_and_the_log(filled):
    shown = cli(filled, "show", "s").stdout
    assert all(text in shown for text in ("Why does it fail?", 'read {"path":"a.txt"}', "result", "Because."))
    document = cli_json(filled, "show", "s", "-n", "1")
    assert (document["messages"][0]["content"], document["values"]["outline"][0]["turn"]) == (
        [{"type": "text", "text": "Because."}],
        1,
    )
    assert [event["seq"] for event in cli_json(filled, "events", "s", "--after", "15")] == [16, 17]
    assert cli(filled, "events", "s", "--type", "test/n").stdout.split()[-2:] == ["test/n", "4"]


def test_ls_shows_and_filters_by_tags_and_parents(filled):
    with turnlog.open(filled) as store:
        store.create("child", parent="s").close()
        store.tag("s", add=["starred", HOSTILE])
    table = cli(filled, "ls").stdout
    assert table.split()[5:8] == ["PARENT", "TAGS", "TITLE"]
    assert "\x1b" not in table
    for option in (["--roots"], ["--tag", "starred"]):
        (row,) = cli_json(filled, "ls", *option)["sessions"]
        assert (row["id"], row["tags"]) == ("s", [HOSTILE, "starred"])


def test_show_has_the_status_the_tags_and_the_inbox(filled):
    with turnlog.open(filled) as store:
        store.tag("s", add=["starred"])
        store.send("s", f"too late {HOSTILE}", key=HOSTILE, turn="running")
    shown = cli(filled, "show", "s").stdout
    assert all(text in shown for text in ("Status: idle. Tags: starred", "steering/message, undelivered", "  too late"))
    assert "\x1b" not in shown
    document = cli_json(filled, "show", "s")
    assert (document["status"], document["tags"], document["inbox"][0]["key"]) == ("idle", ["starred"], HOSTILE)


def test_fork_prints_the_new_id(filled):
    id = cli(filled, "fork", "s", "--at", "1").stdout.strip()
    with turnlog.open(filled) as store:
        assert [event.type for event in store.read(id).events] == ["turn/start", "user/message", "turn/end"]


@pytest.mark.parametrize("arguments", [["ls"], ["show", HOSTILE], ["events", HOSTILE], ["show", HOSTILE, "--json"]])
def test_stored_text_is_never_an_escape_or_markup(path, arguments):
    with turnlog.open(path) as store, store.create(HOSTILE) as session:
        play_turn(session, HOSTILE, HOSTILE, HOSTILE)
        session.append(f"test/{HOSTILE}", {HOSTILE: 1})
    printed = cli(path, *arguments).stdout
    assert "[bold]x[/bold]" in printed
    assert not set(printed) & set("\x1b\x07\x9b\u202e")


@pytest.mark.parametrize(
    ("arguments", "cause", "status"),
    [
        (["show", "nope"], "no session 'nope'", 1),
        (["fork", "s", "--at", "99"], "no seq 99", 2),
        (["ls", "--label", "user"], "NAME=VALUE", 2),
        (["--projections", "no_such:unit", "ls"], "no_such", 2),
        (["ls", "--store", "other.db"], "goes before the command", 2),
        (["prune"], "--older-than", 2),
        (["usage", "--since", "2027-02-01", "--until", "2027-01-01"], "is after", 2),
        (["redact", "-sekrit-1234"], "standard input", 2),
    ],
)
def test_a_mistake_is_one_line_with_its_cause(filled, arguments, cause, status):
    (line,) = cli(filled, *arguments, status=status).stderr.splitlines()
    assert cause in line
    assert "sekrit" not in line


def test_show_marks_edits_and_waiting_calls(filled):
    with turnlog.open(filled) as store, store.resume("s") as session:
        session.compact(session.plan_compaction(keep_tokens=0), "It failed, and we know why.")
        with session.turn("Delete it.") as turn, turn.step() as step:
            step.tool_call_delta("last", "rm", "{}")
            step.defer(step.reply().tool_calls[0])
    shown = cli(filled, "show", "s").stdout
    assert shown.index("Because.") < shown.index("sees this\n  It failed, and we know why.") < shown.index("Delete it.")
    assert shown.endswith("Waiting for approval: rm (last)\n")


def test_a_pipe_that_closes_early_is_no_failure(path):
    with turnlog.open(path) as store:
        store.create("s").user("a line\n" * 100_000)
    command = [sys.executable, "-m", "turnlog.cli", "--store", path, "show", "s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as shown:
        shown.stdout.close()
        assert (shown.stderr.read(), shown.wait()) == (b"", 0)


def test_importing_nothing_creates_no_store(path):
    assert "no file or folder" in cli(path, "import", path.with_name("absent.jsonl"), status=2).stderr
    assert list(path.parent.iterdir()) == []


@pytest.mark.parametrize("arguments", [["ls"], ["show", "s"], ["events", "s"], ["fork", "s"], ["rebuild"]])
def test_a_missing_store_is_reported_and_not_created(path, arguments):
    assert "no turnlog store" in cli(path, *arguments, status=1).stderr
    assert list(path.parent.iterdir()) == []


UNITS = """
import turnlog

total = turnlog.Projection("total", state=int, version=1, initial=0, view=turnlog.View(int, lambda n: n))
total.on("test/n")(lambda n, event: n + event.data * 1000)
"""


def test_rebuild_fills_in_a_users_unit_which_ls_then_shows(filled, tmp_path):
    (tmp_path / "units.py").write_text(UNITS)
    assert cli_json(filled, "--projections", "units:total", "rebuild", cwd=tmp_path)["updated"] == 1
    assert "4000" in cli(filled, "--projections", "units:total", "ls", cwd=tmp_path).stdout


def test_units_are_loaded_from_an_entry_point(filled, tmp_path):
    (tmp_path / "units.py").write_text(UNITS)
    installed = tmp_path / "units-1.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: units\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text("[turnlog.projections]\ntotal = units:total\n")
    assert cli_json(filled, "show", "s", env=os.environ | {"PYTHONPATH": str(tmp_path)})["values"]["total"] == 4000
