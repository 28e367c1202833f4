"""The paper's experiments: every workload alone, then every pair that fits."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

from eaco_slurm.agent.nvml import Nvml
from eaco_slurm.profile import experiment
from eaco_slurm.profile.experiment import Timing
from eaco_slurm.profile.gauge import Gauge, mean
from eaco_slurm.profile.results import Pair, Solo
from eaco_slurm.profile.workloads import Workload
from eaco_slurm.report.text import counted, number, printable

LEAST_SHARE = 0.5  # of the measuring time, for a command that ends by itself


class Measured(NamedTuple):
    workload: Workload
    gauge: Gauge
    solo: Solo


class Campaign:
    def __init__(self, nvml: Nvml, variables: Mapping[str, str], timing: Timing, say: Callable[[str], None]) -> None:
        self.measured: list[Measured] = []
        self.pairs: list[Pair] = []
        self._nvml, self._variables, self._timing, self._say = nvml, variables, timing, say

    def run_alone(self, workloads: Iterable[Workload]) -> None:
        for workload in workloads:
            self._say(f"Alone: {printable(workload.label)}")
            (gauge,) = self._run(workload)
            if why_not := gauge.failure or self._why_too_short(gauge) or _why_unread(gauge):
                self._say(f"  left out: {printable(why_not)}")
            else:
                self.measured.append(Measured(workload, gauge, solo := _solo(workload, gauge)))
                self._say(f"  {len(self.measured)}: {_describe(solo)}")

    def run_pairs(self, twins: bool, memory_margin: float) -> None:
        choose = combinations_with_replacement if twins else combinations
        for first, second in choose(range(len(self.measured)), 2):
            self._say(f"Together: {first + 1} and {second + 1}")
            both = self.measured[first], self.measured[second]
            why_not = _why_apart(both[0].gauge, both[1].gauge, memory_margin)
            self._say(f"  skipped: {why_not}" if why_not else f"  {self._run_pair((first, second), both)}")

    def _run_pair(self, members: tuple[int, int], both: Sequence[Measured]) -> str:
        gauges = self._run(*(one.workload for one in both))
        for member, gauge in zip(members, gauges, strict=True):
            if gauge.failure:
                self.pairs.append(Pair(members, failed=True))
                return f"they will not share, since {member + 1} failed: {printable(gauge.failure)}"
        if why_not := self._why_too_short(gauges[0]):
            return f"skipped: {why_not}"
        first, second = (gauge.slowdown_from(one.gauge) for gauge, one in zip(gauges, both, strict=True))
        self.pairs.append(pair := Pair(members, (first, second), mean(gauges[0].powers_w)))
        slowdowns = " and ".join(number(slowdown, "{:.3f}") for slowdown in pair.slowdowns)
        return f"slowdowns {slowdowns}, {number(pair.power_w, '{:.0f}')} W"

    def _run(self, *workloads: Workload) -> list[Gauge]:
        return experiment.run(self._nvml, workloads, self._variables, self._timing)

    def _why_too_short(self, gauge: Gauge) -> str:
        if gauge.measured_s >= LEAST_SHARE * self._timing.measure_s:
            return ""
        if gauge.busy_since_s is None:
            return "the command ended before it was seen to work on a GPU"
        return "the command ended too soon; give it more work, or lower --warmup and --seconds"


def _why_unread(gauge: Gauge) -> str:
    return "" if mean(gauge.utils_pct) and gauge.peak_memory_mib else "the driver showed no work or no memory of it"


def _why_apart(first: Gauge, second: Gauge, memory_margin: float) -> str:
    if first.gpus.keys() != second.gpus.keys():
        return "they use different GPUs"
    needed_mib = (first.peak_memory_mib + second.peak_memory_mib) * memory_margin
    capacity_mib = min(gpu.memory_total_mib or 0 for gpu in first.gpus.values())
    fits = needed_mib <= capacity_mib
    return "" if fits else f"their peaks and the margin need {needed_mib:.0f} of {capacity_mib:.0f} MiB"


def _solo(workload: Workload, gauge: Gauge) -> Solo:
    return Solo(
        workload.label,
        workload.exact,
        workload.workload,
        gpus=len(gauge.gpus),
        measured_s=gauge.measured_s,
        util_pct=mean(gauge.utils_pct) or 0.0,
        peak_memory_mib=gauge.peak_memory_mib,
        power_w=mean(gauge.powers_w),
        speed=mean(gauge.speeds),
    )


def _describe(solo: Solo) -> str:
    speed = "no progress bar" if solo.speed is None else f"{solo.speed:.4g} steps/s"
    load = f"{solo.util_pct:.0f}% busy, {solo.peak_memory_mib:.0f} MiB, {number(solo.power_w, '{:.0f}')} W"
    return f"{counted(solo.gpus, 'GPU')}, {load}, {speed}"
