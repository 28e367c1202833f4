import os
import tempfile
from pathlib import Path

import pytest

from tests.agent.rig import MUNGED, Listener, Node, munged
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


@pytest.fixture
def node(emulator, listener, tmp_path):
    if os.geteuid():
        pytest.skip("only root's processes pass for slurmstepd")
    return Node(emulator, listener, tmp_path)
