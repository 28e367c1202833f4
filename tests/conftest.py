"""Builds the cluster's image while the tests that need no Docker run, and lists those that this host cannot run."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.cluster.harness import CLUSTER

BUILD = pytest.StashKey()
# The reasons for a skip that do not hold in the container of tests/image.
HOST_LACKS = re.compile(r"is not installed|only root")


def pytest_addoption(parser):
    parser.addoption(
        "--list-skipped", type=Path, metavar="FILE", help="write the tests that lacked a program or root to this file"
    )


def pytest_itemcollected(item):
    if "image" in item.fixturenames:
        item.add_marker(pytest.mark.docker)
    if "emulator_prefix" in item.fixturenames and not shutil.which("gcc"):
        item.add_marker(pytest.mark.skip(reason="gcc is not installed"))


def pytest_terminal_summary(terminalreporter, config):
    if path := config.getoption("--list-skipped"):
        skipped = terminalreporter.stats.get("skipped", [])
        path.write_text("".join(f"{report.nodeid}\n" for report in skipped if HOST_LACKS.search(report.longrepr[2])))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: "image" in item.fixturenames)


def pytest_collection_finish(session):
    wanted = any("image" in item.fixturenames for item in session.items)
    if wanted and not session.config.option.collectonly and not os.environ.get("EACO_CLUSTER_IS_UP"):
        build = subprocess.Popen([CLUSTER, "build"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        session.stash[BUILD] = build
        session.config.add_cleanup(build.terminate)


@pytest.fixture(scope="session")
def image(request):
    """The name of the test cluster's image, once it is built."""
    if build := request.session.stash.get(BUILD, None):
        output = build.communicate()[0]
        assert build.returncode == 0, output
    return "eaco-slurm-test"
