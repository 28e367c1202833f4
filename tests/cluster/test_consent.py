"""A job whose owner has not consented to restarts runs once."""

import re

import pytest

from tests.cluster.harness import train, wait_for

pytestmark = pytest.mark.usefixtures("history")


def test_a_guest_is_frozen_and_not_restarted_and_thaws_with_no_daemon(cluster, history):
    def workers():
        return cluster.sh("ps -e -o stat=,args= | grep '[-]-workers' || true", host="node1").splitlines()

    def stand_still():
        return len(shown := workers()) > 1 and all(line.startswith("T") for line in shown)

    cluster.submit("sleep 300", "-w node1 --gres=gpu:3 -t 60", sbatch="sbatch")  # so that the guest would have to wait
    host = cluster.submit(train("resnet50", 300), "-w node1 --gres=gpu:1 -t 30")
    command = train("resnet18", 300, "--workers --turn-bad-after 3")
    guest = cluster.submit(command, f"-w node1 --gres=gpu:1 -t 10 {history['once']}")
    assert cluster.gpus_of(guest) == cluster.gpus_of(host)

    wait_for(lambda: cluster.is_paused(guest) and stand_still(), "the guest to be frozen", timeout_s=100)
    cluster.stop("daemon", "daemon")
    assert cluster.job(guest)["JobState"] == "RUNNING"
    wait_for(lambda: not any(line.startswith("T") for line in workers()), "the guest to thaw", timeout_s=20)

    assert (cluster.job(guest)["JobState"], cluster.job(guest)["Restarts"]) == ("RUNNING", "0")


def test_a_job_that_cannot_be_rerun_is_safe_from_its_late_peak(cluster):
    where = "-w node1 --gres=gpu:1 -t 10"
    grower = cluster.submit(train("resnet18", 14, "--grow-to 30000 --grow-after 10"), f"{where} --no-requeue")
    wait_for(lambda: re.search(r"\b[3-6]\d%", cluster.log(grower)), "a third of its work, in which it is measured")
    light = cluster.submit(train("alexnet", 12), f"{where} --requeue")

    assert cluster.gpus_of(light) != cluster.gpus_of(grower)
    assert cluster.wait_state(grower, "COMPLETED", "FAILED")["JobState"] == "COMPLETED"
