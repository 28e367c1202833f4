"""Reads a scenario from its folder."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from eaco_slurm.errors import EacoError
from eaco_slurm.sim.scenario import Arrival, Cluster, MeasuredSet, Scenario, Workload
from eaco_slurm.sim.table import Row, read_table
from eaco_slurm.slurm.dumps import read_text

BUILT_IN = Path(__file__).parent / "scenarios"
DEFAULT = BUILT_IN / "paper-64"
CLUSTER_RANGES = {
    "nodes": (1, 100_000),
    "gpus_per_node": (1, 64),
    "gpu_memory_mib": (1, 10**7),
    "gpu_idle_w": (0, 10**4),
    "node_base_w": (0, 10**5),
    "sleep_after_s": (0, 10**12),
    "max_slowdown": (1, 10),
}
JOB_COLUMNS = "job", "submit_s", "user", "name", "gpus", "time_limit_s", "checkpoint_s", "duration_s", "workload"
LONGEST_S = 10 * 365 * 86400


def read_scenario(folder: Path) -> Scenario:
    if not folder.is_dir():
        raise EacoError(f"{folder} is not a folder with cluster.toml, jobs.csv, workloads.csv and sets.csv")
    cluster = _read_cluster(folder / "cluster.toml")
    workloads = _read_workloads(folder / "workloads.csv", cluster)
    names = {name.lower(): name for name in workloads}
    sets = _read_sets(folder / "sets.csv", names)
    return Scenario(folder.resolve().name, cluster, workloads, sets, _read_jobs(folder / "jobs.csv", cluster, names))


def _read_cluster(path: Path) -> Cluster:
    text = read_text(path)
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise EacoError(f"{path} is not valid TOML: {error}") from error
    values: dict[str, Any] = {}
    for written, value in table.items():
        key = written.lower().replace("-", "_")
        found = re.search(rf"^\W*?{re.escape(written)}\b", text.replace("\n\n", "\n \n"), re.MULTILINE)
        line = text.replace("\n\n", "\n \n").count("\n", 0, found.end()) + 1 if found else 1
        if key not in CLUSTER_RANGES:
            raise EacoError(f"{path}, line {line}: unknown key {written!r}; the keys are {', '.join(CLUSTER_RANGES)}")
        (least, most), whole = CLUSTER_RANGES[key], key in ("nodes", "gpus_per_node")
        if type(value) not in (int, float) or not least <= value <= most or (whole and value % 1):
            kind = "a whole number" if whole else "a number"
            raise EacoError(f"{path}, line {line}: {key} must be {kind} from {least} to {most:g}, not {value!r}")
        values[key] = int(value) if whole else float(value)
    if missing := [item.name for item in fields(Cluster) if item.name not in values]:
        raise EacoError(f"{path}, line {len(text.splitlines()) or 1}: the file ends without {', '.join(missing)}")
    return Cluster(**values)


def _read_workloads(path: Path, cluster: Cluster) -> dict[str, Workload]:
    workloads: dict[str, Workload] = {}
    seen = set()
    for row in read_table(path, ("workload", "util_pct", "mem_peak_mib", "gpu_power_w")):
        name = row.text("workload")
        if name.lower() in seen:
            raise row.error(f"the workload {name} is listed twice")
        seen.add(name.lower())
        workloads[name] = Workload(
            row.number("util_pct", 0, 100, row.text("util_pct").removesuffix("%")),
            row.number("mem_peak_mib", 0, cluster.gpu_memory_mib),
            row.number("gpu_power_w", cluster.gpu_idle_w),
        )
    return workloads


def _read_sets(path: Path, known: Mapping[str, str]) -> dict[tuple[str, ...], MeasuredSet]:
    sets: dict[tuple[str, ...], MeasuredSet] = {}
    for row in read_table(path, ("workloads", "speeds", "gpu_power_w")):
        names = [_workload(row, name.strip(), known) for name in row.text("workloads").split("+")]
        speeds = [row.number("speeds", 0.001, 2, speed) for speed in row.text("speeds").split("+")]
        if len(names) != len(speeds):
            raise row.error(f"{len(speeds)} speeds for {len(names)} workloads")
        members = sorted(zip(names, speeds, strict=True), key=lambda member: member[0])
        key = tuple(name for name, _ in members)
        if key in sets:
            raise row.error(f"the set {'+'.join(key)} is listed twice")
        sets[key] = MeasuredSet(tuple(speed for _, speed in members), row.optional("gpu_power_w"))
    return sets


def _read_jobs(path: Path, cluster: Cluster, known: Mapping[str, str]) -> tuple[Arrival, ...]:
    jobs: dict[str, Arrival] = {}
    for row in read_table(path, JOB_COLUMNS):
        job_id, gpus = row.text("job"), row.number("gpus", 1, cluster.nodes * cluster.gpus_per_node)
        if job_id in jobs:
            raise row.error(f"job {job_id} is listed twice")
        if gpus % 1:
            raise row.error(f"gpus is {gpus:g}, not a whole number")
        checkpoint_s = row.optional("checkpoint_s") or 0.0
        if 0 < checkpoint_s < 1:
            raise row.error(f"checkpoint_s is {checkpoint_s:g}, but must be 0 or at least 1")
        jobs[job_id] = Arrival(
            job_id,
            row.number("submit_s", 0, 1e10),
            row.cells["user"],
            row.cells["name"],
            int(gpus),
            row.optional("time_limit_s") or None,
            checkpoint_s,
            row.number("duration_s", 0.001, LONGEST_S),
            _workload(row, row.text("workload"), known),
        )
    if not jobs:
        raise EacoError(f"{path}, line 2: there are no jobs")
    return tuple(sorted(jobs.values(), key=lambda job: job.submit_s))


def _workload(row: Row, name: str, known: Mapping[str, str]) -> str:
    if name.lower() not in known:
        raise row.error(f"the workload {name!r} is not in workloads.csv")
    return known[name.lower()]
