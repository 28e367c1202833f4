"""What would we save? Turns a site's accounting dump into scenarios, with assumptions for all that it lacks."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from eaco_slurm.errors import EacoError
from eaco_slurm.settings import Settings
from eaco_slurm.sim.folder import DEFAULT, read_scenario
from eaco_slurm.sim.results import JOULES_PER_KWH, Result
from eaco_slurm.sim.run import REFERENCE, run
from eaco_slurm.sim.scenario import Arrival, Cluster, Scenario, Workload
from eaco_slurm.slurm.formats.dumps import DumpedJob

SLEEP_AFTER_S = 600.0
IDLE_SHARE = 500 / 700  # of its static power, that the paper's node draws with no job
SATURATING = "saturating"
MIXES = {"heavy": 0.75, "light": 0.0}  # the share of workloads that fill their GPU


@dataclass(frozen=True, slots=True)
class Replay:
    """One policy under one mix of workloads."""

    mix: str
    result: Result
    idling_kwh: float  # if empty nodes idle, where the result has them sleep


def replayable(jobs: Sequence[DumpedJob]) -> list[DumpedJob]:
    return [job for job in jobs if job.gpus and job.start_s is not None and job.elapsed_s > 0]


def scenarios_of(
    jobs: Sequence[DumpedJob], name: str, settings: Settings, gpus_per_node: int | None
) -> dict[str, Scenario]:
    """A scenario for each mix, on a cluster just large enough to start every job when it really started."""
    ran = sorted(replayable(jobs), key=lambda job: job.start_s or 0)
    if not ran:
        raise EacoError(f"{name}: none of its {len(jobs)} jobs ran on a GPU; is gres/gpu in AccountingStorageTRES?")
    paper, watts = read_scenario(DEFAULT), settings.energy
    cluster = Cluster(
        nodes=0,
        gpus_per_node=gpus_per_node or max(math.ceil(job.gpus / max(job.nodes, 1)) for job in ran),
        gpu_memory_mib=paper.cluster.gpu_memory_mib,
        gpu_idle_w=watts.gpu_idle_w,
        node_base_w=watts.node_base_w,
        sleep_after_s=SLEEP_AFTER_S,
        max_slowdown=settings.policy.max_slowdown,
    )
    shift_w = cluster.gpu_idle_w - paper.cluster.gpu_idle_w
    workloads = {name: replace(w, gpu_power_w=w.gpu_power_w + shift_w) for name, w in paper.workloads.items()}
    workloads[SATURATING] = Workload(98.0, 0.8 * cluster.gpu_memory_mib, cluster.gpu_idle_w + 205)
    sets = {key: replace(s, gpu_power_w=s.gpu_power_w and s.gpu_power_w + shift_w) for key, s in paper.sets.items()}
    scenarios = {}
    for mix, share in MIXES.items():
        arrivals = tuple(
            _arrival(index, job, ran[0], _workload(job, share, list(paper.workloads)), settings.sharing.scope)
            for index, job in enumerate(ran)
        )
        cluster = replace(
            cluster, nodes=cluster.nodes or _nodes_needed(Scenario(name, cluster, workloads, {}, arrivals))
        )
        scenarios[mix] = Scenario(name, cluster, workloads, sets, arrivals)
    return scenarios


def replay(scenarios: dict[str, Scenario], simulate: Callable[[Scenario], list[Result]]) -> list[Replay]:
    replays = []
    for mix, scenario in scenarios.items():
        results, cluster = simulate(scenario), scenario.cluster
        # Idle nodes draw power whether or not a job runs, so every policy is counted over the same time.
        span_h = max(result.samples[-1].time_s for result in results) / 3600
        for result in results:
            idle_h = cluster.nodes * span_h - result.figures.awake_node_hours
            idle_kwh = idle_h * 3600 * IDLE_SHARE * cluster.static_w / JOULES_PER_KWH
            replays.append(Replay(mix, result, result.figures.energy_kwh + idle_kwh))
    return replays


def assumptions(scenario: Scenario, settings: Settings) -> list[str]:
    cluster, scope = scenario.cluster, settings.sharing.scope
    return [
        "Jobs of one user and name are one workload; none writes checkpoints, and CPUs and RAM never run short.",
        "The light mix is the paper's four models (5-48% utilisation) in equal parts. "
        f"In the heavy mix {MIXES['heavy']:.0%} of workloads fill their GPU.",
        "The history starts empty, and a workload's first job joins nobody, so a short dump understates the saving.",
        "Each job arrives when it really started; one that was still running ends with the dump.",
        f"The cluster has {cluster.nodes} nodes of {cluster.gpus_per_node} GPUs, enough for the dump's peak. "
        f"A node draws {cluster.node_base_w:g} W, and {cluster.gpu_idle_w:g} W for each GPU, before any work.",
        f"An empty node sleeps after {SLEEP_AFTER_S:g} s and draws nothing, or idles at {IDLE_SHARE:.0%} of that.",
        "Any jobs may share." if scope == "everyone" else f"Only jobs of one {scope} share.",
    ]


def _arrival(index: int, job: DumpedJob, first: DumpedJob, workload: str, scope: str) -> Arrival:
    # A job that was requeued has several records with one id.
    return Arrival(
        f"{index + 1}:{job.id}",
        (job.start_s or 0) - (first.start_s or 0),
        job.user,
        job.name,
        job.gpus,
        job.time_limit_s and max(job.time_limit_s, job.elapsed_s),
        0.0,
        job.elapsed_s,
        workload,
        account={"user": job.user, "account": job.account}.get(scope, ""),
    )


def _workload(job: DumpedJob, saturating_share: float, models: list[str]) -> str:
    draw, model = divmod(zlib.crc32(f"{job.user}|{job.name}".encode(errors="replace")), len(models))
    return SATURATING if draw % 100 < 100 * saturating_share else models[model]


def _nodes_needed(scenario: Scenario) -> int:
    per_node, changes = scenario.cluster.gpus_per_node, []
    for job in scenario.jobs:
        nodes = math.ceil(job.gpus / per_node)
        changes += [(job.submit_s, nodes), (job.submit_s + job.duration_s, -nodes)]
    plenty = max(accumulate(change for _, change in sorted(changes)))
    result = run(replace(scenario, cluster=replace(scenario.cluster, nodes=plenty)), REFERENCE)
    return 1 + max(int(gpu.node) for stretch in result.stretches for gpu in stretch.gpus)
