import subprocess
import sys

import pytest

from turnlog.testing import BackendSuite


class TestEachBackend(BackendSuite):
    """The `url` fixture gives SQLite and PostgreSQL."""


class TestThroughPgBouncer(BackendSuite):
    @pytest.fixture
    def url(self, cluster, pgbouncer):
        return cluster.new_url(pgbouncer)


class TestMemory(BackendSuite):
    shared = False

    @pytest.fixture
    def url(self):
        return ":memory:"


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
