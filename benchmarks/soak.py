"""Runs a mix of jobs on the test cluster under seeded random faults, and counts what went wrong.

Jobs are judged by Slurm's accounting and their own logs, not by EaCO's history; that is checked against them.
"""

import json
import random
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import click

from tests.cluster.harness import Cluster, train

MAX_SLOWDOWN, GRACE_S = 1.1, 20  # as in docker/etc/eaco.toml
STRANDED_S = 120
QUEUE_DEPTH = 8
NODES = ("node1", "node2", "node3")
LOCK = "import sqlite3, time; d = sqlite3.connect('/var/lib/eaco/history.db', 30); d.execute('BEGIN IMMEDIATE')"


@dataclass(frozen=True)
class Planned:
    user: str
    sbatch: str
    options: str
    command: str
    work_s: int


def plan(chance: random.Random) -> Planned:
    name = chance.choices(["alexnet", "resnet18", "resnet50", "vgg16", "bully"], [5, 5, 4, 3, 1])[0]
    work_s, gpus = chance.randint(8, 40), chance.choices([1, 2, 4], [7, 2, 1])[0]
    options = f"--gres=gpu:{gpus} -t {chance.choice([1, 2, 5])}"
    options += chance.choices(["", " -p pergpu", " --no-requeue"], [7, 2, 1])[0]
    user, sbatch = chance.choice(["user1", "user2"]), chance.choices(["eaco-sbatch", "sbatch"], [4, 1])[0]
    return Planned(user, sbatch, options, f"{train(name, work_s)} && echo soak-finished", work_s)


class Faults:
    """Each is a context manager: the fault lasts as long as its block."""

    def __init__(self, cluster: Any, chance: random.Random) -> None:
        self._cluster, self._chance = cluster, chance
        self.kinds: dict[str, Callable[[], Any]] = {
            "daemon killed": lambda: self._killed("daemon", "daemon"),
            "agent killed": lambda: self._killed("agent", chance.choice(NODES)),
            "slurmctld restarted": lambda: self._run("sv -w 30 restart /etc/sv/slurmctld", "true", "controller"),
            "node cut off": lambda: cluster.cut_off(chance.choice(NODES)),
            "GPU lost": lambda: self._emulator("lose"),
            "counter reset": lambda: self._emulator("reset-energy"),
            "database locked": self._locked,
        }

    def _killed(self, service: str, host: str) -> Any:
        return self._run(f"sv once /etc/sv/{service}; sv kill /etc/sv/{service}", f"sv up /etc/sv/{service}", host)

    def _emulator(self, fault: str) -> Any:
        return self._run(
            f"gpu-emulator {fault} {self._chance.randrange(4)}", "gpu-emulator heal", self._chance.choice(NODES)
        )

    @contextmanager
    def _run(self, start: str, end: str, host: str) -> Iterator[None]:
        self._cluster.admin(start, host=host)
        yield
        self._cluster.admin(end, host=host)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        line = f'/opt/eaco/bin/python -c "{LOCK}; time.sleep(60)" >/dev/null 2>&1 & echo $!'
        locker = self._cluster.sh(line, "slurm", "daemon")
        yield
        self._cluster.run("kill", locker, user="slurm", host="daemon")


def inject(cluster: Any, chance: random.Random, over: threading.Event, counts: Counter[str]) -> None:
    faults = Faults(cluster, chance)
    while True:
        for kind in chance.sample([*faults.kinds, "daemon killed"], len(faults.kinds) + 1):
            if over.wait(chance.uniform(3, 12)):
                return
            with faults.kinds[kind]():
                counts[kind] += 1
                over.wait(chance.uniform(1, 30 if kind == "daemon killed" else 12))


