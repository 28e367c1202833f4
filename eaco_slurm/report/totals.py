"""Adds up sums of jobs, by name or by period, and says what follows from them."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from typing import Any

from msgspec import structs

from eaco_slurm.api.reports import Site, Sums
from eaco_slurm.report.source import Source

NAMES = ("user", "account")
PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}


def added(parts: Iterable[Sums]) -> Sums:
    return Sums(*map(sum, zip(*map(structs.astuple, parts), strict=True)))


def figures(sums: Sums, site: Site) -> dict[str, Any]:
    values = structs.asdict(sums)
    runtime_s, solo_s = values.pop("shared_runtime_s"), values.pop("shared_solo_s")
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
