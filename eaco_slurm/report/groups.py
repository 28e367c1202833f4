"""The report by user, account or period."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from msgspec import structs

from eaco_slurm.api.reports import JOULES_PER_KWH, Site, Sums
from eaco_slurm.report import spreadsheet, totals, wording
from eaco_slurm.report.nodes import STATES, Nodes
from eaco_slurm.report.source import Source
from eaco_slurm.report.text import number, table


class Groups:
    def __init__(self, source: Source, by: str) -> None:
        self._by, self._site = by, source.site
        time = source.node_time()
        nodes = time and Nodes(time, source.site)
        self._saving = nodes.saving() if nodes else None
        self._means: Mapping[Any, Mapping[Any, float]] = {}
        if by in totals.NAMES:
            self._sums = totals.by_name(source, by)
        else:
            self._means = nodes.by_period(by).to_dict("index") if nodes else {}
            sums = totals.by_period(source.sums_by_time(), by)
            self._sums = {name: sums.get(name, Sums()) for name in sorted({*sums, *self._means})}
        self._total = totals.added(self._sums.values())

    def as_json(self) -> Iterator[bytes]:
        answer = {
            "by": self._by,
            "groups": [self._figures(name) for name in self._sums],
            "total": totals.figures(self._total, self._site),
            "nodes": self._saving and asdict(self._saving),
            "site": structs.asdict(self._site),
        }
        yield f"{json.dumps(answer, indent=2)}\n".encode()

    def as_csv(self) -> Iterator[bytes]:
        unset = {"cost", "co2_kg"}.difference(rate.field for rate in wording.rates(self._site))
        fields = [field for field in self._figures("") if field not in unset]
        groups = [self._figures(name) for name in self._sums]
        columns = ([group[field] for group in groups] for field in fields)
        yield spreadsheet.header([self._by, *fields[1:]]) + spreadsheet.lines(columns)

    def as_table(self) -> Iterator[bytes]:
        site, lines = self._site, [wording.NO_JOBS]
        if self._total.jobs:
            header = [*table_header(self._by, site), *["NODES AWAKE"] * bool(self._means)]
            rows = [[*table_row(name, sums, site), *self._awake(name)] for name, sums in self._sums.items()]
            rows.append([*table_row("total", self._total, site), *[""] * bool(self._means)])
            lines = [table(header, rows, right=header[1:]), "", *wording.sums(self._total, site)]
            lines += [wording.PERIODS] * (self._by in totals.PERIODS)
        if self._saving:
            lines += ["", wording.nodes(self._saving), *wording.saving(self._saving, site)]
        yield "\n".join([*lines, ""]).encode()

    def _figures(self, name: str) -> dict[str, Any]:
        figures = {"name": name} | totals.figures(self._sums.get(name, Sums()), self._site)
        means = self._means.get(name, {})
        return figures | {f"{state}_nodes": means.get(state) for state in STATES if self._by in totals.PERIODS}

    def _awake(self, name: str) -> list[str]:
        means = self._means.get(name)
        return [number(means["busy"] + means["idle"] if means else None, "{:.1f}")] * bool(self._means)


def table_header(by: str, site: Site) -> Sequence[str]:
    figures = ("JOBS", "SHARED", "SLOWDOWN", "OVER BUDGET", "GPU h", "MEASURED kWh", "ESTIMATED kWh")
    return by.upper(), *figures, *(rate.title for rate in wording.rates(site))


def table_row(name: str, sums: Sums, site: Site) -> Sequence[str]:
    figures = totals.figures(sums, site)
    return (
        name or "(none)",
        f"{sums.jobs:,}",
        f"{sums.shared_jobs:,}",
        number(figures["slowdown"], "{:.2f}"),
        f"{sums.over_budget_jobs:,}",
        f"{sums.gpu_s / 3600:,.1f}",
        *(f"{figures[part] / JOULES_PER_KWH:,.3f}" for part in ("measured_energy_j", "estimated_energy_j")),
        *(f"{figures[rate.field]:,.2f}" for rate in wording.rates(site)),
    )
