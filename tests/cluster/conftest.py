"""The Docker cluster, shared by every test here. With EACO_CLUSTER_IS_UP=1 they use one that is already running."""

import os
import subprocess

import pytest

from tests.cluster.harness import CLUSTER, Cluster


@pytest.fixture(scope="session")
def running_cluster():
    if os.environ.get("EACO_CLUSTER_IS_UP"):
        yield Cluster()
        return
    subprocess.run([CLUSTER, "down"], check=True)
    try:
        subprocess.run([CLUSTER, "up"], check=True)
        yield Cluster()
    finally:
        subprocess.run([CLUSTER, "down"], check=True)


@pytest.fixture
def cluster(running_cluster):
    """The cluster, left with an empty queue and every change undone."""
    yield running_cluster
    running_cluster.reset()
