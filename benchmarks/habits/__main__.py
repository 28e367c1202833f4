"""`make habits`: ordinary scripts must end under eaco-sbatch as they do under sbatch."""

import random
import sys
import time
from dataclasses import replace

import click

from benchmarks.habits.outcomes import Records, differences, expected, show
from benchmarks.habits.runs import Lab, Run
from benchmarks.habits.scripts import Habit, Script, draw
from tests.cluster.harness import Cluster

OTHER_USER = {"user1": "user2", "user2": "user1"}
LEAST_SHARING = 0.5


def reference_run(script: Script) -> Run:
    """The history is each user's own, so a colleague runs what must come as a surprise in the second pass."""
    is_surprise = script.has(Habit.NEW, Habit.EDITED)
    return Run(script, OTHER_USER[script.user] if is_surprise else script.user, "sbatch")


def run_before_the_edit(script: Script) -> Run:
    earlier = replace(script.before_the_edit(), habits=script.habits - {Habit.AFTEROK, Habit.AFTERNOTOK})
    return Run(earlier, script.user, "eaco-sbatch")


def timed_pass(lab: Lab, title: str, runs: list[Run]) -> None:
    started_at = time.monotonic()
    lab.work_off(runs)
    click.echo(f"{title}: {time.monotonic() - started_at:.0f} s")


def report(lab: Lab, plain: list[Run], ours: list[Run]) -> bool:
    """Print the figures and every difference. Returns whether all targets are met."""
    records = Records(lab, plain + ours)
    unfair, different = [], []
    for reference, run in zip(plain, ours, strict=True):
        if found := differences(expected(run.script), records.outcome(reference)):
            unfair.append(records.describe(reference, found))
        if found := differences(records.outcome(reference), records.outcome(run)):
            different.append(records.describe(run, found))
    jobs = [job for run in ours for job in run.jobs]
    light = [job for run in ours if run.script.is_light for job in run.jobs]
    light_shared = len(records.shared.intersection(light))

    dependants = sum(len(run.script.dependants) for run in ours)
    click.echo(f"\n{len(ours)} scripts: {len(jobs)} jobs on emulated GPUs, and {dependants} dependants")
    click.echo(f"jobs that shared: {len(records.shared.intersection(jobs))}")
    click.echo(f"light jobs that shared: {light_shared} of {len(light)}; target half")
    misses = {
        "scripts that went wrong under sbatch": unfair,
        "scripts with another state or other files": different,
        **records.broken_rules(ours),
    }
    show({"restarted": records.repeated(is_rerun=False), "rerun": records.repeated(is_rerun=True)} | misses)
    return not any(misses.values()) and light_shared >= LEAST_SHARING * len(light)


@click.command()
@click.option("--jobs", "count", type=click.IntRange(1), default=100, show_default=True, help="How many scripts.")
@click.option("--seed", default=1, show_default=True)
def main(count: int, seed: int) -> None:
    """Needs a running test cluster. Exits 1 if a job ends differently, or if too few share."""
    scripts, lab = draw(count, random.Random(seed)), Lab(Cluster())
    plain = [reference_run(script) for script in scripts]
    earlier = [run_before_the_edit(script) for script in scripts if script.has(Habit.EDITED)]
    ours = [Run(script, script.user, "eaco-sbatch") for script in scripts]
    click.echo(f"{count} scripts of seed {seed}, in /home/*/{lab.name} on the cluster")
    try:
        timed_pass(lab, "with sbatch", plain + earlier)
        timed_pass(lab, "with eaco-sbatch", ours)
    finally:
        lab.cluster.reset()
    if not report(lab, plain, ours):
        sys.exit("\nmake habits misses its targets")


if __name__ == "__main__":
    main()
