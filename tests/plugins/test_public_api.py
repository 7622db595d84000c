"""The JSONL plugin reaches its store only as any user's plugin could."""

from tests.support.public_api import private_uses_by_file

# What it shares with the rest of turnlog, where another plugin would bring its own. None of it touches a store.
FILE_FORMAT = {"header_line", "event_lines", "read_sessions", "parse_event", "is_header", "BadLine", "decode_json"}
FILES = {"write_whole", "sync_folder", "FileLock", "check_id"}
THREADS = {"ProcessLock", "take_part", "collecting", "run_later"}


def test_the_jsonl_plugin_uses_the_public_api_and_helpers_that_know_no_store():
    found = {name for names in private_uses_by_file("plugins", "*.py").values() for name in names}
    assert found == FILE_FORMAT | FILES | THREADS
