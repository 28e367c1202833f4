"""The nodes' agents, which keep their samples while the daemon is away."""

from collections import defaultdict

from eaco_slurm.api.samples import Batch, GpuSample, Progress, Sample, Use
from eaco_slurm.core.model import Gpu
from tests.cycle.programs import GPU_MIB, STEPS_PER_S

IDLE_W = 45
W_PER_PCT = 2


class Agents:
    def __init__(self, nodes, processes):
        self.dead = set()  # names of nodes
        self._nodes, self._processes = nodes, processes
        self._unsent = defaultdict(list)
        self._busy_s = defaultdict(float)  # the work of each job since the last sample
        self._sampled_at = None

    def count(self, seconds):
        for job, process in self._processes.running.items():
            self._busy_s[job] += seconds * process.speed

    def sample(self, now_s, out_of_memory=()):
        for node in self._nodes.values():
            if node.name in self.dead or not (node.usable and node.awake):
                continue
            jobs = [job for job in self._processes.running if node.name in job.nodes]
            paces = {job: self._pace(job, now_s) for job in jobs}
            gpus = tuple(self._gpu(Gpu(node.name, slot), paces) for slot in range(node.spec.gpus))
            progress = (self._progress(job, paces[job], job in out_of_memory) for job in jobs)
            self._unsent[node.name].append(Sample(now_s, gpus, tuple(progress)))
        self._busy_s.clear()
        self._sampled_at = now_s

    def post(self, buffer, now_s):
        for name, samples in self._unsent.items():
            assert buffer.put(Batch(name, tuple(samples)), now_s) == 0, "the daemon dropped a reading"
        self._unsent.clear()

    def _pace(self, job, now_s):
        since = max(self._sampled_at or 0, self._processes.running[job].tries[-1].start_at)
        return min(self._busy_s[job] / (now_s - since), 1) if now_s > since else 0

    def _gpu(self, gpu, paces):
        on_gpu = self._processes.on_gpu(gpu).items()
        uses = tuple(Use(job.raw_id, one.memory_mib, one.program.util_pct * paces[job]) for job, one in on_gpu)
        util_pct = min(sum(use.util_pct for use in uses), 100)
        used_mib = min(self._processes.used_mib(gpu), GPU_MIB)
        power_w = IDLE_W + W_PER_PCT * util_pct
        return GpuSample(f"GPU-{gpu.node}-{gpu.slot}", gpu.slot, GPU_MIB, used_mib, util_pct, power_w, uses=uses)

    def _progress(self, job, pace, out_of_memory):
        return Progress(job.raw_id, STEPS_PER_S * pace or None, self._processes.running[job].saved_at, out_of_memory)
