"""Finds, reads and removes the files that the CLI keeps for a session. Times are in milliseconds since 1970.

In `CLAUDE_CONFIG_DIR`, a main transcript is `projects/PROJECT/SESSION.jsonl`. The folder `SESSION` beside it holds its
sub-agents' transcripts and the tools' long outputs. `sessions/PID.json` names the session that a process has open.
"""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from claude_agent_sdk import SessionKey

from .transcript import text_at, time_of


def path_of(key: SessionKey, env: Mapping[str, str]) -> Path:
    """Return where a CLI that is given `env` writes a new session's main transcript."""
    config = env.get("CLAUDE_CONFIG_DIR") or os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"
    return Path(config, "projects", key["project_key"], f"{key['session_id']}.jsonl")


def mains_in(config: Path) -> list[tuple[SessionKey, Path]]:
    """Return the key and the file of each main transcript in a configuration folder."""
    paths = sorted(config.glob("projects/*/*.jsonl"))
    return [({"project_key": path.parent.name, "session_id": path.stem}, path) for path in paths]


def entries_of(path: Path) -> Iterator[Any]:
    """Yield each line of a file as JSON. A file that is missing has none."""
    with suppress(FileNotFoundError), path.open("rb") as lines:
        for line in lines:
            try:
                entry = json.loads(line)
            except ValueError:  # The CLI was stopped in the middle of a line.
                continue
            yield entry


def metadata_of(sub_agent: Path) -> list[Any]:
    """Return the file that describes a sub-agent, as the entry that the SDK makes of it."""
    try:
        return [{"type": "agent_metadata", **json.loads(_metadata_path(sub_agent).read_bytes())}]
    except (FileNotFoundError, ValueError):
        return []


def sub_agents_of(main: Path, since: int) -> dict[str, Path]:
    """Return the file of each sub-agent that has changed since a time, by the SDK's subpath."""
    folder = main.with_suffix("")
    paths = _changed(folder.glob("subagents/**/agent-*.jsonl"), since)
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in paths}


def outputs_of(main: Path, since: int) -> dict[str, Path]:
    """Return the file of each long output of a tool that was saved since a time, by its name."""
    folder = main.with_suffix("") / "tool-results"
    paths = _changed(folder.glob("**/*"), since)
    return {path.relative_to(folder).as_posix(): path for path in paths}


def began_since(main: Path, time: int) -> bool:
    """Return whether there is a transcript, whose first dated entry is no older than a time."""
    times = (made_at for made_at in map(time_of, entries_of(main)) if made_at is not None)
    return main.exists() and next(times, time) >= time


def is_open(main: Path) -> bool:
    """Return whether any process of the CLI has a transcript's session open."""
    records = (record for path in main.parents[2].glob("sessions/*.json") for record in entries_of(path))
    return any(text_at(record, "sessionId") == main.stem and _may_be_alive(record.get("pid")) for record in records)


def remove(main: Path, sub_agents: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Remove these files of a session, and the folders that are then empty."""
    for path in sub_agents:
        path.unlink(missing_ok=True)
        _metadata_path(path).unlink(missing_ok=True)
    for path in [*outputs, main]:
        path.unlink(missing_ok=True)
    for folder, _, _ in os.walk(main.with_suffix(""), topdown=False):
        with suppress(OSError):
            Path(folder).rmdir()


def set_aside(main: Path) -> Path:
    """Move a session's files to a new, private folder beside their configuration folder. Return the main one's path."""
    config = main.parents[2]
    kept = Path(tempfile.mkdtemp(prefix="turnlog-claude-", dir=config.parent), main.relative_to(config))
    kept.parent.mkdir(parents=True)
    main.rename(kept)
    with suppress(FileNotFoundError):
        main.with_suffix("").rename(kept.with_suffix(""))
    return kept


def _changed(paths: Iterable[Path], since: int) -> list[Path]:
    files = (path for path in paths if path.is_file() and not path.is_symlink())
    return sorted(path for path in files if path.stat().st_mtime * 1000 >= since)


def _metadata_path(sub_agent: Path) -> Path:
    return sub_agent.with_suffix(".meta.json")


def _may_be_alive(pid: Any) -> bool:
    """Return false only for a process that is surely gone. One that was killed leaves its record."""
    if os.name != "posix" or not isinstance(pid, int):  # On Windows, `os.kill` would end the process.
        return True
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
