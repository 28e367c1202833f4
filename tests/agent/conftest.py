import tempfile
from pathlib import Path

import pytest

from tests.agent.rig import MUNGED, Listener, munged
from tests.emulator.fixtures import emulator, emulator_prefix

__all__ = ["emulator", "emulator_prefix"]


@pytest.fixture(scope="session")
def own_munged():
    if not MUNGED:
        pytest.skip("munged is not installed")
    with tempfile.TemporaryDirectory() as folder, munged(Path(folder)) as socket:
        yield socket


@pytest.fixture
def listener(own_munged):
    with Listener(own_munged) as server:
        yield server
