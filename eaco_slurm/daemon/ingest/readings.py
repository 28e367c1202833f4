"""Turns the samples of nodes into readings of jobs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from statistics import fmean

from eaco_slurm.api.samples import Sample, Use
from eaco_slurm.core.model import Reading
from eaco_slurm.history.tables import JobRow

MEMORY_NEWS = 1.02  # growth that the policy hears of at once
EARLY = 0.8  # of the time between readings, so that jitter in the sampling skips none


@dataclass
class _Window:
    since_s: float
    util_pct: list[float] = field(default_factory=list)
    power_w: list[float] = field(default_factory=list)
    speed: list[float] = field(default_factory=list)
    memory_mib: float | None = None
    told_mib: float | None = None


class Readings:
    """One reading per job and `reading_s`: the means of its samples on all its nodes, and their highest memory."""

    def __init__(self, reading_s: float) -> None:
        self._reading_s = reading_s
        self._windows: dict[str, _Window] = {}

    def of(self, sample: Sample, jobs: Mapping[int, JobRow], power_w: Mapping[int, float]) -> Iterator[Reading]:
        uses: dict[int, list[Use]] = defaultdict(list)
        for gpu in sample.gpus:
            for use in gpu.uses:
                uses[use.job].append(use)
        speeds = {progress.job: progress.speed for progress in sample.progress}
        for raw_id in uses.keys() & jobs.keys():
            row = jobs[raw_id]
            util_pct = _mean([use.util_pct for use in uses[raw_id] if use.util_pct is not None])
            memory_mib = max((use.memory_mib for use in uses[raw_id] if use.memory_mib is not None), default=None)
            _record(row, util_pct, memory_mib)
            if row.try_end_s is not None:
                continue
            window = self._windows.setdefault(row.job, _Window(row.try_start_s))
            measured = (
                (window.util_pct, util_pct),
                (window.power_w, power_w.get(raw_id)),
                (window.speed, speeds.get(raw_id)),
            )
            for values, value in measured:
                if value is not None:
                    values.append(value)
            if memory_mib is not None:
                window.memory_mib = max(window.memory_mib or 0, memory_mib)
            grew = (window.memory_mib or 0) > MEMORY_NEWS * (window.told_mib or 0)
            if grew or sample.time_s - window.since_s >= EARLY * self._reading_s:
                self._windows[row.job] = _Window(sample.time_s, told_mib=window.memory_mib)
                mean_pct, mean_w, speed = map(_mean, (window.util_pct, window.power_w, window.speed))
                yield Reading(row.job, sample.time_s, mean_pct, window.memory_mib, mean_w, speed)

    def forget(self, job_id: str) -> None:
        self._windows.pop(job_id, None)


def _record(row: JobRow, util_pct: float | None, memory_mib: float | None) -> None:
    if util_pct is not None:
        row.util_samples += 1
        row.util_pct = (row.util_pct or 0) + (util_pct - (row.util_pct or 0)) / row.util_samples
    if memory_mib is not None:
        row.peak_memory_mib = max(row.peak_memory_mib or 0, memory_mib)


def _mean(values: list[float]) -> float | None:
    return fmean(values) if values else None
