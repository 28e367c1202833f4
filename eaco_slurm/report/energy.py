"""Energy and runtime per job."""

import io
import json
import time
from typing import Any

import pandas as pd

from eaco_slurm.report.text import UNKNOWN, duration, number, shortened, table

_TEXT = ("job", "user", "account", "partition", "name", "tag", "state", "nodes", "shared_with")
_PARTS = ["gpu_energy_j", "idle_energy_j", "base_energy_j"]
_TOTALS = ["runtime_s", *_PARTS, "node_energy_j"]
WELL_METERED = 0.9  # of a job's time on its nodes
UNMETERED_S = 60  # that are allowed on top, since the last samples come after a job's end


def read(jobs_csv: bytes) -> pd.DataFrame:
    """The daemon's list of jobs, with runtime and node energy. Energy that no agent measured is unknown, not zero."""
    header = jobs_csv.partition(b"\r\n")[0].decode().split(",")
    numbers = {name: [""] for name in header if name not in _TEXT}
    jobs = pd.read_csv(io.BytesIO(jobs_csv), dtype=dict.fromkeys(_TEXT, str), keep_default_na=False, na_values=numbers)
    jobs["runtime_s"] = jobs["end_s"].astype(float).fillna(time.time()) - jobs["start_s"]
    metered_s = jobs.pop("metered_s")
    jobs[_PARTS] = jobs[_PARTS].astype(float).where(metered_s > 0)
    jobs["node_energy_j"] = jobs[_PARTS].sum(axis="columns", skipna=False)
    node_s = jobs["runtime_s"] * (jobs["nodes"].str.count(",") + 1)
    jobs["estimated"] = jobs["estimated"].astype(bool)
    jobs["incomplete"] = (metered_s + UNMETERED_S < WELL_METERED * node_s) & (jobs["restarts"] == 0)
    return jobs


def as_json(jobs: pd.DataFrame) -> dict[str, Any]:
    lists = {"nodes": jobs["nodes"].str.split(","), "shared_with": jobs["shared_with"].str.split().map(sorted)}
    return {"jobs": json.loads(jobs.assign(**lists).to_json(orient="records")), "total": _total(jobs)}


def as_text(jobs: pd.DataFrame) -> str:
    if jobs.empty:
        return "The history holds no such job."
    header = ("JOB", "USER", "NAME", "STATE", "GPUS", "RUNTIME", "SLOWDOWN", "GPU Wh", "NODE Wh", "SHARED WITH")
    rows = [_row(job) for job in jobs.itertuples()]
    total = _total(jobs)
    energy = (_wh(total["gpu_energy_j"] + total["idle_energy_j"]), _wh(total["node_energy_j"]))
    rows.append(("total", "", "", "", "", duration(total["runtime_s"]), "", *energy, ""))
    notes = [
        "GPU Wh: the job's share of the energy counters of its nodes' GPUs, the idle ones too.",
        "NODE Wh adds its share of the nodes' base watts, which are a setting and not measured.",
        *["~ partly estimated: a GPU had no counter, or an agent was away."] * bool(jobs["estimated"].any()),
        *["> no agent measured a part of the run."] * bool(jobs["incomplete"].any()),
    ]
    return "\n".join([table(header, rows, right=header[4:9]), "", *notes])


def _row(job: Any) -> tuple[str, ...]:
    mark = ">" if job.incomplete else "~" if job.estimated else ""
    energy = (_wh(energy_j, mark) for energy_j in (job.gpu_energy_j + job.idle_energy_j, job.node_energy_j))
    slowdown = number(job.slowdown, "{:.2f}") if job.shared_s else UNKNOWN
    company = shortened(" ".join(sorted(job.shared_with.split())), 40) or ("another user's job" if job.shared_s else "")
    name = shortened(job.tag or job.name)
    return job.job, job.user, name, job.state, str(job.gpus), duration(job.runtime_s), slowdown, *energy, company


def _total(jobs: pd.DataFrame) -> dict[str, float]:
    return {"jobs": len(jobs)} | {name: float(jobs[name].sum()) for name in _TOTALS}


def _wh(energy_j: float, mark: str = "") -> str:
    return number(energy_j / 3600, mark + "{:.2f}")
