"""How a job's try has ended. While its epilog runs, only `squeue --json` shows more than COMPLETING."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eaco_slurm.slurm import commands

_BY_ITSELF = {"COMPLETED", "FAILED", "OUT_OF_MEMORY"}


@dataclass(frozen=True, slots=True)
class Ending:
    by_itself: bool  # and not by a cancel, a time limit, preemption, a failed node or a requeue
    requeued: bool
    status: int  # of its script, as a shell gives it: 128 and more for a signal
    batch_host: str = ""
    logs: tuple[str, ...] = ()  # its output, and then its errors if those go elsewhere


def read(raw_id: int) -> Ending:
    output = commands.run("squeue", "--json", "--all", "--states=all", f"--jobs={raw_id}")
    try:
        jobs = json.loads(output.decode(errors="surrogateescape"), strict=False)["jobs"]
        (job,) = (job for job in jobs if job["job_id"] == raw_id)
        return Ending(
            by_itself=not _BY_ITSELF.isdisjoint(job["job_state"]),
            requeued="PENDING" in job["job_state"],
            status=_status(job["exit_code"]),
            batch_host=job["batch_host"],
            logs=_logs(job),
        )
    except (ValueError, KeyError, TypeError) as error:
        raise commands.SlurmError(f"cannot read the output of squeue --json: {error!r}") from error


def _status(code: dict[str, Any]) -> int:
    signal, status = code["signal"]["id"], code["return_code"]
    if signal["set"] and signal["number"]:
        return int(128 + signal["number"])
    return int(status["number"]) if status["set"] else 0


def _logs(job: dict[str, Any]) -> tuple[str, ...]:
    """Slurm 24.11 fills in a file's pattern but for the node. Later releases do that in fields of their own."""
    named = (
        job.get("stdout_expanded") or job["standard_output"],
        job.get("stderr_expanded") or job["standard_error"],
    )
    on_node = (name.replace("%N", job["batch_host"]).replace("%n", "0") for name in named if name)
    return tuple(dict.fromkeys(str(Path(job["current_working_directory"], name)) for name in on_node))
