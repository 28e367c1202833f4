"""Keeps GPUs and shards together within each GPU limit, which Slurm applies to whole GPUs alone."""

from collections import Counter
from itertools import islice

from eaco_slurm.daemon.lineup import MAX_TASKS, Lineup
from eaco_slurm.daemon.survey import World
from eaco_slurm.slurm.job import QueuedJob
from eaco_slurm.slurm.read.limits import Pool

MAX_HELD_BACK = 50  # jobs of one limit whose leases the daemon is willing to keep renewing


Over = dict[int, tuple[QueuedJob, str]]  # by raw id: the job, or those of its tasks, that must wait, and why


def apply(world: World, lineup: Lineup) -> Over:
    """Give each limit's GPUs to the waiting jobs in their order, and strike the rest from the candidates.

    Returns those of the rest that Slurm would start, because shards hide a part of the limit's use from it.
    """
    used, hidden = Counter[Pool](), set[Pool]()
    if not lineup.rank:
        return {}
    for job in world.jobs:
        if job.is_running or (job.is_waiting and job.pinned_slots):
            pools = world.limits_of(job).pools
            used.update(dict.fromkeys(pools, job.gpus))
            hidden.update(pools if job.pinned_slots else ())

    excess: dict[Pool, list[QueuedJob]] = {}
    upcoming = {job.raw_id for job in lineup.upcoming}
    for job in (*lineup.ready, *lineup.upcoming):
        if not (pools := world.limits_of(job).pools):
            continue
        tightest = min(pools, key=lambda pool: pool.gpus - used[pool])
        count = max(len(job.tasks), 1)
        fitting = min(max(tightest.gpus - used[tightest], 0) // max(job.gpus, 1), count, MAX_TASKS)
        if job.raw_id in upcoming:  # it takes nothing yet, but Slurm may start it before the next look
            fitting = count if fitting == count else 0
        else:
            used.update(dict.fromkeys(pools, fitting * job.gpus))
        if fitting < count:
            excess.setdefault(tightest, []).append(job.only(islice(job.tasks, fitting, None)))

    beyond = {task.id for jobs in excess.values() for job in jobs for task in _first_tasks(job)}
    records, candidates, lineup.candidates = {job.raw_id: job for job in lineup.ready}, lineup.candidates, []
    for candidate in candidates:
        pools = world.limits_of(candidate.job).pools
        if crowded := [pool for pool in pools if len(excess.get(pool, ())) > MAX_HELD_BACK]:
            reason = f"too many jobs wait for the GPU limit of {crowded[0].name}"
            lineup.as_submitted.append((records[candidate.job.raw_id], reason))
        elif candidate.job.id not in beyond:
            lineup.candidates.append(candidate)
            hidden.update(pools)
    return {
        job.raw_id: (job, f"GPUs and shards together would pass the limit of {pool.gpus} for {pool.name}")
        for pool, jobs in excess.items()
        for job in jobs
        if not hidden.isdisjoint(world.limits_of(job).pools)
    }


def _first_tasks(job: QueuedJob) -> list[QueuedJob]:
    return list(islice(job.each_task(), MAX_TASKS))
