"""What really happens on one GPU. It shares no code with the predictor."""

from dataclasses import dataclass
from itertools import combinations

from eaco_slurm.sim.scenario import Scenario

SWITCH_EFFICIENCY = 0.96  # speed kept for each extra job, in a set that nobody measured


@dataclass(frozen=True, slots=True)
class GpuState:
    speeds: dict[str, float]
    powers_w: dict[str, float]  # each workload's part of `power_w`
    power_w: float  # above idle


class Physics:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._states: dict[tuple[str, ...], GpuState] = {}

    def state(self, names: tuple[str, ...]) -> GpuState:
        """The GPU while the sorted workloads `names` run on it."""
        if names not in self._states:
            self._states[names] = self._work_out(names)
        return self._states[names]

    def fits(self, names: list[str]) -> bool:
        workloads = self._scenario.workloads
        return sum(workloads[name].mem_peak_mib for name in names) <= self._scenario.cluster.gpu_memory_mib

    def _work_out(self, names: tuple[str, ...]) -> GpuState:
        workloads, idle_w = self._scenario.workloads, self._scenario.cluster.gpu_idle_w
        measured = self._scenario.sets.get(names)
        speeds = dict(zip(names, measured.speeds, strict=True)) if measured else self._unmeasured_speeds(names)
        parts_w = {name: (workloads[name].gpu_power_w - idle_w) * speeds[name] for name in names}
        summed_w = sum(parts_w[name] for name in names)
        power_w = measured.gpu_power_w - idle_w if measured and measured.gpu_power_w else summed_w
        scale = power_w / summed_w if summed_w else 0.0
        return GpuState(speeds, {name: part_w * scale for name, part_w in parts_w.items()}, power_w)

    def _unmeasured_speeds(self, names: tuple[str, ...]) -> dict[str, float]:
        load = sum(self._scenario.workloads[name].util_pct for name in names) / 100
        speeds = dict.fromkeys(names, SWITCH_EFFICIENCY ** (len(names) - 1) / max(1.0, load))
        for pair in combinations(names, 2):
            if pair in self._scenario.sets:
                for name, speed in self.state(pair).speeds.items():
                    speeds[name] = min(speeds[name], speed)
        return speeds
