"""What an agent would read of a job: its means since the last reading, with noise, in its workload's own units."""

import random
import zlib

from eaco_slurm.core.model import Reading
from eaco_slurm.sim.scenario import Workload
from eaco_slurm.sim.world import Life

NOISE = 0.03
# While nothing changes the readings thin out. A policy is told less than a real agent would tell it, never more,
# and a run takes a tenth of the time.
READINGS_PER_STEP = {True: 6, False: 30}  # in company and alone; then the gap grows
STEPS = {True: 4, False: 6}


class Sensor:
    def __init__(self, life: Life, workload: Workload, seed: int, now_s: float) -> None:
        self._life, self._workload = life, workload
        # Each try has noise of its own, so that no job's readings depend on another job.
        self._gauss = random.Random(f"{seed} {life.arrival.id} {life.evictions}").gauss
        self._unit = 0.5 * 100 ** (zlib.crc32(life.arrival.workload.encode()) / 2**32)
        self._steady = {True: 0, False: 0}
        self._read_s, self._work_s, self._energy_j = now_s, life.work_s, life.energy_j

    def stir(self) -> None:
        self._steady[True] = 0

    def read(self, now_s: float) -> Reading:
        life, workload, gauss = self._life, self._workload, self._gauss
        since_s, work_s, energy_j = self._read_s, self._work_s, self._energy_j
        life.advance(now_s)
        self._read_s, self._work_s, self._energy_j = now_s, life.work_s, life.energy_j
        pace = (life.work_s - work_s) / (now_s - since_s)
        self._steady[life.shared] += 1
        return Reading(
            life.arrival.id,
            now_s,
            min(workload.util_pct * pace * gauss(1, NOISE), 100.0),
            workload.mem_peak_mib * gauss(1, NOISE),
            (life.energy_j - energy_j) / (now_s - since_s) * gauss(1, NOISE),
            self._unit * pace * gauss(1, NOISE),
        )

    def next_tick(self, tick: int) -> int:
        shared = self._life.shared
        gap = 1 << min(self._steady[shared] // READINGS_PER_STEP[shared] * (1 if shared else 2), STEPS[shared])
        return (tick // gap + 1) * gap
