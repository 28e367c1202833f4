"""A real PostgreSQL server, from the test cluster's image."""

import os
import subprocess
from contextlib import contextmanager

from tests.cluster.harness import wait_for


@contextmanager
def postgresql(image):
    """Its URL, with no database named."""
    password = os.urandom(8).hex()
    start = (
        f"cd /tmp; echo {password} > pw; bin=$(echo /usr/lib/postgresql/*/bin);"
        "$bin/initdb --no-sync -A scram-sha-256 --pwfile pw -E UTF8 data;"
        "echo 'host all all all scram-sha-256' >> data/pg_hba.conf; exec $bin/postgres -D data -h '*'"
    )
    docker = ["docker", "run", "-d", "--rm", "-u", "postgres", "-p", "127.0.0.1::5432", image, "sh", "-ec", start]
    container = subprocess.check_output(docker, text=True).strip()
    try:
        address = subprocess.check_output(["docker", "port", container, "5432"], text=True).split()[0]
        ready = ["docker", "exec", container, "pg_isready", "-qh", "127.0.0.1"]
        wait_for(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL to start")
        yield f"postgresql://postgres:{password}@{address}"
    finally:
        subprocess.run(["docker", "kill", container], capture_output=True)
