"""Whether slurmctld survives many GPU submissions while it forgets ended jobs at once. Exits 1 if it does not.

A job_submit.lua that walks `slurm.jobs` reads the records of forgotten jobs, which crashes slurmctld 26.05.
It needs a test cluster that is up.
"""

import argparse
import sys
import time

from tests.cluster.harness import Cluster, wait_for

CONF = "/etc/slurm/slurm.conf"
ROUND = 100
FORMS = ("--gres=gpu:1", "--gpus=2", "--gres=gpu:v100:1", "--gpus-per-task=1 -n 2", "--gres=gpu:1 --array=0-3")
OURS_EVERY = 25


def one_round() -> str:
    """It prints the id of each job. Those that have not started by its end are cancelled, and so forgotten too."""
    lines = []
    for number in range(ROUND):
        sbatch = "sbatch" if number % OURS_EVERY else "eaco-sbatch"
        lines.append(f"{sbatch} --parsable -t 1 -o /dev/null {FORMS[number % len(FORMS)]} --wrap 'sleep 30'")
    return "\n".join([*lines, "scancel --me --quiet --state=PENDING"])


def controller_pid(cluster: Cluster) -> str:
    """runit would start a crashed slurmctld again, under another."""
    return cluster.admin("cat /etc/sv/slurmctld/supervise/pid", host="controller")


def forget_at_once(cluster: Cluster) -> None:
    cluster.admin(
        f"cp {CONF} /tmp/own.conf; echo MinJobAge=2 >> {CONF}; scontrol reconfigure",
        undo=f"cp /tmp/own.conf {CONF}; scontrol reconfigure",
        host="controller",
    )
    wait_for(lambda: b"= 2 sec" in cluster.run("sh", "-c", "scontrol show config | grep MinJobAge").stdout, "MinJobAge")


def survives(cluster: Cluster, count: int) -> bool:
    forget_at_once(cluster)
    pid, started_at, accepted = controller_pid(cluster), time.monotonic(), 0
    for _ in range(count // ROUND):
        done = cluster.run("bash", "-c", one_round())
        ids = done.stdout.split()
        accepted += len(ids)
        if controller_pid(cluster) != pid:
            print(f"slurmctld crashed within {accepted} submissions.")
            return False
        if len(ids) != ROUND:
            print(f"Slurm refused a job within {accepted} submissions: {done.stderr.decode(errors='replace')}")
            return False
    kept = len(set(cluster.sh("squeue --noheader --states=all --format=%F").split()))
    print(
        f"{cluster.sh('sinfo --version')} accepted {accepted} GPU submissions in {time.monotonic() - started_at:.0f} s."
    )
    print(f"slurmctld never restarted, and by the end had forgotten all but {kept} of them.")
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=5000, help=f"submissions, in rounds of {ROUND}")
    count, cluster = parser.parse_args().count, Cluster()
    try:
        passed = survives(cluster, count)
    finally:
        cluster.reset()
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
