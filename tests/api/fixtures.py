import os
import tempfile
import time
from pathlib import Path

import pytest

from tests.agent.rig import MUNGED, munged
from tests.api.rig import serving


@pytest.fixture(scope="session")
def munge_socket():
    if not MUNGED:
        pytest.skip("munged is not installed")
    with tempfile.TemporaryDirectory() as name, munged(folder := Path(name)) as socket:
        folder.chmod(0o755)  # for the other users
        yield socket


@pytest.fixture
def daemon(tmp_path, munge_socket):
    with serving(tmp_path, munge_socket) as running:
        running.show()
        yield running


@pytest.fixture(autouse=True)
def time_zone():
    """UTC, or the zone that it is called with."""

    def choose(zone):
        os.environ["TZ"] = zone
        time.tzset()

    before = os.environ.get("TZ")
    choose("UTC")
    yield choose
    choose(before or "")
    if before is None:
        del os.environ["TZ"]
        time.tzset()
