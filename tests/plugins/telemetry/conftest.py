from contextlib import closing

import pytest

from tests.support.telemetry import Collected


@pytest.fixture
def collected():
    with closing(Collected()) as each:
        yield each
