"""The gateway's contract, against the real Slurm. tests/cycle runs it against the one in memory."""

import os
import pickle
import subprocess
import time
from functools import partial

import pytest

pytest.register_assert_rewrite("tests.cycle.gateway_contract")
from tests.cycle.gateway_contract import CONTRACT, Driver  # noqa: E402

SERVE = """
import pickle, sys
from eaco_slurm.slurm.commands import SlurmError
from eaco_slurm.slurm.live import LiveSlurm

slurm = LiveSlurm()
while sys.stdin.buffer.peek():
    name, arguments, keywords = pickle.load(sys.stdin.buffer)
    try:
        answer = getattr(slurm, name)(*arguments, **keywords)
    except SlurmError as error:
        answer = error
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.buffer.flush()
"""
IN_THE_DAEMONS_CONTAINER = ["docker", "exec", "-i", "-u", "slurm", "-w", "/tmp", "eaco-daemon", "/opt/eaco/bin/python"]


class RemoteSlurm:
    """The real gateway, where the daemon would have it and with its rights."""

    def __init__(self, server):
        self._server = server

    def __getattr__(self, name):
        return partial(self._call, name)

    def _call(self, name, *arguments, **keywords):
        pickle.dump((name, arguments, keywords), self._server.stdin)
        self._server.stdin.flush()
        answer = pickle.load(self._server.stdout)
        if isinstance(answer, Exception):
            raise answer
        return answer


class OnTheCluster(Driver):
    def __init__(self, cluster, slurm, node):
        super().__init__(slurm, node)
        self._cluster, self._name = cluster, f"contract-{os.urandom(4).hex()}"

    def submit(self, gpus=1, limit_min=10, nice=0, begin_at=0, after=None, tasks=(), restartable=True):
        options = [f"--gres=gpu:{gpus}", f"--time={limit_min}", f"--nice={nice}", "-w", self.node, "-J", self._name]
        if begin_at:
            options.append(f"--begin=$(date -d @{begin_at} +%FT%T)")
        if after:
            options.append(f"--dependency=afterok:{after}")
        if tasks:
            options.append(f"--array={','.join(map(str, tasks))}")
        if not restartable:
            options.append("--no-requeue")
        script = f"until [ -e {self._name}-$SLURM_JOB_ID ]; do sleep 0.2; done"
        return self._cluster.submit(script, " ".join(options), sbatch="sbatch")

    def finish(self, job_id):
        self._cluster.sh(f"touch {self._name}-{job_id}")

    def now(self):
        return int(time.time())

    def tick(self):
        time.sleep(0.25)

    def clear(self):
        self._cluster.sh(f"scancel -Q --name={self._name}")
        self.wait(lambda: all(job.has_ended for job in self.slurm.jobs() if job.name == self._name))


def keep(cluster, clauses, node):
    command = [*IN_THE_DAEMONS_CONTAINER, "-P", "-c", SERVE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        for clause in clauses:
            driver = OnTheCluster(cluster, RemoteSlurm(server), node)
            clause(driver)
            driver.clear()
        server.stdin.close()
        assert server.wait(timeout=10) == 0


def test_the_real_slurm_keeps_the_contract(cluster):
    cluster.stop("daemon", "daemon")
    cluster.side_by_side(*(partial(keep, cluster, CONTRACT[first::3]) for first in range(3)))
