"""Builds the cluster's image while the tests that need no cluster run."""

import os
import subprocess

import pytest

from tests.cluster.harness import CLUSTER

BUILD = pytest.StashKey()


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
