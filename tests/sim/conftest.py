import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from eaco_slurm.cli.main import main
from eaco_slurm.sim.folder import DEFAULT

SHARED = Path(__file__).parents[3] / "shared"


@pytest.fixture
def shared():
    if not (SHARED / "tools/audit.py").exists():
        pytest.skip("../shared, with the audit and data that may not be copied here, is absent")
    return SHARED


@pytest.fixture
def small(tmp_path):
    """A folder with the first twelve jobs of the built-in scenario."""
    folder = tmp_path / "small"
    shutil.copytree(DEFAULT, folder)
    (folder / "jobs.csv").write_text("".join((DEFAULT / "jobs.csv").read_text().splitlines(keepends=True)[:13]))
    return folder


@pytest.fixture
def simulate(tmp_path):
    (tmp_path / "eaco.toml").touch()
    runner = CliRunner(env={"EACO_CONFIG": str(tmp_path / "eaco.toml")})
    return lambda *arguments: runner.invoke(main, ["simulate", *map(str, arguments)], catch_exceptions=False)
