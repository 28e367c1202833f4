"""A node of the simulated Slurm: who has its GPUs and CPUs, and whether it is awake."""

import math

from eaco_slurm.sim.slurm.jobs import SimJob
from eaco_slurm.sim.slurm.site import NodeSpec
from eaco_slurm.slurm.read.cluster import GpuNode

RAM_MIB = 10**6  # which never runs short


class SimNode:
    def __init__(self, spec: NodeSpec, awake: bool) -> None:
        self.spec, self.name = spec, spec.name
        self.jobs: list[list[SimJob]] = [[] for _ in range(spec.gpus)]  # on each GPU
        self.free_gpus, self.free_cpus = spec.gpus, spec.cpus
        self.usable, self.awake = True, awake
        self.up_at = 0.0  # the end of its last boot
        self.sleeps_at = math.inf

    @property
    def is_empty(self) -> bool:
        return self.free_gpus == self.spec.gpus

    def free_slots(self) -> list[int]:
        return [slot for slot, jobs in enumerate(self.jobs) if not jobs]

    def has_shards(self, slots: tuple[int, ...]) -> bool:
        on_gpus = (self.jobs[slot] for slot in slots)
        return all(len(jobs) < self.spec.shards and all(job.shard_slots for job in jobs) for jobs in on_gpus)

    def free_by(self, gpus: int) -> float:
        """When so many GPUs are free at the latest, by time limits. Slurm 24.11 takes one with shards for free."""
        if gpus > self.spec.gpus or not self.usable:
            return math.inf
        whole = (jobs[0] if jobs and not jobs[0].shard_slots else None for jobs in self.jobs)
        ends_at = ((job.start_at or 0) + job.limit_s if job else 0.0 for job in whole)
        return sorted(ends_at)[gpus - 1]

    def add(self, job: SimJob) -> None:
        for gpu in job.gpus:
            if gpu.node == self.name:
                self.jobs[gpu.slot].append(job)
        self.free_cpus -= job.submission.cpus
        self.free_gpus = len(self.free_slots())

    def remove(self, job: SimJob) -> None:
        for gpu in job.gpus:
            if gpu.node == self.name:
                self.jobs[gpu.slot].remove(job)
        self.free_cpus += job.submission.cpus
        self.free_gpus = len(self.free_slots())

    def record(self) -> GpuNode:
        spec = self.spec
        taken = frozenset(slot for slot, jobs in enumerate(self.jobs) if jobs and not jobs[0].shard_slots)
        state = self.usable, self.awake, self.free_cpus
        return GpuNode(self.name, spec.gpus, spec.model, spec.shards, taken, *state, RAM_MIB, RAM_MIB, frozenset())
