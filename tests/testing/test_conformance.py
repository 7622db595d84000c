import subprocess
import sys
from functools import partial

import pytest

from turnlog.storage import backends
from turnlog.testing import BackendSuite


def opener(url):
    return partial(backends.connect, url, create=True, timeout=30)


class TestEachBackend(BackendSuite):
    @pytest.fixture
    def connect(self, url):
        return opener(url)


class TestThroughPgBouncer(BackendSuite):
    @pytest.fixture
    def connect(self, cluster, pgbouncer):
        return opener(cluster.new_url(pgbouncer))


class TestMemory(BackendSuite):
    shared = False

    @pytest.fixture
    def connect(self):
        return opener(":memory:")


def test_only_the_suite_needs_pytest():
    code = """
import sys
sys.modules["pytest"] = None
from turnlog.testing import check_projection
print("imported")
from turnlog.testing import BackendSuite
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout == "imported\n"
    assert "pip install pytest" in done.stderr