def run(cluster: Any, planned: list[Planned]) -> tuple[dict[str, Planned], set[str]]:
    """Keep the queue filled until every job has ended. Returns the jobs by id, and those that were stranded."""
    jobs, stranded, since_s, changed_s, before = dict[str, Planned](), set[str](), dict[str, float](), 0.0, None
    while True:
        listing = cluster.run("squeue", "-h", "-o", "%i %T %r %b", user="root")
        rows, now_s = [line.split() for line in listing.stdout.decode().splitlines()], time.monotonic()
        if listing.returncode == 0:
            if not rows and len(jobs) == len(planned):
                return jobs, stranded
            stuck = (row[0] for row in rows if _is_kept_from_running(row))
            since_s = {job: since_s.get(job, now_s) for job in stuck}
            stranded |= {job for job, start_s in since_s.items() if now_s - start_s > STRANDED_S}
            changed_s, before = (changed_s if listing.stdout == before else now_s), listing.stdout
            if now_s - changed_s > 3 * STRANDED_S:
                return jobs, stranded | {row[0] for row in rows}
            room = QUEUE_DEPTH - sum(row[1] == "PENDING" for row in rows)
            with suppress(AssertionError):  # Slurm refuses GPU jobs for a moment after slurmctld's restart
                for job in planned[len(jobs) : len(jobs) + max(room, 0)]:
                    jobs[cluster.submit(job.command, job.options, job.user, job.sbatch)] = job
            click.echo(f"\r{len(jobs)} of {len(planned)} submitted ", err=True, nl=False)
        time.sleep(1)


def _is_kept_from_running(row: list[str]) -> bool:
    deferred = row[2].startswith(("BeginTime", "JobHeld")) or "shard" in row[-1]
    return row[1] == "STOPPED" or (row[1] == "PENDING" and deferred)


def judge(cluster: Any, jobs: dict[str, Planned], stranded: set[str]) -> dict[str, list[str]]:
    tries: dict[str, list[list[str]]] = defaultdict(list)
    accounted = f"SLURM_TIME_FORMAT=%s sacct -a -X -D -n -P -o JobID,State,Start,End -j {','.join(jobs)}"
    for line in cluster.sh(accounted, "root").splitlines():
        job, *rest = line.split("|")
        tries[job].append(rest)
    logs = cluster.sh("grep -c soak-finished /home/*/slurm-*.out || true", "root").splitlines()
    finishes = {line.rpartition("slurm-")[2].partition(".")[0]: line.rpartition(":")[2] for line in logs}
    history = json.loads(cluster.sh("eaco report --json", "root"))["jobs"]
    recorded = Counter(row["job"] for row in history if row["state"] == "COMPLETED")

    lost = [job for job in jobs if finishes.get(job) != "1" or [one[0] for one in tries[job]].count("COMPLETED") != 1]
    took_s = {job: max(int(one[2]) for one in tries[job] if one[2].isdigit()) for job in jobs if job not in lost}
    took_s = {job: end_s - min(int(one[1]) for one in tries[job] if one[1].isdigit()) for job, end_s in took_s.items()}
    late = [job for job in took_s if took_s[job] > MAX_SLOWDOWN * jobs[job].work_s + GRACE_S]
    return {
        "shared": [row["job"] for row in history if row["job"] in jobs and row["shared_s"]],
        "restarted": [job for job in jobs if len(tries[job]) > 1],
        "lost or finished twice": lost,
        "stranded": sorted(stranded),
        "not in the history exactly once": [job for job in jobs if recorded[job] != 1],
        "over budget after a restart": [job for job in late if len(tries[job]) > 1],
        "over budget otherwise": [job for job in late if len(tries[job]) == 1],
    }


@click.command()
@click.option("--jobs", "count", default=200, show_default=True)
@click.option("--seed", default=1, show_default=True)
def main(count: int, seed: int) -> None:
    """Needs a running test cluster. Exits 1 if a job is lost, stranded or missing from the history."""
    cluster, chance, over, counts = Cluster(), random.Random(seed), threading.Event(), Counter[str]()
    planned, started_s = [plan(chance) for _ in range(count)], time.monotonic()
    injector = threading.Thread(target=inject, args=(cluster, chance, over, counts))
    injector.start()
    try:
        jobs, stranded = run(cluster, planned)
    finally:
        over.set()
        injector.join()
    cluster.reset()
    found = judge(cluster, jobs, stranded)
    click.echo(f"\n{len(jobs)} jobs on emulated GPUs in {time.monotonic() - started_s:.0f} s, seed {seed}")
    click.echo("faults: " + ", ".join(f"{kind} {times}" for kind, times in sorted(counts.items())))
    for name, ids in found.items():
        click.echo(f"{name:<34}{len(ids):>4}  {' '.join(ids) if name not in ('shared', 'restarted') else ''}")
    sys.exit(bool(found["lost or finished twice"] or found["stranded"] or found["not in the history exactly once"]))


if __name__ == "__main__":
    main()
