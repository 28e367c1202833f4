"""The paper's baselines. Like EaCO, they know a job only by its request and its readings."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from eaco_slurm.core.actions import Action, Place, Restart
from eaco_slurm.core.model import Gpu, Job, Node, Reading, Running, Signature, Snapshot
from eaco_slurm.core.rules import Rules

READINGS_KEPT = 32


class Fifo:
    """First come, first served, on whole GPUs: each job on the fullest nodes that hold it."""

    def observe(self, reading: Reading) -> None:
        """It reads nothing."""

    def checkpointed(self, job_id: str, time_s: float) -> None:
        """It moves nothing."""

    def finish(self, job_id: str, end_s: float, completed: bool) -> None:
        """It learns nothing."""

    def decide(self, snapshot: Snapshot) -> list[Action]:
        if not snapshot.waiting:
            return []
        job = snapshot.waiting[0].job
        taken: dict[str, set[int]] = defaultdict(set)
        for running in snapshot.running:
            for node, slot in running.gpus:
                taken[node].add(slot)
        gpus: list[Gpu] = []
        while missing := min(job.gpus - len(gpus), snapshot.nodes[0].gpu_count):
            fitting = (node for node in snapshot.nodes if node.gpu_count - len(taken[node.name]) >= missing)
            fullest = max(fitting, key=lambda node: len(taken[node.name]), default=None)
            if fullest is None:
                return self._when_full(job, snapshot)
            slots = [slot for slot in range(fullest.gpu_count) if slot not in taken[fullest.name]][:missing]
            taken[fullest.name].update(slots)
            gpus += [Gpu(fullest.name, slot) for slot in slots]
        return [Place(job.id, tuple(gpus), "these GPUs are free")]

    def _when_full(self, job: Job, snapshot: Snapshot) -> list[Action]:
        return []


@dataclass(slots=True)
class Readings:
    util_pct: list[float] = field(default_factory=list)
    memory_mib: list[float] = field(default_factory=list)
    speed: list[float] = field(default_factory=list)


class FifoPacked(Fifo):
    """When the cluster is full, the next job joins the least busy lone jobs beside which its known memory fits."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._running: dict[str, Running] = {}
        self._residents: dict[Gpu, list[Running]] = {}
        self._listed: tuple[Running, ...] = ()
        self._alone: dict[str, Readings] = {}  # by job
        self._known: dict[Signature, Readings] = {}

    def observe(self, reading: Reading) -> None:
        running = self._running.get(reading.job)
        if running is None or len(self._alone.get(reading.job, Readings()).speed) == READINGS_KEPT:
            return
        if not self._partners(running):
            readings = self._known[running.job.signature] = self._alone.setdefault(reading.job, Readings())
            readings.util_pct.append(reading.util_pct or 0.0)
            readings.memory_mib.append(reading.memory_mib or 0.0)
            readings.speed.append(reading.speed or 0.0)

    def finish(self, job_id: str, end_s: float, completed: bool) -> None:
        self._alone.pop(job_id, None)

    def decide(self, snapshot: Snapshot) -> list[Action]:
        if snapshot.running is not self._listed:
            self._listed, self._residents = snapshot.running, {}
            self._running = {running.job.id: running for running in snapshot.running}
            for running in snapshot.running:
                for gpu in running.gpus:
                    self._residents.setdefault(gpu, []).append(running)
        return super().decide(snapshot)

    def _when_full(self, job: Job, snapshot: Snapshot) -> list[Action]:
        options = []
        for node in snapshot.nodes if self._readings(job) else ():
            gpus = (Gpu(node.name, slot) for slot in range(node.gpu_count))
            usable = sorted((load, gpu) for gpu in gpus if (load := self._load_pct(job, gpu, node)) is not None)
            if len(usable) >= job.gpus_per_node:
                options.append(usable[: job.gpus_per_node])
        if len(options) < job.node_count:
            return []
        options.sort(key=lambda option: option[-1][0])
        chosen = tuple(gpu for option in options[: job.node_count] for _, gpu in option)
        return [Place(job.id, chosen, "the cluster is full")]

    def _load_pct(self, job: Job, gpu: Gpu, node: Node) -> float | None:
        """How busy the GPU is, if the job may take it."""
        residents = self._residents.get(gpu)
        if not residents:
            return 0.0
        host = residents[0].job
        own, other = self._readings(job), self._readings(host)
        if (
            len(residents) > 1
            or not own
            or not other
            or host.sharing_group != job.sharing_group
            or self._avoids(job, host)
        ):
            return None
        needed_mib = (fmean(own.memory_mib) + fmean(other.memory_mib)) * self._rules.memory_margin
        return fmean(other.util_pct) if needed_mib <= node.gpu_memory_mib else None

    def _avoids(self, job: Job, host: Job) -> bool:
        return False

    def _readings(self, job: Job) -> Readings | None:
        return self._alone.get(job.id) or self._known.get(job.signature)

    def _partners(self, running: Running) -> list[Running]:
        others = {other.job.id: other for gpu in running.gpus for other in self._residents[gpu]}
        return [other for other in others.values() if other is not running]


class Gandiva(FifoPacked):
    """Packs on trial when the cluster is full, unpacks a pair that is slower than the budget, and remembers it."""

    def __init__(self, rules: Rules) -> None:
        super().__init__(rules)
        self._trials: dict[str, dict[str, list[float]]] = {}  # for each guest, its own and its hosts' speeds
        self._lost: set[frozenset[Signature]] = set()

    def observe(self, reading: Reading) -> None:
        super().observe(reading)
        for speeds in self._trials.values():
            if reading.job in speeds:
                speeds[reading.job].append(reading.speed or 0.0)

    def decide(self, snapshot: Snapshot) -> list[Action]:
        actions = super().decide(snapshot)
        verdicts: list[Action] = []
        for job_id in list(self._trials):
            guest = self._running.get(job_id)
            if guest is None or snapshot.now_s + self._rules.reading_s > guest.start_s + self._rules.trial_s:
                speeds = self._trials.pop(job_id)
                if guest and self._loses(guest, speeds):
                    verdicts.append(Restart(job_id, "the pair is too slow"))
        for action in actions:
            if isinstance(action, Place):
                hosts = [other.job.id for gpu in action.gpus for other in self._residents.get(gpu, ())]
                if hosts:
                    self._trials[action.job] = {job_id: [] for job_id in (action.job, *hosts)}
        return verdicts + actions

    def _loses(self, guest: Running, speeds: dict[str, list[float]]) -> bool:
        hosts = [other for other in self._partners(guest) if other.job.id in speeds]
        for job in (member.job for member in (guest, *hosts) if hosts):
            alone, shared = self._readings(job), speeds[job.id]
            if alone and shared and fmean(shared) * job.max_slowdown < fmean(alone.speed):
                self._lost.update(frozenset((guest.job.signature, host.job.signature)) for host in hosts)
                return True
        return False

    def _avoids(self, job: Job, host: Job) -> bool:
        return frozenset((job.signature, host.signature)) in self._lost
