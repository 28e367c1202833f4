"""Times `eaco simulate --sacct` on made-up dumps of 10,000 and 100,000 jobs.

usage: python -m benchmarks.sacct_speed [NODES [JOBS...]]

The cluster has NODES of eight GPUs (64 by default), is about 85% full, and has a queue by day. Most jobs are short, and
nearly all GPU time is in the long ones. Ten times the jobs span ten times the days.
"""

import heapq
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

GPUS_PER_NODE = 8
LOAD = 0.85
SIZES = {1: 70, 2: 12, 4: 10, 8: 6, 16: 2}  # and their weights
LIMITS_H = 1, 4, 12, 24, 72
FIRST_S = 1_767_225_600
MOST_S, MOST_MIB, MOST_RATIO = 300, 1024, 12
HEADER = "JobID|User|Account|Submit|Start|End|ElapsedRaw|State|TimelimitRaw|AllocTRES|JobName"


def rows(jobs: int, nodes: int) -> Iterator[str]:
    """Jobs start in order, as soon as enough GPUs are free."""
    draw = random.Random(0)
    workloads = [
        (draw.randrange(150), draw.choices(list(SIZES), list(SIZES.values()))[0], draw.lognormvariate(7.5, 1.8))
        for _ in range(jobs // 12 + 1)
    ]
    # Workloads come and go, and each runs about twelve times.
    chosen = [min(max(round(draw.gauss(number / 12, 30)), 0), len(workloads) - 1) for number in range(jobs)]
    lengths_s = [
        int(min(workloads[one][2] * draw.lognormvariate(0, 0.3), 3600 * LIMITS_H[-1] - 1)) + 1 for one in chosen
    ]
    gpu_s = sum(workloads[one][1] * length_s for one, length_s in zip(chosen, lengths_s, strict=True))
    gap_s = gpu_s / jobs / (LOAD * nodes * GPUS_PER_NODE)
    submit_s = start_s = float(FIRST_S)
    free, ends = nodes * GPUS_PER_NODE, list[tuple[float, int]]()
    for number, (workload, length_s) in enumerate(zip(chosen, lengths_s, strict=True), 1):
        user, gpus, _ = workloads[workload]
        submit_s += draw.expovariate((1 + 0.6 * math.sin(submit_s * math.tau / 86400)) / gap_s)
        start_s = max(start_s, submit_s)
        while free < gpus or (ends and ends[0][0] <= start_s):
            end_s, freed = heapq.heappop(ends)
            start_s, free = max(start_s, end_s), free + freed
        free -= gpus
        heapq.heappush(ends, (start_s + length_s, gpus))
        times = (datetime.fromtimestamp(int(time_s)).isoformat() for time_s in (submit_s, start_s, start_s + length_s))
        limit_min = 60 * next(hours for hours in LIMITS_H if 3600 * hours >= length_s)
        tres = f"cpu={4 * gpus},gres/gpu:a100={gpus},gres/gpu={gpus},node={math.ceil(gpus / GPUS_PER_NODE)}"
        who = f"{number}|user{user}|lab{user % 15}"
        yield f"{who}|{'|'.join(times)}|{length_s}|COMPLETED|{limit_min}|{tres}|model{workload}x"


def timed(jobs: int, nodes: int, folder: Path) -> tuple[float, float, float]:
    """The seconds by the clock, those of the CPU, and the peak memory in MiB."""
    (folder / "dump").write_text("\n".join([HEADER, *rows(jobs, nodes)]))
    (folder / "nodes").write_text(f"NODELIST GRES\ngpu[1-{nodes}] gpu:a100:{GPUS_PER_NODE}\n")
    command = [sys.executable, "-c", "from eaco_slurm.cli.main import main; main()", "simulate"]
    began_s = time.monotonic()
    process = subprocess.Popen([*command, "--sacct", folder / "dump", "--sinfo", folder / "nodes"])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("eaco simulate failed")
    return time.monotonic() - began_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> int:
    nodes, *sizes = map(int, sys.argv[1:] or ["64"])
    with tempfile.TemporaryDirectory() as folder:
        measured = {jobs: timed(jobs, nodes, Path(folder)) for jobs in sizes or (10_000, 100_000)}
    missed = False
    for jobs, (wall_s, cpu_s, peak_mib) in measured.items():
        print(f"{jobs:>7,} jobs on {nodes} nodes: {wall_s:.0f} s, {cpu_s:.0f} s of CPU, {peak_mib:.0f} MiB")
        missed |= wall_s > MOST_S or peak_mib > MOST_MIB
        if jobs * 10 in measured:
            ratio = measured[jobs * 10][1] / cpu_s
            print(f"        ten times as many take {ratio:.1f} times the CPU time")
            missed |= ratio > MOST_RATIO
    if missed:
        print(f"missed: the targets are {MOST_S} s, {MOST_MIB} MiB and {MOST_RATIO} times as long")
    return missed


if __name__ == "__main__":
    sys.exit(main())
