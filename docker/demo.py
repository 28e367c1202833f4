"""Runs the scripts in demo-jobs on the test cluster twice, with sbatch and with eaco-sbatch, and compares the two."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

SCRIPTS = "/opt/source/docker/demo-jobs"  # in the cluster's image
OURS = [[f"{SCRIPTS}/from-config.sh", f"{SCRIPTS}/resnet50.conf"], [f"{SCRIPTS}/with-tee.sh"], [f"{SCRIPTS}/sweep.sh"]]
THEIRS = [[f"{SCRIPTS}/plain.sh"]] * 2
LEAST_SAVING = 0.25
SHOW_EVERY_S = 10
PATIENCE_S = 300
NODE_ENERGY = "node energy of all jobs (Wh)"

Job = dict[str, Any]


@dataclass(frozen=True)
class Run:
    jobs: list[Job]  # as in `eaco report --json`
    unmarked: list[str]  # the ids of user1's jobs that Slurm got without EaCO's marker


def on_cluster(*command: str, user: str = "root") -> str:
    line = [str(Path(__file__).with_name("cluster")), "run", "-u", user, *command]
    done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"demo: {command[0]} failed: {done.stderr.strip()}")
    return done.stdout.strip()


def queue(ids: list[str], fields: str, states: str = "all") -> list[str]:
    """A line for each job, or task of an array."""
    options = [f"--jobs={','.join(ids)}", f"--states={states}", f"--Format={fields}"]
    return on_cluster("squeue", "--noheader", "--array", *options).splitlines()


def follow(ids: list[str]) -> None:
    """Show the queue until these jobs have left it."""
    started_at = time.monotonic()
    next_line_s = 0.0
    while lines := queue(ids, "StateCompact,NodeList", states="PD,CF,R,ST,CG"):
        elapsed_s = time.monotonic() - started_at
        if elapsed_s > PATIENCE_S:
            sys.exit(f"demo: the jobs did not end in {PATIENCE_S} s; see `docker/cluster run squeue`")
        if elapsed_s >= next_line_s:
            words = " ".join(lines).split()
            running = "   ".join(f"{node}: {words.count(node)} running" for node in ("node1", "node2", "node3"))
            print(f"  {elapsed_s:3.0f} s   {words.count('PD'):2} waiting   {running}", flush=True)
            next_line_s += SHOW_EVERY_S
        time.sleep(2)


def measured(ids: list[str]) -> list[Job]:
    """What the history holds of jobs that have left the queue."""
    tasks = [line.strip() for line in queue(ids, "JobArrayID")]
    give_up_at = time.monotonic() + PATIENCE_S
    while time.monotonic() < give_up_at:
        jobs: list[Job] = json.loads(on_cluster("eaco", "report", "--json", *tasks))["jobs"]
        if sum(job["end_s"] is not None for job in jobs) == len(tasks):
            return jobs
        time.sleep(1)
    sys.exit("demo: the history lacks some of the jobs; see `docker/cluster compose logs daemon`")


def run_jobs(sbatch: str) -> Run:
    theirs = [on_cluster("sbatch", "--parsable", *script, user="user2") for script in THEIRS]
    ours = [on_cluster(sbatch, "--parsable", *script, user="user1") for script in OURS]
    unmarked = [job for job in ours if "eaco-job:" not in queue([job], "admin_comment:4096")[0]]
    follow(theirs + ours)
    jobs = measured(theirs + ours)
    failed = [job["job"] for job in jobs if job["state"] != "COMPLETED" or job["node_energy_j"] is None]
    if failed:
        sys.exit(f"demo: jobs {', '.join(failed)} failed or were not measured; see `docker/cluster run eaco report`")
    return Run(jobs, unmarked)


def figures(jobs: list[Job]) -> dict[str, float]:
    rows = {
        NODE_ENERGY: sum(job["node_energy_j"] for job in jobs) / 3600,
        "GPU energy of all jobs (Wh)": sum(job["gpu_energy_j"] + job["idle_energy_j"] for job in jobs) / 3600,
    }
    for user in ("user1", "user2"):
        own = [job for job in jobs if job["user"] == user]
        rows[f"{user}'s mean wait (s)"] = mean(job["start_s"] - job["submit_s"] for job in own)
        rows[f"{user}'s mean runtime (s)"] = mean(job["runtime_s"] for job in own)
    rows["until all are done (s)"] = max(job["end_s"] for job in jobs) - min(job["submit_s"] for job in jobs)
    return rows


def compare(plain: Run, shared: Run) -> int:
    """Print the two runs side by side, and return the demo's exit code."""
    before, after = figures(plain.jobs), figures(shared.jobs)
    print(f"\n{'Emulated':<30}{'sbatch':>10}{'eaco-sbatch':>14}{'change':>10}")
    for name in before:
        change = f"{after[name] - before[name]:+.0f} s" if "wait" in name else f"{after[name] / before[name] - 1:+.0%}"
        print(f"{name:<30}{before[name]:>10.1f}{after[name]:>14.1f}{change:>10}")
    restarts = [sum(job["restarts"] for job in run.jobs) for run in (plain, shared)]
    print(f"{'restarts':<30}{restarts[0]:>10}{restarts[1]:>14}")
    print("\nBoth energies count an empty node as off. On nodes that idle instead, most of this saving is gone.")
    if shared.unmarked:
        print(
            f"\nThe machine was too busy for the daemon to answer eaco-sbatch in time, so job "
            f"{' and '.join(shared.unmarked)} went to plain sbatch and could not share. Try again when it is quiet."
        )
    saving = 1 - after[NODE_ENERGY] / before[NODE_ENERGY]
    if saving < LEAST_SAVING:
        print(f"\ndemo: it saved {saving:.1%} of node energy, and should save {LEAST_SAVING:.0%}.", file=sys.stderr)
        return 1
    return 0


def main() -> int:
    print("3 nodes of 4 emulated V100s. Slurm is real; the GPUs are not. The scripts are in docker/demo-jobs.")
    print("user1 has a job with a config file, one that pipes to tee, and a sweep of 12 tasks with no --time.")
    print("user2 has two jobs, and always uses plain sbatch.")
    print("\n1. With sbatch. EaCO only measures, which fills its history.", flush=True)
    plain = run_jobs("sbatch")
    print("\n2. The same scripts, and user1 types eaco-sbatch.", flush=True)
    shared = run_jobs("eaco-sbatch")
    code = compare(plain, shared)
    print("\nThe cluster is still up. Try `docker/cluster run eaco report`; end it with `docker/cluster down`.")
    return code


if __name__ == "__main__":
    sys.exit(main())
