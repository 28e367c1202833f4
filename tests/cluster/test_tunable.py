"""Which jobs may have their clocks lowered, also where no plugin has moved the marker."""

from tests.cluster.harness import wait_for

SHOW = """
from eaco_slurm import settings
from eaco_slurm.slurm.live import LiveSlurm
from eaco_slurm.slurm.translate import why_not_tunable
for job in LiveSlurm().read().jobs:
    if job.is_running:
        print(job.id, why_not_tunable(job, settings.load()) or "tunable")
"""


def test_a_marker_that_stays_in_extra_counts(cluster):
    cases = {"": "tunable", "--gpu-freq=low": "it was submitted with --gpu-freq"}
    expected = {
        cluster.submit("sleep 300", f"--gres=gpu:1 {case}", sbatch="sbatch"): why for case, why in cases.items()
    }
    for job in expected:  # job_submit.lua moves a marker only at submission
        cluster.sh(f"scontrol update job {job} 'Extra=eaco-job:exact=1&workload=1'")
    expected[cluster.submit("sleep 300", sbatch="sbatch")] = "it has no marker from eaco-sbatch"

    def shown():
        lines = cluster.sh("/opt/eaco/bin/python -", user="root", stdin=SHOW.encode()).splitlines()
        return len(lines) == len(expected) and dict(line.split(" ", 1) for line in lines)

    assert wait_for(shown, "the jobs to run") == expected
