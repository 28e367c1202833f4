"""Runs one mix of jobs on the test cluster twice, with sbatch and with eaco-sbatch, and compares the two."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

MIX = ["alexnet", "resnet18", "resnet50", "vgg16"] * 2  # the paper's workloads, each on a whole node as there
WORK_S = 45
SHOW_EVERY_S = 10
PATIENCE_S = 300

Job = dict[str, Any]


def on_cluster(*command: str) -> str:
    line = [str(Path(__file__).with_name("cluster")), "run", *command]
    done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"demo: {command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def report(ids: list[str]) -> list[Job]:
    jobs: list[Job] = json.loads(on_cluster("eaco", "report", "--json", *ids))["jobs"]
    return jobs


def occupancy() -> str:
    gpus = (gpu for gpu in json.loads(on_cluster("eaco", "status", "--json"))["gpus"] if gpu["slot"] == 0)
    return "   ".join(f"{gpu['node']}: {' + '.join(job['name'] for job in gpu['jobs']) or '(empty)'}" for gpu in gpus)


def run_mix(sbatch: str) -> list[str]:
    ids = []
    for seed, name in enumerate(MIX):
        command = f"train --workload {name} --seconds {WORK_S} --seed {seed}"
        ids.append(on_cluster(sbatch, "--parsable", "--gres=gpu:4", "-t5", "-J", name, "--wrap", command).strip())
    started_s, shown, shown_s = time.monotonic(), "", 0.0
    while (done := sum(job["end_s"] is not None for job in report(ids))) < len(ids):
        elapsed_s, line = time.monotonic() - started_s, f"{done}/{len(ids)} done   {occupancy()}"
        if elapsed_s > PATIENCE_S:
            sys.exit(f"demo: the jobs did not end in {PATIENCE_S} s; see `docker/cluster run squeue`")
        if line != shown or elapsed_s - shown_s >= SHOW_EVERY_S:
            print(f"  {elapsed_s:3.0f} s   {line}", flush=True)
            shown, shown_s = line, elapsed_s
        time.sleep(2)
    return ids


def figures(jobs: list[Job]) -> dict[str, float]:
    if failed := [job["job"] for job in jobs if job["state"] != "COMPLETED" or job["node_energy_j"] is None]:
        sys.exit(f"demo: jobs {', '.join(failed)} failed or were not measured; see `docker/cluster run eaco report`")
    return {
        "GPU energy (Wh)": sum(job["gpu_energy_j"] + job["idle_energy_j"] for job in jobs) / 3600,
        "node energy (Wh)": sum(job["node_energy_j"] for job in jobs) / 3600,
        "mean runtime of a job (s)": sum(job["runtime_s"] for job in jobs) / len(jobs),
        "first start to last end (s)": max(job["end_s"] for job in jobs) - min(job["start_s"] for job in jobs),
    }


def main() -> None:
    print(f"{len(MIX)} jobs of {WORK_S} s on 3 nodes of 4 emulated V100s. Slurm is real; the GPUs are not.")
    print("\n1. With sbatch. EaCO only measures, which fills its history.", flush=True)
    plain_ids = run_mix("sbatch")
    print("\n2. The same jobs with eaco-sbatch.", flush=True)
    shared_ids = run_mix("eaco-sbatch")
    plain, shared = figures(report(plain_ids)), figures(report(shared_ids))

    print(f"\n{'Emulated':<30}{'sbatch':>10}{'eaco-sbatch':>14}{'change':>10}")
    for name in plain:
        print(f"{name:<30}{plain[name]:>10.1f}{shared[name]:>14.1f}{shared[name] / plain[name] - 1:>+10.0%}")
    print("\nBoth energies count an empty node as off. On nodes that idle instead, most of this saving is gone.")
    print("\nThe cluster is still up. Try `docker/cluster run eaco report`; end it with `docker/cluster down`.")


if __name__ == "__main__":
    main()
