import shutil
from pathlib import Path

import pytest

from tests.api.fixtures import munge_socket, time_zone
from tests.api.rig import serving

__all__ = ["munge_socket", "time_zone"]


@pytest.fixture
def history(tmp_path):
    """A copy of the database that the release wrote."""
    return shutil.copyfile(Path(__file__).with_name("history-0001.db"), tmp_path / "history.db")


@pytest.fixture
def daemon(history, munge_socket):
    """Today's daemon on that database, with the settings of the release's report."""
    with serving(history.parent, munge_socket, "[policy]\ngrace_s = 30") as running:
        yield running
