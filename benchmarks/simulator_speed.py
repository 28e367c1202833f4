"""Times `eaco` on a scenario, then on ten copies of its jobs, one after the other and each by new users.

usage: simulator_speed.py [SCENARIO_DIR]
"""

import resource
import sys
import time
from dataclasses import replace
from pathlib import Path

from eaco_slurm.sim.folder import DEFAULT, read_scenario
from eaco_slurm.sim.run import run
from eaco_slurm.sim.scenario import Scenario


def repeated(scenario: Scenario, times: int) -> Scenario:
    span_s = scenario.jobs[-1].submit_s
    jobs = (
        replace(job, id=f"{copy}-{job.id}", user=f"{copy}-{job.user}", submit_s=job.submit_s + copy * span_s)
        for copy in range(times)
        for job in scenario.jobs
    )
    return replace(scenario, jobs=tuple(jobs))


def main() -> None:
    scenario, times_s = read_scenario(Path(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT), []
    for sized in scenario, repeated(scenario, 10):
        began_s = time.process_time()
        run(sized, "eaco")
        times_s.append(time.process_time() - began_s)
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{len(sized.jobs):>7,} jobs: {times_s[-1]:.1f} s, {peak_mib:.0f} MiB", flush=True)
    print(f"ten times the jobs take {times_s[1] / times_s[0]:.1f} times as long")


if __name__ == "__main__":
    main()
