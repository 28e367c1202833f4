"""Adds up sums of jobs, by name or by period, and says what follows from them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

from msgspec import structs

from eaco_slurm.api.reports import Job, Site, Sums
from eaco_slurm.report.source import Source

NAMES = ("user", "account")
PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}


def added(parts: Iterable[Sums]) -> Sums:
    return Sums(*map(sum, zip(*map(structs.astuple, parts), strict=True)))


def of_jobs(jobs: Sequence[Job]) -> Sums:
    """As the daemon sums a group, which for jobs that are at hand already is slower."""
    shared = [job for job in jobs if job.shared_s > 0]
    return Sums(
        jobs=len(jobs),
        shared_jobs=len(shared),
        over_budget_jobs=sum([job.over_budget for job in jobs]),
        incomplete_jobs=sum([job.incomplete for job in jobs]),
        runtime_s=sum([job.runtime_s for job in jobs]),
        gpu_s=sum([job.runtime_s * job.gpus for job in jobs]),
        shared_runtime_s=sum([job.runtime_s - job.cap_lost_s for job in shared]),
        shared_solo_s=sum([(job.runtime_s - job.cap_lost_s) / (job.slowdown or 1) for job in shared]),
        gpu_energy_j=sum([job.gpu_energy_j or 0 for job in jobs]),
        idle_energy_j=sum([job.idle_energy_j or 0 for job in jobs]),
        base_energy_j=sum([job.base_energy_j or 0 for job in jobs]),
        measured_energy_j=sum(
            [(job.gpu_energy_j or 0) + (job.idle_energy_j or 0) for job in jobs if not job.estimated]
        ),
        rerun_jobs=sum([bool(job.rerun_code) for job in jobs]),
        rerun_lost_s=sum([job.rerun_lost_s or 0 for job in jobs]),
        locked_jobs=sum([job.locked_s > 0 for job in jobs]),
        clock_lost_s=sum([job.clock_lost_s for job in jobs]),
        clock_saved_j=sum([job.clock_saved_j for job in jobs]),
        capped_jobs=sum([job.capped_s > 0 for job in jobs]),
        cap_lost_s=sum([job.cap_lost_s for job in jobs]),
    )


def figures(sums: Sums, site: Site) -> dict[str, Any]:
    values = structs.asdict(sums)
    runtime_s = values.pop("shared_runtime_s")
    solo_s = values.pop("shared_solo_s")
    energy_j = sums.gpu_energy_j + sums.idle_energy_j + sums.base_energy_j
    return values | {
        "estimated_energy_j": max(energy_j - sums.measured_energy_j, 0.0),
        "node_energy_j": energy_j,
        "slowdown": runtime_s / solo_s if solo_s else None,
        "cost": site.cost(energy_j),
        "co2_kg": site.co2_kg(energy_j),
    }


def period_of(time_s: float, period: str) -> str:
    """In local time. The names sort as the periods do."""
    return date.fromtimestamp(time_s).strftime(PERIODS[period])


def by_period(by_time: Iterable[tuple[float, Sums]], period: str) -> dict[str, Sums]:
    parts: dict[str, list[Sums]] = defaultdict(list)
    for time_s, sums in by_time:
        parts[period_of(time_s, period)].append(sums)
    return {name: added(parts[name]) for name in sorted(parts)}


def by_name(source: Source, by: str) -> dict[str, Sums]:
    """Those that took the most energy first."""
    return dict(sorted(source.sums_by_name(by), key=lambda one: -figures(one[1], source.site)["node_energy_j"]))
