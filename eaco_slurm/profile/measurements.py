"""What the samples of an experiment say of one of its runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from eaco_slurm.agent.gpu.nvml import Reading
from eaco_slurm.api.samples import GpuSample


@dataclass
class Measurements:
    gpus: dict[str, GpuSample] = field(default_factory=dict)  # all that it has used, by UUID
    busy_since_s: float | None = None
    peak_memory_mib: float = 0.0
    utils_pct: list[float] = field(default_factory=list)
    powers_w: list[float] = field(default_factory=list)  # of its GPUs, whoever else is on them
    speeds: list[float] = field(default_factory=list)
    measured_s: float = 0.0
    failure: str = ""

    def add(self, readings: Sequence[Reading], own: set[int], now_s: float, *, warm: bool) -> None:
        """Memory always counts; the rest only once every run has warmed up."""
        used = [reading for reading in readings if any(process.pid in own for process in reading.processes)]
        self.gpus |= {reading.gpu.uuid: reading.gpu for reading in used}
        uses = [_use(reading, own) for reading in used]
        self.peak_memory_mib = max([self.peak_memory_mib, *(memory_mib or 0.0 for memory_mib, _ in uses)])
        gpu_is_busy = any(reading.gpu.util_pct for reading in used)
        may_be_its_work = any(util_pct != 0 for _, util_pct in uses)
        if self.busy_since_s is None and gpu_is_busy and may_be_its_work:
            self.busy_since_s = now_s
        if warm:
            self.utils_pct += [util_pct for _, util_pct in uses if util_pct is not None]
            self.powers_w += [reading.gpu.power_w for reading in used if reading.gpu.power_w is not None]

    def slowdown_from(self, alone: "Measurements") -> float | None:
        """By its steps, else by its share of the GPU's time, as the daemon does."""
        for before, now in ((alone.speeds, self.speeds), (alone.utils_pct, self.utils_pct)):
            if (solo := mean(before)) and (shared := mean(now)):
                return min(max(solo / shared, 1.0), 1000.0)
        return None


def mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _use(reading: Reading, own: set[int]) -> tuple[float | None, float | None]:
    """Its memory and utilisation. Where the driver cannot tell processes apart, a run alone has the GPU's."""
    processes = [process for process in reading.processes if process.pid in own]
    alone = len(processes) == len(reading.processes)
    memory_mib = _sum([process.memory_mib for process in processes], reading.gpu.memory_used_mib if alone else None)
    util_pct = _sum([process.util_pct for process in processes], reading.gpu.util_pct if alone else None)
    if util_pct is None:
        return memory_mib, None
    return memory_mib, min(util_pct, 100.0)


def _sum(parts: list[float | None], otherwise: float | None) -> float | None:
    return otherwise if None in parts else sum(part or 0.0 for part in parts)
