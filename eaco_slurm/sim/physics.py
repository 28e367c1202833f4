"""What really happens on one GPU. It shares no code with the predictor."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from itertools import combinations

from eaco_slurm.sim.scenario import Scenario

LEAST_SPEED = 0.001  # far below the lowest row of a curve


@dataclass(frozen=True, slots=True)
class GpuState:
    speeds: dict[str, float]
    powers_w: dict[str, float]  # each workload's part of `power_w`
    power_w: float  # above idle
    clock_mhz: float | None  # at which it runs
    by_clock: float = 1.0  # the share of their speeds that the lock leaves


class Physics:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._states: dict[tuple[tuple[str, ...], int | None], GpuState] = {}

    def state(self, names: tuple[str, ...], lock_mhz: int | None = None) -> GpuState:
        """The GPU while the sorted workloads `names` run on it."""
        key = names, lock_mhz
        if key not in self._states:
            self._states[key] = self._locked(names, lock_mhz) if names and lock_mhz else self._work_out(names)
        return self._states[key]

    def fits(self, names: list[str], memory_mib: float) -> bool:
        workloads = self._scenario.workloads
        return sum(workloads[name].mem_peak_mib for name in names) <= memory_mib

    def _work_out(self, names: tuple[str, ...]) -> GpuState:
        workloads, idle_w = self._scenario.workloads, self._scenario.idle_w
        measured = self._scenario.sets.get(names)
        speeds = dict(zip(names, measured.speeds, strict=True)) if measured else self._unmeasured_speeds(names)
        parts_w = {name: (workloads[name].gpu_power_w - idle_w) * speeds[name] for name in names}
        summed_w = sum(parts_w[name] for name in names)
        power_w = measured.gpu_power_w - idle_w if measured and measured.gpu_power_w else summed_w
        scale = power_w / summed_w if summed_w else 0.0
        clock_mhz = max(map(self._free_mhz, names), default=0) or None
        return GpuState(speeds, {name: part_w * scale for name, part_w in parts_w.items()}, power_w, clock_mhz)

    def _free_mhz(self, name: str) -> float:
        if curve := self._scenario.curves.get(name):
            return curve[-1].clock_mhz
        clocks = self._scenario.cluster.clocks
        return clocks.highest_mhz if clocks else 0

    def _locked(self, names: tuple[str, ...], lock_mhz: int) -> GpuState:
        """Each job's watts follow its curve, and all slow as the slowest does."""
        free, idle_w = self.state(names), self._scenario.idle_w
        alone = {name: self._at_clock(name, lock_mhz) for name in names}
        slowest = min(speed for speed, _ in alone.values())
        parts_w = {name: (alone[name][1] - idle_w) * free.speeds[name] for name in names}
        free_w = sum((self._scenario.workloads[name].gpu_power_w - idle_w) * free.speeds[name] for name in names)
        powers_w = {name: part_w * free.power_w / free_w for name, part_w in parts_w.items()} if free_w else None
        return GpuState(
            {name: speed * slowest for name, speed in free.speeds.items()},
            powers_w or free.powers_w,
            sum(powers_w[name] for name in names) if powers_w else free.power_w,
            min(free.clock_mhz or math.inf, lock_mhz),
            slowest,
        )

    def _at_clock(self, name: str, clock_mhz: float) -> tuple[float, float]:
        """The workload's speed and watts alone, on the line through the two nearest rows of its curve."""
        curve = self._scenario.curves.get(name, ())
        if not curve or clock_mhz >= curve[-1].clock_mhz:
            return 1.0, self._scenario.workloads[name].gpu_power_w
        upper = max(bisect_left(curve, (clock_mhz,)), 1)
        low, high = curve[upper - 1], curve[upper]
        part = (clock_mhz - low.clock_mhz) / (high.clock_mhz - low.clock_mhz)
        speed = low.speed + part * (high.speed - low.speed)
        return max(speed, LEAST_SPEED), low.gpu_power_w + part * (high.gpu_power_w - low.gpu_power_w)

    def _unmeasured_speeds(self, names: tuple[str, ...]) -> dict[str, float]:
        load = sum(self._scenario.workloads[name].util_pct for name in names) / 100
        speeds = dict.fromkeys(names, self._scenario.switch_efficiency ** (len(names) - 1) / max(1.0, load))
        for pair in combinations(names, 2):
            if pair in self._scenario.sets:
                for name, speed in self.state(pair).speeds.items():
                    speeds[name] = min(speeds[name], speed)
        return speeds
