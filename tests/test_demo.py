import subprocess
import sys

import turnlog


def test_the_demo_is_killed_resumed_and_forked(path, request):
    demo = request.config.rootpath / "examples" / "demo.py"
    printed = subprocess.run([sys.executable, demo, path], capture_output=True, text=True, check=True).stdout
    assert "outcome unknown: ['write_file']" in printed
    with turnlog.open(path) as store:
        fork, original = store.list()
        assert fork.header.parent_session == original.id
        assert "1 test passed" in store.read(original.id).derive_messages()[-1].text
