"""With no task prolog, a pinned job is prepared wherever it runs, and one that cannot be is not pinned."""

from pathlib import Path

import pytest

from tests import containers
from tests.cluster import sites

PREPARED = "/bin/sh -c 'echo step 1 >>${EACO_PROGRESS_FILE:-/dev/null} && echo ${XLA_PYTHON_CLIENT_PREALLOCATE:-unset}'"
IMAGE = "--container-image=any"


def outcomes(cluster, jobs):
    """By name: whether the job was pinned, and its log."""
    for job in jobs.values():
        assert cluster.wait_state(job, "COMPLETED", "FAILED")["JobState"] == "COMPLETED", cluster.log(job)
    return {name: (cluster.is_pinned(job), cluster.log(job)) for name, job in jobs.items()}


@pytest.mark.both_releases
def test_only_a_pinned_job_is_prepared(cluster):
    python = b"#!/usr/bin/env python3\nimport os\nprint(os.environ.get('XLA_PYTHON_CLIENT_PREALLOCATE', 'unset'))\n"
    jobs = {
        "plain": cluster.submit(PREPARED, sbatch="sbatch"),
        "left whole": cluster.submit(PREPARED, "-G1 -t5 --time-min=2"),
        "python": cluster.sh("eaco-sbatch --parsable -G1", stdin=python),
        "no export": cluster.submit(f"srun {PREPARED}", "-G1 --export=NONE"),
        "two nodes": cluster.submit(f"srun {PREPARED}", "-N2 --gpus-per-node=1"),
        "count": cluster.submit("srun printenv SLURM_GPUS_ON_NODE; srun -G1 printenv SLURM_GPUS_ON_NODE", "-G2"),
    }

    assert outcomes(cluster, jobs) == {
        "plain": (False, "unset"),
        "left whole": (False, "unset"),
        "python": (False, "unset"),
        "no export": (True, "false"),
        "two nodes": (True, "false\nfalse"),
        "count": (True, "2\n1"),
    }


@pytest.fixture
def pyxis(cluster):
    source = Path(__file__).with_name("like_pyxis.c").read_bytes()
    version = "$(sinfo -V | awk -F'[ .]' '{ print $2 * 65536 + $3 * 256 + $4 }')"
    build = f"gcc -shared -fPIC -DSLURM_VERSION_NUMBER={version} -o /home/like_pyxis.so -x c -"
    cluster.sh(build, user="root", stdin=source)
    hosts = "login", *sites.NODES
    cluster.undo.callback(sites.on, cluster, hosts, "rm /etc/slurm/plugstack.conf.d/pyxis.conf")
    sites.on(cluster, hosts, "echo required /home/like_pyxis.so >/etc/slurm/plugstack.conf.d/pyxis.conf")


@pytest.mark.confined
def test_jobs_in_containers(cluster, pyxis):
    _, contain_all = containers.install(cluster)
    devices = "sh -c 'echo $CUDA_VISIBLE_DEVICES' | sort -u | tr 0-9 n | grep -o n | wc -l"
    cluster.sh(f"echo 'srun {IMAGE} --gpus-per-task=1 true' >unseen.sh")
    jobs = {
        "plain": cluster.submit(f"srun {IMAGE} ls /etc/eaco", sbatch="sbatch"),
        "script": cluster.submit(f"ls /etc/eaco; {PREPARED}", f"-G1 {IMAGE}"),
        "step": cluster.submit(f"srun {IMAGE} --gres=gpu:1 {PREPARED}"),
        "apptainer": cluster.submit(f"srun {contain_all} {PREPARED}"),
        "bound": cluster.submit(f"srun -n1 {IMAGE} {devices}", "-N1 -n2 --gpus-per-task=1"),
        "bound out of sight": cluster.submit("sh unseen.sh", "-N1 -n2 -G2"),
    }

    found = outcomes(cluster, jobs)

    is_pinned, log = found.pop("bound out of sight")
    assert (is_pinned, "submit with --eaco-exclusive" in log) == (True, True)
    assert found == {
        "plain": (False, ""),
        "script": (True, "false"),
        "step": (True, "false"),
        "apptainer": (True, "false"),
        "bound": (False, "1"),
    }
