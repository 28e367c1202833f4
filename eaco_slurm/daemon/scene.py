"""Describes Slurm's jobs and nodes, and the agents' word of them, in the policy's terms."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from eaco_slurm.api.samples import GpuSample, Sample
from eaco_slurm.core.model import Gpu, Job, Node, Running, Signature, Waiting
from eaco_slurm.daemon.ingest.job_records import JobRecords
from eaco_slurm.daemon.lineup import Candidate, Usher
from eaco_slurm.daemon.promises import Stay
from eaco_slurm.daemon.survey import Survey, World
from eaco_slurm.history.tables import GpuRow
from eaco_slurm.settings import Settings
from eaco_slurm.signature.job_names import telling_name
from eaco_slurm.slurm.formats.note import Step
from eaco_slurm.slurm.job import QueuedJob
from eaco_slurm.slurm.read.cluster import GpuNode

UNSEEN_MEMORY_MIB = 2**24  # of a GPU that no agent has reported yet: it keeps no job off, and takes no guest
USUAL_SHARDS = 4  # assumed of a node that has none yet, which only an observing daemon asks about


@dataclass(frozen=True, slots=True)
class Holder:
    """A job that holds GPUs or is pinned to them."""

    job: QueuedJob
    gpus: tuple[Gpu, ...]
    start_s: float

    def stay(self, now_s: float) -> Stay:
        if self.job.is_waiting:  # Slurm still counts its CPUs and memory as free
            return Stay(self.gpus, now_s + self.job.limit_s, 0, 0)
        return Stay(self.gpus, self.start_s + self.job.limit_s, *self.job.needs)


def holders(world: World, survey: Survey) -> dict[str, Holder]:
    """By id, those that started first ahead."""
    whole = survey.details(job for job in world.jobs if job.is_running and not job.pinned_slots)
    found = []
    for job in world.jobs:
        if job.pinned_slots and (job.is_running or (job.is_waiting and job.note.was and not job.was_requeued)):
            slots = [job.pinned_slots] * len(job.nodes)
        elif job.raw_id in whole:
            slots = list(whole[job.raw_id].slots)
        else:
            continue
        gpus = tuple(Gpu(name, slot) for name, own in zip(job.nodes, slots, strict=False) for slot in own)
        start_s = max((job.start_s or 0) if job.is_running else 0, job.note.placed_ms / 1000)
        if gpus := tuple(gpu for gpu in gpus if gpu.node in world.nodes):
            found.append(Holder(job, gpus, start_s))
    return {one.job.id: one for one in sorted(found, key=lambda one: (one.start_s, one.job.note.placed_ms))}


class Scene:
    def __init__(
        self,
        world: World,
        settings: Settings,
        records: JobRecords,
        held: Mapping[str, Holder],
        latest: Mapping[str, Sample],
    ) -> None:
        self.world, self.holders = world, held
        self.usher = Usher(world, settings.sharing)
        self.residents: dict[Gpu, list[Holder]] = defaultdict(list)
        self._settings, self._records, self._latest = settings, records, latest
        for holder in held.values():
            for gpu in holder.gpus:
                self.residents[gpu].append(holder)

    def job(self, job: QueuedJob, gpus_per_node: int, shares: bool, can_checkpoint: bool = True) -> Job:
        mark, row = job.marker, self._records.row_of(job)
        signed = mark or row
        signature = Signature(
            job.user, *((signed.exact, signed.workload) if signed else ("", "")), telling_name(job.name)
        )
        checkpoints = bool(mark and mark.checkpoint_signal and job.restartable and can_checkpoint)
        return Job(
            id=job.id,
            signature=signature,
            gpus_per_node=gpus_per_node,
            node_count=job.node_count,
            max_slowdown=(mark and mark.max_slowdown) or self._settings.policy.max_slowdown,
            time_limit_s=job.own_limit_min and job.own_limit_min * 60,
            max_runtime_s=self._max_runtime_s(job),
            deadline_s=job.deadline_s,
            sharing_group=self._circle(job),
            shares=shares,
            restartable=job.restartable,
            checkpoints=checkpoints,
            checkpoints_on_request=checkpoints,
        )

    def running(self, holder: Holder, shares: bool, can_checkpoint: bool, leaving: bool) -> Running:
        job = holder.job
        described = self.job(job, math.ceil(len(holder.gpus) / job.node_count), shares, can_checkpoint)
        nodes = self.usher.nodes_for(job) if described.checkpoints else None
        cpus, ram_mib = job.needs
        leaving |= job.note.step is Step.RESTART
        return Running(described, holder.gpus, holder.start_s, job.is_paused, leaving, nodes, cpus, math.ceil(ram_mib))

    def waiting(self, candidate: Candidate, since_s: float, rank: float) -> Waiting:
        job, request = candidate.job, candidate.request
        ram_mib = request.ram_mib or min(self.world.nodes[name].ram_mib for name in candidate.nodes)
        sweep = None if job.array_id is None else str(job.array_id)
        described = self.job(job, request.gpus_per_node, shares=True)
        return Waiting(described, since_s, rank, candidate.nodes, request.cpus, ram_mib, sweep)

    def nodes(self, gpu_rows: Iterable[GpuRow]) -> tuple[Node, ...]:
        memory_mib: dict[str, float] = {}
        for row in gpu_rows:
            if row.memory_mib:
                memory_mib[row.node] = min(row.memory_mib, memory_mib.get(row.node, math.inf))
        pinned: dict[str, list[tuple[int, float]]] = defaultdict(list)
        for holder in self.holders.values():
            for name in holder.job.nodes if holder.job.is_waiting else ():
                pinned[name].append(holder.job.needs)
        nodes = self.world.nodes.values()
        return tuple(self._node(node, memory_mib.get(node.name), pinned[node.name]) for node in nodes)

    def reading(self, gpu: Gpu) -> GpuSample | None:
        """The GPU's latest sample, if that is fresh."""
        sample = self._latest.get(gpu.node)
        if sample is None or self.world.now_s - sample.time_s > self._settings.daemon.stale_s:
            return None
        return next((one for one in sample.gpus if one.slot == gpu.slot), None)

    def trouble(self, gpu: Gpu) -> str | None:
        """Why no job should be placed on the GPU."""
        reading = self.reading(gpu)
        if reading is None or reading.trouble:
            return reading.trouble if reading else None
        expected = {holder.job.raw_id for holder in self.residents.get(gpu, ())}
        sampled_s = self._latest[gpu.node].time_s
        for use in reading.uses:
            row = self._records.by_raw_id.get(use.job)
            # A job that has only just ended, or started after the last look at Slurm, is no intruder.
            is_settled = row.try_end_s is None and row.try_start_s < sampled_s if row else sampled_s < self.world.now_s
            if use.job not in expected and is_settled and (row is None or row.job in self.holders):
                return "a job that Slurm did not put there uses it"
        return None

    def _node(self, node: GpuNode, memory_mib: float | None, pinned: list[tuple[int, float]]) -> Node:
        gpus = [Gpu(node.name, slot) for slot in range(node.gpu_count)]
        unexplained = {slot for slot in node.taken if Gpu(node.name, slot) not in self.residents}
        closed = {gpu.slot for gpu in gpus if not node.usable or self.trouble(gpu)}
        return Node(
            name=node.name,
            gpu_count=node.gpu_count,
            gpu_memory_mib=memory_mib or UNSEEN_MEMORY_MIB,
            base_w=self._settings.energy.node_base_w,
            gpu_idle_w=self._settings.energy.gpu_idle_w,
            model=node.model,
            shards=node.shards or USUAL_SHARDS,
            awake=node.awake,
            free_cpus=node.free_cpus - sum(cpus for cpus, _ in pinned),
            free_ram_mib=int(node.free_ram_mib - sum(ram_mib for _, ram_mib in pinned)),
            closed=frozenset(closed | unexplained),
            no_guests=frozenset(gpu.slot for gpu in gpus if memory_mib is None or self.reading(gpu) is None),
        )

    def _circle(self, job: QueuedJob) -> str:
        circle = {"user": job.user, "account": job.account or job.user, "everyone": ""}[self._settings.sharing.scope]
        # A guest that cannot be preempted must not shield a host that can.
        return f"{circle} {job.partition} {job.qos}" if self.world.config.preempts else circle

    def _max_runtime_s(self, job: QueuedJob) -> float | None:
        """The longest time limit that its owner could have asked for."""
        world, limits = self.world, self.world.limits_of(job)
        partitions = (world.config.partitions.get(name) for name in job.partition.split(","))
        most_min = [limits.wall_min, *(partition.max_time_min for partition in partitions if partition)]
        most_min += [job.own_limit_min] if limits.metered else []
        start_s = job.start_s if job.is_running and job.start_s else world.now_s
        own = (one for one in world.reservations if one.name in job.asked.reservation.split(","))
        most_min += [max(int(one.end_s - start_s) // 60, 0) for one in own]
        return min((minutes * 60 for minutes in most_min if minutes is not None), default=None)
