import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.emulator.fixtures import emulator, emulator_prefix

__all__ = ["emulator", "emulator_prefix"]
EACO = Path(sys.executable).with_name("eaco")
QUICK = ("--seconds", "0.5", "--warmup", "0")


class Machine:
    """One machine with emulated GPUs, no Slurm and no MUNGE."""

    def __init__(self, emulator, folder):
        self.emulator, self.folder = emulator, folder
        (folder / "eaco.toml").write_text(
            f'[daemon]\nmunge_socket = "{folder}/none"\n[agent]\nstate_dir = "{folder}/state"\n'
        )

    def start(self, *arguments, **variables):
        variables = {"EACO_CONFIG": str(self.folder / "eaco.toml"), "CUDA_VISIBLE_DEVICES": ""} | variables
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return self.emulator.start([EACO, "profile", *QUICK, *arguments], variables, cwd=self.folder, **pipes)

    def profile(self, *arguments, **variables):
        """The exit status, what it printed, and the file that it wrote."""
        process = self.start(*arguments, **variables)
        printed = process.communicate(timeout=60)[0]
        written = [json.loads(path.read_text()) for path in self.folder.glob("*.json")]
        return process.returncode, printed, written[0] if written else None


@pytest.fixture
def machine(emulator, tmp_path):
    return Machine(emulator, tmp_path)
