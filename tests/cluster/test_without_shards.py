"""Clocks need no change to Slurm: the cluster runs on the site's own files, with no shards, plugins or epilogs."""

import json

import pytest

from tests.cluster.harness import train, wait_for

NODES = "node1", "node2", "node3", "node4"
HOSTS = "controller", "daemon", "login", *NODES


def run_slurm_on(cluster, folder):
    def is_up():
        cluster.run("scontrol", "update", "nodename=node[1-4]", "state=resume", user="root")
        return cluster.run("sinfo", "-hN", "-p", "mixed", "-o", "%t").stdout.split() == [b"idle"] * 4

    for host in HOSTS:
        cluster.admin(f"cp {folder}/slurm.conf {folder}/gres.conf {folder}/job_submit.lua /etc/slurm/", host=host)
    for host, service in [("controller", "slurmctld"), *((node, "slurmd") for node in NODES), ("daemon", "daemon")]:
        cluster.admin(f"sv -w 10 force-restart /etc/sv/{service} || true", host=host)
    wait_for(is_up, "four idle nodes")
    wait_for(cluster.is_ready, "the daemon to see them")


@pytest.fixture
def stock(cluster):
    for host in HOSTS:
        cluster.admin("cp -rT /etc/slurm /tmp/slurm-with-shards", host=host)
    cluster.undo.callback(run_slurm_on, cluster, "/tmp/slurm-with-shards")
    run_slurm_on(cluster, "/opt/source/docker/etc")
    assert "shard" not in cluster.sh("sinfo -h -o %G")
    return cluster


def test_a_lower_clock_saves_energy_within_the_budget(stock):
    def energy_j(row):
        return row["gpu_energy_j"] + row["idle_energy_j"]

    work = train("llama", 60)
    plain = stock.submit(work, "--gres=gpu:4 -t 5 -w node1", sbatch="sbatch")
    ours = stock.submit(work, "--gres=gpu:4 -t 5 -w node2")
    stock.wait_state(ours, "COMPLETED", timeout_s=120)

    rows = stock.report(plain, ours)
    assert energy_j(rows[ours]) <= 0.92 * energy_j(rows[plain])
    assert rows[ours]["end_s"] - rows[ours]["start_s"] <= 1.1 * 60 + 20
    assert rows[plain]["locked_s"] == 0
    shown = json.loads(stock.admin("gpu-emulator show", host="node2"))
    assert [gpu["locked_mhz"] for gpu in shown["gpus"]] == [None] * 4
